"""The notebooks that readers download, or open in Colab."""

import copy
import re

from nbformat import NotebookNode
from nbformat.v4 import new_code_cell, new_markdown_cell

from iclbook.extras import CORRECTION_MODULES
from iclbook.press.carried import has_tag, pages_of
from iclbook.press.chapters import Chapter
from iclbook.press.repository import Repository

# Colab reads notebooks from a branch, never from a Pages site. The workflow publishes to this one.
_BRANCH = "gh-pages"

_INSTALL = """\
# Install the book's package if it is missing. Naming the installed torch keeps it in place.
import importlib.metadata
import importlib.util
import subprocess
import sys

if not all(map(importlib.util.find_spec, {modules!r})):
    wanted = [{requirement!r}]
    if importlib.util.find_spec("torch"):
        wanted.append("torch==" + importlib.metadata.version("torch"))
    subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", *wanted], check=True)
    importlib.invalidate_caches()"""

_REQUIRE = """\
import importlib.util

if not all(map(importlib.util.find_spec, {modules!r})):
    raise ModuleNotFoundError('first run `pip install ".{extra}"` in a clone of the book')"""


_HOW_TO = """\
*Run all cells, then turn a knob in the cell of parameters and run them again. The prose is written
for the defaults: where it disagrees with your numbers, trust the numbers. To have every chapter,
give `python3 run.py lab` in a clone of the book.*"""
_CHAPTER_LINK = re.compile(r"\[([^\]]+)\]\((?:\.\./)?(checks/)?(\w+)\.ipynb(?:#[\w-]+)?\)")
_CONTINUES = "*These checks continue their chapter, whose code is folded in the next cells.*"


def _fold(cell: NotebookNode, title: str) -> None:
    # JupyterLab folds it and shows its first line. Colab folds it under its title.
    cell.source = f"# @title {title}\n{cell.source}"
    cell.metadata.update(jupyter={"source_hidden": True}, cellView="form")


def own_copies(chapter: Chapter) -> dict[str, NotebookNode]:
    """The chapter and any checks, without outputs, for a folder that holds the others too."""
    pages = pages_of(chapter.name, copy.deepcopy(chapter.notebook))
    if checks := pages.get(f"checks/{chapter.name}"):
        code = copy.deepcopy([one for one in pages[chapter.name].cells if one.cell_type == "code"])
        for cell in code:
            if not has_tag(cell, "parameters"):
                _fold(cell, "From the chapter")
        checks.cells[1:1] = [new_markdown_cell(_CONTINUES), *code]
    for cell in pages[chapter.name].cells:
        if has_tag(cell, "solution"):
            _fold(cell, "Solution")
    for notebook in pages.values():
        notebook.cells.insert(1, new_markdown_cell(_HOW_TO))
    return pages


def _colab_address(name: str, repository: Repository | None) -> str | None:
    if not (repository and repository.github_name):
        return None
    place = f"{repository.github_name}/blob/{_BRANCH}/notebooks/{name}.ipynb"
    return f"https://colab.research.google.com/github/{place}"


def standalone(chapter: Chapter, repository: Repository | None) -> dict[str, NotebookNode]:
    """Those notebooks, after a cell that installs the same commit of the package."""

    def relink(link: re.Match[str]) -> str:
        """No other chapter lies beside this one."""
        name = f"{link[2] or ''}{link[3]}"
        address = _colab_address(name, repository)
        return f"[{link[1]}]({address})" if address else f"{link[1]} (`{name}`)"

    extra = "[correction]" if chapter.needs_extra else ""
    modules = ["iclbook", *(CORRECTION_MODULES if extra else ())]
    set_up = _REQUIRE.format(extra=extra, modules=modules)
    if repository:
        requirement = (f"iclbook{extra} @ " if extra else "") + repository.requirement
        set_up = _INSTALL.format(requirement=requirement, modules=modules)
    for notebook in (pages := own_copies(chapter)).values():
        for cell in notebook.cells:
            if cell.cell_type == "markdown":
                cell.source = _CHAPTER_LINK.sub(relink, cell.source)
        notebook.cells.insert(0, new_code_cell(set_up))
    return pages


def ways_to_run(name: str, repository: Repository | None) -> str:
    """HTML for a chapter's page."""
    download = f'<a href="../notebooks/{name}.ipynb" download>download the notebook</a>'
    url = _colab_address(name, repository)
    return f'<a href="{url}">open this chapter in Colab</a> or {download}' if url else download


def buttons(name: str, repository: Repository | None) -> list[dict[str, str]]:
    """The theme's header buttons for the page `chapters/name`."""
    file = f"{'../' * name.count('/')}../notebooks/{name}.ipynb"
    links = [("notebook", "Download the notebook", "fa-file-code", file)]
    if url := _colab_address(name, repository):
        links.insert(0, ("colab", "Open in Colab", "fa-rocket", url))
    return [
        {
            "type": "link",
            "url": url,
            "tooltip": tip,
            "icon": f"fas {icon}",
            "label": f"{label}-button",
        }
        for label, tip, icon, url in links
    ]
