"""The rule for every command: it replaces or deletes only what it wrote, and nobody has changed."""

import hashlib
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from iclbook.lab.files import write_atomically
from iclbook.terminal import note

_PRIVATE = ".iclbook"


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _found(path: Path) -> str | None:
    """The digest of a plain file, "" for anything else that is there, and None for nothing."""
    if not os.path.lexists(path):
        return None
    return _digest(path.read_bytes()) if path.is_file() and not path.is_symlink() else ""


def _marked(path: Path, content: bytes) -> Path:
    return path.with_name(f"{path.stem}-{_digest(content)[:8]}{path.suffix}")


@dataclass(frozen=True)
class Folder:
    """An output folder, with a list of what was written there. Names are relative POSIX paths.

    rewritten: whether a file is replaced even after an edit, once it is copied to `edited/`.
    recognised: the same for a file that is not listed, as a release without lists left them. It
        may hold edits too, and is copied to `earlier/`.
    copies: where those two folders are, if not in `root`.
    """

    root: Path
    rewritten: Callable[[str], bool] = lambda _: False
    recognised: Callable[[str], bool] = lambda _: False
    copies: Path | None = None

    @property
    def private(self) -> Path:
        """For the list, and for working files."""
        write_atomically(self.root / _PRIVATE / ".gitignore", b"*\n")
        return self.root / _PRIVATE

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Wait until no other process writes here. The system frees the lock of a killed one."""
        lock = FileLock(self.private.resolve() / "lock", is_singleton=True)
        try:
            lock.acquire(timeout=1)
        except TimeoutError:
            note(f"waiting for another command that writes in {self.root}")
            lock.acquire()
        try:
            yield
        finally:
            lock.release()

    def _listed(self) -> dict[str, list[str]]:
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            files = json.loads((self.root / _PRIVATE / "written.json").read_bytes())["files"]
            return {name: list(one) for name, one in files.items() if ".." not in Path(name).parts}
        return {}

    def _list(self, files: Mapping[str, list[str]]) -> None:
        content = json.dumps({"format_version": 1, "files": files}, indent=1, sort_keys=True)
        write_atomically(self.private / "written.json", content.encode())

    def written(self, prefix: str = "") -> list[str]:
        """What was written here, whatever has become of it."""
        return [name for name in self._listed() if name.startswith(prefix)]

    def _copy_for(self, name: str, listed: Mapping[str, list[str]]) -> Path | None:
        """Where to keep a file that is not as we wrote it. None: it must stay where it is."""
        if self.rewritten(name) and name in listed:
            return Path("edited", Path(name).name)
        if self.rewritten(name) or (name not in listed and self.recognised(name)):
            return Path("earlier", name)
        return None

    def check(self, names: Iterable[str]) -> None:
        """Raise `FileExistsError` unless all of these may be written. Call it before the work."""
        listed, taken = self._listed(), {}
        self.root.mkdir(parents=True, exist_ok=True)
        for name in names:
            for parent in map(self.root.joinpath, Path(name).parents):
                if os.path.lexists(parent) and not parent.is_dir():
                    taken[parent] = "is no folder"
            found = _found(self.root / name)
            if found in (None, *listed.get(name, ())) or (found and self._copy_for(name, listed)):
                continue
            taken[self.root / name] = (
                "has been changed" if name in listed else "was not written by this command"
            )
        for path, why in taken.items():
            more = f" (and {len(taken) - 1} more)" if len(taken) > 1 else ""
            raise FileExistsError(
                f"{path}{more} {why}, and would be replaced: move it, or choose another folder"
            )

    def update(self, files: Mapping[str, bytes], replacing: Iterable[str] = ()) -> None:
        """Write `files`, and delete the others among `replacing`.

        Where somebody's file is in the way, it stays, and ours goes beside it.
        """
        with self.locked():
            listed, wanted, obsolete, earlier = self._listed(), dict(files), [], False
            for name in dict.fromkeys([*files, *replacing]):
                path = self.root / name
                ours = [*listed.get(name, ()), *([_digest(files[name])] if name in files else ())]
                if (found := _found(path)) is not None and found not in ours:
                    if not (copy := found and self._copy_for(name, listed)):
                        if name in files:
                            beside = _marked(Path(name), files[name])
                            wanted[beside.as_posix()] = wanted.pop(name)
                            note(f"{path} is yours, and stays. The new one is {beside.name}")
                        continue
                    copy = _marked((self.copies or self.root) / copy, content := path.read_bytes())
                    write_atomically(copy, content)
                    if name in listed:
                        note(
                            f"{path} is made anew by every build. Your edited version is now {copy}"
                        )
                    earlier |= name not in listed
                if name not in files:
                    obsolete.append(name)
                listed[name] = [found] if found else []
            if earlier:
                kept = (self.copies or self.root) / "earlier"
                note(f"what an earlier version wrote in {self.root} is kept in {kept}")
            new = {name: [_digest(content)] for name, content in wanted.items()}
            # After a kill, each file is the old or the new one, and both are known as ours.
            self._list(listed | {name: sorted({*listed.get(name, ()), *new[name]}) for name in new})
            for name in obsolete:
                (self.root / name).unlink(missing_ok=True)
                del listed[name]
            for name, content in wanted.items():
                write_atomically(self.root / name, content)
            self._list(listed | new)
