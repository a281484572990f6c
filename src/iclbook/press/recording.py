"""Making and replaying the recorded runs that chapters define, with `recorded_sweep`."""

import io
import random
import re
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any
from unittest.mock import patch

import pandas as pd

from iclbook.lab.devices import pick_device
from iclbook.lab.recorded import (
    RECORDED,
    Replay,
    describe_hardware,
    find_run,
    load_recording,
    write_recording,
)
from iclbook.lab.recorded_sweeps import Grid, recorded_sweep, sweep_settings
from iclbook.lab.sweeps import sweep
from iclbook.press.chapters import chapter_files, is_parameters, load_chapters
from iclbook.press.layout import find_layout

# For each run, the chapter that defines it.
RUNS = {
    run: chapter
    for chapter, path in chapter_files(find_layout().root).items()
    for run in re.findall(r'recorded_sweep\(\s*"([\w.-]+)"', path.read_text("utf-8-sig"))
}
_TOLERANCE = 0.05


class _Reached(Exception):
    """Ends a chapter at the call that defines a run, and carries that call's arguments."""


def _definition(name: str, device: str) -> tuple[Callable[..., Any], Grid, dict[str, Any]]:
    """The run's experiment, grid and settings, from running its chapter as far as that."""
    (chapter,) = load_chapters(find_layout().root, [RUNS[name]])

    def intercept(run: str, *arguments: Any, **options: Any) -> Any:
        if run == name:
            raise _Reached(*arguments)
        return recorded_sweep(run, *arguments, **options)

    variables: dict[str, Any] = {"__name__": "__main__"}
    try:
        with patch("iclbook.lab.recorded_sweep", intercept), redirect_stdout(io.StringIO()):
            for cell in (cell for cell in chapter.notebook.cells if cell.cell_type == "code"):
                exec(cell.source, variables)
                variables |= {"device": device} if is_parameters(cell) else {}
    except _Reached as call:
        experiment, grid = call.args
        parameters = [one for one in chapter.defaults if one != "device"]
        return experiment, grid, sweep_settings(experiment, grid, parameters)
    raise ValueError(f"chapter {chapter.name} never gets to {name!r} with its default parameters")


def record(name: str, out: Path, *, jobs: int = 1, device: str = "auto") -> None:
    """Make the run `name` in `out / name`."""
    find_run(name, RUNS, jobs)
    hardware = describe_hardware(pick_device(device))
    experiment, grid, settings = _definition(name, device)
    started = time.perf_counter()
    rows = sweep(experiment, grid, jobs=jobs, progress=True)
    write_recording(
        out / name,
        {"rows": rows},
        command=f"iclbook record {name} --out DIR",
        seeds=[settings["parameters"]["seed"]],
        hardware=hardware,
        seconds=time.perf_counter() - started,
        settings=settings,
    )


def _largest_difference(now: pd.DataFrame, then: pd.DataFrame) -> float:
    """Of the numeric columns' mean distances, each relative to the column's size if over 1."""
    if now.shape != then.shape or list(now) != list(then):
        raise ValueError(f"its table was {then.shape} of {list(then)}, and is now {now.shape}")
    then = then.reset_index(drop=True).select_dtypes("number")
    distances = (now[then.columns] - then).abs().mean() / then.abs().mean().clip(lower=1)
    return float(distances.max())


def replay(name: str, *, root: Path = RECORDED) -> list[Replay]:
    """Compute one random point of the run's grid again, and compare all its numbers."""
    find_run(name, RUNS)
    recording = load_recording(name, root=root)
    experiment, grid, settings = _definition(name, "auto")
    if settings != recording.provenance["settings"]:
        raise ValueError(f"the settings of {name!r} have changed since it was recorded")
    point = {axis: random.choice(values) for axis, values in grid.items()}
    rows = recording.tables["rows"]
    then = rows[(rows[list(point)] == list(point.values())).all(axis="columns")]
    now = sweep(experiment, {axis: [value] for axis, value in point.items()})
    compared = f"Mean differences in each column, at {point}."
    return [Replay(compared, _largest_difference(now, then), _TOLERANCE)]
