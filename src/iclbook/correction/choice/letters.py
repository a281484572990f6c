"""Letters for the options of a question in which one, such as "Both A and B", refers to others."""

import re
from collections.abc import Mapping
from string import ascii_uppercase

from iclbook.chat.naming import without_letter

_LETTER = r"(?<![\w'’])[A-Za-z](?![\w'’])"
_JOINING = (
    r"\b(?i:both|either|neither|all|none|only|just|and|or|nor|but|not|except|of|the|to|through"
    r"|as|well|same|above|together|options?|choices?|answers?|is|are|correct|right|true"
    r"|incorrect|wrong|false)\b|[\s,.;&()\[\]'\"]"
)
# After such an opening, any words may follow.
_OPENING = re.compile(
    r"(?:(?P<lead>both|either|neither|only|options|choices|answers)(?: of| options?| choices?)? )?"
    r"\(?([a-z])\)? ?(?:and|n?or|[&,]) ?(?:option |choice )?\(?([a-z])\b(?(lead)|\)? (?:are|is) )",
    re.IGNORECASE,
)


def _letters_in(option: str) -> set[str]:
    """The letters of an option that says nothing but which of them hold."""
    if opening := _OPENING.match(option):
        return {letter.upper() for letter in opening.groups()[1:]}
    joined = re.sub(r"(?<=[A-Z]) ?[-–+] ?(?=[A-Z])", " ", option)
    words = set(re.sub(_JOINING, " ", joined).upper().split())
    # A letter on its own, or in "to a", is the option's text.
    refers = len(words) > 1 or re.search(r"(?i)\b(?:only|except|option|same)\b", option)
    return words if refers and words <= set(ascii_uppercase) else set()


def _refer_to_each_other(options: Mapping[str, str], asked: str) -> bool:
    named = {letter: _letters_in(option) for letter, option in options.items()}
    worded = {letter for letter in options if not named[letter]}
    # The letter of a repeated or empty option is not shown, and may still be referred to.
    places = set(ascii_uppercase[: ascii_uppercase.index(max(options))]) - set(options) | worded
    # Letters that the question uses itself name its points, its statements or its blood groups.
    without_article = re.sub(r"(?m)(?:^|(?<=[.?!:] ))A (?=[a-z])", "", asked)
    texts = [without_article, *(options[letter] for letter in worded)]
    used = set(re.findall(_LETTER, "\n".join(texts)))
    return any(
        letters <= places and not (letters <= used or {*map(str.lower, letters)} <= used)
        for letters in named.values()
    )


def with_letters(options: Mapping[str, int], asked: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Options, given with their places, as they are shown; and their letters, if those are."""
    by_letter = {ascii_uppercase[place]: option for option, place in options.items()}
    if all(without_letter(option, letter) != option for letter, option in by_letter.items()):
        return tuple(options), tuple(by_letter)
    if _refer_to_each_other(by_letter, asked):
        return tuple(f"{letter}. {text}" for letter, text in by_letter.items()), tuple(by_letter)
    return tuple(options), ()
