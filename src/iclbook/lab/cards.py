"""How a verdict looks. Styles are inline, so that a card is the same in the book and in Colab."""

import math
from collections.abc import Sequence
from html import escape
from typing import Any

from iclbook.lab.checks import Check

_COLORS = {
    "holds": "#00694c",
    "partly": "#8a5a00",
    "fails": "#b23a00",
    "inconclusive": "#1c5c94",
    "not-run": "#5c5c5c",
}
_OUTCOMES = {True: "met", False: "not met", None: "undecided"}
NOTE_LABELS = {
    "partly": "Restriction",
    "inconclusive": "Why this decides nothing",
    "not-run": "What is missing",
}
SETTING_NAMES = {
    "source": "in its own setting",
    "scaled": "in a scaled setting",
    "substitute": "on a substitute",
}


def anchor(claim_id: str) -> str:
    return "claim-" + claim_id.replace(".", "-")


def badge(verdict: str) -> str:
    return (
        f'<span style="background:{_COLORS[verdict]};color:#fff;border-radius:.3em;'
        f'padding:.1em .5em;font-weight:600;white-space:nowrap">{verdict}</span>'
    )


def whose(record: dict[str, Any]) -> str:
    """The model that a verdict is about, and whether its evidence is live or recorded."""
    evidence = "no evidence" if record["verdict"] == "not-run" else record.get("evidence")
    return ", ".join(str(one) for one in (record.get("model"), evidence) if one)


def heading(record: dict[str, Any]) -> str:
    """The verdict and the statement as HTML, with what a reader must know to weigh them."""
    origin = [whose(record)] if whose(record) != "live" else []
    origin += [record["setting"]] if record["setting"] in ("scaled", "substitute") else []
    marks = f" <small>[{escape(', '.join(origin))}]</small>" if origin else ""
    return f"{badge(record['verdict'])} <b>{escape(record['statement'])}</b>{marks}"


def describe_estimate(value: float, interval: Sequence[float] | None) -> str:
    """The three numbers at one precision, which shows two digits of the margin of error."""
    if not interval:
        return f"{value:.4g}"
    low, high = interval
    if not (0 < high - low < math.inf and math.isfinite(value)):
        return f"{value:.4g} [{low:.4g}, {high:.4g}]"
    decimals = 1 - math.floor(math.log10((high - low) / 2))
    if decimals > 6 or max(abs(low), abs(high)) >= 1e6:
        return f"{value:.3g} [{low:.3g}, {high:.3g}]"
    return "{1:z.{0}f} [{2:z.{0}f}, {3:z.{0}f}]".format(max(decimals, 0), value, low, high)


def _describe(check: Check) -> str:
    value = describe_estimate(check.value, check.interval)
    return f"{check.name}: {value}; needs {check.requirement}: {_OUTCOMES[check.met]}"


def is_surprise(record: dict[str, Any]) -> bool:
    """It did not run, or its verdict is not the one that the text is written for."""
    return record["verdict"] == "not-run" or record["expected"] not in (None, record["verdict"])


def describe_value(value: float | str | None) -> str:
    if value is None or isinstance(value, str):
        return "none" if value is None else value
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def published_lines(record: dict[str, Any]) -> list[str]:
    """For each series, the source's values and ours. Of a long one, those of three points."""
    curves: dict[str, list[dict[str, Any]]] = {}
    for point in record.get("published") or ():
        name = ", ".join(filter(None, [point.get("figure"), point["series"]]))
        curves.setdefault(name, []).append(point)
    lines = []
    for name, points in curves.items():
        shown = points if len(points) <= 5 else [points[0], points[len(points) // 2], points[-1]]
        x, theirs, ours = (
            " / ".join(describe_value(point[field]) for point in shown)
            for field in ("x", "theirs", "ours")
        )
        ours = ours if any(point["ours"] is not None for point in shown) else "none"
        lines.append(f"{name}, at {x}: theirs {theirs}, ours {ours}")
    return lines


def _notes(record: dict[str, Any]) -> list[str]:
    notes = []
    if record["note"]:
        notes.append(f"{NOTE_LABELS[record['verdict']]}: {record['note']}")
    if record["erratum"]:
        notes.append(f"Likely erratum: {record['erratum']}")
    if record["verdict"] == "not-run":
        return notes
    if record["disclosure"]:
        notes.append(f"Disclosure: {record['disclosure']}")
    if record["expected"] not in (None, record["verdict"]):
        notes.append(
            f"The text of this chapter was written for the verdict “{record['expected']}”. "
            "This run gave another: trust the numbers."
        )
    if record["expected"] is None and record["profile"] == "smoke":
        notes.append("The smoke profile is too small for this verdict to mean anything.")
    return notes


def _box(verdict: str) -> str:
    return (
        f"margin:.6em 0;padding:.6em .9em;border-left:5px solid {_COLORS[verdict]};"
        "background:rgba(128,128,128,.1);overflow-wrap:anywhere"
    )


def notice(what: str, remedy: str) -> dict[str, str]:
    """For a part of a chapter that could not run."""
    html = f"{badge('not-run')} <b>{escape(what)}</b>: {escape(remedy)}"
    return {
        "text/html": f'<div style="{_box("not-run")}">{html}</div>',
        "text/plain": f"not-run: {what}: {remedy}",
    }


def footnote(text: str) -> dict[str, str]:
    html = f'<div style="font-size:.85em;opacity:.8">{escape(text)}</div>'
    return {"text/html": html, "text/plain": text}


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} minutes" if seconds < 3 * 3600 else f"{seconds / 3600:.0f} hours"


def card(record: dict[str, Any], checks: Sequence[Check]) -> dict[str, str]:
    """The claim as HTML and as plain text."""
    lines = [*map(_describe, checks), *published_lines(record)]
    footer = [record["id"], f"source: {record['source']}"]
    if record["verdict"] != "not-run":
        footer.append(f"{record['evidence']} evidence")
    if record["setting"]:
        footer.append(f"tested {SETTING_NAMES[record['setting']]}")
    if record["interval"]:
        footer.append("95% intervals in brackets")
    # A chapter reads as one result, so its further checks are folded unless one needs attention.
    is_open = record["headline"] or is_surprise(record)
    html = (
        f'<details class="claim" id="{escape(anchor(record["id"]))}" '
        f'style="{_box(record["verdict"])}"{" open" * is_open}>'
        f"<summary>{heading(record)}</summary>"
        f'<div style="margin-top:.4em">Criterion: {escape(record["criterion"])}</div>'
        '<ul style="margin:.3em 0">'
        + "".join(f"<li>{escape(line)}</li>" for line in lines)
        + "</ul>"
        + "".join(f"<div><i>{escape(note)}</i></div>" for note in _notes(record))
        + f'<div style="font-size:.85em;opacity:.8">{escape(" · ".join(footer))}</div></details>'
    )
    title = f"{record['verdict']}: {record['statement']} ({record['id']}) [{whose(record)}]"
    return {"text/html": html, "text/plain": "\n".join([title, *lines, *_notes(record)])}
