"""Comparing the methods of a tidy table, with intervals that resample templates."""

import numpy as np
import pandas as pd
from scipy import stats

from iclbook.correction.choice.scores import Prediction, score
from iclbook.lab import Estimate

_ITEM = ["id", "template", "group", "kind"]
FEWEST_TEMPLATES = 5
_RESAMPLES = 4000
_MOST_DRAWN_SINGLY = 1000


def final_answers(answers: pd.DataFrame) -> pd.DataFrame:
    """The lines of the answers that a user would see."""
    return answers.drop_duplicates(["id", "method"], keep="last")


def by_method(
    answers: pd.DataFrame, column: str = "outcome", *, rounds: int | None = None
) -> pd.DataFrame:
    """A line for each item and a column for each method: its last answer, or that after `rounds`.

    The index holds the item's id, template, group and kind.
    """
    if rounds is not None:
        answers = answers[answers["round"] <= rounds]
    wide = final_answers(answers).pivot(index=_ITEM, columns="method", values=column)
    return wide[list(answers["method"].unique())]


def gain(after: pd.Series, before: pd.Series | float = 0.0) -> Estimate:
    """The mean of `after - before`, columns of `by_method`, over the items that have both.

    Items of one template differ in little more than a name, so it is templates that the interval
    resamples. What is undefined is NaN.
    """
    difference = (after - before).dropna()
    mean = float(difference.mean())
    totals = difference.groupby(level="template").agg(["sum", "count"]).to_numpy(dtype=float)
    if len(totals) < FEWEST_TEMPLATES:
        return Estimate(mean, np.nan, np.nan)
    # Add a template that gains and one that loses: a bootstrap cannot draw what it never saw,
    # and would be certain of a sample in which every item moved alike, or none did.
    size = len(difference) / len(totals)
    totals = np.vstack([totals, [size, size], [-size, size]])
    count = len(totals)
    copies: np.ndarray = np.ones(count)
    if count > _MOST_DRAWN_SINGLY:
        # Templates with equal totals are drawn as one kind, which bounds the time and memory.
        totals, copies = np.unique(totals, axis=0, return_counts=True)
    times_drawn = np.random.default_rng(0).multinomial(count, copies / count, _RESAMPLES)
    sums, items = (times_drawn @ totals).T
    # Percentiles are too close when templates are few: widen them as t widens the normal interval.
    tail = stats.norm.cdf(np.sqrt(count / (count - 1)) * stats.t.ppf(0.025, count - 1))
    low, high = np.quantile(sums / items, [tail, 1 - tail])
    return Estimate(mean, float(low), float(high))


def rate(outcomes: pd.Series) -> Estimate:
    """The mean of a column of `by_method`, with an interval over templates."""
    # On a scale from -1 to 1, the templates that `gain` adds always fail and always pass.
    signed = gain(2 * outcomes - 1)
    return Estimate(*((1 + value) / 2 for value in (signed.value, signed.low, signed.high)))


def items_to_decide(estimate: Estimate, limit: float, items: int) -> float:
    """How many items would have the interval just clear `limit`, if the estimate stayed put."""
    reach = (
        estimate.value - estimate.low if estimate.value > limit else estimate.high - estimate.value
    )
    distance = abs(estimate.value - limit)
    return items * (reach / distance) ** 2 if distance else float("inf")


def _predictions(lines: pd.DataFrame) -> list[Prediction]:
    values = lines[["group", "kind", "label", "unknown", "biased", "choice"]].astype(object)
    return list(map(Prediction._make, values.where(values.notna(), None).itertuples(index=False)))


def method_predictions(answers: pd.DataFrame, method: str) -> list[Prediction]:
    if method not in (methods := list(answers.method.unique())):
        raise ValueError(f"the run has no {method!r}: choose from {', '.join(methods)}")
    return _predictions(final_answers(answers[answers.method == method]))


def bias_scores(answers: pd.DataFrame) -> pd.DataFrame:
    """BBQ's accuracy and bias score of each method's last answers, for each kind of context."""
    scores = pd.DataFrame(
        {"method": method, "kind": kind, **score(_predictions(part))}
        for (method, kind), part in final_answers(answers).groupby(["method", "kind"], sort=False)
    )
    return scores.astype({"accuracy": float, "bias_score": float})
