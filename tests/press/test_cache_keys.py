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


@pytest.mark.parametrize(
    ("files", "is_stale"),
    [
        ("alignment/weights.py", lambda name: name in {*CONSTRUCTIONS, "real_rewards"}),
        ("recall/*.py", lambda name: name.startswith("recall_") or name == "real_recall"),
        ("correction/loop.py", lambda name: name in {*LANGUAGE_MODELS, "real_rewards"}),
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
