"""What `iclbook bench` measures with."""

import gc
import timeit
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Benchmark:
    """Our code beside a plain baseline that does the same work. `note` says what that work is."""

    baseline_seconds: float
    seconds: float
    note: str


def best_seconds(work: Callable[[], object], repeats: int = 3) -> float:
    """The shortest of several runs: warm-up and other processes only ever add time."""
    return min(timeit.repeat(work, setup=gc.enable, repeat=repeats, number=1))
