"""Which option the column `answer` names: by its letter, its text or its number."""

import re
from collections.abc import Sequence
from string import ascii_lowercase

from iclbook.correction.files import Record

_CHOOSE = "give --answers-from 0 if the first option is 0, or --answers-from 1 if it is 1"
# In fewer rows it is no surprise that the first option is never right.
_ROWS_TO_EXPECT_A_ZERO = 3


def _readings(record: Record, cells: Sequence[str]) -> dict[str, int]:
    """The place that the answer names as a letter and as text, and the number that it is."""
    answer, readings = record.text("answer"), {}
    named = record.nested("choices") if "choices" in record.fields else None
    # The file's own names for the options may be numbers from 1.
    if (
        isinstance(named, dict)
        and isinstance(names := named.get("label"), list)
        and answer in names[: len(cells)]
    ):
        return {"a letter": names.index(answer)}
    if letter := re.fullmatch(r"\(?([a-z])[.)]?", answer.lower()):
        readings["a letter"] = ascii_lowercase.index(letter[1])
    for text in (record.number_or_text("answer"), answer):
        alike = {cell for cell in cells if cell.casefold() == text.casefold()}
        if text in alike or len(alike) == 1:
            readings["text"] = cells.index(text if text in alike else alike.pop())
    number = record.number_or_text("answer")
    if re.fullmatch(r"[0-9]{1,2}", number) and int(number) <= len(cells):
        readings["an index"] = int(number)
    return readings


def _shown_start(
    records: Sequence[Record], cells: Sequence[Sequence[str]], readings: Sequence[dict[str, int]]
) -> int:
    """1 if an answer is the number of its options, which no index from 0 can be."""
    all_numbers, all_texts = (all(kind in one for one in readings) for kind in ("an index", "text"))
    ends: dict[int, Record] = {}
    for record, own, found in zip(records, cells, readings, strict=True):
        is_index = "text" not in found or (all_numbers and not all_texts)
        if is_index and (number := found.get("an index")) in (0, len(own)):
            ends.setdefault(int(bool(number)), record)
    if len(ends) == 2:
        raise ends[0].error(
            f"the answer 0 counts from 0, but the answer {ends[1].number_or_text('answer')} "
            f"at {ends[1].place} counts from 1: number all answers alike"
        )
    return int(1 in ends)


def right_places(
    records: Sequence[Record], cells: Sequence[Sequence[str]], answers_from: int | None
) -> list[int]:
    """Among the options 1, 2 and 3, the answer 2 is ambiguous: the other rows say what is meant."""
    if answers_from not in (None, 0, 1):
        raise ValueError(f"answers_from must be 0 or 1, got {answers_from!r}")
    written = list(map(_readings, records, cells))
    start = _shown_start(records, cells, written) if answers_from is None else answers_from
    readings = []
    for record, own, found in zip(records, cells, written, strict=True):
        places = {kind: place - start * (kind == "an index") for kind, place in found.items()}
        readings.append({kind: at for kind, at in places.items() if 0 <= at < len(own) and own[at]})
        if not readings[-1]:
            raise record.error(
                f"the answer {record.number_or_text('answer')[:40]!r} is no option's letter, "
                f"text or index from {start}"
            )
    everywhere = set.intersection(*map(set, readings))
    if "an index" in everywhere and (
        answers_from is not None or all(type(record["answer"]) is int for record in records)
    ):
        everywhere = {"an index"}
    right = []
    for record, own, found in zip(records, cells, readings, strict=True):
        place, *others = {found[kind] for kind in everywhere or found}
        if any(own[other] != own[place] for other in others):
            raise record.error(
                f"the answer {record.text('answer')!r} names one option as {min(found)}, and "
                f"another as {max(found)}: give the answers in another form"
            )
        right.append(place)
    numbers = [one["an index"] for one in readings if (everywhere or set(one)) == {"an index"}]
    is_assumed = answers_from is None and start == 0
    if is_assumed and len(numbers) >= _ROWS_TO_EXPECT_A_ZERO and 0 not in numbers:
        raise records[0].error(f"no answer in the file shows where its numbers start: {_CHOOSE}")
    return right
