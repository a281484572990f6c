"""Executed chapters, stored under a key that covers everything their outputs depend on."""

import hashlib
import json
import platform
from functools import cache
from importlib import metadata
from pathlib import Path

from nbformat import NotebookNode

from iclbook.lab.devices import pick_device
from iclbook.press.carried import read_notebook
from iclbook.press.imports import used_files
from iclbook.press.inputs import are_unchanged
from iclbook.press.layout import PACKAGE
from iclbook.press.parameters import Plan
from iclbook.press.resources import at_hand

_LIBRARIES = ("matplotlib", "numpy", "pandas", "scikit-learn", "scipy", "seaborn", "sympy", "torch")


@cache
def _versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {
        name: metadata.version(name) for name in _LIBRARIES
    }


def _with_word_lists(modules: set[Path]) -> set[Path]:
    return modules | {path for module in modules for path in module.parent.glob("*.toml")}


def _digest(inputs: object) -> str:
    return hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()


def same_sources(first: str, second: str) -> bool:
    """Whether two entries' names differ in nothing but the models and data at hand."""
    return first.rpartition("-")[0] == second.rpartition("-")[0]


def entry_name(plan: Plan, package: Path = PACKAGE) -> str:
    code = plan.chapter.code
    inputs = {
        "code": code,
        "parameters": repr(plan.parameters),
        "device": str(pick_device(plan.parameters["device"])),
        "versions": _versions(),
        "files": {
            path.relative_to(package).as_posix(): hashlib.sha256(path.read_bytes()).hexdigest()
            for path in _with_word_lists(used_files(code, package))
        },
    }
    return f"{plan.chapter.name}-{_digest(inputs)[:24]}-{_digest(at_hand(plan))[:12]}.ipynb"


def read_entry(path: Path) -> NotebookNode | None:
    """The stored run, or None if it is missing or damaged, or a file that it read has changed."""
    notebook = read_notebook(path)
    inputs = notebook.metadata.get("iclbook", {}).get("inputs") if notebook else None
    return notebook if inputs is not None and are_unchanged(inputs) else None
