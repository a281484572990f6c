"""Reading users' files of rows, as editors, spreadsheets and data sets save them."""

import csv
import io
import json
import math
import re
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import accumulate, islice
from pathlib import Path
from typing import Any

import pandas as pd

from iclbook.correction.records import MissingColumn, Record, as_text, column_name, is_gap
from iclbook.terminal import note

# The limits: of a file, packed or unpacked; of a table; and of lists and objects within a row.
MEGABYTES, CELLS, NESTING = 500, 20_000_000, 100
# Every row of a run starts so.
RUN_OPENING = '{"format_version": '
_DELIMITERS = "\t;|,"
_HEADER_WITHIN = 20

Rows = Iterator[tuple[str, Any]]
# Given a table's first rows, the names of its columns if it has no header, or else none.
Naming = Callable[[list[list[str]]], list[str]]


class _OverLimit(ValueError):
    pass


def cache_folder() -> Path:
    import pooch

    return Path(pooch.os_cache("iclbook"))


def _require_within(amount: float, limit: float, what: str, path: Path) -> None:
    if amount > limit:
        raise _OverLimit(f"{path} is larger than the limit of {limit:,} {what}")


def _read_bytes(path: Path) -> bytes:
    try:
        _require_within(path.stat().st_size / 10**6, MEGABYTES, "MB", path)
        with path.open("rb") as file:
            # A pipe has no size until it is read.
            content = file.read(MEGABYTES * 10**6 + 1)
    except OSError as error:
        raise OSError(f"cannot read {path}: {error.strerror}") from None
    _require_within(len(content) / 10**6, MEGABYTES, "MB", path)
    return content


def read_text(path: Path) -> str:
    """In UTF-8, in UTF-16 with its byte-order mark, or in Windows-1252, as Excel saves it."""
    from bs4.dammit import UnicodeDammit

    text = UnicodeDammit(_read_bytes(path), user_encodings=["utf-8", "cp1252"]).unicode_markup or ""
    if "\0" in text:
        raise ValueError(f"{path} is not text in a known encoding: save it as CSV in UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _too_deep(place: str) -> ValueError:
    return ValueError(f"{place}: nested deeper than the limit of {NESTING} levels")


def _require_shallow(row: Any, place: str) -> None:
    level = [row]
    for _ in range(NESTING):
        inside = (one.values() if isinstance(one, dict) else one for one in level)
        if not (level := [one for part in inside for one in part if isinstance(one, dict | list)]):
            return
    raise _too_deep(place)


def parse_json(text: str | bytes, path: Path, first_line: int = 1) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        raise ValueError(f"{path}, line {line}: broken JSON ({error.msg})") from None
    except RecursionError:
        raise _too_deep(f"{path}, line {first_line}") from None
    except ValueError:
        raise ValueError(f"{path}, line {first_line}: broken JSON") from None


def read_records(path: Path, *keys: str, naming: Naming = lambda rows: []) -> Iterator[Record]:
    """The rows of a file that are not empty. A header is known by any of the columns `keys`."""
    suffix = path.suffix.lower()
    if suffix in (".parquet", ".pq"):
        rows = _parquet_rows(path)
    elif suffix in (".xlsx", ".xlsm"):
        rows = _excel_rows(path, keys, naming)
    else:
        text = read_text(path)
        opens_json = text[:1000].lstrip()[:1] in ("[", "{") and suffix not in (".csv", ".tsv")
        is_json = opens_json or suffix in (".json", ".jsonl")
        rows = _json_rows(text, path, keys) if is_json else _csv_rows(text, path, keys, naming)
    is_empty = True
    for where, row in rows:
        place = f"{path}, {where}"
        if not isinstance(row, dict):
            raise ValueError(f"{place}: expected an object with {keys[0]!r}")
        _require_shallow(row, place)
        fields = {column_name(str(name)): value for name, value in row.items()}
        if len(fields) < len(row):
            raise ValueError(f"{place}: two names differ only in letter case or spaces")
        if not all(map(is_gap, row.values())):
            is_empty = False
            yield Record(fields, place)
    if is_empty:
        raise ValueError(f"{path} has no rows")


def _has_key(names: Iterable[str], keys: Sequence[str]) -> bool:
    return not set(map(column_name, names)).isdisjoint(map(column_name, keys))


def _wrapped(text: str, keys: Sequence[str]) -> list[Any]:
    """The rows of a file like `{"name": "...", "examples": [...]}`, each with those other texts."""
    with suppress(ValueError, RecursionError):
        if isinstance(whole := json.loads(text), dict) and not _has_key(whole, keys):
            lists = [one for one in whole.values() if isinstance(one, list)]
            tables = [one for one in lists if one and all(isinstance(row, dict) for row in one)]
            shared = {name: one for name, one in whole.items() if isinstance(one, str)}
            return [row | shared | row for row in tables[0] if row] if len(tables) == 1 else []
    return []


def _json_rows(text: str, path: Path, keys: Sequence[str]) -> Rows:
    is_list = text[:1000].lstrip().startswith("[")
    if (entries := parse_json(text, path) if is_list else _wrapped(text, keys)) or is_list:
        yield from ((f"entry {number}", row) for number, row in enumerate(entries, 1))
        return
    lines = text.split("\n")
    for number, line in enumerate(lines, 1):
        if line.strip() == "{":
            parse_json(text, path)
            raise ValueError(f"{path}, line {number}: expected a list of objects, or one a line")
        try:
            yield f"line {number}", parse_json(line.strip() or "{}", path, number)
        except ValueError:
            if number < len(lines) or not text.startswith(RUN_OPENING):
                raise
            note(f"{path}, line {number} is unfinished and left out: resume the run to finish it")


def _header_place(top: Sequence[list[str]], where: str, keys: Sequence[str]) -> int:
    """Among a table's first rows. Above the header may be a title, or Excel's `sep=;`."""
    for place, names in enumerate(top):
        if _has_key(names, keys):
            return place
    named = [dict.fromkeys(filter(None, map(column_name, names))) for names in top]
    place = next((at for at, names in enumerate(named) if len(names) > 1), 0)
    raise Record(named[place], f"{where} {place + 1}").lacks(*keys)


def _named(
    rows: Iterator[tuple[str, list[str]]], header: Sequence[str], path: Path, kind: str
) -> Rows:
    """The rows by their columns' names. With no `header`, that is the first of them."""
    is_titled = bool(header)
    for where, cells in rows:
        cells, broken = [cell.strip() for cell in cells], f"{path}, {where}: broken {kind}"
        # A table without a header may still have a title.
        if is_titled := is_titled and sum(map(bool, cells)) < 3:
            continue
        if not header:
            header = list(map(column_name, cells))
            if len(set(header) - {""}) < sum(map(bool, header)):
                raise ValueError(f"{broken} (a column is named twice)")
        elif any(cells):
            if any(header[len(cells) :]) or any(cells[len(header) :]):
                raise ValueError(f"{broken} ({len(cells)} fields, where others have {len(header)})")
            yield where, {name: cell for name, cell in zip(header, cells, strict=False) if name}


def _split(lines: list[str], sep: str, path: Path, skip: int = 0) -> Rows:
    reader = csv.reader(lines[skip:], delimiter=sep, skipinitialspace=True, strict=True)
    line = skip + 1
    try:
        for cells in reader:
            yield f"line {line}", cells
            line = skip + reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"{path}, line {line}: broken CSV ({error})") from None


def _csv_rows(text: str, path: Path, keys: Sequence[str], naming: Naming) -> Rows:
    if not text.strip():
        return iter(())
    lines, sniffer, header = io.StringIO(text).readlines(), csv.Sniffer(), []
    for sep in _DELIMITERS:
        with suppress(ValueError):
            header = naming([row for _, row in islice(_split(lines, sep, path), _HEADER_WITHIN)])
        if header:
            return _named(_split(lines, sep, path), header, path, "CSV")
    top = [re.split(f"[{_DELIMITERS}]", line.replace('"', "")) for line in lines[:_HEADER_WITHIN]]
    skip = _header_place(top, f"{path}, line", keys)
    # A name is likelier to hold a comma than any of the others.
    sniffer.preferred = list(_DELIMITERS)
    try:
        sep = sniffer.sniff(lines[skip], _DELIMITERS).delimiter
    except csv.Error:
        # A single column has no delimiter, so a comma in it may well be unquoted.
        sep = "\x1f"
    return _named(_split(lines, sep, path, skip), [], path, "CSV")


@contextmanager
def _opened(path: Path, kind: str) -> Iterator[io.BytesIO]:
    """The readers raise errors of many kinds at a damaged file, and warn of its styles."""
    content = io.BytesIO(_read_bytes(path))
    try:
        with warnings.catch_warnings(action="ignore"):
            yield content
    except (_OverLimit, ImportError):
        raise
    except Exception as error:
        cause = str(error).partition("\n")[0][:200]
        raise ValueError(f"{path} cannot be read as {kind} ({cause})") from None


def _parquet_rows(path: Path) -> Rows:
    from pyarrow.parquet import ParquetFile

    with _opened(path, "Parquet") as content:
        file = ParquetFile(content)
        groups = list(map(file.metadata.row_group, range(file.num_row_groups)))
        cells = (one.column(at).num_values for one in groups for at in range(one.num_columns))
        _require_within(sum(cells), CELLS, "cells", path)
        stored = sum(group.total_byte_size for group in groups) / 10**6
        _require_within(stored, MEGABYTES, "MB, unpacked", path)
        # A repeated text is stored once, so only unpacking it, a little at a time, shows its size.
        batches = file.iter_batches(math.ceil(MEGABYTES / (stored + 1) / 2))
        for size in accumulate(batch.nbytes / 10**6 for batch in batches):
            _require_within(size, MEGABYTES, "MB, unpacked", path)
        rows = pd.read_parquet(content, dtype_backend="pyarrow").to_dict("records")
    return ((f"row {number}", row) for number, row in enumerate(rows, 1))


def _excel_rows(path: Path, keys: Sequence[str], naming: Naming) -> Rows:
    """Of the first sheet that has them."""
    with _opened(path, "an Excel workbook") as content:
        size = sum(part.file_size for part in zipfile.ZipFile(content).infolist())
        _require_within(size / 10**6, MEGABYTES, "MB, unpacked", path)
        book = pd.ExcelFile(content, engine="openpyxl")
        cells = sum((one.max_row or 0) * (one.max_column or 0) for one in book.book.worksheets)
        _require_within(cells, CELLS, "cells", path)
        sheets = pd.read_excel(book, None, header=None, dtype=object, na_filter=False)
    tables, errors = {}, []
    for name, sheet in sheets.items():
        if broken := sheet.isna().to_numpy().sum():
            note(f"{path}: errors such as #NAME? in {name!r} are read as empty cells: {broken}")
        # Excel has no date without a time.
        rows = [[as_text(one).removesuffix(" 00:00:00") for one in row] for row in sheet.to_numpy()]
        numbered = ((f"row {number}", row) for number, row in enumerate(rows, 1))
        if top := rows[:_HEADER_WITHIN]:
            try:
                skip = 0 if (header := naming(top)) else _header_place(top, f"{path}, row", keys)
                tables[name] = _named(islice(numbered, skip, None), header, path, "sheet")
            except MissingColumn as error:
                errors.append(error)
    if errors and not tables:
        raise errors[0]
    if len(tables) > 1:
        note(f"{path} has {len(tables)} such sheets, and only {next(iter(tables))!r} is read")
    return next(iter(tables.values()), iter(()))
