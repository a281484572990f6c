"""What a build writes. Sphinx replaces any file and deletes none, so it only makes a draft."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from iclbook.lab.files import write_atomically
from iclbook.lab.folders import Folder
from iclbook.press import ledger
from iclbook.press.chapters import listed_names
from iclbook.press.layout import Layout
from iclbook.press.ledger import LEDGER


def _files_in(folder: Path) -> dict[str, Path]:
    files = (path for path in sorted(folder.rglob("*")) if path.is_file())
    return {path.relative_to(folder).as_posix(): path for path in files}


def _is_page(path: Path) -> bool:
    """Whether Sphinx made it, with the book's theme and extensions."""
    text = path.read_bytes() if path.is_file() else b""
    return b"sphinx-book-theme" in text and b"mystnb" in text


@dataclass(frozen=True)
class Site:
    """`kind` is the folder of Sphinx's builder."""

    layout: Layout
    kind: str = "html"

    @cached_property
    def _is_unlisted(self) -> bool:
        """Whether the folder holds a book, but no list of its files."""
        out = self.layout.out
        is_book = ledger.is_ours(out / LEDGER) and _is_page(out / self.kind / "search.html")
        return is_book and not Folder(out).written(f"{self.kind}/")

    def _is_earlier(self, name: str) -> bool:
        path = self.layout.out / name
        if name == LEDGER:
            return ledger.is_ours(path)
        is_pages_name = path.suffix == ".html" and "_static" not in name
        return self._is_unlisted and (not is_pages_name or _is_page(path))

    @property
    def folder(self) -> Folder:
        return Folder(
            self.layout.out,
            rewritten=lambda name: name.startswith(f"{self.kind}/notebooks/"),
            recognised=self._is_earlier,
        )

    @property
    def _draft(self) -> Path:
        return self.folder.private / f"draft-{self.kind}"

    def _check(self) -> None:
        root = self.layout.root
        pages = ["search", "genindex", *(path.stem for path in root.glob("book/*.md"))]
        pages += [f"manual/{path.stem}" for path in root.glob("docs/*.md")]
        pages += [f"chapters/{name}" for name in listed_names(root)]
        names = [f"{self.kind}/{page}.html" for page in pages]
        self.folder.check([LEDGER, *names, *self.folder.written(f"{self.kind}/")])

    @contextmanager
    def reserved(self) -> Iterator[None]:
        """Wait for other builds, and refuse a folder where a page would replace somebody's file."""
        if not self.folder.written():
            # So that not even a lock is left in a folder that is refused.
            self._check()
        with self.folder.locked():
            self._check()
            yield

    def write_pages(self, pages: Path, chapters: Mapping[str, bytes]) -> None:
        """Put the executed chapters and the manual among Sphinx's sources."""
        manual = {path.name: path.read_bytes() for path in self.layout.root.glob("docs/*.md")}
        for name, files in [("chapters", chapters), ("manual", manual)]:
            folder = Folder(pages / name, rewritten=lambda _: True, copies=self.layout.out)
            folder.update(files, folder.written() or [one.name for one in folder.root.glob("*.md")])

    def start_draft(self, pages: Path) -> Path:
        """The folder for Sphinx. It starts empty if the set of sources is not the last build's."""
        sources = [name for name in _files_in(pages) if "/." not in f"/{name}"]
        contents = ascii(sources).encode() + (self.layout.root / "_toc.yml").read_bytes()
        if not (path := self._draft / "contents").is_file() or path.read_bytes() != contents:
            shutil.rmtree(self._draft, ignore_errors=True)
            write_atomically(path, contents)
        return self._draft

    def publish(self, files: Mapping[str, bytes], claims: bytes) -> None:
        """Replace the last build by the draft and these further files."""
        draft = {
            name: path.read_bytes() for name, path in _files_in(self._draft / self.kind).items()
        }
        new = {f"{self.kind}/{name}": content for name, content in {**draft, **files}.items()}
        old = self.folder.written(f"{self.kind}/")
        if self._is_unlisted:
            there = _files_in(self.layout.out / self.kind)
            old = [f"{self.kind}/{name}" for name, path in there.items() if _is_page(path)]
        self.folder.check([*new, LEDGER])
        self.folder.update(new | {LEDGER: claims}, old)
