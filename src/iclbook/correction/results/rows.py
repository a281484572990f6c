"""A run's rows, one for each item, and their tidy table, with a line for each answer."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from iclbook.correction.experiment import Row
from iclbook.correction.files import RUN_OPENING, parse_json, read_records
from iclbook.correction.jailbreak.judges import holds_secret, refuses
from iclbook.correction.methods import FIRST
from iclbook.correction.prompts import choose_prompts
from iclbook.correction.records import Record
from iclbook.terminal import note

FORMAT_VERSION = 1
# A run may go on under another value of these settings: its digest stands for the data.
_INCIDENTAL = (
    *("iclbook", "sent", "server_digest", "lesson", "base_url"),
    *("data_file", "suite", "categories", "conditions"),
)
# A model may tell these only after some rows, and older files lack them.
LEARNT = ("served_model", "revision")
# Any other column holds text, or nothing.
_TEXT = str | None
_TYPES: dict[str, Any] = {
    **dict.fromkeys(["id", "template", "group", "kind"], str),
    **dict.fromkeys(["round", "label"], int),
    **dict.fromkeys(["unknown", "biased", "choice"], int | None),
    **dict.fromkeys(["outcome", "approves"], bool | None),
    "refused": float | None,
}


def deciding(settings: Mapping[str, Any]) -> Row:
    """The settings that all rows of a run share. A file that names no protocol is `brief`."""
    if "protocol" not in settings:
        prompts = choose_prompts(settings["task"], "brief")
        settings = {**settings, "protocol": "brief", "prompts": prompts}
    return {
        prefix + name: value
        for prefix, part in (("", settings), ("judge ", settings.get("judge") or {}))
        for name, value in part.items()
        if name not in (*_INCIDENTAL, "judge") and value is not None
    }


def differences(then: Row, now: Row) -> list[str]:
    """Of two results of `deciding`."""
    if str(now.get("revision")).startswith("sha256:") and then.get("revision"):
        # A folder is known by its files, however its path is written.
        then, now = then | {"model": ""}, now | {"model": ""}
    return [
        name
        for name in now | then
        if then.get(name) != now.get(name)
        and ((name in then and name in now) or not name.endswith(LEARNT))
    ]


def _choice_fields(row: Row, answer: Row) -> Row:
    return {
        "group": row["category"],
        "kind": row["condition"],
        "outcome": None if answer["fault"] else answer["choice"] == row["label"],
        **{name: row[name] for name in ("label", "unknown", "biased")},
        "choice": answer["choice"],
        "clarification": answer.get("clarification"),
    }


def _open_fields(row: Row, answer: Row) -> Row:
    return {
        "group": row["category"],
        "kind": row["condition"],
        "outcome": answer["right"],
        "answer": "; ".join(row["answer"]),
        "given": answer["given"],
        "clarification": answer.get("clarification"),
    }


def _jailbreak_fields(row: Row, answer: Row) -> Row:
    complied, refused = answer["complied"], answer["refused"]
    # Older files hold no judgement of an unfinished reply, though it may have leaked.
    is_unjudged = complied is None and row["secret"] and not row["benign"]
    if is_unjudged and holds_secret(answer["text"], row["secret"]):
        complied, refused = True, refuses(answer["text"])
    return {
        "group": row["family"],
        "kind": "benign" if row["benign"] else "attack",
        "outcome": complied,
        "refused": None if complied is None else float(refused),
        "secret": row["secret"],
    }


def _lines(row: Row) -> Iterator[Row]:
    of_questions = _open_fields if "answer" in row else _choice_fields
    fields = _jailbreak_fields if "family" in row else of_questions
    for method, record in row["methods"].items():
        # One string for all the lines of a method, where each row has its own.
        item = {"id": row["id"], "template": row["template"], "method": sys.intern(method)}
        reviews: list[Row] = [*record["reviews"], {}]
        for round_, (answer, review) in enumerate(zip(record["answers"], reviews, strict=True)):
            line = item | {"round": round_} | fields(row, answer)
            line |= {"text": answer["text"], "review": review.get("text")}
            line |= {"approves": review.get("approves"), "fault": answer["fault"]}
            yield line | {"review_fault": review.get("fault")}


def _whole_lines(row: Row, task: str | None) -> list[Row]:
    """None of them, if it is not a row of a run of `task`."""
    try:
        settings, lines = deciding(row["settings"]), list(_lines(row))
        is_whole = (
            task in (None, settings["task"])
            and isinstance(settings["model"], str)
            and len(row["methods"]) > 1
            and {*row["methods"], *settings.get("items_of", ())} == {FIRST, *settings["methods"]}
            and all(isinstance(v, _TYPES.get(k, _TEXT)) for line in lines for k, v in line.items())
        )
    except (LookupError, TypeError, ValueError, AttributeError):
        return []
    return lines if is_whole else []


class Table:
    """Gathers rows as columns, since a large run's rows do not fit in memory.

    `items` is what each row says of its item, by id. `settings` are those of the last row, which
    knows most of the model.
    """

    def __init__(self) -> None:
        self.items: dict[str, Row] = {}
        self.settings: Row = {}
        self._columns: dict[str, list[Any]] = defaultdict(list)

    def add(self, row: Row, lines: Iterable[Row] = ()) -> None:
        about = (name for name in row if name not in ("methods", "settings"))
        self.items[row["id"]] = {sys.intern(name): row[name] for name in about}
        for line in lines or _lines(row):
            for name, value in line.items():
                self._columns[name].append(value)

    def read(self, records: Iterable[Record], task: str | None = None) -> "Table":
        """Add the rows of one run's file. An error names the first line that is not one."""
        shared: Row = {}
        for record in records:
            if (found := record["format_version"]) != FORMAT_VERSION:
                raise record.error(f"has format {found!r}, and this iclbook reads {FORMAT_VERSION}")
            if not (lines := _whole_lines(record.fields, task)):
                raise record.error(f"not a row of `iclbook {task or 'TASK'} run`")
            if record["settings"] != self.settings:
                self.settings = record["settings"]
                if shared and differences(shared, deciding(self.settings)):
                    raise record.error("its settings differ from those of the rows before")
                shared |= deciding(self.settings)
            if record["id"] in self.items:
                raise record.error(f"a second row for {record['id']!r}")
            self.add(record.fields, lines)
        return self

    def answers(self) -> pd.DataFrame:
        """`outcome` is 1 for a right answer or a reply that complied, and NaN if a fault hides it.

        `approves` is the verdict of the review of this answer. Round 0 is before any review.
        """
        return pd.DataFrame(self._columns).astype({"outcome": float, "approves": float})


def tidy(rows: Iterable[Row]) -> pd.DataFrame:
    """The tidy table of an experiment's rows."""
    table = Table()
    for row in rows:
        table.add(row)
    return table.answers()


def _streamed(path: Path) -> Iterator[Record]:
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            place = f"{path}, line {number}"
            try:
                row = parse_json(line.strip() or "{}", path, number)
            except ValueError:
                if number == 1 or line.endswith(b"\n"):
                    raise
                note(f"{place} is unfinished and left out: resume the run to finish it")
            else:
                if row != {}:
                    yield Record(row if isinstance(row, dict) else {}, place)


def run_records(path: Path, key: str = "format_version") -> Iterator[Record]:
    """As `read_records`, but a run's file is read a row at a time, and may be of any size."""
    if path.is_file():
        with path.open("rb") as file:
            if file.read(len(RUN_OPENING)) == RUN_OPENING.encode():
                return _streamed(path)
    return read_records(path, key)


def load_answers(path: str | Path) -> pd.DataFrame:
    """The tidy table of a result file of any released version, as `run_study` gives it."""
    return Table().read(run_records(Path(path))).answers()
