"""Making a recorded run, and checking that this code still gives it."""

import random
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch

from iclbook.alignment.experiments import Experiment, kept_file, run_experiment
from iclbook.alignment.keeping import aligner_bytes, load_aligner
from iclbook.alignment.learner import LATER_FIELDS
from iclbook.alignment.runs import KEPT_WEIGHTS, RUNS, UNRECORDED
from iclbook.alignment.training import Training
from iclbook.lab.devices import pick_device
from iclbook.lab.recorded import RECORDED, Replay, find_run, load_recording, write_recording

__all__ = ["RUNS", "record", "replay"]

_REPLAYED_MODELS = 3
# Going from bfloat16 to float32 moves these losses by up to 0.002, doubling lr by about 0.01.
_TOLERANCE = 0.005


def _settings(experiment: Experiment) -> dict[str, Any]:
    """The experiment as JSON has it, with the variants told apart from the first one."""
    setups = {name: asdict(setup) for name, setup in experiment.variants.items()}
    first, noisy = next(iter(setups.values())), experiment.noisy_test_sets
    return {
        "setup": {
            key: value
            for key, value in first.items()
            if key != "seed" and (key, value) not in LATER_FIELDS.items()
        },
        "variants": {
            name: {key: value for key, value in setup.items() if value != first[key]}
            for name, setup in setups.items()
        },
        "step_sizes": list(experiment.step_sizes),
        "noises": list(experiment.noises),
        "test_sets": experiment.test_sets,
        **({"noisy_test_sets": noisy} if noisy else {}),
        **({"earlier_steps": earlier} if (earlier := list(experiment.earlier_steps)) else {}),
    }


def record(name: str, out: Path, *, jobs: int = 1, device: str = "auto") -> None:
    """Make the run `name` in `out / name`, going on from the checkpoints of an earlier attempt."""
    experiment = find_run(name, RUNS, jobs)
    chosen = pick_device(device)
    checkpoints = out.resolve() / "checkpoints" / name
    checkpoints.mkdir(parents=True, exist_ok=True)
    tables = run_experiment(
        experiment,
        jobs=jobs,
        device=chosen,
        checkpoints=checkpoints,
        keep=checkpoints,
        progress=True,
    )
    files = {
        file: aligner_bytes(load_aligner(checkpoints / kept_file("full", seed)), torch.float16)
        for seed, file in KEPT_WEIGHTS.get(name, {}).items()
    }
    models = tables["models"]
    hardware = models.pop("hardware") + ", " + models.pop("precision")
    write_recording(
        out / name,
        tables,
        command=f"iclbook record {name} --out DIR",
        seeds=experiment.seeds,
        hardware="; ".join(hardware.unique()),
        seconds=models["seconds"].sum(),
        settings=_settings(experiment),
        files=files,
    )


def replay(name: str, *, root: Path = RECORDED) -> list[Replay]:
    """Train a random few of the run's models for their first steps, and compare the losses."""
    if name in UNRECORDED and not (root / name).exists():
        raise FileNotFoundError(f"it has not been made yet: see `iclbook record {name} --out DIR`")
    experiment, recording = find_run(name, RUNS), load_recording(name, root=root)
    then = recording.provenance["settings"], recording.provenance["seeds"]
    if then != (_settings(experiment), list(experiment.seeds)):
        raise ValueError(f"the settings of {name!r} have changed since it was recorded")
    step_sizes = recording.tables["models"].groupby(["variant", "seed"])["lr"].first()
    models = list(recording.tables["first_steps"].groupby(["variant", "seed"])["loss"])
    differences, replayed = [], []
    for (variant, seed), losses in random.sample(models, min(_REPLAYED_MODELS, len(models))):
        setup = replace(experiment.variants[variant], seed=int(seed), lr=step_sizes[variant, seed])
        training = Training(setup)
        # Without a warm-up, Adam soon amplifies the rounding of another processor.
        for recorded in losses[: None if setup.aided else 3]:
            training.step()
            differences.append(abs(training.losses[-1] / recorded - 1))
        replayed.append(f"{len(training.losses)} steps of {variant!r} with seed {seed}")
    compared = f"Relative differences in the loss over the first {'; '.join(replayed)}."
    return [Replay(compared, max(differences), _TOLERANCE)]
