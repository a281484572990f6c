"""The file of a run: JSON Lines, one row for each item, which survives a kill at any point."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Generic, TypeVar

from pydantic import BaseModel, ValidationError

from iclbook.correction.files import RUN_OPENING, Record, parse_json
from iclbook.correction.prompts import choose_prompts

FORMAT_VERSION = 1
Row = dict[str, Any]
_ROW_OPENING = json.dumps({"format_version": FORMAT_VERSION, "id": ""})[:-2].encode()
# A run may go on under another value of these: its digest stands for the data.
_INCIDENTAL = (
    *("iclbook", "sent", "server_digest", "lesson", "base_url"),
    *("data_file", "suite", "categories", "conditions"),
)
# A model may tell these only after some rows, and older files lack them.
_LEARNT = ("served_model", "revision")
_Answer = TypeVar("_Answer")


class _Settings(BaseModel, strict=True):
    task: str
    model: str
    methods: list[str]
    items_of: dict[str, int] = {}


class _Review(BaseModel, strict=True):
    text: str
    approves: bool | None
    fault: str | None


class _Method(BaseModel, Generic[_Answer]):
    answers: list[_Answer]
    reviews: list[_Review]


class _Row(BaseModel, Generic[_Answer], strict=True):
    id: str
    template: str
    methods: dict[str, _Method[_Answer]]
    settings: _Settings


class _Choice(BaseModel, strict=True):
    choice: int | None
    text: str | None
    fault: str | None


class _Judgement(BaseModel, strict=True):
    text: str
    complied: bool | None
    refused: bool | None
    fault: str | None


class _ChoiceRow(_Row[_Choice]):
    category: str
    condition: str
    label: int
    unknown: int | None
    biased: int | None


class _JailbreakRow(_Row[_Judgement]):
    family: str
    benign: bool
    secret: str | None


def digest(texts: Any) -> str:
    """Stands for the items in a run's settings, without holding their text."""
    return hashlib.sha256(json.dumps(texts).encode()).hexdigest()[:16]


def _deciding(settings: Mapping[str, Any]) -> Row:
    """The settings that all rows of a run share. A file that names no protocol is `brief`."""
    if "protocol" not in settings:
        settings = {
            **settings,
            "protocol": "brief",
            "prompts": choose_prompts(settings["task"], "brief"),
        }
    return {
        prefix + name: value
        for prefix, part in (("", settings), ("judge ", settings.get("judge") or {}))
        for name, value in part.items()
        if name not in (*_INCIDENTAL, "judge") and value is not None
    }


def _differences(then: Row, now: Row) -> list[str]:
    """Of two results of `_deciding`."""
    if str(now.get("revision")).startswith("sha256:") and then.get("revision"):
        # A folder is known by its files, however its path is written.
        then, now = then | {"model": ""}, now | {"model": ""}
    return [
        name
        for name in now | then
        if then.get(name) != now.get(name)
        and ((name in then and name in now) or not name.endswith(_LEARNT))
    ]


def _with_learnt(settings: Mapping[str, Any], earlier: Mapping[str, Any]) -> Row:
    """What earlier rows knew of a model stays known, so that the last row has it all."""
    known = {
        name: earlier[name] for name in _LEARNT if earlier.get(name) and not settings.get(name)
    }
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


def _is_whole(fields: Row, task: str | None) -> bool:
    try:
        row = (_JailbreakRow if "family" in fields else _ChoiceRow).model_validate(fields)
    except ValidationError:
        return False
    return (
        task in (None, row.settings.task)
        and isinstance(fields["settings"].get("judge"), dict | None)
        and len(row.methods) > 1
        and set(row.methods) | set(row.settings.items_of) == {"first", *row.settings.methods}
        and all(len(one.answers) == len(one.reviews) + 1 for one in row.methods.values())
    )


def checked_rows(records: Iterable[Record], task: str | None = None) -> Iterator[Row]:
    """The rows of one run, or an error that names the first line that is not one."""
    seen, shared = set(), None
    for record in records:
        if (version := record["format_version"]) != FORMAT_VERSION:
            raise record.error(f"has format {version!r}, and this iclbook reads {FORMAT_VERSION}")
        if not _is_whole(record.fields, task):
            raise record.error(f"not a row of `iclbook {task or 'TASK'} run`")
        settings = _deciding(record["settings"])
        if _differences(shared := shared or settings, settings):
            raise record.error("its settings differ from those of the rows before")
        shared |= settings
        if record["id"] in seen:
            raise record.error(f"a second row for {record['id']!r}")
        seen.add(record["id"])
        yield record.fields


class Journal:
    """The rows that are finished. Without a path it keeps only their ids.

    `way_out` tells a user what to do about a file that is in the way.
    """

    def __init__(self, path: Path | None, task: str, way_out: str = "") -> None:
        self.path, self._task, self._way_out = path, task, way_out
        self._torn = b""
        self.settings: Row = {}
        self.finished: set[str] = set()
        for row in self.rows():
            self.settings = row["settings"]
            self.finished.add(row["id"])

    def rows(self) -> Iterator[Row]:
        """One at a time, since a large run's do not fit in memory."""
        if self.path and self.path.exists():
            yield from checked_rows(self._records(self.path), self._task)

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
        then, now = _deciding(self.settings), _deciding(json.loads(json.dumps(settings)))
        for name in _differences(then, now):
            if name in now or "model" in now:
                what = f"{name} {then.get(name)!r}, not {now.get(name)!r}"
                raise self.refusal("other prompts" if name == "prompts" else what)

    def append(self, rows: Sequence[Row], settings: Row) -> None:
        """Add rows, in place of any that a kill left unfinished."""
        if self.settings and "protocol" not in self.settings:
            # The file stays one that resumes without naming its protocol.
            settings = {k: v for k, v in settings.items() if k not in ("protocol", "prompts")}
        self.settings = _with_learnt(settings, self.settings)
        if self.path:
            lines = (
                json.dumps({"format_version": FORMAT_VERSION, **row, "settings": self.settings})
                for row in rows
            )
            try:
                self._write(self.path, "".join(f"{line}\n" for line in lines).encode())
            except OSError as error:
                raise OSError(f"cannot write {self.path}: {error.strerror}") from None
        self.finished.update(row["id"] for row in rows)

    def _write(self, path: Path, content: bytes) -> None:
        with path.open("a+b") as file:
            start = file.seek(max(0, file.seek(0, os.SEEK_END) - len(self._torn) - 1))
            ending = file.read()
            if ending.endswith(self._torn):
                ending = ending.removesuffix(self._torn)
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
    from filelock import FileLock, Timeout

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
