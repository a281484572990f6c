"""Checking a run's settings before it starts. papermill itself only warns of a misspelt name."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from iclbook.lab.devices import pick_device
from iclbook.lab.profiles import PROFILES
from iclbook.names import check_name, unknown
from iclbook.press.chapters import Chapter
from iclbook.press.errors import UsageError
from iclbook.press.ranges import check_range

_KINDS = {bool: "true or false", int: "a whole number", float: "a finite number", str: "text"}
_TIMEOUTS = {"smoke": 600, "laptop": 900, "paper": 24 * 3600}
# A kernel with torch takes up to 1 GB, so a large machine must ask for more by name.
_MOST_DEFAULT_JOBS = 6


@dataclass(frozen=True)
class Plan:
    """One chapter to run, with all its parameters and its time limit in seconds."""

    chapter: Chapter
    parameters: dict[str, Any]
    timeout: int
    # In a sweep, what sets it apart from the chapter's other runs, like `lr=0.1`.
    setting: str = ""

    @property
    def name(self) -> str:
        return f"{self.chapter.name}-{self.setting}" if self.setting else self.chapter.name

    @property
    def changed(self) -> dict[str, Any]:
        defaults = self.chapter.defaults
        return {name: value for name, value in self.parameters.items() if value != defaults[name]}

    def at(self, setting: str) -> "Plan":
        return replace(self, setting=setting)


def _convert(text: str, default: Any) -> Any:
    """Read `text` as a value of the default's type."""
    text = text.strip()
    if isinstance(default, list):
        return [_convert(item, default[0]) for item in text.strip("[]").split(",")]
    if isinstance(default, bool):
        return {"true": True, "false": False}[text.lower()]
    if isinstance(default, str):
        return text.strip("'\"")
    value = type(default)(text)
    if not math.isfinite(value):
        raise ValueError
    return value


def _parse(name: str, text: str, default: Any) -> Any:
    is_list = isinstance(default, list) and len(default) > 0
    kind = _KINDS.get(type(default[0] if is_list else default))
    if kind is None:
        raise UsageError(f"parameter {name} cannot be set: its default {default!r} has no type")
    try:
        return _convert(text, default)
    except (KeyError, ValueError, OverflowError):
        kind = f"a list with commas, each item {kind}" if is_list else kind
        raise UsageError(f"parameter {name} must be {kind}, like {default}; got {text!r}") from None


def _check_shared(parameters: dict[str, Any]) -> None:
    if parameters["seed"] < 0:
        raise UsageError(f"parameter seed must be 0 or more; got {parameters['seed']}")
    try:
        check_name("profile", parameters["profile"], PROFILES)
        pick_device(parameters["device"])
    except ValueError as error:
        raise UsageError(str(error)) from None


def _positive(name: str, given: int | None) -> int | None:
    """The flag `--name`, else the variable `ICLBOOK_NAME`, else None."""
    variable = f"ICLBOOK_{name.upper()}"
    source, text = (f"--{name}", str(given)) if given is not None else (variable, None)
    text = text or os.environ.get(variable, "").strip()
    if text and not (text.isdecimal() and int(text) > 0):
        raise UsageError(f"{source} must be a whole number of 1 or more; got {text!r}")
    return int(text) if text else None


def job_count(plans: Sequence[Plan], given: int | None = None) -> int:
    from joblib import cpu_count

    # At the papers' sizes one chapter can fill a GPU.
    fills_a_card = any(
        plan.parameters["profile"] == "paper"
        and pick_device(plan.parameters["device"]).type != "cpu"
        for plan in plans
    )
    return _positive("jobs", given) or min(cpu_count(), 1 if fills_a_card else _MOST_DEFAULT_JOBS)


def make_plans(
    chapters: Sequence[Chapter],
    profile: str | None = None,
    assignments: Sequence[str] = (),
    timeout: int | None = None,
) -> list[Plan]:
    """Apply `NAME=VALUE` assignments, each to the chapters that have that parameter."""
    profile = profile or os.environ.get("ICLBOOK_PROFILE")
    overrides = {"profile": profile} if profile else {}
    known = {name: None for chapter in chapters for name in chapter.defaults}
    for assignment in assignments:
        name, equals, text = assignment.partition("=")
        if not equals:
            raise UsageError(f"a parameter is set as NAME=VALUE, like seed=1; got {assignment!r}")
        if name.strip() not in known:
            raise UsageError(unknown("parameter", name, known))
        overrides[name.strip()] = text
    timeout = _positive("timeout", timeout)
    plans = []
    for chapter in chapters:
        parameters = {
            name: _parse(name, overrides[name], default) if name in overrides else default
            for name, default in chapter.defaults.items()
        }
        _check_shared(parameters)
        for name, declared in chapter.ranges.items():
            try:
                check_range(name, parameters[name], declared)
            except UsageError as error:
                raise UsageError(f"chapter {chapter.name}: {error}") from None
        plans.append(Plan(chapter, parameters, timeout or _TIMEOUTS[parameters["profile"]]))
    return plans
