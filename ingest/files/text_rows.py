"""Reads a table of prose by the names of its columns, from every format that prices can have."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import IO, Any

from headstart.ingest.files import delimited
from headstart.ingest.files.archives import COLUMNAR, starts_with
from headstart.ingest.files.columnar import readable, tables_in
from headstart.ingest.files.context import FileContext
from headstart.ingest.files.encodings import as_text
from headstart.ingest.files.headers import Row
from headstart.ingest.files.json_files import is_json, values_in
from headstart.ingest.files.layouts import SAMPLE_ROWS
from headstart.ingest.recognition.names import plain

Names = Mapping[str, Sequence[Sequence[str]]]
"""For each field, the names of its column. Those of an earlier group come before those of a later one."""
Fields = list[str | None]
Rows = Iterator[tuple[int, dict[str, str]]]


class Columns:
    """Finds the field of each column: by `--columns`, by its name, or with no header by its cells."""

    def __init__(
        self, names: Names, needed: set[str], context: FileContext, is_label: Callable[[str], bool] | None = None
    ) -> None:
        """Only a reader that has `is_label` takes `--columns`, or a file with no header."""
        self.needed = needed
        self._names = dict(names)
        self._context = context
        self._is_label = is_label
        self.by_place: Fields | None = None
        parts = [part.strip().partition("=") for part in (context.hints.columns or "").split(",") if part.strip()]
        if unknown := [field for field, _, _ in parts if field not in (*names, "-")]:
            raise context.refusal(f"--columns: {unknown[0]!r:.40} is not one of {', '.join(names)}")
        if parts and all(column for _, _, column in parts):
            self._names |= {field: [[plain(column)]] for field, _, column in parts}
        elif parts:
            self.by_place = [None if field == "-" else field for field, _, _ in parts]
            if any(column for _, _, column in parts) or not needed <= set(self.by_place):
                raise context.refusal(f"--columns: give every column's field, with {_both(needed)}, or text=NAME")

    def of_header(self, header: Iterable[str]) -> Fields:
        names = [plain(name) for name in header]
        fields: Fields = [None] * len(names)
        for field, groups in self._names.items():
            places = next(filter(None, ([n for n, name in enumerate(names) if name in each] for each in groups)), [])
            for place in places:
                fields[place] = field
        return fields

    def checked(self, fields: Fields) -> Fields:
        if twice := [field for field in self._names if fields.count(field) > 1]:
            cure = f"say which, as --columns {twice[0]}=NAME" if self._is_label else "rename one"
            raise self._context.refusal(f"two columns could be the {twice[0]}: {cure}")
        return fields

    def of_cells(self, rows: Sequence[Sequence[str]]) -> Fields:
        """One column must hold only labels, and one be clearly the longest."""
        if not self._is_label or self._context.hints.columns:
            raise self.missing()
        columns = [[cell.strip() for cell in column] for column in zip(*rows, strict=False)]
        labels = [n for n, each in enumerate(columns) if any(each) and all(map(self._is_label, filter(None, each)))]
        lengths = sorted(((sum(map(len, each)), n) for n, each in enumerate(columns) if n not in labels), reverse=True)
        prose = lengths and (len(lengths) == 1 or lengths[0][0] > 2 * lengths[1][0])
        if len(labels) != 1 or not prose:
            raise self.missing()
        fields: Fields = [None] * len(columns)
        fields[labels[0]], fields[lengths[0][1]] = "label", "text"
        self._context.note(f"no header, so read as --columns {','.join(each or '-' for each in fields)}")
        return fields

    def missing(self) -> Exception:
        cure = ", or --columns text=NAME" if self._is_label else ""
        return self._context.refusal(f"it needs a header with the columns {_both(self.needed)}{cure}")


def named_rows(file: IO[bytes], context: FileContext, columns: Columns) -> Rows:
    """Yields each row's line and its fields. Other columns are left out."""
    if starts_with(file, COLUMNAR):
        return _of_objects(_columnar(file, context), columns, context)
    text = as_text(file, context)
    if is_json(text):
        return _of_objects(_json(text, context), columns, context)
    first = text.readline().strip()
    text.seek(0)
    rows: Iterator[Row]
    if columns.by_place == ["text"] or (first.strip('"').isalpha() and columns.of_header([first]) == ["text"]):
        rows = ((number, [_unquoted(line.strip())]) for number, line in enumerate(text, 1) if line.strip())
    else:
        rows = chain(
            *delimited.split(text, context, lambda row: 2 * (columns.needed <= set(columns.of_header(row))))[1:]
        )
    return _of_table(rows, columns, context)


def _of_table(rows: Iterator[Row], columns: Columns, context: FileContext) -> Rows:
    sample = list(islice(rows, SAMPLE_ROWS))
    top = next((n for n, (_, row) in enumerate(sample) if columns.needed <= set(columns.of_header(row))), None)
    header = None if top is None else columns.of_header(sample[top][1])
    fields = columns.checked(columns.by_place or header or columns.of_cells([row for _, row in sample]))
    for line, row in chain(sample[top or 0 :], rows):
        if any(cell.strip() for cell in row[len(fields) :]):
            raise context.refusal("this row has more cells than the header: put its text in quotes", line)
        if not header or columns.of_header(row) != header:
            yield line, {field: cell.strip() for field, cell in zip(fields, row, strict=False) if field}


def _of_objects(objects: Iterator[tuple[int, Any]], columns: Columns, context: FileContext) -> Rows:
    sample = list(islice(objects, SAMPLE_ROWS))
    if sample and all(isinstance(item, list) for _, item in sample):
        rows = (
            (line, list(map(_cell, item if isinstance(item, list) else [item])))
            for line, item in chain(sample, objects)
        )
        yield from _of_table(rows, columns, context)
        return
    named = (columns.by_place or columns.of_header(item) for _, item in sample if isinstance(item, dict))
    if sample and not columns.needed <= set(chain(*named)):
        raise columns.missing()
    for line, item in chain(sample, objects):
        if not isinstance(item, dict):
            raise context.flaw("this is no JSON object", line)
        cells = zip(columns.checked(columns.by_place or columns.of_header(item)), item.values(), strict=False)
        yield line, {field: _cell(value) for field, value in cells if field}


def _columnar(file: IO[bytes], context: FileContext) -> Iterator[tuple[int, Any]]:
    with readable(file, context):
        yield from enumerate(chain.from_iterable(table.to_pylist() for table in tables_in(file, context)), 1)


def _json(text: IO[str], context: FileContext) -> Iterator[tuple[int, Any]]:
    for number, parsed, whole in values_in(text, context):
        if not whole or (records := _records_in(parsed)) == [parsed]:
            yield number, parsed
        else:
            context.unit = "record"
            yield from enumerate(records, 1)


def _records_in(document: Any) -> list[Any]:
    """Takes a list of records, or an object that holds them as pandas or an API would write it."""
    if not isinstance(document, dict):
        return list(document)
    values = list(document.values())
    if isinstance(document.get("columns"), list) and isinstance(document.get("data"), list):
        return [document["columns"], *document["data"]]
    if len(lists := [each for each in values if isinstance(each, list) and each and isinstance(each[0], dict)]) == 1:
        return lists[0]
    if values and all(isinstance(each, list) for each in values):
        return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=False)]
    if not values or not all(isinstance(each, dict) for each in values):
        return [document]
    if all(key.isdecimal() for key in values[0]):
        return [{name: column.get(key) for name, column in document.items()} for key in values[0]]
    return values


def _unquoted(line: str) -> str:
    """A lone column is one text to a line, commas and all."""
    return line[1:-1].replace('""', '"') if line.startswith('"') and line.endswith('"') else line


def _cell(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, list) else "" if value is None else str(value).strip()


def _both(fields: set[str]) -> str:
    return " and ".join(sorted(fields, reverse=True))
