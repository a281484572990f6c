"""The `paper` profile's own code, on models that are too small to learn anything."""

from dataclasses import replace

import matplotlib.pyplot as plt
import pytest

import iclbook.lab
from iclbook.alignment import as_run, run_experiment


@pytest.fixture(autouse=True)
def shrunk(monkeypatch):
    def run_briefly(experiment, **options):
        sizes = {"layers": 1, "heads": 1, "width": 6, "steps": 4, "batch": 2}
        variants = {name: replace(one, **sizes) for name, one in experiment.variants.items()}
        tests = {"test_sets": 1, "noisy_test_sets": None, "earlier_steps": (), "tasks": 32}
        return run_experiment(
            replace(experiment, variants=variants, step_sizes=(), **tests), **options
        )

    monkeypatch.setattr(as_run, "run_experiment", run_briefly)
    monkeypatch.setattr(iclbook.lab, "by_profile", lambda profile, smoke, **_: smoke)
    monkeypatch.setattr(iclbook.lab, "show", lambda fig, alt, data: plt.close(fig))


def test_no_ablation_is_judged_on_a_full_model_that_has_not_learned(smoke_verdicts):
    names = ["confounds", "depth", "softmax", "heads", "ffn", "as-released"]
    verdicts = smoke_verdicts("ablations", profile="paper")
    assert verdicts == {f"ablation.{name}": "inconclusive" for name in names}


def test_an_untrained_aligner_does_not_match_gradient_descent(smoke_verdicts):
    verdicts = smoke_verdicts("trained_alignment", profile="paper")
    assert verdicts["trained.matches-gd"] == verdicts["trained.authors-curve"] == "fails"
