"""JSON Lines of records or vendors' messages, and the shapes in which REST services and pandas write a table."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import IO, Any

from headstart.ingest.files import delimited, headers
from headstart.ingest.files.archives import MAX_DOCUMENT_BYTES
from headstart.ingest.files.context import FileContext
from headstart.ingest.files.headerless import is_time
from headstart.ingest.files.raw_columns import ROWS_AT_ONCE, RawColumns
from headstart.ingest.files.table import SYMBOL_SEPARATOR
from headstart.ingest.json_text import parse_json
from headstart.ingest.vendors import Fields, Passed, translate

OWN_TRADE = {"symbol", "time", "price", "size", "id"}
MAX_DEPTH = 6
MAX_LAYOUTS = 1000

Item = tuple[int, Any]


def is_json(text: IO[str]) -> bool:
    start = text.read(4096).lstrip()
    text.seek(0)
    return bool(re.match(r'\{|\[\s*[\[{"\d\]]', start) or re.search(r'\n\{"', start))


def read_json(text: IO[str], context: FileContext, cells: RawColumns) -> None:
    items = _items(text, context)
    first = list(islice(items, delimited.SAMPLE_ROWS))
    if first and isinstance(first[0][1], list):
        rows = ((line, [_text(cell) or "" for cell in _row(item, context, line)]) for line, item in chain(first, items))
        sample = list(islice(rows, delimited.SAMPLE_ROWS))
        delimited.add_rows(chain(sample, rows), delimited.find_layout(sample, context), context, cells)
        return
    # A log of messages may hold a correction of any bar.
    cells.may_correct = True
    records = _Objects(context, cells).records(chain(first, items))
    while chunk := list(islice(records, ROWS_AT_ONCE)):
        fields = {"time", "close"}.union(*(record for _, record in chunk))
        columns = {field: [_text(record.get(field)) for _, record in chunk] for field in fields}
        cells.add(columns, [line for line, _ in chunk])


def _row(item: Any, context: FileContext, line: int) -> list[Any]:
    if not isinstance(item, list):
        raise context.refusal("this is no list, as the rows before it are", line)
    return item


def _items(text: IO[str], context: FileContext) -> Iterator[Item]:
    lines = ((number, line) for number, line in enumerate(text, 1) if line.strip())
    head = list(islice(lines, 2))
    try:
        parse_json(head[0][1].encode())
    except ValueError:
        text.seek(0)
        if len(document := text.read(MAX_DOCUMENT_BYTES + 1)) > MAX_DOCUMENT_BYTES:
            raise context.refusal(f"a JSON document can have {MAX_DOCUMENT_BYTES >> 20} MiB: use JSON Lines") from None
        head = [(1, document)]
    if len(head) == 1:
        parsed = _parsed(head[0][1], context, None)
        context.unit = "record"
        yield from enumerate(_unwrapped(parsed, MAX_DEPTH), 1)
        return
    for number, line in chain(head, lines):
        yield from ((number, item) for item in _unwrapped(_parsed(line, context, number), MAX_DEPTH))


def _parsed(content: str, context: FileContext, line: int | None) -> Any:
    try:
        return parse_json(content.encode())
    except ValueError as error:
        raise context.refusal(f"not valid JSON: {error}", line) from None


def _unwrapped(value: Any, depth: int) -> list[Any]:
    """The records in a value: objects, or rows as lists."""
    if isinstance(value, list):
        return value if not value or isinstance(value[0], dict | list) else [value]
    if not isinstance(value, dict) or not depth or ("time" in value and not isinstance(value["time"], dict | list)):
        return [value]
    nested = {name: inner for name, inner in value.items() if isinstance(inner, dict | list) and inner}
    if not nested or translate(value) is not None:
        return [value]
    if {"schema", "data"} <= nested.keys():
        return _unwrapped(nested["data"], depth - 1)
    if records := _as_table(value, nested):
        return records
    symbol = next((each for key, each in value.items() if headers.plain(key) in ("symbol", "ticker")), None)
    tables = {name: _unwrapped(inner, depth - 1) for name, inner in nested.items() if not _is_flat(inner)}
    # Lists side by side under keys in capitals are one symbol's each.
    symbols = {name: name if name.isupper() else symbol for name in tables}
    return [_named(record, symbols[name]) for name, records in tables.items() for record in records] or [value]


def _named(record: Any, symbol: object) -> Any:
    return {"symbol": symbol} | record if symbol and isinstance(record, dict) else record


def _is_flat(value: dict[str, Any] | list[Any]) -> bool:
    return not any(isinstance(inner, dict | list) for inner in (value.values() if isinstance(value, dict) else value))


def _as_table(value: Fields, nested: Fields) -> list[Fields] | None:
    if {"columns", "data"} <= nested.keys() and all(isinstance(row, list) for row in nested["data"]):
        rows = [dict(zip(map(str, nested["columns"]), row, strict=False)) for row in nested["data"]]
        return [{"": at} | row for at, row in zip(nested["index"], rows, strict=False)] if "index" in nested else rows
    if all(isinstance(inner, dict) and is_time(name) for name, inner in value.items()):
        return [{"date": time} | inner for time, inner in value.items()]
    if not headers.is_header(list(nested)) or not all(map(_is_flat, nested.values())):
        return None
    keyed = {name: inner if isinstance(inner, dict) else dict(enumerate(inner)) for name, inner in nested.items()}
    return [{"": key} | {name: inner.get(key) for name, inner in keyed.items()} for key in next(iter(keyed.values()))]


class _Objects:
    def __init__(self, context: FileContext, cells: RawColumns) -> None:
        self._context, self._cells = context, cells
        self._layouts: dict[tuple[str, ...], dict[str, str]] = {}

    def records(self, items: Iterable[Item]) -> Iterator[tuple[int, Fields]]:
        for line, item in items:
            if not isinstance(item, dict):
                raise self._context.refusal(f"{item!r:.40} is no record", line)
            ours = self._context.hints.columns or ("close" in item and "time" in item)
            for record in (None if ours else translate(item)) or [self._by_name(item, line)]:
                if isinstance(record, Passed):
                    self._context.skip(record.what, [line])
                else:
                    yield line, {name.removesuffix("s"): value for name, value in record.items()}

    def _by_name(self, item: Fields, line: int) -> Fields:
        if isinstance(item.get("hd"), dict):
            item = item["hd"] | item  # Databento keeps the time in there
        if (names := tuple(item)) not in self._layouts:
            if len(self._layouts) > MAX_LAYOUTS:
                self._layouts.popitem()
            columns = headers.columns_by_name(names, [_text(each) or "" for each in item.values()], self._context, line)
            if _is_own_trade(item):
                columns = {name: names.index(name) for name in OWN_TRADE & item.keys()}
            # A later object that lacks a time or a price is skipped, and reported as such.
            if not self._layouts:
                headers.check_complete(columns, names, self._context, line)
                delimited.describe(columns, names, self._context, self._cells)
            self._layouts[names] = {field: names[index] for field, index in columns.items()}
        return {field: item[name] for field, name in self._layouts[names].items()}


def _is_own_trade(item: Fields) -> bool:
    """Recognizes a trade as a topic has it. In a table, a time and a price alone would be a series of closes."""
    return {"time", "price"} <= item.keys() and "close" not in item and (item.keys() <= OWN_TRADE or "id" in item)


def _text(value: object) -> str | None:
    if isinstance(value, list):
        return SYMBOL_SEPARATOR.join(map(str, value))
    return None if value is None else str(value)
