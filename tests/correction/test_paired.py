import numpy as np
import pandas as pd
import pytest

from iclbook.correction import gain
from iclbook.lab import mean_interval


def change(differences, templates):
    return gain(pd.Series(differences, pd.Index(templates, name="template"), dtype=float))


def test_lone_items_get_about_students_interval():
    differences = np.random.default_rng(0).integers(-1, 2, 40)
    ours, students = change(differences, range(40)), mean_interval(differences)
    assert (ours.low, ours.high) == pytest.approx((students.low, students.high), abs=0.03)


def test_copies_of_a_template_do_not_narrow_the_interval():
    differences = np.random.default_rng(0).integers(-1, 2, 12)
    copies = change(differences.repeat(25), np.arange(12).repeat(25))
    assert copies == change(differences, range(12))


def test_no_effect_is_seldom_taken_for_one():
    generator, templates = np.random.default_rng(0), np.arange(12).repeat(8)
    alarms = 0
    for _ in range(200):
        leaning = generator.uniform(size=12)[templates]
        estimate = change(np.where(generator.uniform(size=96) < leaning, 1, -1), templates)
        alarms += not estimate.low <= 0 <= estimate.high
    assert 2 <= alarms <= 18


def test_a_unanimous_sample_follows_the_rule_of_three():
    for count in (30, 150):
        still = change([0] * count, range(count))
        assert (still.low, still.high) == pytest.approx((-3 / count, 3 / count), rel=0.1)
    # Five of five is too few for a sign test as well.
    assert change([1] * 5, range(5)).low <= 0 < change([1] * 8, range(8)).low


def test_only_pairs_count_and_a_few_templates_give_no_interval():
    outcomes = pd.DataFrame({"after": [1, 1, np.nan, 1], "before": [0, 1, 0, np.nan]})
    outcomes = outcomes.rename_axis("template")
    estimate = gain(outcomes.after, outcomes.before)
    assert estimate.value == 0.5 and np.isnan(estimate.low)
