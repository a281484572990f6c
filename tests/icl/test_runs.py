import json
from dataclasses import replace
from functools import cache
from pathlib import Path
from unittest.mock import patch

import pytest
import torch.nn.functional as F
from sklearn.svm import SVC

from iclbook.icl import RUNS, PromptSource, training
from iclbook.lab import load_recording
from iclbook.lab.recorded import REHEARSAL
from iclbook.lab.recording import record, replay

CHAPTERS = Path(__file__).parents[2] / "chapters"
OF_CHAPTERS = {
    "icl-training-prompts": ("icl_training", "training"),
    "icl-pruning-rewound": ("icl_pruning", "rewinding"),
}
DRAW = PromptSource.draw
EDITS = {
    "logistic loss": (training, "hinge_loss", lambda f, z: F.softplus(-z * f).mean(-1)),
    "no corner": (training, "hinge_loss", lambda f, z: (1 - z * f).mean(-1)),
    "diverging loss": (training, "hinge_loss", lambda f, z: (-9 * z * f).exp().mean(-1)),
    "sampler": (
        PromptSource,
        "draw",
        lambda self, *rest: DRAW(replace(self, noise=1.01 * self.noise), *rest),
    ),
}


@cache
def defined(name, old="", new=""):
    """A chapter's run, from its code with `old` replaced. Only its rehearsal is as recorded."""
    chapter, variable = OF_CHAPTERS[name]
    files = [CHAPTERS / folder / f"{chapter}.py" for folder in ("", "checks")]
    source = "\n".join(file.read_text(encoding="utf-8") for file in files)
    assert old in source
    source = source.replace('profile = "laptop"', 'profile = "smoke"').replace(old, new)
    variables = {}
    with patch("iclbook.lab.show"), patch("iclbook.lab.steer"):
        exec(source[: source.index(f"{variable}.rows(")].rpartition("\n")[0], variables)
    return variables[variable]


def change_in(run):
    """What the rehearsal notices, given the settings of the recording."""
    recording = load_recording(run.name)
    settings = json.loads((recording.folder / REHEARSAL).read_bytes())["settings"]
    rehearse = type(run).rehearse
    with patch.object(type(run), "rehearse", lambda r: replace(rehearse(r), settings=settings)):
        return run.change_since(recording)


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("name", RUNS)
def test_after_an_edit_a_long_run_is_not_run(name, edit, monkeypatch):
    monkeypatch.setattr(*EDITS[edit])
    assert "its rehearsal" in RUNS[name].rows().not_run


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("name", OF_CHAPTERS)
def test_a_chapters_run_notices_an_edit_of_the_package(name, edit, monkeypatch):
    run = defined(name)
    assert change_in(run) is None and not run.long
    monkeypatch.setattr(*EDITS[edit])
    assert "its rehearsal" in change_in(run)


@pytest.mark.parametrize(
    ("name", "old", "new", "is_noticed"),
    [
        ("icl-training-prompts", "keep_every=25", "keep_every=25, batch=65", True),
        ("icl-training-prompts", "train_with", "renamed", False),
        ("icl-pruning-rewound", "noise=5.0", "noise=4.9", True),
    ],
)
def test_a_chapters_run_notices_an_edit_of_a_cell(name, old, new, is_noticed):
    assert bool(change_in(defined(name, old, new))) == is_noticed


def test_a_changed_classifier_is_noticed(monkeypatch):
    run = RUNS["icl-baselines"]
    monkeypatch.setitem(run.settings["classifiers"], "linear SVM", SVC(C=1.1, kernel="linear"))
    assert "classifiers.linear SVM" in run.change_since(load_recording(run.name))


def test_a_replay_notices_a_changed_loss(monkeypatch):
    run = RUNS["icl-three-layers"]
    assert replay(run, load_recording(run.name))[1] <= run.tolerance
    monkeypatch.setattr(*EDITS["logistic loss"])
    assert replay(run, load_recording(run.name))[1] > run.tolerance


@pytest.mark.parametrize(
    ("name", "file"),
    [("icl-three-layers", "tasks_per_pattern-3-seed-0.json"), ("icl-baselines", "seed-0.json")],
)
def test_a_checkpoint_of_the_last_release_resumes(name, file, tmp_path):
    run = RUNS[name].but(**RUNS[name].tiny)
    run = run.but(steps=20 if name == "icl-three-layers" else 2)
    tables = run.compute(**{axis: values[0] for axis, values in run.grid.items()}, **run.settings)
    tables.pop("losses", None)
    columns = {table: rows.assign(seed=0).to_dict("list") for table, rows in tables.items()}
    kept = {"options": {}, "hardware": "an older machine", "seconds": 1.0, "tables": columns}
    (folder := tmp_path / "checkpoints" / name).mkdir(parents=True)
    (folder / file).write_text(json.dumps(kept))
    record(run.but(seed=[0, 1]), tmp_path, device="cpu")
    made = load_recording(name, root=tmp_path)
    assert made.provenance["hardware"].startswith("an older machine; ")
    assert all(set(made[table].seed) == {0, 1} for table in tables)
