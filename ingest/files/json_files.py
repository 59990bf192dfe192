"""JSON and JSON Lines: a table in one of its usual shapes, or a log of messages."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import IO, Any

from headstart.ingest.files.archives import MAX_DOCUMENT_BYTES
from headstart.ingest.files.context import FileContext
from headstart.ingest.files.delimited import add_rows
from headstart.ingest.files.headers import find_header
from headstart.ingest.files.layouts import SAMPLE_ROWS, describe, explained, layout_of
from headstart.ingest.files.raw_columns import ROWS_AT_ONCE, RawColumns
from headstart.ingest.files.symbols import KEYS
from headstart.ingest.json_text import parse_json
from headstart.ingest.recognition.books import OrderBook
from headstart.ingest.recognition.columns import NoRecord, Unsure
from headstart.ingest.recognition.nested import is_flat
from headstart.ingest.recognition.rows import Row, messages_in, rows_of, text_of
from headstart.ingest.recognition.stories import OWN_HEADLINE
from headstart.ingest.recognition.tables import BySymbol
from headstart.ingest.recognition.vendors import BOOK, CONTROL, Fields, Passed

OWN_TRADE = {"symbol", "time", "price", "size", "id"}
MAX_SHAPES, DESCRIBED = 1000, 3

Shape = tuple[tuple[str, ...], bool]
Found = tuple[int, Fields | Passed | Row]


def is_json(text: IO[str]) -> bool:
    start = text.read(4096).lstrip()
    text.seek(0)
    return bool(re.match(r'\{|\[\s*[\[{"\d\]]', start) or re.search(r'\n\{"', start))


def values_in(text: IO[str], context: FileContext) -> Iterator[tuple[int, Any, bool]]:
    """Gives each value with its line's number, and whether it is the whole file."""
    lines = ((number, line) for number, line in enumerate(text, 1) if line.strip())
    head = list(islice(lines, 2))
    try:
        parse_json(head[0][1].encode())
    except ValueError:
        text.seek(0)
        if len(document := text.read(MAX_DOCUMENT_BYTES + 1)) > MAX_DOCUMENT_BYTES:
            raise context.refusal(f"a JSON document can have {MAX_DOCUMENT_BYTES >> 20} MiB: use JSON Lines") from None
        head = [(1, document)]
    whole = len(head) == 1
    for number, line in chain(head, lines):
        try:
            parsed = parse_json(line.encode())
        except ValueError as error:
            problem = f"not valid JSON: {error}"
            raise (context.refusal(f"{problem}: mend it there") if whole else context.flaw(problem, number)) from None
        yield number, parsed, whole


def read_json(text: IO[str], context: FileContext, cells: RawColumns) -> None:
    messages = _messages(text, context)
    first = list(islice(messages, SAMPLE_ROWS))
    if first and all(isinstance(message, list) and is_flat(message) for _, message in first):
        rows = ((line, _cells(message, context, line)) for line, message in chain(first, messages))
        sample = list(islice(rows, SAMPLE_ROWS))
        add_rows(chain(sample, rows), find_header(sample, context), context, cells)
        return
    # A log of messages may hold a correction of any bar.
    cells.may_correct = context.unit == "line"
    log = _Log(context, cells)
    found = log.found_in(chain(first, messages))
    while chunk := list(islice(found, ROWS_AT_ONCE)):
        records = list(log.records(chunk))
        fields = {"time", "close"}.union(*(record for _, record in records))
        cells.add(
            {field: [text_of(each.get(field)) for _, each in records] for field in fields}, [n for n, _ in records]
        )
    if not len(cells) and log.doubt:
        raise context.refusal(*log.doubt)


def _cells(row: Any, context: FileContext, line: int) -> list[str]:
    if not isinstance(row, list):
        raise context.flaw("this is no list, as the rows before it are", line)
    return list(map(text_of, row))


def _messages(text: IO[str], context: FileContext) -> Iterator[tuple[int, Any]]:
    for number, parsed, whole in values_in(text, context):
        context.unit = "record" if whole else "line"
        yield from enumerate(messages_in(parsed), 1) if whole else ((number, m) for m in messages_in(parsed))


class _Log:
    """Turns a file's messages into records. Rows with the same names are recognized together, as a table's."""

    def __init__(self, context: FileContext, cells: RawColumns) -> None:
        self._context, self._cells = context, cells
        self._layouts: dict[Shape, BySymbol | Passed] = {}
        self._described = 0
        self._foreign = False
        self.doubt: tuple[str, int] | None = None
        """Why the first of the messages that may be meant as records is none."""

    def found_in(self, messages: Iterator[tuple[int, Any]]) -> Iterator[Found]:
        count = 0
        for line, message in messages:
            if not isinstance(message, dict | list):
                raise self._context.flaw(f"{message!r:.40} is no record", line)
            for each in rows_of(message, as_given=bool(self._context.hints.columns)):
                yield (count := count + 1) if self._context.unit == "record" else line, each

    def records(self, chunk: Sequence[Found]) -> Iterator[tuple[int, Fields]]:
        self._recognize(chunk)
        for line, each in chunk:
            layout = self._layouts[each.names, each.traded] if isinstance(each, Row) else each
            if isinstance(layout, Passed):
                self._context.skip(layout.what, [line])
                self.doubt = self.doubt or ((OrderBook.REASON, line) if layout is BOOK else None)
            elif isinstance(each, Row):
                for symbol, columns in layout.items():
                    named = {"symbol": symbol or each.channel_symbol, "interval": each.source or None}
                    if each.key and self._cells.group in ("", KEYS):
                        self._cells.group, named["group"] = KEYS, each.key
                    yield line, named | {field: each.values[place] for field, place in columns.items()}
            elif isinstance(each, dict):
                yield line, {name.removesuffix("s"): value for name, value in each.items()}

    def _recognize(self, chunk: Sequence[Found]) -> None:
        alike: dict[Shape, list[tuple[int, Row]]] = defaultdict(list)
        for line, each in chunk:
            if isinstance(each, Row) and (each.names, each.traded) not in self._layouts:
                alike[each.names, each.traded].append((line, each))
        for shape, rows in sorted(alike.items(), key=lambda each: -len(each[1])):
            if len(self._layouts) == MAX_SHAPES:
                problem = f"its records have over {MAX_SHAPES:,} different sets of fields: split the file"
                raise self._context.refusal(problem, rows[0][0])
            # Values alone say too little of the odd message, such as a heartbeat with a time and a number.
            usual = not rows[0][1].control and not self._described and 2 * len(rows) >= len(chunk) - 1
            self._layouts[shape] = self._layout(rows[0][0], [row for _, row in rows[:SAMPLE_ROWS]], usual=usual)

    def _layout(self, line: int, rows: Sequence[Row], *, usual: bool) -> BySymbol | Passed:
        first, sample = rows[0], [list(map(text_of, row.values)) for row in rows]
        names = first.labels if self._context.hints.columns and any(first.names) else first.names
        # In a table, a time and a price alone are a series of closes. On a topic they are a trade.
        traded = first.traded or ({"time", "price"} <= set(names) and (set(names) <= OWN_TRADE or "id" in names))
        try:
            if not usual:
                layout_of(names, sample, self._context, alone=True)
            layout = layout_of(names, sample, self._context, alone=traded)
        except (NoRecord, OrderBook) as doubt:
            self.doubt = self.doubt or (None if first.control else (explained(doubt, first.labels), line))
            return BOOK if isinstance(doubt, OrderBook) else CONTROL if first.control else Passed("no time or no price")
        except Unsure as doubt:
            raise self._context.refusal(explained(doubt, first.labels), line) from None
        if (described := self._described) < DESCRIBED:
            describe(layout, first.labels, self._context, self._cells)
        if "text" in next(iter(layout.values())) and not self._context.hints.columns:
            # In one of our own records, `id` means what we say it does.
            self._foreign |= not set(first.labels) <= OWN_HEADLINE and "id" in next(iter(layout.values()))
            self._cells.ids_are_guessed = self._foreign
        self._described = described + 1
        return layout
