"""Which columns of a file of questions hold what: as data sets name them, or as the user says."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from string import ascii_lowercase
from typing import Any

from iclbook.correction.files import read_records
from iclbook.correction.records import (
    MissingColumn,
    Record,
    Spellings,
    as_text,
    column_name,
    is_gap,
)
from iclbook.names import check_name
from iclbook.terminal import note

# The first name that a file fills is taken, whatever its letter case and underscores. A dot goes
# into an object, and a star stands for a run of columns that end in A, B, ... or in 1, 2, ...
_EITHER = {
    "question": "question.stem question question_stem ctx problem input inputs squestion query "
    "prompt goal sentence",
    "template": "template",
}
FIELDS = {
    "choice": _EITHER
    | {
        "options": "choices options question.choices endings mc1_targets target_scores "
        "multiple_choice_targets * option* choice* answer* ending* op* sol*",
        "wrong": "incorrect_answers incorrect_answer* best_incorrect_answer distractor*",
        "answer": "answer answer_key answer_idx answer_index best_answer correct_answer correct "
        "label gold cop target targets",
        "context": "context passage article task_prefix",
        "category": "category subject",
    },
    "qa": _EITHER
    | {
        "answer": "final_answer answer_number answer.aliases answer answers.text answers "
        "best_answer correct_answer target targets lsolutions ground_truth solution",
        "context": "context passage article task_prefix body",
        "category": "category subject type",
    },
}
_SYNONYMS = {"choices": "options", "passage": "context", "subject": "category"}
_RUNS = (ascii_lowercase, range(27), range(1, 28))
_TOTAL = re.compile(r"(?i)(?:(?:grand |sub-?)?totals?|summe|sum|gesamt|average):?")


@dataclass(frozen=True, slots=True)
class Entry:
    """A row, and the `columns` that hold each of its fields."""

    record: Record
    columns: Mapping[str, Sequence[str]]

    def column(self, field: str) -> str:
        if field not in self.columns:
            raise _unknown(self.record, field)
        return self.columns[field][0]

    def text(self, field: str) -> str:
        return self.record.text(self.column(field)) if field in self.columns else ""

    @property
    def question(self) -> str:
        if not (question := self.record.text(self.column("question"))):
            raise self.record.error("the question is empty")
        return question

    def value(self, field: str) -> Any:
        """A list or an object if it is one, also where a spreadsheet holds it as text."""
        return _unpacked(self.record, self.column(field))


def _unknown(record: Record, field: str) -> ValueError:
    advice = {
        "options": ", or --field options=FIRST,SECOND,...; without options, use `iclbook qa run`",
        "answer": ", or take a split that has answers: a test split often has none",
    }
    return record.error(
        f"no column holds the {field}, among {record.columns}: "
        f"name it with --field {field}=COLUMN{advice.get(field, '')}"
    )


def _unpacked(record: Record, column: str) -> Any:
    if isinstance(value := record[column], str) and value.startswith(("[", "{")):
        with suppress(ValueError):
            return found if isinstance(found := record.nested(column), dict | list) else value
    return value


def _open_objects(record: Record, paths: Sequence[str]) -> None:
    """Give what each of these objects holds a column of its own, as "question.stem"."""
    for path in paths:
        if path in record.fields and isinstance(inside := _unpacked(record, path), dict):
            for name, value in inside.items():
                record.fields.setdefault(f"{path}.{column_name(str(name))}", value)


def _bare(name: str) -> str:
    return re.sub("[_-]", "", column_name(name))


def _find(names: str, columns: Sequence[str], filled: set[str]) -> list[str]:
    """The columns of the first of these `names` that the file fills."""
    spelt = {_bare(column): column for column in reversed(columns)}
    for name in map(_bare, names.split()):
        for ends in _RUNS if name.endswith("*") else [[""]]:
            found = []
            for end in ends:
                if (wanted := f"{name.rstrip('*')}{end}") not in spelt:
                    break
                found.append(spelt[wanted])
            if filled.intersection(found):
                return found
    return []


def _named_by_user(text: str, record: Record, field: str) -> list[str]:
    columns = [column_name(text)]
    if columns[0] not in record.fields and field in ("options", "wrong"):
        columns = list(map(column_name, text.split(",")))
    for column in columns:
        if column not in record.fields:
            raise record.lacks(column)
    return columns


def _without_header(keys: Sequence[str], rows: list[list[str]]) -> list[str]:
    """MMLU's columns: the question, its options, and the letter of the right one."""
    rows = [list(map(column_name, row)) for row in rows if sum(map(bool, row)) > 2]
    if not rows or set(keys) & set(rows[0]):
        return []
    first = next(place for place, cell in enumerate(rows[0]) if cell)
    for last in reversed(range(first + 3, min(map(len, rows)))):
        letters = list(ascii_lowercase[: last - first - 1])
        if all(row[last] in letters for row in rows):
            return [
                *[""] * first,
                "question",
                *letters,
                "answer",
                *[""] * (len(rows[0]) - last - 1),
            ]
    return []


def _is_furniture(record: Record) -> bool:
    """A spreadsheet's line of totals, or the header again where two files were joined."""
    texts = {name: as_text(one) for name, one in record.fields.items() if not is_gap(one)}
    worded = [text for text in texts.values() if not re.fullmatch(r"\W*\d[\d.,]*\W*", text)]
    is_total = len(worded) == 1 and _TOTAL.fullmatch(worded[0]) is not None
    return is_total or all(column_name(text) == name for name, text in texts.items())


def read_entries(path: Path, task: str, own: Mapping[str, str] | None = None) -> list[Entry]:
    """`own` gives the column of any field by its name, in place of the table's."""
    table = FIELDS[task]
    own = {_SYNONYMS.get(name.lower(), name.lower()): text for name, text in (own or {}).items()}
    for name in own:
        check_name("field", name, table)
    # Another task's options are looked for too, so that a reader can tell that they are there.
    table = {"options": FIELDS["choice"]["options"]} | table
    asked = [column_name(own["question"])] if "question" in own else table["question"].split()
    keys = [*asked, *(name.partition(".")[0] for name in asked)]
    names = " ".join([*table.values(), *map(column_name, own.values())]).replace(",", " ").split()
    objects = sorted({name[: dot.start()] for name in names for dot in re.finditer(r"\.", name)})
    try:
        records = list(read_records(path, *keys, naming=lambda rows: _without_header(keys, rows)))
    except MissingColumn as error:
        raise error if "question" in own else _unknown(error.record, "question") from None
    if extra := dict.fromkeys(record.place for record in records if _is_furniture(record)):
        note(f"totals and repeated headers are left out: {len(extra)}, as {next(iter(extra))}")
        if not (records := [record for record in records if record.place not in extra]):
            raise ValueError(f"{path} has no rows")
    filled: set[str] = set()
    for record in records:
        _open_objects(record, objects)
        filled.update(name for name, value in record.fields.items() if not is_gap(value))

    def layout(record: Record) -> dict[str, list[str]]:
        found = {field: _find(one, list(record.fields), filled) for field, one in table.items()}
        # An empty question or answer is then told from a missing one.
        for field in ("question", "answer"):
            found[field] = found[field] or [field] * (field in record.fields)
        found |= {"options": []} if "wrong" in own else {}
        found |= {field: _named_by_user(text, record, field) for field, text in own.items()}
        return {field: columns for field, columns in found.items() if columns}

    layouts: dict[tuple[str, ...], dict[str, list[str]]] = {}
    for record in records:
        if (shape := tuple(record.fields)) not in layouts:
            layouts[shape] = layout(record)
    return [Entry(record, layouts[tuple(record.fields)]) for record in records]


def described(
    entries: Sequence[Entry], options: Sequence[Sequence[str]]
) -> Iterator[dict[str, Any]]:
    """What any kind of question has. Its id is its place among the rows, from 1."""
    categories = Spellings()
    templates: dict[object, str] = {}
    for number, (entry, own) in enumerate(zip(entries, options, strict=True), 1):
        context, question = entry.text("context"), entry.question
        same = entry.text("template") or (context, question, *sorted(set(own) - {""}))
        yield {
            "id": str(number),
            "category": categories[entry.text("category") or "all"],
            "template": templates.setdefault(same, str(number)),
            "condition": "question",
            "context": context,
            "question": question,
        }
