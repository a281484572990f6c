"""Chapters as they are on disk: their order, cells and default parameters."""

import ast
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import jupytext
import yaml
from nbformat import NotebookNode, ValidationError

from iclbook.extras import CORRECTION_MODULES
from iclbook.names import unknown
from iclbook.press.carried import has_tag
from iclbook.press.errors import UsageError
from iclbook.press.imports import used_libraries
from iclbook.press.layout import PACKAGE
from iclbook.press.ranges import declared_ranges

_REQUIRED = {"profile": "laptop", "seed": 0, "device": "auto"}


@dataclass(frozen=True)
class Chapter:
    """`notebook` has its cells, and then those of its checks. `texts` has their files.

    `is_own`: it is a reader's, and lies outside the book's folder of chapters.
    """

    path: Path
    is_own: bool
    texts: dict[str, str]
    notebook: NotebookNode
    defaults: dict[str, Any]

    @property
    def name(self) -> str:
        return self.path.stem

    @property
    def preamble(self) -> str:
        """Code that gives it what a script has: its `__file__`, and the modules beside it."""
        path, folder = str(self.path), str(self.path.parent)
        return f"__file__ = {path!a}; __import__('sys').path.insert(0, {folder!a})"

    @property
    def code(self) -> list[str]:
        return [cell.source for cell in self.notebook.cells if cell.cell_type == "code"]

    @property
    def title(self) -> str:
        first_line = self.notebook.cells[0].source.partition("\n")[0]
        return first_line.removeprefix("# ") if first_line.startswith("# ") else self.name

    @property
    def ranges(self) -> dict[str, str]:
        return declared_ranges(next(filter(is_parameters, self.notebook.cells)).source)

    @cached_property
    def needs_extra(self) -> bool:
        """Whether its imports lead to a library of the `correction` extra."""
        return not used_libraries(self.code, PACKAGE).isdisjoint(CORRECTION_MODULES)

    def is_set_up(self, source: str) -> bool:
        """Whether this is the cell after the parameters, in which a chapter checks them."""
        cells = [cell for cell in self.notebook.cells if cell.cell_type == "code"]
        return any(is_parameters(a) and b.source == source for a, b in pairwise(cells))

    def locate(self, source: str) -> str:
        """Name a code cell as its author sees it."""
        if source not in self.code:
            return "a cell"
        place = f"code cell {self.code.index(source) + 1}"
        for file, text in self.texts.items():
            if (offset := text.find(f"\n{source}")) >= 0:
                line = text.count("\n", 0, offset) + 2
                return f"{place} ({file}, line {line})"
        return place


def is_parameters(cell: NotebookNode) -> bool:
    return has_tag(cell, "parameters")


def _defaults(name: str, notebook: NotebookNode) -> dict[str, Any]:
    sources = [cell.source for cell in notebook.cells if is_parameters(cell)]
    defaults = {}
    try:
        for statement in ast.parse("\n".join(sources)).body:
            match statement:
                case ast.Assign(targets=[ast.Name(id=parameter)], value=value):
                    defaults[parameter] = ast.literal_eval(value)
                case _:
                    raise ValueError
    except (SyntaxError, ValueError):
        # papermill injects after this cell, so a value derived inside it would stay stale.
        raise UsageError(
            f"chapter {name}: the parameters cell may hold only `name = literal` lines"
        ) from None
    if len(sources) != 1 or any(type(defaults.get(k)) is not type(v) for k, v in _REQUIRED.items()):
        lines = ", ".join(f"`{parameter} = {value!r}`" for parameter, value in _REQUIRED.items())
        raise UsageError(
            f'chapter {name} needs one cell that starts `# %% tags=["parameters"]`, '
            f"with lines like {lines}"
        )
    return defaults


def _read(path: Path, root: Path) -> Chapter:
    is_own = path.parent.resolve() != (root / "chapters").resolve()
    texts, pages = {}, []
    for file in filter(Path.is_file, [path, path.parent / "checks" / path.name]):
        shown = (file if is_own else "chapters" / file.relative_to(path.parent)).as_posix()
        try:
            texts[shown] = file.read_text(encoding="utf-8-sig")
            pages.append(jupytext.reads(texts[shown], fmt="py:percent"))
        except UnicodeDecodeError:
            raise UsageError(f"{file} is not UTF-8 text") from None
        except (yaml.YAMLError, ValidationError, TypeError) as error:
            cause = str(error).partition("\n")[0]
            raise UsageError(f"{file} has a damaged header or `# %%` line: {cause}") from None
    notebook, *checks = pages
    for cell in (cell for page in checks for cell in page.cells):
        cell.metadata["tags"] = [*cell.metadata.get("tags", []), "checks"]
        notebook.cells.append(cell)
    notebook.metadata = {
        "kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"},
        "language_info": {"name": "python", "pygments_lexer": "ipython3"},
    }
    defaults = _defaults(path.stem, notebook)
    return Chapter(path.parent.resolve() / path.name, is_own, texts, notebook, defaults)


def _toc_files(entry: Any) -> list[str]:
    if isinstance(entry, dict):
        own = [entry["file"]] if "file" in entry else []
        return own + _toc_files(list(entry.values()))
    if isinstance(entry, list):
        return [file for item in entry for file in _toc_files(item)]
    return []


def listed_names(root: Path) -> list[str]:
    """The chapters of the table of contents, in its order."""
    try:
        files = _toc_files(yaml.safe_load((root / "_toc.yml").read_bytes()))
    except yaml.YAMLError as error:
        raise UsageError(f"_toc.yml is not valid YAML: {' '.join(str(error).split())}") from None
    return [Path(file).stem for file in files if Path(file).parent == Path("chapters")]


def chapter_files(root: Path) -> dict[str, Path]:
    return {path.stem: path for path in sorted((root / "chapters").glob("*.py"))}


def _file_of(name: str, root: Path) -> Path:
    """A bare name is a chapter of the book. A path is that file, whatever it is called."""
    path, files = Path(name).expanduser(), chapter_files(root)
    if path.suffix == ".ipynb":
        command = f"jupytext --to py:percent {shlex.quote(name)}"
        raise UsageError(f"a chapter is a .py file, not a notebook: `{command}` makes one")
    if path.suffix == ".py" and path.is_file():
        folder = path.absolute().parent
        # Checks cannot run without their chapter.
        continued = folder.parent / path.name
        return continued if folder.name == "checks" and continued.is_file() else path
    is_bare = path.parent in (Path(), Path("chapters"))
    if is_bare and (file := files.get(path.name.removesuffix(".py"))):
        return file
    if path.suffix or not is_bare:
        raise UsageError(f"{name} is not a .py file" if path.exists() else f"no file {name}")
    known = [f"{name}.py"] if Path(f"{name}.py").is_file() else files
    raise UsageError(unknown("chapter", name, known))


def load_chapters(root: Path, names: Sequence[str] = ()) -> list[Chapter]:
    """The chapters with these names or paths, or else those of the table of contents."""
    chapters: dict[str, Chapter] = {}
    for name in names or listed_names(root):
        chapter = _read(_file_of(name, root), root)
        if (first := chapters.setdefault(chapter.name, chapter)).path != chapter.path:
            raise UsageError(f"{first.path} and {chapter.path} have one name: rename one")
    return list(chapters.values())
