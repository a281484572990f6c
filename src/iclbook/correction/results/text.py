"""Numbers and tables as plain text."""

from collections.abc import Mapping, Sequence
from math import isnan
from typing import TYPE_CHECKING, Any

from tabulate import tabulate

from iclbook.terminal import printable

if TYPE_CHECKING:
    from iclbook.lab import Estimate


def percent(value: float | None, scale: float = 100) -> str:
    return "-" if value is None or isnan(value) else f"{scale * value:z.1f}"


def model_name(identity: Mapping[str, Any]) -> str:
    """A server may answer with another model than the one that it is asked for."""
    asked, served = identity["model"], identity.get("served_model")
    return asked if served in (None, asked) else f"{served} (asked for as {asked})"


def table(lines: Sequence[Mapping[str, Any]]) -> str:
    """Names in the first column, numbers in the rest. A line may lack a column."""
    rows = [
        {name: printable(value).replace("\n", " ") for name, value in line.items()}
        for line in lines
    ]
    options: Any = {"stralign": "right", "colalign": ["left"], "disable_numparse": True}
    return tabulate(rows, "keys", "plain", **options)


def in_points(change: "Estimate") -> str:
    """A change of a share, times 100, with its interval if it has one."""
    if isnan(change.value):
        return "-"
    interval = f" [{100 * change.low:+.1f}, {100 * change.high:+.1f}]"
    return f"{100 * change.value:+.1f}{'' if isnan(change.low) else interval}"
