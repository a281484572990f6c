"""Turning an executed chapter into the notebooks that Sphinx renders: itself, and its checks."""

import ast
import copy
from html import escape
from itertools import count

from nbformat import NotebookNode
from nbformat.v4 import new_markdown_cell, new_output

from iclbook.lab.cards import anchor, heading
from iclbook.press.carried import carried, has_tag, note_of, pages_of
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
    only_imports = all(isinstance(one, ast.Import | ast.ImportFrom) for one in statements)
    if calls & {"say", "ledger.claim"} or "Ledger(" in source or only_imports:
        return "hide-input"
    return None


def _html(html: str) -> NotebookNode:
    return new_output("display_data", {"text/html": html})


def _links(folder: str, chapter: str, number: int, figure: dict[str, str], wide: bool) -> str:
    position = f", at {escape(figure['position'])}" if "position" in figure else ""
    links = [
        f'<a href="{folder}/{chapter}/{number}.{kind}" download="{chapter}-{number}.{kind}">'
        f"{words}</a>"
        for kind, words in [("svg", f"vector copy (SVG{position})"), ("csv", "numbers (CSV)")]
        if kind in figure
    ]
    hint = '<span class="swipe">↔ Swipe the figure to see all of it</span>' * wide
    return f'<p class="figure-files">{hint}{" · ".join(links)}</p>'


def steered_figure(page: NotebookNode) -> str | None:
    """A chapter's first figure with a slider and its links, for a page at the top level."""
    for cell in page.cells:
        html = "".join(one.get("data", {}).get("text/html", "") for one in cell.get("outputs", []))
        if '<div class="iclbook-steer"' in html:
            return html.replace('href="../figures/', 'href="figures/')
    return None


def _present(cell: NotebookNode, chapter: str, numbers: "count[int]") -> None:
    tags = set(cell.metadata.get("tags", []))
    if tag := _input_tag(cell.source):
        tags = tags - {"hide-input"} | {tag}
    if "solution" in tags:
        tags.add("hide-input")
        prompts = ("code_prompt_show", "code_prompt_hide")
        cell.metadata["mystnb"] = dict.fromkeys(prompts, "Solution")
    for output in list(cell.outputs):
        if figure := note_of(output).pop("figure", None):
            picture = output.metadata["image/png"]
            # myst-nb reads alternative text from the cell, not from the output.
            cell.metadata["mystnb"] = {"image": {"alt": picture["alt"]}}
            if wide := picture["width"] > _FITS_A_PHONE:
                tags.add("wide-figure")
            folder = "../../figures" if "checks" in tags else "../figures"
            links = _links(folder, chapter, next(numbers), figure, wide)
            cell.outputs.insert(cell.outputs.index(output) + 1, _html(links))
    cell.metadata["tags"] = sorted(tags)


def _open_with_result(page: NotebookNode) -> None:
    """Under the title: the headline's verdict, and the figure and the sentence tagged `opening`."""
    opening: list[NotebookNode] = []
    for cell in [cell for cell in page.cells if has_tag(cell, "opening")]:
        shown = copy.deepcopy(cell)
        shown.metadata["tags"] = sorted({*cell.metadata["tags"], "remove-input"} - {"hide-input"})
        # Printed text and warnings have no data.
        kinds = [output.get("data", {}) for output in cell.outputs]
        if places := [place for place, kind in enumerate(kinds) if "image/png" in kind]:
            shown.outputs = shown.outputs[places[0] : places[0] + 2]
            # A slider would double the size of the page.
            shown.outputs[0].data.pop("text/html", None)
            opening.insert(0, shown)
        else:
            page.cells.remove(cell)
            opening.append(shown)
    for claim in carried(page, "claim"):
        if opening and claim["headline"]:
            link = f'<a href="#{anchor(claim["id"])}">{heading(claim)}</a>'
            opening.insert(0, new_markdown_cell(f'<p class="opening-verdict">{link}</p>'))
    page.cells[1:1] = opening


def _list_checks(page: NotebookNode, checks: NotebookNode, chapter: str) -> None:
    """A line for each further claim. It has the claim's anchor, so that any link to it lands."""
    lines = [
        f'<li id="{anchor(claim["id"])}">'
        f'<a href="checks/{chapter}.html#{anchor(claim["id"])}">{heading(claim)}</a></li>'
        for claim in carried(checks, "claim")
    ]
    text = (
        f"## Further claims\n\nThe [page of checks](checks/{chapter}.ipynb) tests these.\n\n"
        f'<ul class="further-claims">{"".join(lines)}</ul>\n\n'
    )
    for cell in page.cells:
        if cell.cell_type == "markdown" and "## Exercises" in cell.source:
            cell.source = cell.source.replace("## Exercises", f"{text}## Exercises", 1)
            return
    page.cells.append(new_markdown_cell(text))


def to_pages(plan: Plan, executed: NotebookNode, ways_to_run: str) -> dict[str, NotebookNode]:
    """By their names under `chapters/`. `ways_to_run` is HTML that links to the notebook."""
    whole, name, numbers = copy.deepcopy(executed), plan.chapter.name, count(1)
    for cell in [cell for cell in whole.cells if cell.cell_type == "code"]:
        _present(cell, name, numbers)
        if has_tag(cell, "solution") and not has_tag(cell, "checks"):
            invitation = f'<p class="try-it">To write and check your answer, {ways_to_run}.</p>'
            whole.cells.insert(whole.cells.index(cell), new_markdown_cell(invitation))
    pages, colophon = pages_of(name, whole), "The chapter was not run in this build."
    checks = pages.get(f"checks/{name}")
    if run := whole.metadata.get("iclbook"):
        _open_with_result(pages[name])
        if checks:
            _list_checks(pages[name], checks, name)
        colophon = (
            f"Profile `{plan.parameters['profile']}`, seed {plan.parameters['seed']}. The chapter"
            f"{' and its checks' * bool(checks)} ran in {run['seconds']:.0f} s "
            f"on: {run['hardware']}."
        )
    for page in pages.values():
        page.cells.append(new_markdown_cell(f"---\n\n*{colophon}*"))
    return pages
