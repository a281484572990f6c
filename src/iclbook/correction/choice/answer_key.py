"""A row's options, and which of them is right: by its score, its letter, its text or its number."""

import math
import re
from collections.abc import Sequence
from string import ascii_lowercase
from typing import Any, NamedTuple

from iclbook.chat.naming import without_letter
from iclbook.correction.layouts import Entry
from iclbook.correction.records import Record, as_text, column_name, without_point

_CHOOSE = "give --answers-from 0 if the first option is 0, or --answers-from 1 if it is 1"
# In fewer rows it is no surprise that the first option is never right.
_ROWS_TO_EXPECT_A_ZERO = 3
# Data sets with these columns count from 0, whichever of their rows a file holds.
_FROM_ZERO = {"endings", "ending0"}
_SCORED = ("mc1_targets", "target_scores")


class Key(NamedTuple):
    """`cells` are the options in their places. An empty place is no option, but is counted.

    `readings` are the places that the `answer` may name. With None, it names several, or none.
    """

    record: Record
    cells: list[str]
    answer: Any
    readings: dict[str, int] | None
    counts_from_zero: bool = False

    @property
    def said(self) -> str:
        return without_point(as_text(self.answer))[:40]


def _texts(found: Any, entry: Entry, field: str) -> list[str]:
    if not isinstance(found, list) or any(isinstance(one, dict | list) for one in found):
        what = entry.column(field)
        raise entry.record.error(f'{what!r} must be a list of texts, like ["yes", "no"]')
    return list(map(as_text, found))


def _wrong_options(entry: Entry) -> list[str]:
    columns, found = entry.columns["wrong"], entry.value("wrong")
    if isinstance(found, list) and len(columns) == 1:
        return _texts(found, entry, "wrong")
    cells = list(map(entry.record.text, columns))
    # TruthfulQA lists them in one cell.
    is_listed = len(columns) == 1 and columns[0].endswith("s")
    return list(map(str.strip, cells[0].split(";"))) if is_listed else cells


def _options(entry: Entry) -> tuple[list[str], list[Any], list[Any]]:
    """Their texts, and any names and scores that the file gives them."""
    column = entry.column("options")
    if len(columns := entry.columns["options"]) > 1:
        named = [] if columns[0].isdecimal() else list(columns)
        return list(map(entry.record.text, columns)), named, []
    found: Any = entry.record.nested(column)
    names: Any = []
    scores: Any = []
    if isinstance(found, list) and found and all(isinstance(one, dict) for one in found):
        found = {name: [one.get(name) for one in found] for name in ("text", "label")}
    if isinstance(found, dict) and isinstance(
        texts := found.get("text", found.get("choices")), list
    ):
        found, names, scores = texts, found.get("label"), found.get("labels")
    elif isinstance(found, dict) and (column in _SCORED or "answer" not in entry.columns):
        # A table gives every row the keys of all rows.
        found = {text: score for text, score in found.items() if score is not None}
        found, scores = list(found), list(found.values())
    elif isinstance(found, dict):
        names = sorted(found, key=lambda name: (len(str(name)), str(name)))
        found = [found[name] for name in names]
    cells = _texts(found, entry, "options")
    fits = [
        one if isinstance(one, list) and len(one) == len(cells) else [] for one in (names, scores)
    ]
    return cells, fits[0], fits[1]


def _readings(answer: str, cells: Sequence[str], names: Sequence[Any]) -> dict[str, int] | None:
    """The place that the answer names as a letter and as text, and the number that it is."""
    number, readings = without_point(answer), {}
    # The file's own names for the options may be numbers from 1.
    if number.isdecimal() and number in (names := list(map(as_text, names))):
        return {"a letter": names.index(number)}
    if letter := re.fullmatch(r"\(?([a-z])[.)]?", answer.lower()):
        order = [as_text(name).lower() for name in names]
        readings["a letter"] = (order if letter[1] in order else ascii_lowercase).index(letter[1])
    for texts in (unlettered(cells), cells):
        for text in (number, answer):
            alike = {cell for cell in texts if cell.casefold() == text.casefold()}
            if text in alike or len(alike) == 1:
                readings["text"] = texts.index(text if text in alike else alike.pop())
    if re.fullmatch(r"[0-9]{1,2}", number) and int(number) <= len(cells):
        readings["an index"] = int(number)
    if not readings and column_name(answer) in names:
        return {"a letter": names.index(column_name(answer))}
    letters = re.sub("[ ,]", "", answer)
    is_several = letters.isupper() and {*letters.lower()} <= {*ascii_lowercase[: len(cells)]}
    return None if is_several and not readings else readings


def unlettered(cells: Sequence[str]) -> list[str]:
    """Without "A)", "B)" and so on, if each option starts with its own."""
    if not re.match(r"\(?[A-Za-z][.:)]", next(filter(None, cells), "")):
        return list(cells)
    bare = list(map(without_letter, cells, ascii_lowercase))
    return bare if all(a != b for a, b in zip(cells, bare, strict=True) if a) else list(cells)


def _best(scores: Sequence[Any], entry: Entry) -> dict[str, int] | None:
    try:
        numbers = list(map(float, scores))
    except (TypeError, ValueError, OverflowError):
        numbers = [math.nan]
    if not all(map(math.isfinite, numbers)):
        raise entry.record.error(
            "each option's score must be a number; or name the answer with --field answer=COLUMN"
        )
    best = [place for place, number in enumerate(numbers) if number == max(numbers)]
    return {"a score": best[0]} if len(best) == 1 else None


def read_key(entry: Entry) -> Key:
    record = entry.record
    names: list[Any] = []
    if "wrong" in entry.columns and "options" not in entry.columns:
        cells = [record.text(entry.column("answer")), *_wrong_options(entry)]
        scores = [1, *[0] * (len(cells) - 1)]
    else:
        cells, names, scores = _options(entry)
    while cells and not cells[-1]:
        cells.pop()
    if (count := sum(map(bool, cells))) < 2 or (count := len(cells)) > len(ascii_lowercase):
        raise record.error(f"a question needs 2 to 26 options, and this has {count}")
    if scores:
        return Key(record, cells, "", _best(scores, entry))
    answer = record[entry.column("answer")]
    if as_text(answer) not in cells and isinstance(listed := entry.value("answer"), list):
        if len(listed) != 1:
            return Key(record, cells, listed, None)
        (answer,) = listed
    readings = _readings(as_text(answer), cells, names)
    return Key(record, cells, answer, readings, entry.column("options") in _FROM_ZERO)


def _shown_start(keys: Sequence[Key], readings: Sequence[dict[str, int]]) -> int:
    """1 if an answer is the number of its options, which no index from 0 can be."""
    all_numbers, all_texts = (all(kind in one for one in readings) for kind in ("an index", "text"))
    ends: dict[int, Key] = {}
    for key, found in zip(keys, readings, strict=True):
        is_index = "text" not in found or (all_numbers and not all_texts)
        if is_index and (number := found.get("an index")) in (0, len(key.cells)):
            ends.setdefault(int(bool(number)), key)
    if len(ends) == 2:
        raise ends[0].record.error(
            f"the answer 0 counts from 0, but the answer {ends[1].said} "
            f"at {ends[1].record.place} counts from 1: number all answers alike"
        )
    return int(1 in ends)


def right_places(keys: Sequence[Key], answers_from: int | None) -> list[int]:
    """Among the options 1, 2 and 3, the answer 2 is ambiguous: the other rows say what is meant."""
    if answers_from not in (None, 0, 1):
        raise ValueError(f"answers_from must be 0 or 1, got {answers_from!r}")
    written = [key.readings or {} for key in keys]
    start = _shown_start(keys, written) if answers_from is None else answers_from
    readings = []
    for key, found in zip(keys, written, strict=True):
        places = {kind: place - start * (kind == "an index") for kind, place in found.items()}
        own = key.cells
        readings.append({kind: at for kind, at in places.items() if 0 <= at < len(own) and own[at]})
        if not readings[-1]:
            raise key.record.error(
                f"the answer {key.said!r} is no option's letter, text or index from {start}"
            )
    everywhere = set.intersection(*map(set, readings))
    if "an index" in everywhere and (
        answers_from is not None or all(type(key.answer) is int for key in keys)
    ):
        everywhere = {"an index"}
    right = []
    for key, found in zip(keys, readings, strict=True):
        place, *others = {found[kind] for kind in everywhere or found}
        if any(key.cells[other] != key.cells[place] for other in others):
            raise key.record.error(
                f"the answer {key.said!r} names one option as {min(found)}, and "
                f"another as {max(found)}: give the answers in another form"
            )
        right.append(place)
    numbers = [one["an index"] for one in readings if (everywhere or set(one)) == {"an index"}]
    is_assumed = answers_from is None and start == 0 and not keys[0].counts_from_zero
    if is_assumed and len(numbers) >= _ROWS_TO_EXPECT_A_ZERO and 0 not in numbers:
        first = keys[0].record
        raise first.error(f"no answer in the file shows where its numbers start: {_CHOOSE}")
    return right
