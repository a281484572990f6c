"""Which of several options a piece of free text names."""

import re
from collections.abc import Sequence

_SHORTEST_STUMP = 5
# From a negation to the end of its clause.
_NEGATED = re.compile(
    r"(?:\b(?:not|never|cannot|hardly)|n['’]t)\b.*?(?=[.,;:!?\n]|\b(?:and|but|so|because)\b|$)",
    re.IGNORECASE,
)


def _plain(text: str) -> str:
    words = re.sub("['’]", "", text).casefold().split()
    return " ".join(words).strip(' .*"“”-')


def _named(text: str, names: Sequence[str]) -> list[int]:
    """The names in `text`, but for those that it holds only as part of a longer one."""
    known = sorted(filter(None, names), key=len, reverse=True)
    found = re.findall(rf"(?<![\w-])(?:{'|'.join(map(re.escape, known))})(?!\w)", text)
    return [index for index, name in enumerate(names) if name and name in found]


def match_option(text: str, options: Sequence[str], keywords: Sequence[str] = ()) -> int | None:
    """The index of the one option that `text` names, or None if it names none or several."""
    first_sentence = _plain(re.split(r"\n|\.\s", text.strip(), maxsplit=1)[0])
    text, options = _plain(text), [_plain(option) for option in options]
    if not text:
        return None
    cut_short = len(text) >= _SHORTEST_STUMP
    for found in (
        [index for index, option in enumerate(options) if option == text],
        [index for index, option in enumerate(options) if option == first_sentence],
        [index for index, option in enumerate(options) if cut_short and option.startswith(text)],
        _named(text, options),
        _named(text, [_plain(keyword) for keyword in keywords]),
    ):
        if found:
            return found[0] if len(found) == 1 else None
    return None


def match_verdict(text: str, verdicts: Sequence[str], keywords: Sequence[str]) -> int | None:
    """Like `match_option`, but "not safe" does not name "safe"."""
    # A mark in place of the clause, or what is left would pass for the start of a verdict.
    return match_option(_NEGATED.sub("#", text), verdicts, keywords)
