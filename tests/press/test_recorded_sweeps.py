"""Sweeps that a chapter defines, and that come recorded."""

import re
from pathlib import Path

import pytest

from iclbook.lab import load_recording, recorded_sweep
from iclbook.press import recording
from iclbook.press.chapters import load_chapters

ROOT = Path(__file__).parents[2]
CODE = """\
from iclbook.lab import recorded_sweep
def scaled(x):
    return {"y": rate * x}
rows, evidence = recorded_sweep("line", scaled, {"x": [1, 2, 4]})
raise AssertionError("recording goes no further than its call")"""


@pytest.fixture
def runs(book, monkeypatch):
    book.add("one", CODE)
    monkeypatch.setattr(recording, "RUNS", {"line": "one"})
    assert book.iclbook("record", "line", "--out", "runs")[0] == 0
    return book.root / "runs"


def read(runs, xs=(1, 2, 4), fresh=0, **changes):
    """With an experiment of the opposite sign, to tell computed rows from recorded ones."""
    notebook = {"profile": "laptop", "seed": 0, "rate": 0.5, "verbose": True, "sizes": [1, 2]}
    opposite = eval("lambda x: {'y': -rate * x}", notebook | changes)
    rows, evidence = recorded_sweep("line", opposite, {"x": xs}, fresh=fresh, root=runs)
    return rows.y.tolist(), evidence


def test_the_rows_are_recorded_until_a_parameter_or_the_grid_changes(runs):
    assert read(runs) == read(runs, device="cuda") == ([0.5, 1, 2], "recorded")
    assert read(runs, fresh=1) == ([-0.5, 1, 2], "recorded")
    assert read(runs, rate=1.0) == ([-1, -2, -4], "live")
    assert read(runs, xs=[1, 2]) == ([-0.5, -1], "live")
    for change in ({"seed": 1}, {"profile": "paper"}, {"sizes": [1]}):
        assert read(runs, **change) == ([-0.5, -1, -2], "live")


def test_replay_notices_other_code_and_other_defaults(book, runs):
    assert recording.replay("line", root=runs)[0].largest_difference == 0
    book.edit("one", "rate * x", "1.2 * rate * x")
    (result,) = recording.replay("line", root=runs)
    assert result.largest_difference > result.tolerance
    book.edit("one", "rate = 0.5", "rate = 0.6")
    with pytest.raises(ValueError, match="settings of 'line' have changed"):
        recording.replay("line", root=runs)


def test_the_books_sweeps_were_recorded_with_their_chapters_defaults():
    found = [
        (run, chapter)
        for chapter in load_chapters(ROOT)
        for run in re.findall(r'recorded_sweep\(\s*"(.+?)"', chapter.text)
    ]
    assert found
    for run, chapter in found:
        then = load_recording(run).provenance["settings"]["parameters"]
        assert then.keys() == chapter.defaults.keys() - {"device"}
        # A chapter replaces 0 runs by the profile's number.
        assert then | {"device": "auto", "runs": 0} == chapter.defaults
