"""Claims: a statement, the checks that decide it, and the verdict that they give."""

import math
import time
from collections.abc import Sequence
from typing import Any

from iclbook.lab.cards import card, notice
from iclbook.lab.checks import Check
from iclbook.lab.outputs import display
from iclbook.lab.profiles import check_profile

FORMAT_VERSION = 1
VERDICTS = ("holds", "partly", "fails", "inconclusive", "not-run")
SETTINGS = ("source", "scaled", "substitute")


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


def show_not_run(what: str, remedy: str) -> None:
    """Say that a part of a chapter lacked its model or data. Such a run is never cached."""
    display(notice(what, remedy), raw=True, metadata={"iclbook": {"not_run": f"{what}: {remedy}"}})


class Ledger:
    """The claims of one run of one chapter.

    Each claim is shown as a card, and its record travels in that output's metadata. An executed
    notebook therefore carries its own ledger, whatever executed it.
    """

    def __init__(self, chapter: str, profile: str, seed: int) -> None:
        check_profile(profile)
        self._run = {"chapter": chapter, "profile": profile, "seed": seed}
        self._clock = time.perf_counter()
        self.records: dict[str, dict[str, Any]] = {}

    def claim(
        self,
        claim_id: str,
        statement: str,
        *,
        source: str,
        criterion: str,
        checks: Sequence[Check],
        expected: str,
        headline: bool = False,
        exact: bool = False,
        partly: tuple[str, Sequence[Check]] | None = None,
        out_of_scope: str | None = None,
        evidence: str = "live",
        not_run: str | None = None,
        erratum: str | None = None,
        setting: str | None = None,
        disclosure: str | None = None,
        model: str | None = None,
    ) -> None:
        """Judge a claim, and show the verdict.

        It holds if every check is met, fails if one is clearly not, and is inconclusive otherwise.

        expected: the verdict that the chapter's text is written for, in the `laptop` profile.
        exact: an identity, whose expected verdict is the same in every profile.
        partly: a restriction, and the checks under it. Meeting only these gives `partly`.
        out_of_scope: why this run cannot decide the claim, which is then `inconclusive`.
        evidence: "recorded" if the measurements come from a recorded run, else "live".
        not_run: what could not be had, and how to get it. The checks are then ignored.
        erratum: a slip in the source that bears on this claim, for the book's page of errata.
        setting: what the verdict is about: the "source"'s own setting (or ours, for a claim of
            ours), a "scaled" one (smaller, or with aids), or a "substitute" model or data set.
        disclosure: any choice of criterion, scope or sample size made with a result already seen.
        model: the name of the pretrained model that was judged. It is shown with the verdict.
        """
        if not_run:
            checks, partly = [], None
        elif not checks:
            raise ValueError(f"claim {claim_id} has no check")
        if expected not in VERDICTS:
            raise ValueError(f"unknown verdict {expected!r}: choose from {', '.join(VERDICTS)}")
        if evidence not in ("live", "recorded"):
            raise ValueError(f"unknown evidence {evidence!r}: choose from live, recorded")
        if setting not in (*SETTINGS, None):
            raise ValueError(f"unknown setting {setting!r}: choose from {', '.join(SETTINGS)}")
        restriction, restricted = partly or (None, ())
        verdict = "not-run" if not_run else _decide(checks, restricted, out_of_scope is None)
        shown = [*checks, *(check for check in restricted if check not in checks)]
        measured, interval = _measurements(shown)
        started, self._clock = self._clock, time.perf_counter()
        record = {
            "format_version": FORMAT_VERSION,
            "id": claim_id,
            **self._run,
            "headline": headline,
            "source": source,
            "statement": statement,
            "criterion": criterion,
            "checks": [check.name for check in shown],
            "measured": measured,
            "interval": interval,
            "verdict": verdict,
            "expected": expected if exact or self._run["profile"] == "laptop" else None,
            "note": not_run or (restriction if verdict == "partly" else out_of_scope),
            "erratum": erratum,
            "evidence": evidence,
            "setting": setting,
            "disclosure": disclosure,
            "model": model,
            "seconds": round(self._clock - started, 3),
        }
        self.records[claim_id] = record
        display(card(record, shown), raw=True, metadata={"iclbook": {"claim": record}})

    def verdict(self, claim_id: str) -> str:
        """The verdict of a claim judged earlier, for sentences that depend on it."""
        return self.records[claim_id]["verdict"]
