"""Turning an executed chapter into the notebook that Sphinx renders."""

import ast
import copy
from itertools import count

from nbformat import NotebookNode
from nbformat.v4 import new_markdown_cell, new_output

from iclbook.press.carried import note_of
from iclbook.press.chapters import is_solution
from iclbook.press.parameters import Plan

# The widest figure, in pixels, whose labels stay legible when it shrinks to a phone's width.
_FITS_A_PHONE = 540


def _input_tag(source: str) -> str | None:
    """Drop code that only repeats its own output. Fold the set-up, claims and computed text."""
    try:
        statements = ast.parse(source).body
    except SyntaxError:
        return None
    calls = {
        ast.unparse(statement.value.func)
        if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call)
        else None
        for statement in statements
    }
    if calls <= {"say", "show_source"}:
        return "remove-input"
    if calls & {"say", "ledger.claim"} or "Ledger(" in source:
        return "hide-input"
    return None


def _links(chapter: str, number: int, wide: bool) -> NotebookNode:
    links = [
        f'<a href="../figures/{chapter}/{number}.{kind}" download="{chapter}-{number}.{kind}">'
        f"{words}</a>"
        for kind, words in [("svg", "vector copy (SVG)"), ("csv", "numbers (CSV)")]
    ]
    hint = '<span class="swipe">↔ Swipe the figure to see all of it</span>' * wide
    html = f'<p class="figure-files">{hint}{" · ".join(links)}</p>'
    return new_output("display_data", {"text/html": html})


def steered_figures(notebook: NotebookNode) -> list[str]:
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    pieces = [output.get("data", {}).get("text/html", "") for output in outputs]
    return [html for html in pieces if html.startswith('<div class="iclbook-steer"')]


def to_page(plan: Plan, executed: NotebookNode) -> NotebookNode:
    page, figure_numbers = copy.deepcopy(executed), count(1)
    for cell in page.cells:
        if cell.cell_type == "code" and (tag := _input_tag(cell.source)):
            cell.metadata["tags"] = sorted(
                {*cell.metadata.get("tags", [])} - {"hide-input"} | {tag}
            )
        if is_solution(cell):
            cell.metadata["tags"].append("hide-input")
            cell.metadata["mystnb"] = dict.fromkeys(
                ("code_prompt_show", "code_prompt_hide"), "Solution"
            )
        for output in list(cell.get("outputs", [])):
            # myst-nb reads alternative text from the cell, not from the output.
            if alt := output.get("metadata", {}).get("image/png", {}).get("alt"):
                cell.metadata["mystnb"] = {"image": {"alt": alt}}
            if note_of(output).pop("figure", None):
                wide = output.metadata["image/png"]["width"] > _FITS_A_PHONE
                cell.metadata["tags"] = [*cell.metadata.get("tags", []), *["wide-figure"] * wide]
                links = _links(plan.chapter.name, next(figure_numbers), wide)
                cell.outputs.insert(cell.outputs.index(output) + 1, links)
    run = page.metadata["iclbook"]
    colophon = (
        f"Profile `{plan.parameters['profile']}`, seed {plan.parameters['seed']}. "
        f"This page ran in {run['seconds']:.0f} s on: {run['hardware']}."
    )
    page.cells.append(new_markdown_cell(f"---\n\n*{colophon}*", id="colophon"))
    return page
