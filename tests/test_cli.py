import json
from dataclasses import replace

import pytest

from iclbook import bench
from iclbook.alignment import recording
from iclbook.benchmarks.timing import Benchmark
from iclbook.cli import main
from iclbook.lab.recorded import Replay


def test_bench_reports_the_speedup(monkeypatch, capsys):
    monkeypatch.setattr(bench, "BENCHMARKS", {"toy": lambda: Benchmark("toy", 6.0, 2.0, "A toy.")})
    assert main(["bench", "--json"]) == 0
    row = {"name": "toy", "baseline_seconds": 6, "seconds": 2, "speedup": 3, "note": "A toy."}
    assert json.loads(capsys.readouterr().out) == [row]


@pytest.mark.parametrize(("difference", "status"), [(0.001, 0), (0.1, 1), (float("nan"), 1)])
def test_replay_fails_beyond_its_tolerance(monkeypatch, difference, status):
    monkeypatch.setattr(recording, "replay", lambda name: [Replay("", difference, 0.01)])
    assert main(["replay", "released-3-layers"]) == status


def test_replay_goes_on_after_a_run_with_other_seeds(monkeypatch, capsys):
    names = ["released-3-layers", "written-20-layers"]
    for name in names:
        monkeypatch.setitem(recording.RUNS, name, replace(recording.RUNS[name], seeds=(77,)))
    assert main(["replay", *names]) == 1
    assert capsys.readouterr().out.count("DIFFERS: the settings") == 2


def test_replay_goes_on_after_a_run_whose_data_is_missing(monkeypatch, capsys, tmp_path):
    monkeypatch.setenv("ICLBOOK_BBQ_DIR", str(tmp_path))
    monkeypatch.setattr(recording, "replay", lambda name: [Replay("", 0, 0.01)])
    assert main(["replay", "bbq-flan-t5-small", "released-3-layers"]) == 1
    missing, replayed = capsys.readouterr().out.splitlines()
    assert "NOT RUN: ICLBOOK_BBQ_DIR" in missing and "agrees" in replayed


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("bench pl_los", "did you mean 'pl_loss'"),
        ("replay written-20", "did you mean 'written-20-layers'"),
        ("record written-20-layers", "required: --out"),
        ("record written-20-layers --out . --device gpu", "unknown device"),
        ("record jailbreak-taught --out . --jobs 2", "jobs must be 1"),
    ],
)
def test_a_mistake_gets_one_line(capsys, arguments, message):
    with pytest.raises(SystemExit) as stop:
        main(arguments.split())
    (line,) = capsys.readouterr().err.splitlines()
    assert stop.value.code == 2 and message in line
