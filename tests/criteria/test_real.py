"""Part V's criteria, on made-up rows of models with a mechanism, without it, or with no skill."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from iclbook.lab import Ledger, above

PROMPTS = pd.MultiIndex.from_product([range(10), range(12)], names=["draw", "prompt"])
OTHERS = [f"other {n}" for n in range(1, 11)]


def verdict(claim, criterion):
    ledger = Ledger("real", "laptop", 0)
    ledger.claim(claim, **criterion, fill=dict.fromkeys(["model", "draws", "controls"]))
    return ledger.verdict(claim)


def noisy(means, spread=0.05):
    noise = np.random.default_rng(0).normal(0, spread, (len(PROMPTS), len(means)))
    return pd.DataFrame(noise + list(means.values()), PROMPTS, list(means))


@pytest.mark.parametrize(
    ("changed", "expected"),
    [
        ({}, "holds"),
        ({"effect": {"reward": 2.5}}, "fails"),
        ({"effect": {"other 7": 0.5}}, "fails"),
        ({"effect": {"none": -0.1}}, "inconclusive"),
        ({"first": {"reward": 0.6}}, "inconclusive"),
        ({"first": {"reward": 0.6}, "effect": {"reward": 4}}, "inconclusive"),
        ({"correlation": {"reward": 0.55}, "effect": {"reward": 4}}, "inconclusive"),
    ],
)
def test_same_heads(chapter, changed, expected):
    means = {
        "correlation": {"none": 0.5, "reward": 0.1, "other": 0.5},
        "effect": {"none": 4, "reward": 1} | dict.fromkeys(OTHERS, 4),
        "first": {"none": 0.7, "reward": 0.7},
    }
    tables = {name: noisy(one | changed.get(name, {})) for name, one in means.items()}
    assert verdict("real.same-heads", chapter("real_correction").same_heads(**tables)) == expected


@pytest.mark.parametrize(
    ("none", "reward", "other", "expected"),
    [
        (0.5, 0.1, 0.5, "holds"),
        (0.5, 0.4, 0.5, "fails"),
        (0.5, 0.1, 0.0, "fails"),
        (-0.05, -0.3, 0.0, "inconclusive"),
    ],
)
def test_reward_heads(chapter, none, reward, other, expected):
    correlation = noisy({"none": none, "reward": reward, "other": other})
    criterion = chapter("real_correction").reward_heads(correlation)
    assert verdict("real.reward-heads", criterion) == expected


@pytest.mark.parametrize(
    ("none", "reward", "other", "correlation", "expected"),
    [
        (4, 1, 4, 0.1, "holds"),
        (4, 3, 4, 0.1, "fails"),
        (4, 1, 0.5, 0.1, "fails"),
        (-0.1, 1, 4, 0.1, "inconclusive"),
        (4, 3, 4, 0.55, "inconclusive"),
    ],
)
def test_the_route_of_a_verdict(chapter, none, reward, other, correlation, expected):
    held = noisy({"none": none, "reward": reward, "other": other})
    correlations = noisy({"reward": correlation, "other": 0.5})
    criterion = chapter("real_correction").verdict_route(correlations, held)
    assert verdict("real.verdict-route", criterion) == expected


@pytest.mark.parametrize(
    ("words", "slope", "expected"),
    [(4, 0.3, "holds"), (4, 0.2, "fails"), (4, -0.3, "fails"), (-0.1, 0.3, "inconclusive")],
)
def test_a_score_as_a_verdict(chapter, words, slope, expected):
    logits = noisy({"right": words, "wrong": 0} | {str(n): slope * n for n in range(1, 10)})
    criterion = chapter("real_correction").critic_is_reward(logits)
    assert verdict("real.critic-is-reward", criterion) == expected


def test_the_interval_of_a_share_covers_the_true_one_19_times_in_20(chapter):
    random, covered = np.random.default_rng(0), []
    for _ in range(1000):
        whole = random.normal(4, 2, 120)
        found = chapter("real_correction").share(0.6 * whole + random.normal(0, 1, 120), whole)
        covered.append(found.low < 0.6 < found.high)
    assert np.mean(covered) == pytest.approx(0.95, abs=0.02)


@pytest.mark.parametrize(
    ("logit", "holds"), [("-rank", True), ("reward / 2", False), ("3 * (rank == 1)", False)]
)
def test_only_a_model_that_follows_ranks_uses_the_whole_ranking(chapter, logit, holds):
    spacings = [(9, 8, 7, 6, 1), (9, 8, 7, 2, 1), (9, 8, 3, 2, 1), (9, 4, 3, 2, 1)]
    rows = pd.DataFrame(
        [(d, p, rank, spacings[p % 4][rank - 1]) for d, p in PROMPTS for rank in range(1, 6)],
        columns=["draw", "prompt", "rank", "reward"],
    )
    rows["logit"] = rows.eval(logit) + np.random.default_rng(0).normal(0, 0.3, len(rows))
    by_rank = rows.pivot(index=["draw", "prompt"], columns="rank", values="logit")
    page = chapter("real_rewards")
    checks = page.whole_ranking(by_rank, page.fits(rows, "rank", "reward"))
    assert (verdict("real.whole-ranking", {"checks": checks}) == "holds") == holds


@pytest.mark.parametrize(
    ("curve", "expected"), [([0, 0.25, 0.5, 0.75, 1], "holds"), ([0, 0.5, 0.5, 0.5, 1], "fails")]
)
def test_a_model_that_only_copies_unanimous_examples_takes_no_vote(chapter, curve, expected):
    votes = noisy({n / 4: one for n, one in enumerate(curve)}).rename_axis(columns="share")
    votes = votes.stack().rename("probability").reset_index()
    checks = [chapter("real_reasoning").slope_of_votes(votes)]
    assert verdict("real.vote", {"checks": checks}) == expected


class Steps(SimpleNamespace):
    def __getitem__(self, name):
        return self.tables[name]


@pytest.mark.parametrize("claim", ["real.cot-wins", "real.condition-one"])
@pytest.mark.parametrize(
    ("lead", "right", "expected"),
    [(0.5, 158, "holds"), (0.0, 158, "fails"), (0.0, 120, "inconclusive")],
)
def test_reasoning_presumes_a_single_step(chapter, claim, lead, right, expected):
    clean = Steps(tables={"steps": pd.DataFrame({"right": np.arange(160) < right})})
    criterion = chapter("real_reasoning").given_one_step(above("lead", lead, 0.1), clean)
    assert verdict(claim, criterion) == expected


@pytest.mark.parametrize(
    ("subject", "without", "expected"),
    [(0.2, 0.5, "holds"), (0.05, 0.5, "fails"), (0.05, 0.9, "inconclusive")],
)
def test_pairs_presume_heads_that_are_needed(chapter, subject, without, expected):
    attention = noisy({"s1": subject, "a1": 0.2, "s2": subject, "a2": 0.2}, 0.005).reset_index()
    answers = noisy({"without_others": 0.9, "without_carriers": without}).reset_index()
    criterion = chapter("real_recall").weighs_pairs(attention, answers)
    assert verdict("real.pairs", criterion) == expected
