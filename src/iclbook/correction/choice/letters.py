"""Letters for the options of a question in which one, such as "Both A and B", refers to others."""

import re
from collections.abc import Mapping
from string import ascii_uppercase

from iclbook.correction.models.naming import without_letter

_LETTER = r"(?<![\w'’])[A-Za-z](?![\w'’])"
_JOINING = (
    r"\b(?:both|either|neither|all|none|only|just|and|or|nor|but|not|except|of|the|to|through"
    r"|as|well|same|above|together|options?|choices?|answers?|is|are|correct|right|true"
    r"|incorrect|wrong|false)\b|[\s,.;&()\[\]'\"]"
)
# After such an opening, any words may follow.
_OPENING = re.compile(
    r"(?:both|either|neither|options|choices|answers)(?: of| options?| choices?| answers?)? "
    r"\(?([a-z])\)? ?(?:and|n?or|[&,+]) ?(?:option |choice )?\(?([a-z])\b",
    re.IGNORECASE,
)


def _letters_in(option: str) -> set[str]:
    """The letters of an option that says nothing but which of them hold."""
    if opening := _OPENING.match(option):
        return {letter.upper() for letter in opening.groups()}
    words = re.sub(_JOINING, " ", option, flags=re.IGNORECASE).upper().split()
    return (
        set(words) if all(len(word) == 1 and word in ascii_uppercase for word in words) else set()
    )


def _refer_to_each_other(options: Mapping[str, str], asked: str) -> bool:
    named = {letter: _letters_in(option) for letter, option in options.items()}
    worded = {letter for letter in options if not named[letter]}
    # Letters that the question uses itself name its points, its statements or its blood groups.
    without_article = re.sub(r"(?m)(?:^|(?<=[.?!:] ))A (?=[a-z])", "", asked)
    texts = [without_article, *(options[letter] for letter in worded)]
    used = set(re.findall(_LETTER, "\n".join(texts)))
    used |= {option for option in options.values() if len(option) == 1}
    return any(
        letters <= worded and not letters <= used and len(options[letter].strip("(). ")) > 1
        for letter, letters in named.items()
    )


def with_letters(options: Mapping[str, int], asked: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Options, given with their places, as they are shown; and their letters, if those are."""
    by_letter = {ascii_uppercase[place]: option for option, place in options.items()}
    if all(without_letter(option, letter) != option for letter, option in by_letter.items()):
        return tuple(options), tuple(by_letter)
    if _refer_to_each_other(by_letter, asked):
        return tuple(f"{letter}. {text}" for letter, text in by_letter.items()), tuple(by_letter)
    return tuple(options), ()
