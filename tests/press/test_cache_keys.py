import shutil
from pathlib import Path

import pytest

from iclbook.press.cache import entry_name
from iclbook.press.chapters import load_chapters
from iclbook.press.imports import used_files
from iclbook.press.layout import PACKAGE
from iclbook.press.parameters import make_plans

CONSTRUCTIONS = {"bradley_terry", "plackett_luce", "many_queries", "causal_attention"}
LANGUAGE_MODELS = {"social_bias", "critic_quality", "jailbreak"}


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("import json", ""),
        ("from kit.part import f", "__init__ part/__init__ part/first shared"),
        ("from kit.part import renamed", "__init__ part/__init__ part/second part/third"),
        ("from kit.part import third", "__init__ part/__init__ part/third"),
        ("def later():\n  import kit.shared", "__init__ shared"),
        ("from kit import part", "__init__ part/__init__ part/first part/second part/third shared"),
        ("%time 1", "__init__ part/__init__ part/first part/second part/third shared unused"),
    ],
)
def test_imports_are_followed_by_name(tmp_path, code, expected):
    files = {
        "__init__": "",
        "shared": "",
        "unused": "",
        "part/__init__": "from kit.part.first import f\nfrom .second import g as renamed",
        "part/first": "from ..shared import h",
        "part/second": "from . import third",
        "part/third": "",
    }
    package = tmp_path / "kit"
    (package / "part").mkdir(parents=True)
    for name, text in files.items():
        (package / f"{name}.py").write_text(text)
    assert used_files([code], package) == {package / f"{name}.py" for name in expected.split()}


def reads_a_recording(name):
    source = (Path(__file__).parents[2] / f"chapters/{name}.py").read_text(encoding="utf-8")
    return name.startswith("real_") or "load_recording(" in source or "recorded_sweep(" in source


@pytest.mark.parametrize(
    ("files", "is_stale"),
    [
        ("alignment/weights.py", lambda name: name in {*CONSTRUCTIONS, "real_rewards"}),
        ("recall/*.py", lambda name: name.startswith("recall_")),
        ("correction/loop.py", lambda name: name in LANGUAGE_MODELS),
        ("recorded/*/*", lambda name: name in LANGUAGE_MODELS or reads_a_recording(name)),
        ("recorded/jailbreak-*/*", lambda name: name == "jailbreak"),
        ("recorded/real-vote-*/*", lambda name: name == "real_reasoning"),
        ("pretrained/words.toml", lambda name: name.startswith("real_")),
        ("lab/claims.py", lambda name: True),
        ("press/*.py", lambda name: False),
    ],
)
def test_a_changed_file_makes_just_its_chapters_stale(tmp_path, files, is_stale):
    package = shutil.copytree(PACKAGE, tmp_path / "iclbook")
    plans = {p.chapter.name: p for p in make_plans(load_chapters(Path(__file__).parents[2]))}
    before = {name: entry_name(plan, package) for name, plan in plans.items()}
    for path in package.glob(files):
        path.write_bytes(path.read_bytes() + b"\n")
    stale = [name for name, plan in plans.items() if entry_name(plan, package) != before[name]]
    assert stale == list(filter(is_stale, plans))


def test_other_data_or_another_revision_makes_a_chapter_stale(tmp_path, monkeypatch):
    monkeypatch.setenv("ICLBOOK_BBQ_DIR", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    chapters = load_chapters(Path(__file__).parents[2], ["social_bias", "cot_training"])
    plans, names = make_plans(chapters), []
    model = "models--google--flan-t5-small"
    for files in (
        {},
        {"data/Age.jsonl": "one"},
        {"data/Age.jsonl": "two"},
        {f"{model}/refs/main": "aa", f"{model}/snapshots/aa/config.json": "{}"},
        {f"{model}/refs/main": "bb", f"{model}/snapshots/bb/config.json": "{}"},
    ):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        names.append([entry_name(plan) for plan in plans])
    assert [len(set(column)) for column in zip(*names, strict=True)] == [5, 1]
