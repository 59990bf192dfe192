"""Finds the records in a JSON message, from Kafka, over HTTP or on a line of a file."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import orjson

from headstart.recognition import names
from headstart.recognition.books import OrderBook
from headstart.recognition.columns import Assignment, Form, NoRecord, Unsure, columns_of, form_of
from headstart.recognition.nested import (
    CHANNEL_KEYS,
    STREAM_KEYS,
    Cells,
    Item,
    Path,
    is_flat,
    items_of,
    name_of,
    symbol_in,
)
from headstart.recognition.tables import recognize
from headstart.recognition.vendors import BOOK, CONTROL, OFF_BOOK, UNFINISHED, Fields, Passed, translate

MAX_FIELDS = 200
BAR = frozenset(("time", *names.OHLC, "volume"))
OWN_FIELDS = BAR | {"symbol", "symbols", "price", "size", "id", "bid", "ask", "text"}
TRADES_OR_BARS = re.compile(r"(?i)trade|match|fill|deal|exec|candle|kline|ohlc|\bbars?\b")
BOOKS = re.compile(r"(?i)book|depth|level|\bl[23]")
OTHER_STREAMS = re.compile(r"(?i)quote|ticker|bbo|spread|funding|liquidation|mark.?price")
CONTROLS = re.compile(
    r"(?i)subscri|heartbeat|\b(p[io]ng|hb|info|ack|welcome|success|error|result)\b|status|connect|auth"
)
FLAGS = {
    "confirm": (False, UNFINISHED),
    "complete": (False, UNFINISHED),
    "BT": (True, OFF_BOOK),
    "isBlockTrade": (True, OFF_BOOK),
}
# A record with names is judged by the forms of its values alone, so that the answer can be kept for the next.
TYPICAL: dict[Form, str] = {
    "empty": "",
    "date": "2024-01-02",
    "epoch": "1700000000",
    "number": "1.5",
    "clock": "10:00",
    "side": "buy",
    "flag": "true",
    "prose": "a b c d",
    "word": "A",
}


@dataclass(frozen=True)
class Row:
    """A record whose fields have yet to be told."""

    paths: tuple[Path, ...]
    names: tuple[str, ...]
    values: tuple[Any, ...]
    within: Path = ()
    traded: bool = False
    control: bool = False
    channel_symbol: str | None = None

    @property
    def labels(self) -> list[str]:
        return [".".join(path) if name else "" for path, name in zip(self.paths, self.names, strict=True)]


def is_own(message: Mapping[str, Any]) -> bool:
    return "time" in message and ("close" in message or "price" in message or "text" in message)


def messages_in(value: Any) -> list[Any]:
    """An array holds several messages, unless it is a row of values, or an envelope as Kraken's are."""
    several = isinstance(value, list) and (not value or isinstance(value[0], dict | list))
    return value if several else [value]


def rows_of(message: Any, *, as_given: bool = False) -> Iterator[Fields | Passed | Row]:
    """Yields a vendor's records in our own fields, and any other's as rows. Those `as_given` are all rows."""
    if isinstance(message, dict):
        if (
            not as_given
            and not ("close" in message and "time" in message)
            and (found := translate(message)) is not None
        ):
            yield from found
            return
        if len(message) <= MAX_FIELDS and (paths := _plain_paths(tuple(message))) and is_flat(message):
            yield Row(paths, tuple(message), tuple(message.values()))
            return
    for item in items_of(message):
        yield (
            Row(tuple(item.cells), tuple(map(name_of, item.cells)), tuple(item.cells.values()))
            if as_given and not item.positional and not item.around
            else _row_of(item)
        )


@lru_cache(1024)
def _plain_paths(keys: tuple[str, ...]) -> tuple[Path, ...]:
    """Most messages are one record, with no field that says what kind."""
    marked = any(key in FLAGS or names.plain(key) in STREAM_KEYS for key in keys)
    return tuple((key,) for key in keys) if names.holds_value(keys) and not marked else ()


def records_of(message: Any, *, keyed: bool = False) -> Iterator[Any]:
    """Yields records to validate, what is passed over, and for a doubt an `Unsure` that names the cure.

    A message that is `keyed` has a symbol already, which only one of its record's own can overrule.
    """
    if not isinstance(message, dict | list) or (isinstance(message, dict) and _needs_no_help(message)):
        yield message
        return
    for row in rows_of(message):
        if not isinstance(row, Row):
            yield row
            continue
        own = isinstance(message, dict) and is_own(message) and form_of(str(message["time"])) != "clock"
        try:
            record = _record_of(row, own=own)
        except Unsure as doubt:
            if isinstance(doubt, NoRecord) and row.control:
                yield CONTROL
            elif not isinstance(doubt, OrderBook) and (
                own or (isinstance(doubt, NoRecord) and isinstance(message, dict) and message.keys() <= OWN_FIELDS)
            ):
                yield message
            else:
                yield Unsure(explained(doubt, row))
            continue
        if own and "symbol" not in message and keyed:
            record.pop("symbol", None)
        if record.get("symbol") is None and row.channel_symbol and not keyed:
            record["symbol"] = row.channel_symbol
        yield record | {name: message[name] for name in OWN_FIELDS & message.keys()} if own else record


def explained(doubt: Unsure, row: Row) -> str:
    within, labels = {"records": ".".join(row.within)} if row.within else {}, [".".join(path) for path in row.paths]
    time = next(
        (
            {"time": label}
            for label, cell in zip(labels, row.values, strict=True)
            if form_of(text_of(cell)) in ("date", "epoch")
        ),
        {},
    )
    mappings = [
        within | {"fields": time | {field: labels[place] for field, place in each.items()}} for each in doubt.readings
    ]
    choices = " or ".join(orjson.dumps(mapping).decode()[:300] for mapping in mappings)
    cure = "rename the fields, or give a subscription a mapping" + f" such as {choices}" * bool(choices)
    return f"{doubt.reason}, among {', '.join(labels)!r:.150}: {cure}"


def text_of(value: object) -> str:
    return ";".join(map(str, value)) if isinstance(value, list) else "" if value is None else str(value)


def _needs_no_help(message: dict[str, Any]) -> bool:
    if len(message) > MAX_FIELDS or message.keys() >= BAR:
        return True
    return "time" in message and message.keys() <= OWN_FIELDS and ("volume" not in message or "close" in message)


def _row_of(item: Item) -> Row | Passed:
    cells, everything = item.cells, item.around | item.cells
    for path, cell in cells.items():
        if path[-1] in FLAGS and cell is FLAGS[path[-1]][0]:
            return FLAGS[path[-1]][1]
    # One of our own records may have come by any channel, so only its `type` counts.
    own = ("time",) in cells and not item.within
    keys = names.SYNONYMS["kind"] if own else STREAM_KEYS
    stream = " ".join(
        cell[:100] for path, cell in everything.items() if isinstance(cell, str) and names.plain(path[-1]) in keys
    )
    traded = bool(TRADES_OR_BARS.search(stream))
    other = not traded and (
        BOOKS.search(stream) or OTHER_STREAMS.search(stream.replace("ticker", "") if own else stream)
    )
    if other and not (own and (("close",) in cells or ("text",) in cells)):
        if {names.side_of(name_of(path)) for path in cells} < {"bid", "ask", None} or item.positional:
            return BOOK if BOOKS.search(stream) else CONTROL
        cells = {
            path: cell
            for path, cell in cells.items()
            if names.side_of(name_of(path)) or not names.holds_value([name_of(path)])
        }
    if len(cells) > MAX_FIELDS:
        cells = dict(list(cells.items())[:MAX_FIELDS])
    called = ("",) * len(cells) if item.positional else tuple(map(name_of, cells))
    lent = _lent(item, called)
    channels = (
        symbol_in(cell) for path, cell in everything.items() if path[-1] in CHANNEL_KEYS and isinstance(cell, str)
    )
    return Row(
        (*cells, *lent),
        (*called, *map(name_of, lent)),
        (*cells.values(), *lent.values()),
        item.within,
        traded,
        bool(
            CONTROLS.search(
                " ".join(
                    [
                        stream,
                        *(path[0][:100] for path in cells),
                        *(text_of(each)[:9] for each in cells.values() if item.positional),
                    ]
                )
            )
        ),
        None if own else next(filter(None, channels), None),
    )


def _lent(item: Item, called: Sequence[str]) -> Cells:
    """A record that has no symbol, or no time, takes its message's."""
    paths, lent = list(item.around)[:MAX_FIELDS], {}
    if paths and not any(
        isinstance(list(item.cells.values())[place], str) and len(called[place]) > 1
        for place in names.matches(called, "symbol")
    ):
        named = (paths[place] for place in names.matches([path[-1] for path in paths], "symbol"))
        lent |= {
            path: item.around[path]
            for path in named
            if _may_be_symbol(path[-1], text_of(item.around[path])) or names.plain(path[-1]) in ("symbol", "ticker")
        }
    if paths and not any(form_of(text_of(cell)) in ("date", "epoch") for cell in item.cells.values()):
        lent |= {
            paths[place]: item.around[paths[place]] for place in names.matches([path[-1] for path in paths], "time")
        }
    return {path: cell for path, cell in lent.items() if path not in item.cells}


def _may_be_symbol(name: str, cell: str) -> bool:
    """An `s` can be a status too."""
    return form_of(cell) == "word" and (len(name) > 1 or cell.isupper())


def _record_of(row: Row, *, own: bool) -> Fields:
    cells = [text_of(value) for value in row.values]
    if "" in row.names:
        found = _assignment(row.names, tuple(cells), own)
    else:
        kept = (
            cell if name in ("type", "side", "action") and len(cell) < 12 else TYPICAL[form_of(cell)]
            for name, cell in zip(row.names, cells, strict=True)
        )
        found = _kept_assignment(row.names, tuple(kept), own)
    if isinstance(found, Unsure):
        raise replace(found)
    record = {field: row.values[place] for field, place in found.items()}
    if "clock" in record:
        record["time"] = f"{record['time']}T{record.pop('clock')}"
    for field in names.OHLC:
        with suppress(KeyError, TypeError, ValueError, OverflowError):
            record[field] = (float(record[field]) + float(record[f"ask_{field}"])) / 2
    if "text" in record and isinstance(record.get("symbol"), list):
        record["symbols"] = record.pop("symbol")
    return record


def _assignment(called: tuple[str, ...], cells: tuple[str, ...], own: bool) -> Assignment | Unsure:
    value = next((field for field in ("close", "price", "text") if own and field in called), None)
    given = {"time": called.index("time")} if own and "time" in called else {}
    try:
        found = next(iter(recognize(columns_of(called, [cells]), given, alone=True).values()))
        if value and found.get(value) != called.index(value):
            found = recognize(columns_of(called, [cells]), given | {value: called.index(value)}, alone=True)[None]
    except Unsure as doubt:
        return doubt.with_traceback(None)
    # A last price that comes alone is a trade's, and the volume beside it is the day's.
    if "close" in found and "high" not in found and names.plain(called[found["close"]]) in ("", "last", "lastprice"):
        return {"price" if field == "close" else field: place for field, place in found.items()}
    return found


_kept_assignment = lru_cache(1024)(_assignment)
