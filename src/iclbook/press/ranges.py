"""The values that a parameter may take: `in (0, 1]`, `in [2, ∞) or 0` or `in {a, b}`."""

import re
from typing import Any

from iclbook.names import unknown
from iclbook.press.errors import UsageError

_BOUND = r" *-?(?:(?:\d[\d_]*\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|∞|inf) *"
_DECLARED = re.compile(
    rf"^(\w+) = .*#.*\bin ([\[(]{_BOUND},{_BOUND}[\])](?: or 0)?|\{{[^}}]+\}}) *$", re.MULTILINE
)


def declared_ranges(source: str) -> dict[str, str]:
    return dict(_DECLARED.findall(source))


def check_range(name: str, value: Any, declared: str) -> None:
    """Each item of a list must lie in it."""
    declared, or_zero, _ = declared.partition(" or 0")
    parts = [part.strip() for part in declared[1:-1].replace("∞", "inf").split(",")]
    for item in value if isinstance(value, list) else [value]:
        if declared.startswith("{"):
            if str(item) not in parts:
                raise UsageError(unknown(name, str(item), parts))
            continue
        if not isinstance(item, int | float):
            raise UsageError(f"parameter {name} must be a number in {declared}; got {item!r}")
        low, high = map(float, parts)
        is_above = item > low or (item == low and declared.startswith("["))
        is_below = item < high or (item == high and declared.endswith("]"))
        if not (is_above and is_below) and not (or_zero and item == 0):
            words = [("at least" if declared.startswith("[") else "over", parts[0])]
            words += [("at most" if declared.endswith("]") else "under", parts[1])]
            limits = " and ".join(" ".join(pair) for pair in words if "inf" not in pair[1])
            raise UsageError(f"parameter {name} must be {limits}{or_zero}; got {item}")
