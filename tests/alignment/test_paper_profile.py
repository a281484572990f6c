"""The `paper` profile's own code, on models that are too small to learn anything."""

from dataclasses import replace

import matplotlib.pyplot as plt
import pytest

import iclbook.alignment
import iclbook.lab
from iclbook.alignment import run_experiment, runs, source_setup


@pytest.fixture(autouse=True)
def shrunk(monkeypatch):
    def tiny_setup(recipe):
        return replace(source_setup(recipe), layers=1, width=6, steps=4, batch=2)

    def run_briefly(experiment, **options):
        return run_experiment(replace(experiment, step_sizes=(), test_sets=1), **options)

    for module in (iclbook.alignment, runs):
        monkeypatch.setattr(module, "source_setup", tiny_setup)
    monkeypatch.setattr(iclbook.alignment, "run_experiment", run_briefly)
    monkeypatch.setattr(iclbook.lab, "by_profile", lambda profile, smoke, **_: smoke)
    monkeypatch.setattr(iclbook.lab, "show", lambda fig, alt: plt.close(fig))


def test_no_ablation_is_judged_on_a_full_model_that_has_not_learned(smoke_verdicts):
    names = ["confounds", "depth", "softmax", "heads", "ffn", "as-released"]
    verdicts = smoke_verdicts("ablations", profile="paper")
    assert verdicts == {f"ablation.{name}": "inconclusive" for name in names}


def test_an_untrained_aligner_does_not_match_gradient_descent(smoke_verdicts):
    verdicts = smoke_verdicts("trained_alignment", profile="paper")
    assert verdicts["trained.matches-gd"] == verdicts["trained.authors-curve"] == "fails"
