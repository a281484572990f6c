"""How much is gained by training the seeds as one batched model."""

from collections.abc import Sequence

import torch
from torch import Tensor

from iclbook.benchmarks.timing import Benchmark, best_seconds
from iclbook.icl.models import OneLayer
from iclbook.icl.patterns import draw_patterns
from iclbook.icl.prompts import PromptSource
from iclbook.icl.tasks import balanced_tasks
from iclbook.icl.training import train
from iclbook.lab import seeded


def train_together(seeds: Sequence[int], steps: int) -> Tensor:
    """Each seed's W_O after training them in one batch: (seeds, neurons, width)."""
    generators = [seeded(seed, "benchmark") for seed in seeds]
    patterns = draw_patterns(generators)
    model = OneLayer(patterns.width, generators)
    train(model, PromptSource(patterns, balanced_tasks(6, per_pattern=3)), generators, steps=steps)
    return model.w_o.detach()


def train_in_turn(seeds: Sequence[int], steps: int) -> Tensor:
    """The same, one seed at a time. It shares every other saving with the batch."""
    return torch.cat([train_together([seed], steps) for seed in seeds])


def icl_seeds() -> Benchmark:
    seeds, steps = range(16), 100
    return Benchmark(
        baseline_seconds=best_seconds(lambda: train_in_turn(seeds, steps)),
        seconds=best_seconds(lambda: train_together(seeds, steps)),
        note=f"{steps} SGD steps of the one-layer model for {len(seeds)} seeds: "
        "one at a time, against one batch",
    )
