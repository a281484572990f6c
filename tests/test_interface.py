"""What was released still works, and imports go one way."""

import ast
import inspect
import json
import runpy
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

from iclbook.press.chapters import load_chapters

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "src/iclbook"
BELOW, ABOVE = ("lab", "chat"), ("press", "benchmarks")
PARTS = {path.parent.name for path in PACKAGE.glob("*/__init__.py")} - {*BELOW, *ABOVE}
# The exports of commit ada6076, less those that the changelog lists. "=" marks a keyword argument.
RELEASED = json.loads((ROOT / "tests/released.json").read_bytes())


def imports(path):
    """(module, name) for each import from the package. The name is None for a whole module."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                pair = (
                    (node.module, alias.name)
                    if isinstance(node, ast.ImportFrom)
                    else (alias.name, None)
                )
                if pair[0].split(".")[0] == "iclbook":
                    yield pair


def test_released_names_take_their_released_arguments():
    for path, arguments in RELEASED["names"].items():
        module, _, name = path.rpartition(".")
        found = getattr(import_module(module), name)
        if arguments:
            now = inspect.signature(found).parameters
            assert {one.rstrip("=") for one in arguments} <= now.keys(), path
            by_place = [one for one in arguments if not one.endswith("=")]
            assert list(now)[: len(by_place)] == by_place, path
            added = [now[one] for one in now.keys() - {one.rstrip("=") for one in arguments}]
            assert all(one.default is not one.empty or "VAR" in one.kind.name for one in added), (
                path
            )


def test_released_chapters_keep_their_parameters():
    now = {chapter.name: chapter.defaults for chapter in load_chapters(ROOT)}
    for name, parameters in RELEASED["parameters"].items():
        assert set(parameters) <= now[name].keys(), name


@pytest.mark.parametrize("folder", sorted({*PARTS, *BELOW, "press"}))
def test_imports_go_from_the_parts_to_lab(folder):
    allowed = {folder, "lab", "terminal", "names", "extras"}
    allowed |= {"chat"} if folder in PARTS else set()
    for path in (PACKAGE / folder).rglob("*.py"):
        used = {f"{module}.{name}".split(".")[1] for module, name in imports(path)}
        assert used <= allowed, path


@pytest.mark.parametrize("path", sorted(ROOT.glob("chapters/**/*.py")), ids=lambda path: path.stem)
def test_a_chapter_imports_exported_names_only(path):
    for module, name in imports(path):
        assert module in {f"iclbook.{part}" for part in {*PARTS, "lab"}}
        assert name in import_module(module).__all__


def test_importing_the_parts_loads_no_plotting_or_notebook_library():
    code = "".join(f"from iclbook.{part} import *\n" for part in [*PARTS, "lab"])
    code += (
        "import sys; print(*{'IPython', 'matplotlib', 'seaborn', 'nbformat'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []


@pytest.mark.parametrize(
    ("python", "system", "machine", "reason"),
    [
        ((3, 10), "linux", "x86_64", "Python 3.11 to 3.14, and this is 3.10"),
        ((3, 15), "linux", "x86_64", "this is 3.15"),
        ((3, 12), "darwin", "x86_64", "no build for darwin on x86_64"),
        ((3, 14), "darwin", "arm64", ""),
    ],
)
def test_run_py_says_where_torch_has_no_wheel(python, system, machine, reason):
    said = runpy.run_path(ROOT / "run.py")["unsupported"](python, system, machine)
    assert reason in said and bool(said) == bool(reason)
