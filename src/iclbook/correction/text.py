"""Numbers and tables as plain text."""

from collections.abc import Mapping, Sequence
from math import isnan
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from iclbook.lab import Estimate


def percent(value: float | None, scale: float = 100) -> str:
    return "-" if value is None or isnan(value) else f"{scale * value:z.1f}"


def table(lines: Sequence[Mapping[str, Any]]) -> str:
    """Names in the first column, numbers in the rest. A line may lack a column."""
    columns = list(dict.fromkeys(name for line in lines for name in line))
    rows = [columns, *([_printable(line.get(name, "")) for name in columns] for line in lines)]
    first, *widths = (max(map(len, cells)) for cells in zip(*rows, strict=True))
    return "\n".join(
        "  ".join([name.ljust(first), *map(str.rjust, cells, widths)]).rstrip()
        for name, *cells in rows
    )


def _printable(value: Any) -> str:
    # A name from a user's file may hold a terminal's control codes.
    return "".join(character if character.isprintable() else "?" for character in str(value))


def in_points(change: "Estimate") -> str:
    """A change of a share, times 100, with its interval if it has one."""
    if isnan(change.value):
        return "-"
    interval = f" [{100 * change.low:+.1f}, {100 * change.high:+.1f}]"
    return f"{100 * change.value:+.1f}{'' if isnan(change.low) else interval}"
