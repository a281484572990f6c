"""Telling whether rows were made by today's code: their settings, and a tiny run's result."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from iclbook.lab.recorded import Tables, as_columns

# In float64 another processor moves a result by 1e-12 or so, and an edit by far more than this.
_TOLERANCE = 1e-6
# A column of rounding errors has no scale of its own.
_SMALLEST_SCALE = 1e-6
_OF_THE_MACHINE = ("seconds", "hardware", "precision")


def distances(now: Tables, then: Tables) -> dict[str, float]:
    """For each column that both have, how far apart they are, row by row.

    That is the mean difference of floats over their mean size, or else the share that differ.
    """
    found = {}
    for name in now.keys() & then.keys():
        for column in now[name].columns.intersection(then[name].columns):
            if column not in _OF_THE_MACHINE:
                found[f"{name}.{column}"] = _distance(now[name][column], then[name][column])
    return dict(sorted(found.items()))


def _distance(now: pd.Series, then: pd.Series) -> float:
    if len(now) != len(then):
        return np.inf
    both = pd.DataFrame({"now": now.to_numpy(object), "then": then.to_numpy(object)})
    both = both.dropna(how="all")
    if both.empty:
        return 0.0
    if not pd.api.types.is_float_dtype(now):
        both = both.where(both.notna(), "")
        return float((both.now != both.then).mean())
    both = both.apply(pd.to_numeric, errors="coerce")
    if both.isna().any(axis=None):
        return np.inf
    apart = (both.now - both.then).abs().where(both.now != both.then, 0)
    return float(apart.mean() / (both.then.abs().replace(np.inf, 0).mean() + _SMALLEST_SCALE))


def _leaves(
    value: Any, path: str = "", is_default: bool = False
) -> Iterator[tuple[str, Any, bool]]:
    """Each plain value by its dotted path, and whether it is the default of a dataclass."""
    if is_dataclass(value):
        for one in fields(value):
            inner = getattr(value, one.name)
            yield from _leaves(inner, f"{path}{one.name}.", inner == one.default)
    elif isinstance(value, Mapping) and value:
        for key, inner in value.items():
            yield from _leaves(inner, f"{path}{key}.")
    elif path.endswith("base_url.") and value:
        # A server's address may hold a secret.
        yield path[:-1], "(given)", False
    else:
        plain = list(value) if isinstance(value, range) else value
        yield path[:-1], json.loads(json.dumps(plain, default=_plain)), is_default


def _plain(value: Any) -> Any:
    # The `repr` of a tensor leaves out its middle.
    return value.tolist() if hasattr(value, "tolist") else repr(value)


def flat(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Settings as JSON has them, by dotted path."""
    return {path: value for path, value, _ in _leaves(settings) if path}


@dataclass(frozen=True)
class Rehearsal:
    """A run's settings at full size, and its rows at a tiny one."""

    settings: Mapping[str, Any]
    tables: Tables

    def to_bytes(self, of: Mapping[str, str] | None = None) -> bytes:
        """`of` has the digests of the recorded tables that this speaks for."""
        tables = {
            name: as_columns(table.drop(columns=list(_OF_THE_MACHINE), errors="ignore"))
            for name, table in self.tables.items()
        }
        content = {"of": of, "settings": flat(self.settings), "tables": tables}
        return json.dumps(content).encode() + b"\n"

    def change_since(self, path: Path, of: Mapping[str, str] | None = None) -> str | None:
        """What differs from the rehearsal that is kept at `path`, or None if nothing does."""
        try:
            kept = json.loads(path.read_bytes())
            then = {name: pd.DataFrame(columns) for name, columns in kept["tables"].items()}
            if kept["of"] != of:
                return "its rehearsal is that of other rows"
            settings = dict(kept["settings"])
        except (OSError, ValueError, LookupError, TypeError):
            return "it has no rehearsal"
        now = flat(self.settings)
        # A field that a dataclass has gained changes nothing while it is at its default.
        settings |= {k: v for k, v, same in _leaves(self.settings) if same and k not in settings}
        for name in now | settings:
            if (old := settings.get(name, "unset")) != (new := now.get(name, "unset")):
                return f"`{name}` was {old} and is now {new}"
        apart = distances(self.tables, then)
        columns = [f"{name}.{column}" for name, table in then.items() for column in table]
        if moved := [one for one in columns if not apart.get(one, np.inf) <= _TOLERANCE]:
            return f"the code has changed, since its rehearsal gives another `{moved[0]}`"
        return None
