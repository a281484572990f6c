"""What an executed notebook carries beside its outputs, whatever executed it."""

import ast
import json
from pathlib import Path
from typing import Any

import nbformat
from nbformat import NotebookNode

from iclbook.press.secrets import hiding, rewritten


def notebook_bytes(notebook: NotebookNode) -> bytes:
    """It numbers the cells, since random ids would make an unchanged notebook look changed."""
    for index, cell in enumerate(notebook.cells):
        cell.id = f"cell-{index}"
    return nbformat.writes(notebook).encode()


def read_notebook(path: Path) -> NotebookNode | None:
    """None if it is missing, or damaged."""
    try:
        return nbformat.v4.to_notebook_json(json.loads(path.read_bytes()))
    except (OSError, ValueError, AttributeError, TypeError, RecursionError):
        return None


def is_unfinished(notebook: NotebookNode) -> bool:
    """Whether it is what a failed run left."""
    return "unfinished" in notebook.metadata.get("iclbook", {})


def has_tag(cell: NotebookNode, tag: str) -> bool:
    return tag in cell.metadata.get("tags", [])


def pages_of(name: str, notebook: NotebookNode) -> dict[str, NotebookNode]:
    """The chapter's own cells under `name`, and those of its checks under `checks/name`."""
    pages: dict[str, NotebookNode] = {}
    for cell in notebook.cells:
        page = f"checks/{name}" if has_tag(cell, "checks") else name
        pages.setdefault(page, NotebookNode({**notebook, "cells": []})).cells.append(cell)
    return pages


def note_of(output: NotebookNode) -> dict[str, Any]:
    return output.get("metadata", {}).get("iclbook", {})


def carried(notebook: NotebookNode, kind: str) -> list[Any]:
    notes = [note_of(output) for cell in notebook.cells for output in cell.get("outputs", [])]
    return [note[kind] for note in notes if kind in note]


def _value(expression: ast.expr) -> Any:
    try:
        return ast.literal_eval(expression)
    except (ValueError, TypeError):
        return ast.unparse(expression)


def parameters_of(notebook: NotebookNode) -> dict[str, Any]:
    """Its own, under those that papermill injected. What is no literal is given as its code."""
    parameters = {}
    for cell in notebook.cells:
        if {"parameters", "injected-parameters"} & set(cell.metadata.get("tags", [])):
            for statement in ast.parse(cell.source).body:
                match statement:
                    case ast.Assign(targets=[ast.Name(id=name)], value=value):
                        parameters[name] = _value(value)
    # A server's address may hold a key, and a ledger is made to be passed on.
    parameters = rewritten(parameters, hiding(parameters.values()))
    return parameters | ({"base_url": "(given)"} if parameters.get("base_url") else {})


def figure_files(name: str, notebook: NotebookNode) -> dict[str, bytes]:
    """`figures/NAME/1.svg`, `1.csv`, `2.svg` and so on."""
    return {
        f"figures/{name}/{number}.{kind}": figure[kind].encode()
        for number, figure in enumerate(carried(notebook, "figure"), start=1)
        for kind in ("svg", "csv")
        if kind in figure
    }
