"""Chapters as they are on disk: their order, cells and default parameters."""

import ast
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import jupytext
import yaml
from nbformat import NotebookNode

from iclbook.extras import CORRECTION_MODULES
from iclbook.press.carried import has_tag
from iclbook.press.errors import UsageError, unknown
from iclbook.press.imports import used_libraries
from iclbook.press.layout import PACKAGE
from iclbook.press.ranges import declared_ranges

_REQUIRED = ("profile", "seed", "device")


@dataclass(frozen=True)
class Chapter:
    """`notebook` has its cells, and then those of its checks. `texts` has their files."""

    name: str
    texts: dict[str, str]
    notebook: NotebookNode
    defaults: dict[str, Any]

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
                return f"{place} (chapters/{file}, line {line})"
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
    if len(sources) != 1 or not set(_REQUIRED) <= set(defaults):
        raise UsageError(
            f"chapter {name} needs one cell tagged `parameters` that sets {', '.join(_REQUIRED)}"
        )
    return defaults


def _read(path: Path) -> Chapter:
    texts = {}
    for file in (path.name, f"checks/{path.name}"):
        try:
            texts[file] = (path.parent / file).read_text(encoding="utf-8-sig")
        except FileNotFoundError:
            continue
        except UnicodeDecodeError:
            raise UsageError(f"{path.parent / file} is not UTF-8 text") from None
    notebook, *checks = (jupytext.reads(text, fmt="py:percent") for text in texts.values())
    for cell in (cell for page in checks for cell in page.cells):
        cell.metadata["tags"] = [*cell.metadata.get("tags", []), "checks"]
        notebook.cells.append(cell)
    notebook.metadata = {
        "kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"},
        "language_info": {"name": "python", "pygments_lexer": "ipython3"},
    }
    return Chapter(path.stem, texts, notebook, _defaults(path.stem, notebook))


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


def load_chapters(root: Path, names: Sequence[str] = ()) -> list[Chapter]:
    """The named chapters, or else those of the table of contents."""
    files = chapter_files(root)
    # A shell completes `chapters/name.py`, so that means the chapter too.
    names = [Path(name).name.removesuffix(".py") for name in names] or listed_names(root)
    for name in names:
        if name not in files:
            raise unknown("chapter", name, files)
    return [_read(files[name]) for name in dict.fromkeys(names)]
