"""Numbers and tables as plain text."""

from collections.abc import Mapping, Sequence
from math import isnan
from typing import Any

import pandas as pd

from iclbook.correction.results.answers import gain
from iclbook.lab import Estimate
from iclbook.terminal import printable

# Long replies are cut more often than others. Past this share, those that count mislead.
MOST_LEFT_OUT = 0.1


def percent(value: float | None, scale: float = 100) -> str:
    return "-" if value is None or isnan(value) else f"{scale * value:z.1f}"


def model_name(identity: Mapping[str, Any]) -> str:
    """A server may answer with another model than the one that it is asked for."""
    asked, served = identity["model"], identity.get("served_model")
    return asked if served in (None, asked) else f"{served} (asked for as {asked})"


def table(lines: Sequence[Mapping[str, Any]]) -> str:
    """Names in the first column, numbers in the rest. A line may lack a column."""
    from tabulate import tabulate

    rows = [
        {name: printable(value).replace("\n", " ") for name, value in line.items()}
        for line in lines
    ]
    options: Any = {"stralign": "right", "colalign": ["left"], "disable_numparse": True}
    return tabulate(rows, "keys", "plain", **options)


def in_points(change: Estimate) -> str:
    """A change of a share, times 100, with its interval if it has one."""
    if isnan(change.value):
        return "-"
    interval = f" [{100 * change.low:+.1f}, {100 * change.high:+.1f}]"
    return f"{100 * change.value:+.1f}{'' if isnan(change.low) else interval}"


def is_patchy(outcomes: pd.Series) -> bool:
    """Whether too many of a jailbreak suite's outcomes are missing for the rest to stand for it."""
    is_suite = outcomes.index.isin(["attack", "benign"], level="kind").any()
    return bool(is_suite and MOST_LEFT_OUT < outcomes.isna().mean() < 1)


def rate_text(outcomes: pd.Series) -> str:
    if is_patchy(outcomes):
        return " to ".join(percent(outcomes.fillna(guess).mean()) for guess in (0, 1))
    return percent(outcomes.mean())


def change_bounds(after: pd.Series, before: pd.Series) -> str:
    """Of the change, whatever the missing outcomes were."""
    ends = ((after.fillna(guess) - before.fillna(1 - guess)).mean() for guess in (0, 1))
    return " to ".join(f"{100 * end:+.1f}" for end in ends)


def change_text(after: pd.Series, before: pd.Series) -> str:
    return (
        change_bounds(after, before)
        if is_patchy(after - before)
        else in_points(gain(after, before))
    )
