"""A user's own multiple-choice questions."""

from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path
from string import ascii_lowercase

from iclbook.correction.choice.answer_key import right_places
from iclbook.correction.choice.letters import with_letters
from iclbook.correction.choice.questions import Item, Question
from iclbook.correction.files import Record, Spellings, as_text, read_records
from iclbook.terminal import note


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


def _options(cells: Sequence[str]) -> dict[str, int]:
    """Each different option, and its first place."""
    return {cell: cells.index(cell) for cell in cells if cell}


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
        if len(options := _options(own)) == 1:
            note(f"{record.place}: all options are the same, so the question is left out")
            continue
        context = record.optional("context", "passage")
        shown, letters = with_letters(options, f"{context}\n{question}")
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
