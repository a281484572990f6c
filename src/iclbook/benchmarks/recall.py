"""The fast path beside the dense model."""

import torch
from torch import Tensor

from iclbook.benchmarks.timing import Benchmark, best_seconds
from iclbook.lab import seeded
from iclbook.recall.batches import stack
from iclbook.recall.census import take_census
from iclbook.recall.dense import constructed_model
from iclbook.recall.descent import train_positional
from iclbook.recall.knowledge import affine_relations
from iclbook.recall.sequences import Sequences, sample_sequences
from iclbook.recall.tuning import fine_tune

_TEMPERATURE = 0.05
_SAMPLES = 8

Run = tuple[Tensor, Sequences]


def draw_runs(seeds: int, n: int) -> list[Run]:
    """For each seed, half of the affine relations and a training set."""
    runs = []
    for seed in range(seeds):
        generator = seeded(seed, "recall sweep")
        table = affine_relations(n, count=n * (n - 1) // 2, generator=generator)
        runs.append((table, sample_sequences(table, _SAMPLES, generator=generator)))
    return runs


def one_by_one(runs: list[Run], steps: int) -> Tensor:
    """Each run's trained θ (runs, 6), from a dense model of its own."""
    thetas = []
    for table, sequences in runs:
        model = constructed_model(table, generator=seeded(0, "embeddings"))
        model = fine_tune(
            model, sequences, temperature=_TEMPERATURE, steps=steps, positions_only=True
        )
        thetas.append(model.key_query[:6, 5])
    return torch.stack(thetas)


def as_one_batch(runs: list[Run], steps: int) -> Tensor:
    """The same θ (runs, 6), from the runs' censuses."""
    censuses = stack([take_census(table, sequences) for table, sequences in runs])
    return train_positional(censuses, temperature=_TEMPERATURE, steps=steps).theta


def recall_sweep() -> Benchmark:
    seeds, n, steps = 50, 13, 100
    runs = draw_runs(seeds, n)
    # The batch goes first, so that the baseline's single run does not pay for torch's warm-up.
    seconds = best_seconds(lambda: as_one_batch(runs, steps))
    return Benchmark(
        baseline_seconds=best_seconds(lambda: one_by_one(runs, steps), repeats=1),
        seconds=seconds,
        note=f"{seeds} seeds of {steps} Adam steps on {_SAMPLES} prompts and "
        f"{runs[0][0].numel():,} facts: one batch of censuses, against a dense model for each seed",
    )
