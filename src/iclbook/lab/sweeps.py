"""One function for sweeps, on this machine or on a Dask cluster."""

import itertools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias, TypeVar

import joblib
import pandas as pd
import torch
from tqdm import tqdm

Result: TypeAlias = Mapping[str, Any] | pd.DataFrame
Grid: TypeAlias = Mapping[str, Sequence[Any]]
T = TypeVar("T")

_CONNECT_SECONDS = 5


def points_of(grid: Grid) -> list[dict[str, Any]]:
    for name, values in grid.items():
        if isinstance(values, str) or len(values) == 0:
            raise ValueError(f"the sweep over {name!r} needs a list of values, got {values!r}")
    return [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]


def labelled(result: Result, point: Mapping[str, Any]) -> pd.DataFrame:
    """The rows of a result, after the point's values as columns."""
    rows = result if isinstance(result, pd.DataFrame) else pd.DataFrame([result])
    settings = {name: [value] * len(rows) for name, value in point.items() if name not in rows}
    return pd.concat([pd.DataFrame(settings), rows.reset_index(drop=True)], axis="columns")


def _run_point(experiment: Callable[..., T], point: dict[str, Any]) -> T:
    # The number of threads changes the order of sums, and so the last digits.
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        return experiment(**point)
    except Exception as error:
        error.add_note(f"in the sweep point {point}")
        raise
    finally:
        torch.set_num_threads(threads)


def connect(address: str) -> Any:
    """A client of the Dask cluster at `address`, or a `ConnectionError` that says what is wrong."""
    try:
        from distributed import Client
    except ImportError:
        raise ConnectionError("a cluster needs Dask: install the `cluster` extra") from None
    try:
        client = Client(address, timeout=_CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise ConnectionError(f"no Dask scheduler answers at {address}: {error}") from None
    try:
        client.wait_for_workers(1, timeout=_CONNECT_SECONDS)
    except TimeoutError:
        client.close()
        raise ConnectionError(f"the Dask scheduler at {address} has no worker") from None
    return client


@contextmanager
def _backend(jobs: int, scheduler: str | None) -> Iterator[None]:
    if scheduler:
        with connect(scheduler) as client, joblib.parallel_config("dask", n_jobs=-1, client=client):
            yield
    else:
        with joblib.parallel_config("loky", n_jobs=jobs):
            yield


def map_points(
    experiment: Callable[..., T],
    grid: Grid,
    *,
    jobs: int = 1,
    scheduler: str | None = None,
    progress: bool = False,
) -> list[T]:
    points = points_of(grid)
    with _backend(jobs, scheduler or os.environ.get("ICLBOOK_SCHEDULER")):
        # Points go out one at a time, so that a lost worker costs one of them.
        results = joblib.Parallel(return_as="generator", batch_size=1)(
            joblib.delayed(_run_point)(experiment, point) for point in points
        )
        return list(tqdm(results, total=len(points), disable=not progress, unit="point"))


def sweep(
    experiment: Callable[..., Result],
    grid: Grid,
    *,
    jobs: int = 1,
    scheduler: str | None = None,
    progress: bool = False,
) -> pd.DataFrame:
    """Call `experiment(**point)` at every point of `grid`, and stack the results in grid order.

    The experiment returns one row (a dict) or several (a DataFrame), and each row gets the
    point's settings as columns. It must take its randomness from its arguments. Then the numbers
    are the same in `jobs` processes here and on the Dask cluster at `scheduler`, which defaults
    to `ICLBOOK_SCHEDULER`.
    """
    results = map_points(experiment, grid, jobs=jobs, scheduler=scheduler, progress=progress)
    return pd.concat(map(labelled, results, points_of(grid)), ignore_index=True)
