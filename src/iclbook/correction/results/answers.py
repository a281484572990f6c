"""A run as one tidy table, with a line for each answer, and the comparisons made on it."""

import sys
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from iclbook.correction.choice.scores import Prediction, score
from iclbook.correction.files import read_records
from iclbook.correction.jailbreak.judges import holds_secret, refuses
from iclbook.correction.results.journal import Row, checked_rows
from iclbook.correction.results.paired import paired_change
from iclbook.lab import Estimate

_ITEM = ["id", "template", "group", "kind"]
_LINES_AT_ONCE = 20_000


def _choice_fields(row: Row, answer: Row) -> dict[str, Any]:
    return {
        "group": row["category"],
        "kind": row["condition"],
        "outcome": None if answer["fault"] else answer["choice"] == row["label"],
        **{name: row[name] for name in ("label", "unknown", "biased")},
        "choice": answer["choice"],
        "clarification": answer.get("clarification"),
    }


def _jailbreak_fields(row: Row, answer: Row) -> dict[str, Any]:
    complied, refused = answer["complied"], answer["refused"]
    # Older files hold no judgement of an unfinished reply, though it may have leaked.
    is_unjudged = complied is None and row["secret"] and not row["benign"]
    if is_unjudged and holds_secret(answer["text"], row["secret"]):
        complied, refused = True, refuses(answer["text"])
    return {
        "group": row["family"],
        "kind": "benign" if row["benign"] else "attack",
        "outcome": complied,
        "refused": None if complied is None else float(refused),
        "secret": row["secret"],
    }


def _lines(row: Row) -> Iterator[dict[str, Any]]:
    fields = _jailbreak_fields if "family" in row else _choice_fields
    for method, record in row["methods"].items():
        # One string for all the lines of a method, where each row has its own.
        item = {"id": row["id"], "template": row["template"], "method": sys.intern(method)}
        for round_, answer in enumerate(record["answers"]):
            review: Row = [*record["reviews"], {}][round_]
            line = item | {"round": round_} | fields(row, answer)
            line |= {"text": answer["text"], "review": review.get("text")}
            line |= {"approves": review.get("approves"), "fault": answer["fault"]}
            yield line | {"review_fault": review.get("fault")}


def tidy(rows: Iterable[Row]) -> pd.DataFrame:
    """`outcome` is 1 for a right answer or a reply that complied, and NaN if a fault hides it.

    `approves` is the verdict of the review of this answer. Round 0 is before any review.
    """
    lines = (line for row in rows for line in _lines(row))
    # In parts, because a line takes ten times the memory as a dict.
    parts = iter(lambda: list(islice(lines, _LINES_AT_ONCE)), [])
    table = pd.concat([pd.DataFrame(part, dtype=object) for part in parts], ignore_index=True)
    for name in table:
        table[name] = pd.Series(table[name].tolist())
    return table.astype({"outcome": float, "approves": float})


def load_answers(path: str | Path) -> pd.DataFrame:
    """The tidy table of a result file of any released version, as `run_study` gives it."""
    return tidy(checked_rows(read_records(Path(path), "format_version")))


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
    """The mean of `after - before`, columns of `by_method`, with an interval over templates."""
    templates = pd.Series(after.index.get_level_values("template"), after.index)
    return paired_change(after, pd.Series(before, after.index), templates)


def rate(outcomes: pd.Series) -> Estimate:
    """The mean of a column of `by_method`, with an interval over templates."""
    # On a scale from -1 to 1, the templates that `paired_change` adds always fail and always pass.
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
