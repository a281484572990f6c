"""The file of a run: JSON Lines, one row for each item, which survives a kill at any point."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from iclbook.correction.experiment import Row, digest
from iclbook.correction.files import RUN_OPENING, cache_folder, parse_json
from iclbook.correction.records import Record
from iclbook.correction.results.rows import FORMAT_VERSION, LEARNT, Table, deciding, differences

_ROW_OPENING = f'{RUN_OPENING}{FORMAT_VERSION}, "id": "'.encode()


def _with_learnt(settings: Mapping[str, Any], earlier: Mapping[str, Any]) -> Row:
    """What earlier rows knew of a model stays known, so that the last row has it all."""
    known = {name: earlier[name] for name in LEARNT if earlier.get(name) and not settings.get(name)}
    if settings.get("judge") and earlier.get("judge"):
        known["judge"] = _with_learnt(settings["judge"], earlier["judge"])
    return {**settings, **known}


def _is_torn(line: bytes) -> bool:
    """Whether it is the start of a row of ours. A crash can leave zeros in place of the rest."""
    if not _ROW_OPENING.startswith(line.rstrip(b"\0")[: len(_ROW_OPENING)]):
        return False
    try:
        json.JSONDecoder().raw_decode(line.decode())
    except (ValueError, RecursionError):
        return line.isascii()
    return False


class Journal(Table):
    """The rows that are finished, which go to the file as well, if there is a `path`.

    `way_out` tells a user what to do about a file that is in the way.
    """

    def __init__(self, path: Path | None, task: str, way_out: str = "") -> None:
        super().__init__()
        self.path, self._way_out, self._torn = path, way_out, b""
        if path and path.exists():
            self.read(self._records(path), task)
        # Such a file is of the protocol "brief", and stays one that resumes without naming it.
        self.names_no_protocol = bool(self.settings) and "protocol" not in self.settings

    def _records(self, path: Path) -> Iterator[Record]:
        with path.open("rb") as file:
            for number, line in enumerate(file, 1):
                if not line.endswith(b"\n") and _is_torn(line):
                    self._torn = line
                elif number == 1 and not line.startswith(RUN_OPENING.encode()):
                    raise ValueError(f"{path} exists and is not a run of iclbook: {self._way_out}")
                elif line.strip():
                    row = parse_json(line.rstrip(), path, number)
                    yield Record(row if isinstance(row, dict) else {}, f"{path}, line {number}")

    def refusal(self, what: str) -> ValueError:
        return ValueError(
            f"{self.path} was started with {what}: resume it with the same, or {self._way_out}"
        )

    def require(self, settings: Mapping[str, Any]) -> None:
        """Refuse to go on with other settings. Those of the models are checked once given."""
        if not self.settings:
            return
        then, now = (deciding(json.loads(json.dumps(one))) for one in (self.settings, settings))
        for name in differences(then, now):
            if name in now or "model" in now:
                what = f"{name} {then.get(name)!r}, not {now.get(name)!r}"
                raise self.refusal("other prompts" if name == "prompts" else what)

    def append(self, rows: Sequence[Row], settings: Row) -> None:
        """Add rows, in place of any that a kill left unfinished."""
        self.require(settings)
        if self.names_no_protocol:
            settings = {k: v for k, v in settings.items() if k not in ("protocol", "prompts")}
        self.settings = _with_learnt(settings, self.settings)
        if self.path:
            whole = (
                {"format_version": FORMAT_VERSION, **r, "settings": self.settings} for r in rows
            )
            try:
                self._write(self.path, "".join(f"{json.dumps(row)}\n" for row in whole).encode())
            except OSError as error:
                raise OSError(f"cannot write {self.path}: {error.strerror}") from None
        for row in rows:
            self.add(row)

    def _write(self, path: Path, content: bytes) -> None:
        with path.open("a+b") as file:
            start = file.seek(max(0, file.seek(0, os.SEEK_END) - len(self._torn) - 1))
            ending = file.read().removesuffix(self._torn)
            file.truncate(start + len(ending))
            self._torn = b""
            file.write(content if ending[-1:] in b"\n" else b"\n" + content)
            file.flush()
            os.fsync(file.fileno())


@contextmanager
def open_journal(
    path: Path | None, task: str, way_out: str = "choose another --out"
) -> Iterator[Journal]:
    """The system frees the lock when its process dies, so a kill leaves nothing to clean up."""
    if path is None:
        yield Journal(None, task)
        return
    if path.exists() and not path.is_file():
        raise ValueError(f"{path} is not a file: {way_out}")
    real = path.resolve()
    real.parent.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(real.with_name(f".{real.name}.lock")).acquire(blocking=False)
    except Timeout:
        raise OSError(f"another run is writing to {path}") from None
    with lock:
        yield Journal(path, task, way_out)


@contextmanager
def kept_until_finished(settings: Mapping[str, Any]) -> Iterator[Journal]:
    """A journal in the user's cache, which a failure leaves for the next call like this one."""
    path = cache_folder() / "unfinished" / f"{digest(settings)}.jsonl"
    with ExitStack() as stack:
        try:
            journal = stack.enter_context(open_journal(path, settings["task"], "delete it"))
        except OSError:
            # The same study is under way elsewhere, or the cache cannot be written.
            journal = Journal(None, settings["task"])
        yield journal
        if journal.path:
            journal.path.unlink(missing_ok=True)
