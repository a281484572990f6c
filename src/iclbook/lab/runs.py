"""An experiment that may be too long for a build, and the one way to ask for its rows."""

import inspect
import os
import re
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import pandas as pd
import torch
from tqdm import tqdm

from iclbook.lab.cards import duration, footnote
from iclbook.lab.claims import show_not_run
from iclbook.lab.devices import describe_hardware, pick_device
from iclbook.lab.outputs import display
from iclbook.lab.recorded import REHEARSAL, Recording, Rows, Tables, find_recording
from iclbook.lab.rehearsals import Rehearsal, flat
from iclbook.lab.sweeps import Grid, labelled, map_points, points_of

LIVE = "ICLBOOK_LIVE"


@dataclass(frozen=True)
class Unit:
    """What one point of a run's grid gave. `about` has its `seconds`, `hardware` and the like."""

    tables: Tables
    files: dict[str, bytes]
    about: dict[str, Any]


@dataclass(frozen=True)
class Run:
    """`compute(**settings, **point)` at every point of `grid`.

    compute: gives a row (a dict), a DataFrame, or a dict of named DataFrames. That dict may also
        hold files, as bytes, and `about`, a dict of facts for the provenance. `compute` gets the
        arguments `device`, `folder` (a place for checkpoints of its own) and `live` (whether the
        rows are for a page, and not for a recording) if it names them.
    settings: all else that decides the rows. One called `model` names a language model.
    tiny: the settings and axes to replace in the rehearsal, which should take under a second.
        That runs in float64, and must reach all the code that the run does.
    long: without a recording that fits, its claims are `not-run`. A cheap run just runs.
    sample: for a replay, in place of one whole point. `sample(run, recording, random)` computes
        some rows again, as tables whose index has the columns that identify a row.
    tolerance: of a replay, in each column, relative to that column's mean size.
    """

    name: str
    compute: Callable[..., Any]
    grid: Grid = field(default_factory=dict)
    _: KW_ONLY
    tiny: Mapping[str, Any]
    settings: Mapping[str, Any] = field(default_factory=dict)
    long: bool = False
    sample: Callable[["Run", Recording, Random], Tables] | None = None
    tolerance: float = 0.05

    @property
    def model(self) -> str | None:
        """The last part of its model's name, with nothing that a page would read as markup."""
        if not isinstance(name := self.settings.get("model"), str):
            return None
        return re.sub(r"[^\w.-]", "-", re.split(r"[/\\]", name.rstrip("/\\"))[-1])

    def but(self, **changes: Any) -> "Run":
        """The same run, with these settings or axes of its grid replaced."""
        axes = {name: changes.pop(name) for name in self.grid if name in changes}
        return replace(self, grid={**self.grid, **axes}, settings={**self.settings, **changes})

    def unit(
        self, point: Mapping[str, Any], device: str | torch.device, folder: Path, live: bool = False
    ) -> Unit:
        place, started = pick_device(device), time.perf_counter()
        named = inspect.signature(self.compute).parameters
        at_hand = {"device": place, "folder": folder, "live": live}
        offered = {name: value for name, value in at_hand.items() if name in named}
        result = self.compute(**self.settings, **point, **offered)
        if isinstance(result, pd.DataFrame):
            result = {"rows": result}
        elif not any(isinstance(one, pd.DataFrame) for one in result.values()):
            result = {"rows": pd.DataFrame([result])}
        about = {"seconds": time.perf_counter() - started, "hardware": describe_hardware(place)}
        return Unit(
            {name: one for name, one in result.items() if isinstance(one, pd.DataFrame)},
            {name: one for name, one in result.items() if isinstance(one, bytes)},
            about | result.get("about", {}),
        )

    def each(
        self, work: Callable[[dict[str, Any]], Unit], jobs: int = 1, progress: bool = False
    ) -> list[Unit]:
        """`work(point)` over the grid. A language model stays here, and keeps all its threads."""
        if self.model:
            return list(map(work, tqdm(points_of(self.grid), disable=not (progress and self.grid))))
        return map_points(lambda **point: work(point), self.grid, jobs=jobs, progress=progress)

    def joined(self, units: Iterable[Unit]) -> Unit:
        """The units of the whole grid as one, with each point's values as columns."""
        pieces: dict[str, list[pd.DataFrame]] = {}
        files: dict[str, bytes] = {}
        facts: dict[str, Any] = {}
        hardware, seconds = [], 0.0
        for point, unit in zip(points_of(self.grid), units, strict=True):
            for name, table in unit.tables.items():
                pieces.setdefault(name, []).append(labelled(table, point))
            about = dict(unit.about)
            seconds += about.pop("seconds")
            hardware.append(about.pop("hardware"))
            if clash := [name for name in about if facts.get(name, about[name]) != about[name]]:
                raise ValueError(f"the parts of {self.name!r} differ in their {clash[0]}")
            files, facts = files | unit.files, facts | about
        about = {
            "seeds": facts.pop("seeds", list(self.grid.get("seed", [self.settings.get("seed")]))),
            "hardware": "; ".join(dict.fromkeys(hardware)),
            "seconds": round(seconds, 1),
            "settings": flat({**self.settings, **self.grid}) | facts,
        }
        tables = {name: pd.concat(parts, ignore_index=True) for name, parts in pieces.items()}
        return Unit(tables, files, about)

    def rehearse(self) -> Rehearsal:
        tiny, dtype = self.but(**self.tiny), torch.get_default_dtype()
        torch.set_default_dtype(torch.float64)
        try:
            # A cluster's workers would stay in float32.
            with patch.dict(os.environ, ICLBOOK_SCHEDULER=""), TemporaryDirectory() as folder:
                units = [tiny.unit(point, "cpu", Path(folder)) for point in points_of(tiny.grid)]
        finally:
            torch.set_default_dtype(dtype)
        return Rehearsal({**self.settings, **self.grid}, tiny.joined(units).tables)

    def change_since(self, recording: Recording) -> str | None:
        """Why `recording` does not speak for this run and today's code, or None if it does."""
        digests = recording.provenance["tables"]
        try:
            rehearsal = self.rehearse()
        except (ValueError, FloatingPointError) as error:
            # An edited loss may diverge at the tiny size, and still train at the full one.
            return f"its rehearsal now fails ({error})"
        return rehearsal.change_since(recording.folder / REHEARSAL, digests)

    def rows(self, device: str | torch.device = "auto", *, live: bool = False) -> Rows:
        """The recorded rows if they fit, else fresh ones. Hand them to a claim as its `evidence`.

        If fresh ones would take `long`, or their model cannot be had, `not_run` says so. The
        tables are then the recording's, for figures only, or none. `live` ignores the recording.
        """
        found = None if live else find_recording(self.name)
        change = self.change_since(found) if found else "it has not been recorded"
        old = found or Recording({}, {"settings": flat(self.settings)}, Path())
        kept = Rows(**vars(old), evidence="recorded" if found else "live", model=self.model)
        if live or os.environ.get(LIVE) == "1" or (change and not self.long):
            if found and change:
                self._tell(old, f"runs now, and not from its recording: {change}")
            try:
                return self._fresh(device)
            except OSError as error:
                if not self.model:
                    raise
                missing = str(error)
        elif change:
            command = old.provenance.get("command", f"iclbook record {self.name} --out DIR")
            missing = f"{change}. Give `--live`, or record it with `{command}`."
            if found:
                missing += " Until then, the figures and numbers from it are the old ones."
            self._tell(old, "is too long to run unasked")
        else:
            took, hardware = duration(old.provenance["seconds"]), old.provenance["hardware"]
            self._tell(old, f"is recorded. It took {took} on {hardware}")
            return kept
        show_not_run(f"The run {self.name}", missing)
        return replace(kept, not_run=f"{self.name}: {missing}")

    def _tell(self, recording: Recording, what: str) -> None:
        """The note tells the press which runs a chapter asked for, and how long they take."""
        text = f"The run {self.name}{f' of {self.model}' * bool(self.model)} {what}."
        note = {"name": self.name, "seconds": recording.provenance.get("seconds")}
        display(footnote(text), raw=True, metadata={"iclbook": {"run": note}})

    def _fresh(self, device: str | torch.device) -> Rows:
        scratch = TemporaryDirectory()
        folder = Path(scratch.name)
        whole = self.joined(self.each(lambda point: self.unit(point, device, folder, live=True)))
        for name, content in whole.files.items():
            (folder / name).write_bytes(content)
        # A server may answer with another model than the one that it is asked for.
        model = self.but(model=whole.about["settings"].get("served_model")).model or self.model
        return Rows(whole.tables, whole.about, folder, "live", model, scratch=scratch)
