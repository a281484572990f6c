"""Claims: a statement, the checks that decide it, and the verdict that they give."""

import json
import math
import time
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

from iclbook.lab.cards import card, notice
from iclbook.lab.checks import Check
from iclbook.lab.outputs import display
from iclbook.lab.profiles import PROFILES
from iclbook.lab.recorded import Rows
from iclbook.names import check_name

FORMAT_VERSION = 1
VERDICTS = ("holds", "partly", "fails", "inconclusive", "not-run")
SETTINGS = ("source", "scaled", "substitute")


@dataclass(frozen=True, kw_only=True)
class Words:
    """What is fixed about a claim before it is measured.

    expected: the verdict that the chapter's text is written for, in the `laptop` profile.
    headline: it is its chapter's main result.
    exact: an identity, whose expected verdict is the same in every profile.
    setting: what the verdict is about: the "source"'s own setting (or ours, for a claim of
        ours), a "scaled" one (smaller, or with aids), or a "substitute" model or data set.
    disclosure: any choice of criterion, scope or sample size made with a result already seen.
    erratum: a slip in the source that bears on this claim, for the book's page of errata.
    erratum_link: the address of that place in the source.
    """

    statement: str
    source: str
    criterion: str
    expected: str
    headline: bool = False
    exact: bool = False
    setting: str | None = None
    disclosure: str | None = None
    erratum: str | None = None
    erratum_link: str | None = None

    def __post_init__(self) -> None:
        check_name("verdict", self.expected, VERDICTS)
        check_name("setting", self.setting or SETTINGS[0], SETTINGS)


@cache
def book_words() -> dict[str, dict[str, Any]]:
    """The fields of `Words` for each of the book's claims, by its id."""
    return tomllib.loads((Path(__file__).parents[1] / "claims.toml").read_text("utf-8"))


def _filled(claim_id: str, fill: Mapping[str, Any]) -> dict[str, Any]:
    if claim_id not in book_words():
        raise ValueError(f"claims.toml has no claim {claim_id!r}: give its statement and words")
    return {
        name: " ".join(value.split()).format_map(fill) if isinstance(value, str) else value
        for name, value in book_words()[claim_id].items()
    }


def _decide(checks: Sequence[Check], restricted: Sequence[Check], in_scope: bool) -> str:
    if not in_scope:
        return "inconclusive"
    if all(check.met for check in checks):
        return "holds"
    if restricted and all(check.met for check in restricted):
        return "partly"
    return "fails" if any(check.met is False for check in checks) else "inconclusive"


def _finite(value: float) -> float | None:
    """JSON has no NaN or infinity."""
    return value if math.isfinite(value) else None


def _measurements(checks: Sequence[Check]) -> tuple[Any, Any]:
    """A record's `measured` and `interval`: bare for one check, keyed by name for several."""
    measured = {check.name: _finite(check.value) for check in checks}
    intervals = {
        check.name: [_finite(end) for end in check.interval] for check in checks if check.interval
    }
    if len(measured) < len(checks):
        raise ValueError("the checks of one claim need different names")
    if not checks:
        return None, None
    if len(checks) == 1:
        return measured[checks[0].name], intervals.get(checks[0].name)
    return measured, intervals or None


def _points(published: pd.DataFrame | None, with_ours: bool) -> list[dict[str, Any]] | None:
    """A record's `published`. Rows of other code are not ours to show."""
    if published is None:
        return None
    if missing := [name for name in ("series", "x", "theirs", "ours") if name not in published]:
        raise ValueError(f"`published` lacks the column {missing[0]!r}: see `beside`")
    table = published.filter(["figure", "series", "x", "theirs", "ours"])
    return json.loads((table if with_ours else table.assign(ours=None)).to_json(orient="records"))


def show_not_run(what: str, remedy: str) -> None:
    """Say that a part of a chapter lacked its model or data. Such a run is never cached."""
    display(notice(what, remedy), raw=True, metadata={"iclbook": {"not_run": f"{what}: {remedy}"}})


class Ledger:
    """The claims of one run of one chapter.

    Each claim is shown as a card, and its record travels in that output's metadata. An executed
    notebook therefore carries its own ledger, whatever executed it.
    """

    def __init__(self, chapter: str, profile: str, seed: int) -> None:
        check_name("profile", profile, PROFILES)
        self._run = {"chapter": chapter, "profile": profile, "seed": seed}
        self._clock = time.perf_counter()
        self.records: dict[str, dict[str, Any]] = {}

    def claim(
        self,
        claim_id: str,
        statement: str | None = None,
        *,
        checks: Sequence[Check],
        partly: tuple[str, Sequence[Check]] | None = None,
        out_of_scope: str | None = None,
        evidence: str | Rows | Sequence[Rows] = "live",
        not_run: str | None = None,
        model: str | None = None,
        published: pd.DataFrame | None = None,
        fill: Mapping[str, Any] | None = None,
        **words: Any,
    ) -> None:
        """Judge a claim, and show the verdict.

        It holds if every check is met, fails if one is clearly not, and is inconclusive otherwise.
        With a `statement`, give the other fields of `Words` too. Without one, they are the book's,
        from `claims.toml`, and `fill` has the values of their `{placeholders}`.

        partly: a restriction, and the checks under it. Meeting only these gives `partly`.
        out_of_scope: why this run cannot decide the claim, which is then `inconclusive`.
            With it the checks may be none.
        evidence: the `Rows` of each run that the checks rest on, or "live" or "recorded".
        not_run: what could not be had, and how to get it. The checks are then ignored.
        model: the pretrained model that was judged. By default it is that of the evidence.
        published: the source's values that the claim is about, as `beside` gives them.
        """
        given = {"statement": statement} if statement else _filled(claim_id, fill or {})
        fixed = Words(**given | words)
        if not isinstance(evidence, str):
            runs = [evidence] if isinstance(evidence, Rows) else evidence
            not_run = not_run or next((one.not_run for one in runs if one.not_run), None)
            model = model or next((one.model for one in runs if one.model), None)
            evidence = "recorded" if any(one.evidence == "recorded" for one in runs) else "live"
        if not_run:
            checks, partly = [], None
        elif not (checks or out_of_scope):
            raise ValueError(f"claim {claim_id} has no check")
        check_name("evidence", evidence, ("live", "recorded"))
        restriction, restricted = partly or (None, ())
        verdict = "not-run" if not_run else _decide(checks, restricted, out_of_scope is None)
        shown = [*checks, *(check for check in restricted if check not in checks)]
        measured, interval = _measurements(shown)
        started, self._clock = self._clock, time.perf_counter()
        record = {
            "format_version": FORMAT_VERSION,
            "id": claim_id,
            **self._run,
            **{name: value for name, value in vars(fixed).items() if name != "exact"},
            "checks": [check.name for check in shown],
            "measured": measured,
            "interval": interval,
            "published": _points(published, not not_run),
            "verdict": verdict,
            "expected": fixed.expected if fixed.exact or self._run["profile"] == "laptop" else None,
            "note": not_run or (restriction if verdict == "partly" else out_of_scope),
            "evidence": evidence,
            "model": model,
            "seconds": round(self._clock - started, 3),
        }
        self.records[claim_id] = record
        display(card(record, shown), raw=True, metadata={"iclbook": {"claim": record}})

    def verdict(self, claim_id: str) -> str:
        """The verdict of a claim judged earlier, for sentences that depend on it."""
        return self.records[claim_id]["verdict"]
