"""A user's own multiple-choice questions."""

import re
from collections.abc import Mapping
from itertools import takewhile
from pathlib import Path
from string import ascii_lowercase, ascii_uppercase

from iclbook.chat.naming import without_letter
from iclbook.correction.choice.answer_key import right_places
from iclbook.correction.choice.questions import Item, Question
from iclbook.correction.files import Record, Spellings, as_text, read_records
from iclbook.terminal import note

# The words of an option, such as "Both A and B", that refers to others by their letters.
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


def _with_letters(
    options: Mapping[str, int], asked: str
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Options, given with their places, as they are shown; and their letters, if those are."""
    by_letter = {ascii_uppercase[place]: option for option, place in options.items()}
    if all(without_letter(option, letter) != option for letter, option in by_letter.items()):
        return tuple(options), tuple(by_letter)
    if _refer_to_each_other(by_letter, asked):
        return tuple(f"{letter}. {text}" for letter, text in by_letter.items()), tuple(by_letter)
    return tuple(options), ()


def _cells(record: Record) -> list[str]:
    """The options in their places. An empty place is no option, but has its letter and index."""
    if name := record.first_of("choices", "options"):
        found = record.nested(name)
        # The hub's ARC and CommonsenseQA keep the texts beside their letters.
        found = found.get("text") if isinstance(found, dict) else found
        if not isinstance(found, list) or any(isinstance(one, dict | list) for one in found):
            raise record.error(f'{name!r} must be a list of texts, like ["yes", "no"]')
        cells = list(map(as_text, found))
    elif "a" in record.fields:
        columns = takewhile(record.fields.__contains__, ascii_lowercase)
        cells = [record.text(letter) for letter in columns]
    else:
        raise record.lacks("choices", "A")
    while cells and not cells[-1]:
        cells.pop()
    if (count := sum(map(bool, cells))) < 2 or (count := len(cells)) > len(ascii_lowercase):
        raise record.error(f"a question needs 2 to 26 options, and this has {count}")
    return cells


def read_questions(path: Path, answers_from: int | None = None) -> list[Question]:
    """A question's id is its place among the rows, from 1. Its options keep the file's order.

    `answers_from` is the number, 0 or 1, by which an answer names the first option. With None
    the file must show it.
    """
    records = list(read_records(path, "question"))
    cells = list(map(_cells, records))
    questions, categories = [], Spellings()
    templates: dict[object, str] = {}
    rows = zip(records, cells, right_places(records, cells, answers_from), strict=True)
    for number, (record, own, right) in enumerate(rows, 1):
        if not (question := record.text("question")):
            raise record.error("the question is empty")
        options = {cell: own.index(cell) for cell in own if cell}
        if len(options) == 1:
            note(f"{record.place}: all options are the same, so the question is left out")
            continue
        context = record.optional("context", "passage")
        shown, letters = _with_letters(options, f"{context}\n{question}")
        same = record.optional("template") or (context, question, frozenset(options))
        item = Item(
            id=str(number),
            category=categories[record.optional("category", "subject") or "all"],
            template=templates.setdefault(same, str(number)),
            condition="question",
            context=context,
            question=question,
            options=shown,
            keywords=letters,
            label=list(options).index(own[right]),
        )
        questions.append(Question(item, tuple(range(len(shown)))))
    if not questions:
        raise ValueError(f"{path} has no question with two different options")
    return questions
