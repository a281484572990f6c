"""Train several variants of a learner over several seeds, and test them on held-out tasks."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from iclbook.alignment.keeping import save_aligner
from iclbook.alignment.learner import Setup
from iclbook.alignment.prefix_loss import ranking_losses
from iclbook.alignment.tasks import TESTED, Draw, held_out_tasks, prediction_errors
from iclbook.alignment.training import Loss, Training, train
from iclbook.lab import seeded
from iclbook.lab.devices import describe_hardware
from iclbook.lab.recorded import Tables
from iclbook.lab.sweeps import Grid, labelled, map_points

_TUNING_SEED = -1
FIRST_STEPS = 20
_CURVE_POINTS = 20


@dataclass(frozen=True, kw_only=True)
class Experiment:
    """Named variants, each trained once for every seed.

    With `step_sizes`, each variant first tries them all under a seed of its own, and keeps the one
    with the lowest loss on validation tasks. Each model is tested at each of the reward `noises`
    on `test_sets` sets of `tasks` tasks, which it shares with the other variants of its seed. Only
    the first `noisy_test_sets` get a noise above 0. It is tested after the `earlier_steps` too.
    `draw` and `loss` replace the recipe's, as in `train_aligner`; the tests are drawn by `draw`.
    """

    variants: Mapping[str, Setup]
    seeds: Sequence[int] = (0, 1, 2, 3, 4)
    step_sizes: Sequence[float] = ()
    noises: Sequence[float] = (0.0,)
    test_sets: int = 1
    noisy_test_sets: int | None = None
    earlier_steps: Sequence[int] = ()
    tasks: int = TESTED
    draw: Draw | None = None
    loss: Loss | None = None

    def __post_init__(self) -> None:
        if not (self.variants and self.seeds and self.noises):
            raise ValueError("an experiment needs a variant, a seed and a noise level")
        if min(self.seeds) < 0 or len(set(self.seeds)) < len(self.seeds):
            raise ValueError(f"seeds must differ and not be negative, got {list(self.seeds)}")
        noisy = [] if self.noisy_test_sets is None else [self.noisy_test_sets]
        for name, values, low, high in [
            ("test_sets and tasks", [self.test_sets, self.tasks], 1, np.inf),
            ("noises", self.noises, 0, 1),
            ("noisy_test_sets", noisy, 1, self.test_sets),
            ("earlier_steps", self.earlier_steps, 1, min(s.steps for s in self.variants.values())),
        ]:
            if not all(low <= value <= high for value in values):
                raise ValueError(f"{name} must lie between {low} and {high}, got {list(values)}")


def _test(training: Training, experiment: Experiment) -> pd.DataFrame:
    learner, setup = training.learner, training.setup
    tables, recipe, shots = [], setup.recipe, range(setup.examples)
    for number, noise in product(range(experiment.test_sets), experiment.noises):
        if noise and number >= (experiment.noisy_test_sets or experiment.test_sets):
            continue
        test_set = setup.seed * experiment.test_sets + number
        tasks = held_out_tasks(
            recipe, test_set, noise=noise, count=experiment.tasks, draw=training.draw
        ).to(training.device)
        predictions = learner(tasks)
        errors = prediction_errors(predictions, tasks, shots)
        errors["ranking"] = ranking_losses(recipe, predictions, tasks, shots).tolist()
        tables.append(labelled(errors, {"test_set": test_set, "noise": noise}))
    return pd.concat(tables)


@torch.no_grad()
def _measure(training: Training, experiment: Experiment) -> Tables:
    """One model's rows of each table. It is left with the weights of its last earlier step."""
    learner, setup, device = training.learner, training.setup, training.device
    tasks = training.draw(2 * experiment.tasks, seeded(_TUNING_SEED, "validation")).to(device)
    model = {
        "lr": setup.lr,
        "validation_loss": training.loss(learner(tasks), tasks).item(),
        "seconds": training.seconds,
        "precision": training.precision,
        "hardware": describe_hardware(device),
    }
    tables = {"models": pd.DataFrame([model])}
    if setup.seed == _TUNING_SEED:
        return tables
    losses = pd.DataFrame({"step": range(1, setup.steps + 1), "loss": training.losses})
    stretches = losses.groupby(losses.index * _CURVE_POINTS // setup.steps)
    tables["losses"] = stretches.agg({"step": "max", "loss": "mean"})
    tables["first_steps"] = losses[:FIRST_STEPS]
    tables["errors"] = _test(training, experiment)
    for step in experiment.earlier_steps:
        learner.load_state_dict(training.earlier_weights[step])
        earlier = labelled(_test(training, experiment), {"step": step})
        tables["earlier_errors"] = pd.concat([tables.get("earlier_errors"), earlier])
    return tables


def file_stem(variant: str, which: str) -> str:
    """The name of a model's checkpoint and of its kept weights, such as `full-seed-0`."""
    return re.sub(r"[^\w.]+", "-", f"{variant} {which}")


def run_experiment(
    experiment: Experiment,
    *,
    jobs: int = 1,
    device: str | torch.device = "auto",
    checkpoints: str | Path | None = None,
    progress: bool = False,
    keep: str | Path | None = None,
) -> Tables:
    """The tables of `docs/aligners.md`, by name.

    The folder `keep` gets each model for `load_aligner`, named like `full-seed-0.safetensors`.
    """
    setups = dict(experiment.variants)
    folder, saved = (Path(place).resolve() if place else None for place in (keep, checkpoints))
    if (keep or checkpoints) and len({file_stem(name, "") for name in setups}) < len(setups):
        raise ValueError(f"variants that differ only in punctuation share a file: {list(setups)}")

    def one_model(variant: str, seed: int, lr: float | None = None) -> Tables:
        stem = file_stem(variant, f"seed {seed}" if lr is None else f"lr {lr}")
        training = train(
            replace(setups[variant], seed=seed, lr=setups[variant].lr if lr is None else lr),
            draw=experiment.draw,
            loss=experiment.loss,
            device=device,
            checkpoint=saved / f"{stem}.pt" if saved else None,
            progress=progress,
            earlier_steps=experiment.earlier_steps,
        )
        if folder and seed != _TUNING_SEED:
            save_aligner(training.learner, folder / f"{stem}.safetensors")
        tables, labels = _measure(training, experiment), {"variant": variant, "seed": seed}
        return {name: labelled(table, labels) for name, table in tables.items()}

    def stacked(name: str) -> pd.DataFrame:
        return pd.concat([one[name] for one in results if name in one], ignore_index=True)

    results: list[Tables] = []
    if experiment.step_sizes:
        grid: Grid = {"variant": list(setups), "seed": [_TUNING_SEED], "lr": experiment.step_sizes}
        results = map_points(one_model, grid, jobs=jobs)
        ranked = stacked("models").sort_values("validation_loss", kind="stable")
        for name, lr in ranked.groupby("variant")["lr"].first().items():
            setups[name] = replace(setups[name], lr=float(lr))
    results += map_points(one_model, {"variant": list(setups), "seed": experiment.seeds}, jobs=jobs)
    return {name: stacked(name) for name in results[-1]}
