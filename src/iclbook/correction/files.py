"""Reading users' files, CSV, JSON or JSON Lines, as editors and spreadsheets save them."""

import ast
import csv
import io
import json
import math
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from iclbook.terminal import note

MEGABYTES = 500
# Every row of a run starts so.
RUN_OPENING = '{"format_version": '
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
# numpy prints `array([...], dtype=object)`, a bare array without commas, and `nan` for a gap.
_PRINTED = re.compile(
    rf"(?:(?P<value>{_QUOTED}|[\d.]+)|(?P<gap>nan|NaN|None|<NA>))(?P<space>\s+(?=[-\d'\"nN<]))?"
    r"|array(?=\()|,\s*dtype=\w+"
)
_DELIMITERS = "\t;|,"
_HEADER_WITHIN = 20


def _as_python(printed: re.Match[str]) -> str:
    return ("None" if printed["gap"] else printed["value"] or "") + "," * bool(printed["space"])


def as_text(value: object) -> str:
    """Null is empty, and so is the NaN that pandas writes for an empty cell."""
    is_gap = value is None or (isinstance(value, float) and math.isnan(value))
    return "" if is_gap else str(value).strip()


@dataclass(frozen=True)
class Record:
    """One row, with its names in lower case, and `place`: its file and line."""

    fields: dict[str, Any]
    place: str

    def error(self, what: str) -> ValueError:
        return ValueError(f"{self.place}: {what}")

    def __getitem__(self, name: str) -> Any:
        if column_name(name) not in self.fields:
            raise self.lacks(name)
        return self.fields[column_name(name)]

    def lacks(self, *names: str) -> ValueError:
        found = ", ".join(repr(name[:40]) for name in list(self.fields)[:20])
        return self.error(f"no column {' or '.join(map(repr, names))} among {found}")

    def first_of(self, *names: str) -> str | None:
        return next((name for name in names if column_name(name) in self.fields), None)

    def optional(self, *names: str) -> str:
        """The text of the first of these fields that is there, or else nothing."""
        return self.text(name) if (name := self.first_of(*names)) else ""

    def nested(self, name: str) -> Any:
        """A list or an object, which a CSV file holds as JSON or as pandas printed it."""
        if not isinstance(value := self[name], str):
            return value
        try:
            with suppress(json.JSONDecodeError):
                return json.loads(value)
            return ast.literal_eval(_PRINTED.sub(_as_python, value))
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            raise self.error(f'{name!r} must be written as JSON, like ["a", "b"]') from None

    def text(self, name: str) -> str:
        """A field that must be there, as text."""
        value = self[name]
        if isinstance(value, dict | list):
            raise self.error(f"{name!r} must be text")
        if re.search("[\ud800-\udfff]", text := as_text(value)):
            raise self.error(f"{name!r} holds half of a character")
        return text

    def number_or_text(self, name: str) -> str:
        """As `text`, with 2 for 2.0, which pandas writes in a column that has a gap."""
        return re.sub(r"^(\d+)\.0$", r"\1", self.text(name))

    def one_of(self, name: str, choices: Iterable[str]) -> str:
        """The choice that a field names, in any letter case."""
        spellings = {choice.casefold(): choice for choice in choices}
        if (value := self.number_or_text(name)).casefold() not in spellings:
            expected = ", ".join(filter(None, spellings.values()))
            raise self.error(f"{name!r} is {value[:40]!r}, which is none of {expected}")
        return spellings[value.casefold()]


class Spellings(dict[str, str]):
    """Gives one name for a group, however its letter case, spaces and accents were typed."""

    def __missing__(self, name: str) -> str:
        name = " ".join(name.casefold().split())
        return self.setdefault(unicodedata.normalize("NFKC", name), name)


def column_name(name: str) -> str:
    return "_".join(name.casefold().split())


def cache_folder() -> Path:
    import pooch

    return Path(pooch.os_cache("iclbook"))


def read_text(path: Path) -> str:
    """In UTF-8, in UTF-16 with its byte-order mark, or in Windows-1252, as Excel saves it."""
    from bs4.dammit import UnicodeDammit

    try:
        with path.open("rb") as file:
            content = file.read(MEGABYTES * 10**6 + 1)
    except OSError as error:
        raise OSError(f"cannot read {path}: {error.strerror}") from None
    if len(content) > MEGABYTES * 10**6:
        raise ValueError(f"{path} is larger than the limit of {MEGABYTES} MB")
    text = UnicodeDammit(content, user_encodings=["utf-8", "cp1252"]).unicode_markup or ""
    if "\0" in text:
        raise ValueError(f"{path} is not text in a known encoding: save it as CSV in UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def parse_json(text: str | bytes, path: Path, first_line: int = 1) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        raise ValueError(f"{path}, line {line}: broken JSON ({error.msg})") from None
    except (ValueError, RecursionError):
        raise ValueError(f"{path}, line {first_line}: broken JSON") from None


def read_records(path: Path, *keys: str) -> Iterator[Record]:
    """The rows of a file that are not empty. A CSV header is known by any of the columns `keys`."""
    text = read_text(path)
    start, suffix = text[:1000].lstrip()[:1], path.suffix.lower()
    if suffix in (".json", ".jsonl") or (start in ("[", "{") and suffix not in (".csv", ".tsv")):
        rows = enumerate(parse_json(text, path), 1) if start == "[" else _json_lines(text, path)
        unit = "entry" if start == "[" else "line"
    else:
        rows, unit = _csv_rows(text, path, keys), "line"
    is_empty = True
    for number, row in rows:
        place = f"{path}, {unit} {number}"
        if not isinstance(row, dict):
            raise ValueError(f"{place}: expected an object with {keys[0]!r}")
        fields = {column_name(name): value for name, value in row.items()}
        if len(fields) < len(row):
            raise ValueError(f"{place}: two names differ only in letter case or spaces")
        if any(map(as_text, row.values())):
            is_empty = False
            yield Record(fields, place)
    if is_empty:
        raise ValueError(f"{path} has no rows")


def _json_lines(text: str, path: Path) -> Iterator[tuple[int, Any]]:
    lines = text.split("\n")
    for number, line in enumerate(lines, 1):
        if line.strip() == "{":
            raise ValueError(f"{path}, line {number}: expected a list of objects, or one a line")
        try:
            yield number, parse_json(line.strip() or "{}", path, number)
        except ValueError:
            if number < len(lines) or not text.startswith(RUN_OPENING):
                raise
            note(f"{path}, line {number} is unfinished and left out: resume the run to finish it")


def _header_line(lines: list[str], path: Path, keys: Sequence[str]) -> int:
    """From 1. Above the header may be a title, or Excel's `sep=;`."""
    records = []
    for number, line in enumerate(lines[:_HEADER_WITHIN], 1):
        names = [column_name(cell).strip('"') for cell in re.split(f"[{_DELIMITERS}]", line)]
        if any(column_name(key) in names for key in keys):
            return number
        records += [Record(dict.fromkeys(names), f"{path}, line {number}")] if any(names) else []
    raise records[0].lacks(*keys) if records else ValueError(f"{path} has no rows")


def _csv_rows(text: str, path: Path, keys: Sequence[str]) -> Iterator[tuple[int, Any]]:
    lines, sniffer = io.StringIO(text).readlines(), csv.Sniffer()
    # A name is likelier to hold a comma than any of the others.
    sniffer.preferred = list(_DELIMITERS)
    line = header_line = _header_line(lines, path, keys)
    try:
        sep = sniffer.sniff(lines[line - 1], _DELIMITERS).delimiter
    except csv.Error:
        # A single column has no delimiter, so a comma in it may well be unquoted.
        sep = "\x1f"
    reader = csv.reader(lines[line - 1 :], delimiter=sep, skipinitialspace=True, strict=True)
    try:
        header = [column_name(name) for name in next(reader)]
        named = [name for name in header if name]
        if len(set(named)) < len(named):
            raise csv.Error("a column is named twice")
        line = header_line + reader.line_num
        for cells in reader:
            if any(cells := [cell.strip() for cell in cells]):
                if len(cells) <= header.index(named[-1]) or any(cells[len(header) :]):
                    raise csv.Error(f"{len(cells)} fields, where the header has {len(header)}")
                yield line, {name: cell for name, cell in zip(header, cells, strict=False) if name}
            line = header_line + reader.line_num
    except csv.Error as error:
        raise ValueError(f"{path}, line {line}: broken CSV ({error})") from None
