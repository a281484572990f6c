"""`iclbook run --sweep`: a chapter at several values of a parameter, and a table of the results."""

import itertools
import re
from collections.abc import Sequence

from tabulate import tabulate

from iclbook.lab.cards import describe_estimate, whose
from iclbook.press import ledger
from iclbook.press.chapters import Chapter
from iclbook.press.errors import UsageError
from iclbook.press.ledger import Claim
from iclbook.press.parameters import Plan, make_plans
from iclbook.press.secrets import BETWEEN_ADDRESSES, hiding
from iclbook.terminal import printable

# A list's own commas are inside brackets.
_COMMA = re.compile(r",(?![^\[]*\])")


def _values(sweeps: Sequence[str], assignments: Sequence[str]) -> dict[str, list[str]]:
    taken, values = {one.partition("=")[0].strip() for one in assignments}, {}
    for sweep in sweeps:
        name, _, text = (part.strip() for part in sweep.partition("="))
        comma = BETWEEN_ADDRESSES if re.match(r"\w+://", text) else _COMMA
        if not all(given := [value.strip() for value in comma.split(text)]):
            raise UsageError(f"a sweep is NAME=V1,V2,..., like seed=0,1,2; got {sweep!r}")
        if name in taken or name in values:
            raise UsageError(f"parameter {name} is set twice: give all its values to one --sweep")
        values[name] = given
    return values


def _setting(plan: Plan, names: Sequence[str]) -> str:
    return ",".join(f"{name}={plan.parameters[name]}" for name in names if name in plan.parameters)


def _without_secrets(plans: Sequence[Plan]) -> list[Plan]:
    """Runs whose settings then read the same are numbered."""
    plans = [plan.at(hiding(plan.parameters.values())(plan.setting)) for plan in plans]
    names = [plan.name for plan in plans]
    return [
        plan.at(f"{plan.setting},{twins + 1}")
        if (twins := names[:place].count(plan.name))
        else plan
        for place, plan in enumerate(plans)
    ]


def sweep_plans(
    chapters: Sequence[Chapter],
    profile: str | None,
    assignments: Sequence[str],
    sweeps: Sequence[str],
    timeout: int | None,
) -> list[Plan]:
    """Each chapter at every combination of the swept values that it has a parameter for."""
    values, plans = _values(sweeps, assignments), {}
    for combination in itertools.product(*values.values()):
        swept = [f"{name}={value}" for name, value in zip(values, combination, strict=True)]
        for plan in make_plans(chapters, profile, [*assignments, *swept], timeout):
            plan = plan.at(_setting(plan, list(values)))
            plans[plan.name] = plan
    order = [chapter.name for chapter in chapters]
    return _without_secrets(sorted(plans.values(), key=lambda plan: order.index(plan.chapter.name)))


def comparison(claims_at: Sequence[tuple[Plan, list[Claim]]]) -> str:
    """For each claim, a row for each setting: its verdict, and what was measured."""
    rows: dict[str, list[dict[str, str]]] = {}
    for plan, claims in claims_at:
        for claim in claims:
            row = {"at": plan.setting, "verdict": claim["verdict"] + ledger.remark(claim)}
            row["from"] = whose(claim)
            for name, value, interval in ledger.measurements(claim):
                row[f" {name}"] = describe_estimate(value, interval)
            rows.setdefault(f"{claim['id']}: {claim['statement']}", []).append(row)
    tables = [
        f"{heading}\n{tabulate(lines, headers='keys', disable_numparse=True)}"
        for heading, lines in rows.items()
    ]
    return printable("\n\n".join(tables))
