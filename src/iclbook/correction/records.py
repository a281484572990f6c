"""One row of a user's file: its fields as text or lists, and errors that name its place."""

import ast
import json
import math
import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
# numpy prints `array([...], dtype=object)`, a bare array without commas, and `nan` for a gap.
_PRINTED = re.compile(
    rf"(?:(?P<value>{_QUOTED}|[\d.]+)|(?P<gap>nan|NaN|None|<NA>))(?P<space>\s+(?=[-\d'\"nN<]))?"
    r"|array(?=\()|,\s*dtype=\w+"
)


def _as_python(printed: re.Match[str]) -> str:
    return ("None" if printed["gap"] else printed["value"] or "") + "," * bool(printed["space"])


def as_text(value: object) -> str:
    """Null is empty, and so is the NaN that pandas writes for an empty cell."""
    is_null = value is None or (isinstance(value, float) and math.isnan(value))
    return "" if is_null else str(value).strip()


def without_point(text: str) -> str:
    """2 for 2.0, which pandas writes in a column that has a gap."""
    return text[:-2] if text.endswith(".0") and text[:-2].isdecimal() else text


def is_gap(value: object) -> bool:
    return not (isinstance(value, dict | list) or as_text(value))


class MissingColumn(ValueError):
    def __init__(self, message: str, record: "Record") -> None:
        super().__init__(message)
        self.record = record


@dataclass(frozen=True, slots=True)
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

    @property
    def columns(self) -> str:
        names = [repr(name[:40]) for name in self.fields]
        return ", ".join(names[:40]) + ", ..." * (len(names) > 40)

    def lacks(self, *names: str) -> ValueError:
        wanted = " or ".join(map(repr, names))
        return MissingColumn(f"{self.place}: no column {wanted} among {self.columns}", self)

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
        return without_point(self.text(name))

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
