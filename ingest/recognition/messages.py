"""Finds the records in a JSON message that is judged alone, as on Kafka and over HTTP."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any

import orjson

from headstart.ingest.recognition import candles, names, stories
from headstart.ingest.recognition.books import OrderBook
from headstart.ingest.recognition.columns import Assignment, Form, NoRecord, Unsure, columns_of, form_of, is_time
from headstart.ingest.recognition.rows import MAX_FIELDS, Row, rows_of, text_of
from headstart.ingest.recognition.tables import recognize
from headstart.ingest.recognition.vendors import CONTROL, UNFINISHED, Fields

BAR = frozenset(("time", *names.OHLC, "volume"))
OWN_FIELDS = BAR | {"symbol", "symbols", "price", "size", "id", "bid", "ask", "text"}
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


def records_of(message: Any, *, keyed: bool = False) -> Iterator[Any]:
    """Yields records to validate, what is passed over, and for a doubt an `Unsure` that names the cure.

    A message that is `keyed` has a symbol already, which only one of its record's own can overrule.
    """
    if not isinstance(message, dict | list) or (isinstance(message, dict) and _needs_no_help(message)):
        yield message
        return
    for row in rows_of(message):
        yield _read(row, message if isinstance(message, dict) else {}, keyed=keyed) if isinstance(row, Row) else row


def _read(row: Row, message: Fields, *, keyed: bool) -> Any:
    """Gives a row's record. Fields that have our own names are taken as they are."""
    valued = message.keys() & {"close", "price", "text"}
    own = bool(valued) and "time" in message and form_of(str(message["time"])) != "clock"
    if "close" in message and any(candles.is_start(name) and is_time(str(message[name])) for name in message):
        own = False
    try:
        record = _record_of(row, own=own)
    except Unsure as doubt:
        if isinstance(doubt, NoRecord) and row.control:
            return CONTROL
        # Validation names what one of our own records lacks.
        lacking = isinstance(doubt, NoRecord) and message and message.keys() <= OWN_FIELDS
        return message if (own or lacking) and not isinstance(doubt, OrderBook) else Unsure(_explained(doubt, row))
    if candles.is_forming(record.pop("finished", True)):
        return UNFINISHED
    if own and "symbol" not in message and keyed:
        record.pop("symbol", None)
    if record.get("symbol") is None and row.channel_symbol and not keyed:
        record["symbol"] = row.channel_symbol
    if "close" in record:
        record["interval"] = candles.interval_in(row.source, record.get("interval"))
    unread = {"price"} - set(row.names)  # that of a quote
    if "text" in record:
        unread.add("id")  # it has been judged
    return record | {name: message[name] for name in OWN_FIELDS & message.keys() - unread} if own else record


def _explained(doubt: Unsure, row: Row) -> str:
    within, labels = {"records": ".".join(row.within)} if row.within else {}, [".".join(path) for path in row.paths]
    times = [label for label, cell in zip(labels, row.values, strict=True) if is_time(text_of(cell))]
    time = {"time": times[0]} if times else {}
    mappings = [
        within | {"fields": time | {field: labels[place] for field, place in each.items()}} for each in doubt.readings
    ]
    choices = " or ".join(orjson.dumps(mapping).decode()[:300] for mapping in mappings)
    cure = "rename the fields, or give a subscription a mapping" + f" such as {choices}" * bool(choices)
    return f"{doubt.reason}, among {', '.join(labels)!r:.150}: {cure}"


def _needs_no_help(message: dict[str, Any]) -> bool:
    if len(message) > MAX_FIELDS or (message.keys() >= BAR and not candles.may_be_marked(tuple(message))):
        return True
    return "time" in message and message.keys() <= OWN_FIELDS and ("volume" not in message or "close" in message)


def _record_of(row: Row, *, own: bool) -> Fields:
    cells = [text_of(value) for value in row.values]
    if "" in row.names:
        found = _assignment(row.names, tuple(cells), own)
    else:
        kept = (
            cell if name in ("type", "side", "action") and len(cell) < 12 else _typical(cell)
            for name, cell in zip(row.names, cells, strict=True)
        )
        found = _kept_assignment(row.names, tuple(kept), own)
    if isinstance(found, Unsure):
        raise replace(found)
    record = {field: row.values[place] for field, place in found.items()}
    if "year" in record:
        record["time"] = "-".join(f"{record.pop(part)!s:0>2}" for part in ("year", "month", "time") if part in record)
    if "clock" in record:
        record["time"] = f"{record['time']}T{record.pop('clock')}"
    for field in names.OHLC:
        with suppress(KeyError, TypeError, ValueError, OverflowError):
            record[field] = (float(record[field]) + float(record[f"ask_{field}"])) / 2
    if "text" in record and not stories.is_id_alone(text_of(record.get("id")), text_of(record.get("symbol"))):
        record.pop("id", None)
    if "text" in record and isinstance(record.get("symbol"), list):
        record["symbols"] = record.pop("symbol")
    return record


def _typical(cell: str) -> str:
    form = form_of(cell)
    return TYPICAL[form] + "T10:00" * (form == "date" and ":" in cell)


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
    if "close" in found and "high" not in found and names.plain(called[found["close"]]) in ("", *names.LAST_PRICES):
        return {"price" if field == "close" else field: place for field, place in found.items()}
    return found


_kept_assignment = lru_cache(1024)(_assignment)
