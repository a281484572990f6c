import json

import pytest

from iclbook import benchmarks, icl
from iclbook.benchmarks.timing import Benchmark
from iclbook.cli import main


def test_bench_reports_the_speedup(monkeypatch, capsys):
    monkeypatch.setattr(benchmarks, "BENCHMARKS", {"toy": lambda: Benchmark(6.0, 2.0, "A toy.")})
    assert main(["bench", "--json"]) == 0
    row = {"name": "toy", "baseline_seconds": 6, "seconds": 2, "speedup": 3, "note": "A toy."}
    assert json.loads(capsys.readouterr().out) == [row]


@pytest.mark.parametrize(("difference", "status"), [(0.0, 0), (10.0, 1), (float("nan"), 1)])
def test_replay_fails_beyond_its_tolerance(monkeypatch, difference, status):
    monkeypatch.setattr("iclbook.lab.recording.replay", lambda *_: ("loss", difference))
    assert main(["replay", "written-2-layers"]) == status


def test_replay_goes_on_after_a_run_that_differs_or_lacks_its_data(monkeypatch, capsys, tmp_path):
    monkeypatch.setenv("ICLBOOK_BBQ_DIR", str(tmp_path))
    monkeypatch.setitem(icl.RUNS, "icl-baselines", icl.RUNS["icl-baselines"].but(seed=[77]))
    assert main(["replay", "icl-baselines", "ladder-flan-t5-small", "written-2-layers"]) == 1
    changed, missing, replayed = capsys.readouterr().out.splitlines()
    assert "DIFFERS: `seed` was" in changed and "NOT RUN: ICLBOOK_BBQ_DIR" in missing
    assert "agrees" in replayed


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("bench pl_los", "did you mean 'pl_loss'"),
        ("replay written-20", "did you mean 'written-20-layers'"),
        ("record written-20-layers", "required: --out"),
        ("record written-20-layers --out . --device gpu", "unknown device"),
        ("record ladder-flan-t5-small --out . --jobs 2", "must be 1"),
    ],
)
def test_a_mistake_gets_one_line(capsys, arguments, message):
    with pytest.raises(SystemExit) as stop:
        main(arguments.split())
    (line,) = capsys.readouterr().err.splitlines()
    assert stop.value.code == 2 and message in line
