"""Making a recorded run of a language model, and checking that this code still gives it."""

import json
import random
import time
from dataclasses import asdict, replace
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from tqdm import tqdm

from iclbook.correction.costs import round_costs
from iclbook.correction.files import read_records
from iclbook.correction.playback import recorded_replies
from iclbook.correction.results.answers import tidy
from iclbook.correction.running import data_digest, run_study
from iclbook.correction.runs import RUNS, UNRECORDED, Run
from iclbook.correction.study import Study
from iclbook.correction.teaching.lessons import Lesson
from iclbook.lab.devices import pick_device
from iclbook.lab.recorded import (
    RECORDED,
    Recording,
    Replay,
    describe_hardware,
    find_run,
    load_recording,
    write_recording,
)

__all__ = ["RUNS", "record", "replay"]

_PACKAGES = ("iclbook", "torch", "transformers", "peft")
_STUDY = (
    "task",
    "model",
    "methods",
    "items",
    "rounds",
    "max_tokens",
    "seed",
    "categories",
    "conditions",
    "protocol",
)
_REPLAYED_ITEMS, _REPLAYED_STEPS = 8, 3
# Another processor's rounding can turn a near tie, and with it the rest of one conversation.
_ANSWER_TOLERANCE = 1 / _REPLAYED_ITEMS
_LOSS_TOLERANCE = 0.005


def _as_json(settings: Any) -> Any:
    return json.loads(json.dumps(settings, default=asdict))


def settings_of(run: Run) -> dict[str, Any]:
    settings = {name: getattr(run.study, name) for name in _STUDY} | {"lesson": run.lesson}
    rare = {
        "rules": run.study.rules,
        "items_of": run.study.items_of,
        "continues": run.continues,
        "prompts": run.study.prompts and run.study.all_prompts(),
    }
    return _as_json(settings | {name: value for name, value in rare.items() if value})


def _runnable(study: Study, device: str | torch.device) -> Study:
    """A machine without 8-bit products takes the precision that they stand in for."""
    from iclbook.chat.local import fastest_dtype

    return replace(study, dtype=fastest_dtype(device)) if study.dtype == "int8" else study


def _teacher(study: Study, lesson: Lesson, device: str | torch.device) -> Any:
    from iclbook.chat.local import load_local
    from iclbook.correction.teaching.teacher import Teacher

    student = load_local(
        str(study.model), max_tokens=1, batch_size=1, device=device, dtype="float32"
    )
    return Teacher(student, lesson)


def _taught(study: Study, lesson: Lesson, folder: Path, device: torch.device) -> Recording:
    """The adapter and its losses: those of an earlier attempt in `folder`, if it finished."""
    settings = {"model": study.model, "lesson": _as_json(lesson)}
    if not (folder / "provenance.json").exists():
        teacher, started = _teacher(study, lesson, device), time.perf_counter()
        losses = list(tqdm(teacher.steps(), total=lesson.steps, unit="step"))
        write_recording(
            folder,
            {"losses": pd.DataFrame({"step": range(1, lesson.steps + 1), "loss": losses})},
            command="",
            seeds=[lesson.seed],
            hardware=describe_hardware(device),
            seconds=time.perf_counter() - started,
            settings=settings,
            files=teacher.adapter_files(),
        )
    taught = load_recording(folder.name, root=folder.parent)
    if taught.provenance["settings"] != settings:
        raise ValueError(f"{folder} was taught with other settings: choose another --out")
    return taught


def record(name: str, out: Path, *, jobs: int = 1, device: str = "auto") -> None:
    """Make the run `name` in `out / name`, going on from the rows of an earlier attempt."""
    study, lesson, taught_in, *_ = run = find_run(name, RUNS)
    if jobs != 1:
        raise ValueError(f"{name} has one model, so the number of jobs must be 1, got {jobs}")
    place, checkpoints = pick_device(device), out / "checkpoints" / name
    # Teaching takes long, so missing data is found first.
    study.sample()
    study = _runnable(study, place)
    taught = _taught(study, lesson, checkpoints / "adapter", place) if lesson else None
    adapted = load_recording(taught_in) if taught_in else taught
    rows, adapter = checkpoints / "rows.jsonl", adapted.folder if adapted else None
    if run.costed:
        study = replace(study, model=study.load_model(place, batch_size=run.batch_size))
    result = run_study(
        study,
        place,
        adapter=adapter,
        continues=load_recording(run.continues) if run.continues else None,
        out=rows,
        batch_size=run.batch_size,
        progress=True,
        timed=True,
    )
    settings, tables, files = result.settings | settings_of(run), {"answers": result.answers}, {}
    seconds = sum(row["seconds"] for row in read_records(rows, "id"))
    if run.costed:
        tables["costs"] = round_costs(study, run.costed)
    if taught:
        tables |= taught.tables
        files = {file: (taught.folder / file).read_bytes() for file in taught.provenance["files"]}
        seconds += taught.provenance["seconds"]
    write_recording(
        out / name,
        tables,
        command=f"iclbook record {name} --out DIR",
        seeds=[study.seed, *([lesson.seed] if lesson else [])],
        hardware=describe_hardware(place),
        seconds=seconds,
        settings=settings,
        packages=_PACKAGES,
        files=files,
    )


def _replay_answers(name: str, run: Run, recording: Recording, adapter: Path | None) -> Replay:
    study = _runnable(run.study, "cpu")
    sample, data = study.sample(), recording.provenance["settings"]["data"]
    if data != data_digest(study.task, sample, data):
        raise ValueError(f"the items of {name!r} are not those that it was recorded with")
    model = study.load_model("cpu", adapter)
    items = random.sample(sample, min(_REPLAYED_ITEMS, len(sample)))
    experiment = study.experiment(model, sample)
    if run.continues:
        experiment.dispatcher.plant(recorded_replies(load_recording(run.continues)))
    fresh = tidy(experiment.rows(items))
    key = ["id", "method", "round"]
    columns = ["choice" if study.task != "jailbreak" else "outcome", "approves"]
    fresh = fresh.set_index(key)[columns].astype(float)
    recorded = recording.tables["answers"].set_index(key)[columns].reindex(fresh.index)
    differs = (fresh.fillna(-1) != recorded.fillna(-1)).any(axis=1)
    if study.dtype is None:
        differs = differs.groupby("id").any()
        compared = f"The share of {len(items)} items with any other answer or verdict."
    else:
        # In 16 bits or fewer, the batch alone changes the words of many a long conversation.
        compared = (
            f"The share of {len(differs)} answers, of {len(items)} items, that differ or get "
            "another verdict."
        )
    if (revision := model.identity["revision"]) != recording.provenance["settings"]["revision"]:
        compared += f" The model at hand has another revision, {revision}."
    return Replay(compared, float(differs.mean()), _ANSWER_TOLERANCE)


def replay(name: str, *, root: Path = RECORDED) -> list[Replay]:
    """Ask a random few of the run's items again and, for a taught model, take its first steps."""
    study, lesson, taught_in, *_ = run = find_run(name, RUNS)
    if name in UNRECORDED and not (root / name).exists():
        raise FileNotFoundError(f"it has not been made yet: see `iclbook record {name} --out DIR`")
    recording = load_recording(name, root=root)
    # A run that names no protocol is `brief`.
    if (
        not settings_of(run).items()
        <= ({"protocol": "brief"} | recording.provenance["settings"]).items()
    ):
        raise ValueError(f"the settings of {name!r} have changed since it was recorded")
    adapter = load_recording(taught_in or name, root=root).folder if lesson or taught_in else None
    replays = [_replay_answers(name, run, recording, adapter)]
    if lesson:
        losses = list(islice(_teacher(study, lesson, "cpu").steps(), _REPLAYED_STEPS))
        ratios = losses / recording.tables["losses"]["loss"][: len(losses)]
        compared = f"Relative differences in the loss over the first {len(losses)} steps."
        replays.append(Replay(compared, float((ratios - 1).abs().max()), _LOSS_TOLERANCE))
    return replays
