"""Reads a table of prose, as CSV or JSON Lines, by the names of its columns."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import IO

from headstart.ingest.files import delimited
from headstart.ingest.files.archives import COLUMNAR, starts_with
from headstart.ingest.files.context import FileContext
from headstart.ingest.files.encodings import as_text
from headstart.ingest.files.headers import Row
from headstart.ingest.files.layouts import SAMPLE_ROWS
from headstart.ingest.json_text import parse_json
from headstart.recognition.names import plain

Names = Mapping[str, str]
"""The field that each name of a column stands for."""
Rows = Iterator[tuple[int, dict[str, str]]]


def named_rows(file: IO[bytes], context: FileContext, names: Names, needed: set[str]) -> Rows:
    """Yields each row's line and its fields. Columns that are not among the names are left out."""
    if starts_with(file, COLUMNAR):
        raise context.refusal("this is Parquet or Feather: save it as CSV or JSON Lines")
    text = as_text(file, context)
    first = text.readline().strip()
    text.seek(0)
    if first == "[" or first.startswith("[{"):
        raise context.refusal("this is a JSON array: save it as JSON Lines, with one object on each line, or as CSV")
    if first.startswith("{"):
        yield from _objects(text, context, names)
        return
    rows: Iterator[Row]
    if names.get(plain(first)) == "text":
        rows = ((number, [_unquoted(line.strip())]) for number, line in enumerate(text, 1) if line.strip())
    else:
        rows = chain(*delimited.split(text, context, _separator_of_header(text, names, needed))[1:])
    fields = next((found for _, row in rows if needed <= set(found := _fields(row, names))), None)
    if fields is None:
        raise context.refusal(f"it needs a header with the columns {' and '.join(sorted(needed, reverse=True))}")
    if twice := [field for field in names.values() if fields.count(field) > 1]:
        raise context.refusal(f"two columns could be the {twice[0]}: rename one")
    for line, row in rows:
        if any(cell.strip() for cell in row[len(fields) :]):
            raise context.refusal("this row has more cells than the header; does its text need quotes?", line)
        if _fields(row, names) != fields:
            yield line, {field: cell.strip() for field, cell in zip(fields, row, strict=False) if field}


def _unquoted(line: str) -> str:
    """A lone column is one text to a line, commas and all."""
    return line[1:-1].replace('""', '"') if line.startswith('"') and line.endswith('"') else line


def _fields(header: Iterable[str], names: Names) -> list[str | None]:
    return [names.get(plain(name)) for name in header]


def _separator_of_header(text: IO[str], names: Names, needed: set[str]) -> str | None:
    """Prose is full of commas and spaces, so the header decides where it can."""
    lines = [text.readline() for _ in range(SAMPLE_ROWS)]
    text.seek(0)
    ways = ((each, line.split(each)) for line in lines for each in ",;\t|" if each in line)
    fitting = (separator for separator, cells in ways if needed <= set(_fields(cells, names)))
    return next(fitting, None)


def _objects(text: IO[str], context: FileContext, names: Names) -> Rows:
    for line, content in enumerate(text, 1):
        try:
            item = parse_json(content.encode()) if content.strip() else {}
        except ValueError as error:
            raise context.refusal(f"not valid JSON: {error}", line) from None
        if not isinstance(item, dict):
            raise context.refusal("this is no JSON object", line)
        if item:
            named = zip(_fields(item, names), item.values(), strict=True)
            yield line, {field: _cell(value) for field, value in named if field and value is not None}


def _cell(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, list) else str(value).strip()
