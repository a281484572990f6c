"""A name that is none of the known ones. Like `terminal`, this is apart from `lab` and torch."""

from collections.abc import Collection
from difflib import get_close_matches


def unknown(kind: str, name: object, known: Collection[str]) -> str:
    """A message with the nearest valid choice. That may be the wrong one, so all are listed."""
    spellings = {one.casefold(): one for one in known}
    advice = f"choose from {', '.join(known)}"
    if nearest := get_close_matches(str(name).casefold(), spellings, n=1):
        advice = f"did you mean {spellings[nearest[0]]!r}? If not, {advice}"
    return f"unknown {kind} {name!r}: {advice}"


def check_name(kind: str, name: object, known: Collection[str]) -> None:
    if name not in known:
        raise ValueError(unknown(kind, name, known))
