"""Train several variants of a learner over several seeds, and test them on held-out tasks."""

import re
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from iclbook.alignment.keeping import save_aligner
from iclbook.alignment.learner import Learner, Setup
from iclbook.alignment.prefix_loss import ranking_losses
from iclbook.alignment.tasks import EXAMPLES, draw_tasks, held_out_tasks, prediction_errors
from iclbook.alignment.training import Training, train, training_loss
from iclbook.lab import seeded, sweep
from iclbook.lab.devices import describe_hardware

TUNING_SEED = -1
_FIRST_STEPS = 20
_CURVE_POINTS = 20


@dataclass(frozen=True, kw_only=True)
class Experiment:
    """Named variants, each trained once for every seed.

    With `step_sizes`, each variant first tries them all under a seed of its own, and keeps the one
    with the lowest loss on validation tasks. Each model is tested at each of the reward `noises`
    on `test_sets` sets, which it shares with the other variants of its seed. If `noisy_test_sets`
    is given, only that many of them are tested at a noise above 0. It is tested after each of the
    `earlier_steps` too.
    """

    variants: Mapping[str, Setup]
    seeds: Sequence[int] = (0, 1, 2, 3, 4)
    step_sizes: Sequence[float] = ()
    noises: Sequence[float] = (0.0,)
    test_sets: int = 1
    noisy_test_sets: int | None = None
    earlier_steps: Sequence[int] = ()

    def __post_init__(self) -> None:
        if not (self.variants and self.seeds and self.noises) or self.test_sets < 1:
            raise ValueError("an experiment needs a variant, a seed, a noise level and a test set")
        if min(self.seeds) < 0 or len(set(self.seeds)) < len(self.seeds):
            raise ValueError(f"seeds must differ and not be negative, got {list(self.seeds)}")
        if not all(0 <= noise <= 1 for noise in self.noises):
            raise ValueError(f"reward noise is a probability, got {list(self.noises)}")
        if self.noisy_test_sets is not None and not 1 <= self.noisy_test_sets <= self.test_sets:
            raise ValueError(
                f"noisy_test_sets must lie between 1 and test_sets={self.test_sets}, "
                f"got {self.noisy_test_sets}"
            )
        last = min(setup.steps for setup in self.variants.values())
        if not all(1 <= step <= last for step in self.earlier_steps):
            raise ValueError(
                f"earlier_steps must lie between 1 and {last}, got {list(self.earlier_steps)}"
            )


@torch.no_grad()
def _validation_loss(learner: Learner, device: torch.device) -> float:
    recipe = learner.setup.recipe
    tasks = draw_tasks(recipe, 512, seeded(TUNING_SEED, "validation")).to(device)
    return training_loss(recipe, learner(tasks), tasks).item()


@torch.no_grad()
def _test(learner: Learner, experiment: Experiment, device: torch.device) -> list[dict]:
    rows, first = [], learner.setup.seed * experiment.test_sets
    recipe, shots = learner.setup.recipe, range(EXAMPLES)
    noisy_sets = range(first, first + (experiment.noisy_test_sets or experiment.test_sets))
    for test_set in range(first, first + experiment.test_sets):
        for noise in experiment.noises:
            if noise and test_set not in noisy_sets:
                continue
            tasks = held_out_tasks(recipe, test_set, noise=noise).to(device)
            predictions = learner(tasks)
            errors = prediction_errors(predictions, tasks, shots)
            errors["ranking"] = ranking_losses(recipe, predictions, tasks, shots).tolist()
            labels = {"test_set": test_set, "noise": noise}
            rows += [labels | row for row in errors.to_dict("records")]
    return rows


def _test_earlier(training: Training, experiment: Experiment) -> list[dict]:
    rows, learner = [], deepcopy(training.learner)
    for step in experiment.earlier_steps:
        learner.load_state_dict(training.earlier_weights[step])
        rows += [{"step": step} | row for row in _test(learner, experiment, training.device)]
    return rows


def _loss_curve(losses: list[float]) -> list[dict]:
    """The mean loss of each stretch of training, with the step at which it ends."""
    stretches = np.array_split(np.arange(len(losses)), min(_CURVE_POINTS, len(losses)))
    return [{"step": steps[-1] + 1, "loss": np.take(losses, steps).mean()} for steps in stretches]


def _file_name(label: str, suffix: str) -> str:
    return re.sub(r"[^\w.]+", "-", label) + suffix


def kept_file(variant: str, seed: int) -> str:
    """The name under which `run_experiment` keeps a model."""
    return _file_name(f"{variant} seed {seed}", ".safetensors")


def _one_model(
    experiment: Experiment,
    device: str | torch.device,
    checkpoints: Path | None,
    keep: Path | None,
    progress: bool,
    *,
    variant: str,
    seed: int,
    lr: float | None = None,
) -> dict[str, Any]:
    setup = replace(experiment.variants[variant], seed=seed)
    setup = replace(setup, lr=lr) if lr is not None else setup
    label = f"{variant} seed {seed}" if lr is None else f"{variant} lr {lr}"
    checkpoint = checkpoints / _file_name(label, ".pt") if checkpoints else None
    tested = seed != TUNING_SEED
    training = train(
        setup,
        device=device,
        checkpoint=checkpoint,
        progress=progress,
        earlier_steps=experiment.earlier_steps,
    )
    if keep and tested:
        save_aligner(training.learner, keep / kept_file(variant, seed))
    first_losses = enumerate(training.losses[:_FIRST_STEPS], start=1)
    return {
        "lr": setup.lr,
        "validation_loss": _validation_loss(training.learner, training.device),
        "seconds": training.seconds,
        "precision": training.precision,
        "hardware": describe_hardware(training.device),
        "errors": _test(training.learner, experiment, training.device) if tested else [],
        "earlier_errors": _test_earlier(training, experiment) if tested else [],
        "losses": _loss_curve(training.losses),
        "first_steps": [{"step": step, "loss": loss} for step, loss in first_losses],
    }


def run_experiment(
    experiment: Experiment,
    *,
    jobs: int = 1,
    device: str | torch.device = "auto",
    checkpoints: Path | None = None,
    progress: bool = False,
    keep: str | Path | None = None,
) -> dict[str, pd.DataFrame]:
    """The tables `models`, `errors`, `losses` and `first_steps` of `docs/recorded-runs.md`.

    With `earlier_steps`, there is also `earlier_errors`, which is `errors` with a column `step`.
    The folder `keep` gets each model for `load_aligner`, named like `full-seed-0.safetensors`.
    """
    folder = Path(keep).resolve() if keep else None
    variants, results = list(experiment.variants), []
    if (keep or checkpoints) and len({kept_file(name, 0) for name in variants}) < len(variants):
        raise ValueError(f"variants that differ only in punctuation would share a file: {variants}")
    alone = len(variants) * len(experiment.seeds) == 1

    def train_all(grid: dict[str, Sequence]) -> pd.DataFrame:
        one_model = partial(_one_model, experiment, device, checkpoints, folder, progress and alone)
        grid = {"variant": variants, **grid}
        results.append(sweep(one_model, grid, jobs=jobs, progress=progress and not alone))
        return results[-1]

    if experiment.step_sizes:
        trials = train_all({"seed": [TUNING_SEED], "lr": experiment.step_sizes})
        best = trials.loc[trials.groupby("variant")["validation_loss"].idxmin()]
        tuned = {
            name: replace(experiment.variants[name], lr=lr)
            for name, lr in zip(best["variant"], best["lr"], strict=True)
        }
        experiment = replace(experiment, variants=tuned)
    models = train_all({"seed": experiment.seeds})

    nested = ["errors", "earlier_errors", "losses", "first_steps"]
    tables = {"models": pd.concat(results, ignore_index=True).drop(columns=nested)}
    for name in nested:
        tables[name] = pd.DataFrame(
            {"variant": model["variant"], "seed": model["seed"], **row}
            for model in models.to_dict("records")
            for row in model[name]
        )
    return {name: table for name, table in tables.items() if not table.empty}
