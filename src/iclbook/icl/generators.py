"""Randomness for independent runs that share a batch."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from iclbook.lab import seeded
from iclbook.lab.guards import check_positive

Generators = Sequence[torch.Generator]


def run_generators(seed: int, label: str, runs: int) -> list[torch.Generator]:
    """One generator for each run, so that a run is the same whichever others share its batch."""
    return [seeded(seed, label, run) for run in range(runs)]


def draw_each(sampler: Callable[..., Tensor], generators: Generators, *shape: int) -> Tensor:
    """`sampler(shape)` from each generator: (runs, *shape), on the CPU."""
    check_positive(runs=len(generators))
    return torch.stack([sampler(shape, generator=generator) for generator in generators])


def require_same_runs(**counts: int) -> None:
    if len(set(counts.values())) > 1:
        found = " and ".join(f"{count} in the {name}" for name, count in counts.items())
        raise ValueError(f"the number of runs must match, got {found}")
