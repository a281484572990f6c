"""A chapter's own sweep, read from a recorded run for as long as the reader changes nothing."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from iclbook.lab.prose import say
from iclbook.lab.recorded import RECORDED, load_recording
from iclbook.lab.sweeps import Result, sweep

Grid = Mapping[str, Sequence[Any]]


def sweep_settings(
    experiment: Callable[..., Result], grid: Grid, parameters: Iterable[str]
) -> dict[str, Any]:
    """The grid, and the values that the named parameters have in the experiment's notebook."""
    settings = {
        "parameters": {name: experiment.__globals__.get(name) for name in parameters},
        "grid": {name: list(values) for name, values in grid.items()},
    }
    return json.loads(json.dumps(settings, default=repr))


def recorded_sweep(
    name: str,
    experiment: Callable[..., Result],
    grid: Grid,
    *,
    fresh: int = 0,
    root: Path = RECORDED,
) -> tuple[pd.DataFrame, str]:
    """The rows of `sweep(experiment, grid)`, and the evidence they are: "recorded" or "live".

    They come from the run `name` if the grid and all the chapter's parameters but `device` are
    those that it was made with. Even then, the first `fresh` values of the grid's first axis are
    computed now. An edit to the experiment's code goes unnoticed: call `sweep` after one.
    """
    recording = load_recording(name, root=root)
    then = recording.provenance["settings"]
    if sweep_settings(experiment, grid, then["parameters"]) != then:
        return sweep(experiment, grid), "live"
    rows, (axis, values) = recording.tables["rows"], next(iter(grid.items()))
    if now := list(values)[:fresh]:
        computed = sweep(experiment, {**grid, axis: now})
        rows = pd.concat([computed, rows[~rows[axis].isin(now)]], ignore_index=True)
    part = f"{len(now)} of these {len(values)} ran just now, and the others" if now else "These"
    say(
        f"""*{part} come from the recorded run `{name}`, which took
        {recording.provenance["seconds"]:.0f} s on one core. With any parameter changed, all run
        live. If you edit the experiment, call `sweep` in place of `recorded_sweep`.*"""
    )
    return rows, "recorded"
