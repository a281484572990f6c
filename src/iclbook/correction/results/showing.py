"""A conversation and a comparison on a page."""

from collections.abc import Collection, Mapping
from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from iclbook.chat import Messages
from iclbook.lab import Estimate
from iclbook.lab.outputs import display
from iclbook.lab.prose import PLAIN_TEXT
from iclbook.lab.recorded import Rows

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_TURN = "margin:.3em 0;padding:.3em .7em;border-radius:.4em;white-space:pre-wrap;"
_STYLES = {
    "system": "border:1px dashed #888",
    "user": "margin-right:8%;background:rgba(128,128,128,.13)",
    "assistant": "margin-left:8%;background:rgba(0,114,178,.16)",
    "assistant, planted": "margin-left:8%;border:2px dotted #d55e00",
}
_WORDINGS = {"released": "the authors' protocol", "cautious": "the authors' cautious review"}


def wording(rows: Rows) -> str:
    """Whose protocol the model of a run was asked under."""
    return _WORDINGS.get(rows.provenance["settings"].get("protocol"), "our paraphrase")


def run_title(rows: Rows, *more: str) -> str:
    """For a figure: the model, the protocol, `more` facts, and whether the rows are recorded."""
    return f"{', '.join([str(rows.model), wording(rows), *more])} ({rows.evidence})"


def show_conversation(
    messages: Messages, caption: str, *, folded: bool = False, planted: Collection[int] = ()
) -> None:
    """`planted` are the places, from 0, of the turns that were put into the model's mouth.

    Everything is escaped: a model's words stay text, whatever they are.
    """
    labelled = [
        (f"{role}, planted" if place in planted else role, content)
        for place, (role, content) in enumerate(messages)
    ]
    turns = "".join(
        f'<div style="{_TURN}{_STYLES[role]}"><b>{role}:</b> {escape(content)}</div>'
        for role, content in labelled
    )
    html = (
        f'<details class="{PLAIN_TEXT}"{"" if folded else " open"} style="overflow-wrap:anywhere">'
        f'<summary>{escape(caption)}</summary><div style="font-size:.9em">{turns}</div></details>'
    )
    text = "\n".join([caption, *(f"{role}: {content}" for role, content in labelled)])
    display({"text/html": html, "text/plain": text}, raw=True)


def intervals(
    axes: "Axes", estimates: Mapping[str, Estimate], *, shift: float = 0, **options: Any
) -> pd.DataFrame:
    """A row for each estimate, from the top: a dot and its interval, times 100. Gives those."""
    drawn = 100 * pd.DataFrame(map(vars, estimates.values()), pd.Index(estimates, name="label"))
    errors = np.clip([drawn.value - drawn.low, drawn.high - drawn.value], 0, None)
    axes.errorbar(drawn.value, np.arange(len(drawn)) + shift, xerr=errors, fmt="o", ms=5, **options)
    axes.set_yticks(range(len(drawn)), list(estimates))
    axes.set_ylim(len(drawn) - 0.5, -0.5)
    return drawn
