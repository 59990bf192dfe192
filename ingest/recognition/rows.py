"""A JSON message's rows, and what the message around them says: their symbol, their time and their kind."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import Any

from headstart.ingest.recognition import names
from headstart.ingest.recognition.columns import form_of, is_time
from headstart.ingest.recognition.nested import Cells, Item, Path, is_flat, items_of, name_of, names_of
from headstart.ingest.recognition.vendors import BOOK, CONTROL, OFF_BOOK, UNFINISHED, Fields, Passed, translate

MAX_FIELDS = 200
CHANNEL_KEYS = "channel", "ch", "topic", "stream"
STREAM_KEYS = {*names.SYNONYMS["kind"], *CHANNEL_KEYS, "e", "channelname", "table", "feed", "op", "method", "status"}
# What the name of a channel holds besides its symbol, as in "market.btcusdt.trade.detail".
NO_SYMBOL = re.compile(
    r"(?i).*(trade|match|candle|kline|ohlc|ticker|quote|deal).*|market|spot|futures|public|detail|push|raw|\d+[a-z]*|.?"
)
TRADES_OR_BARS = re.compile(r"(?i)trade|match|fill|deal|exec|candle|kline|ohlc|\bbars?\b")
BOOKS = re.compile(r"(?i)book|depth|level|\bl[23]")
OTHER_STREAMS = re.compile(r"(?i)quote|ticker|bbo|spread|funding|liquidation|mark.?price")
CONTROLS = re.compile(
    r"(?i)subscri|heartbeat|\b(p[io]ng|hb|info|ack|welcome|success|error|result)\b|status|connect|auth"
)
BLOCK_TRADE_KEYS = "BT", "isBlockTrade"
# OKX's candles of these have their mark where others have a volume.
WITHOUT_VOLUME = re.compile(r"(index|mark-price)-candle")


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
    source: str = ""
    """The list or the channel that it came in, of which there may be one for each interval."""
    key: str = ""

    @property
    def labels(self) -> list[str]:
        return [".".join(path) if name else "" for path, name in zip(self.paths, self.names, strict=True)]


def messages_in(value: Any) -> list[Any]:
    """Splits an array into messages, unless it is a row of values, or an envelope as Kraken's are."""
    if not isinstance(value, list):
        return [value]
    if not value or isinstance(value[0], dict | list):
        return value
    # A stray value before records must not pass for an envelope's, which is dropped uncounted.
    return value if any(isinstance(item, dict) and "time" in item for item in value) else [value]


def rows_of(message: Any, *, as_given: bool = False) -> Iterator[Fields | Passed | Row]:
    """Yields a vendor's records in our own fields, and any other's as rows. Those `as_given` are all rows."""
    if isinstance(message, dict):
        ours = "close" in message and "time" in message
        if not (as_given or ours) and (found := translate(message)) is not None:
            yield from found
            return
        if len(message) <= MAX_FIELDS and (paths := _plain_paths(tuple(message))) and is_flat(message):
            yield Row(paths, tuple(message), tuple(message.values()))
            return
    for item in items_of(message):
        yield _row_of(item, as_given=as_given)


def text_of(value: object) -> str:
    return ";".join(map(str, value)) if isinstance(value, list) else "" if value is None else str(value)


@lru_cache(1024)
def _plain_paths(keys: tuple[str, ...]) -> tuple[Path, ...]:
    """Gives the keys as paths if the message is one record, with no field that says what kind, as most are."""
    marked = any(key in BLOCK_TRADE_KEYS or names.plain(key) in STREAM_KEYS for key in keys)
    return tuple((key,) for key in keys) if names.holds_value(keys) and not marked else ()


def _row_of(item: Item, *, as_given: bool) -> Row | Passed:
    cells, everything = dict(islice(item.cells.items(), MAX_FIELDS)), item.around | item.cells
    # One of our own records may have come by any channel, so only its `type` counts.
    own = ("time",) in cells and not item.within
    texts = {path: cell[:100] for path, cell in everything.items() if isinstance(cell, str)}
    keys = names.SYNONYMS["kind"] if own else STREAM_KEYS
    stream = " ".join(cell for path, cell in texts.items() if names.plain(path[-1]) in keys)
    if not as_given:
        if isinstance(priced := _priced(cells, stream, own=own), Passed):
            return priced
        cells = priced
    called = ("",) * len(cells) if item.positional else names_of(tuple(cells))
    lent = _from_envelope(cells, called, item.around)
    words = (text_of(cell)[:9] if item.positional else path[0][:100] for path, cell in cells.items())
    symbols = (_symbol_in(cell) for path, cell in texts.items() if path[-1] in CHANNEL_KEYS and not own)
    return Row(
        (*cells, *lent),
        (*called, *map(name_of, lent)),
        (*cells.values(), *lent.values()),
        item.within,
        traded=bool(TRADES_OR_BARS.search(stream)),
        control=bool(CONTROLS.search(" ".join([stream, *words]))),
        channel_symbol=next(filter(None, symbols), None),
        source=" ".join([*item.within, stream]),
        key=item.key,
    )


def _priced(cells: Cells, stream: str, *, own: bool) -> Cells | Passed:
    """Keeps the cells that may be prices. In a stream other than trades or bars, only a bid and an ask are."""
    if any(path[-1] in BLOCK_TRADE_KEYS and cell is True for path, cell in cells.items()):
        return OFF_BOOK
    if WITHOUT_VOLUME.match(stream) and cells.pop(("5",), None) == "0":
        return UNFINISHED
    other = BOOKS.search(stream) or OTHER_STREAMS.search(stream.replace("ticker", "") if own else stream)
    if not other or TRADES_OR_BARS.search(stream) or (own and cells.keys() & {("close",), ("text",)}):
        return cells
    sides = {path: names.side_of(name_of(path)) for path in cells}
    if not {"bid", "ask"} <= set(sides.values()):
        return BOOK if BOOKS.search(stream) else CONTROL
    return {path: cell for path, cell in cells.items() if sides[path] or not names.holds_value([name_of(path)])}


def _from_envelope(cells: Cells, called: Sequence[str], around: Cells) -> Cells:
    """Gives the message's symbol and time, for a record that lacks its own."""
    if not (paths := list(islice(around, MAX_FIELDS))):
        return {}
    values = list(cells.values())
    keys = [path[-1] for path in paths]
    lent = list[int]()
    if not any(isinstance(values[place], str) and len(called[place]) > 1 for place in names.matches(called, "symbol")):
        lent += [place for place in names.matches(keys, "symbol") if _may_be_symbol(keys[place], around[paths[place]])]
    if not any(is_time(text_of(cell)) for cell in values):
        lent += names.matches(keys, "time")
    return {paths[place]: around[paths[place]] for place in lent if paths[place] not in cells}


def _may_be_symbol(name: str, value: object) -> bool:
    """An `s` can be a status too, and a `code` an error's."""
    cell = text_of(value)
    return names.plain(name) in ("symbol", "ticker") or (form_of(cell) == "word" and (len(name) > 1 or cell.isupper()))


def _symbol_in(channel: str) -> str | None:
    parts = [part for part in re.split(r"[.:@]|^live_trades_", channel) if not NO_SYMBOL.fullmatch(part)]
    return parts[0] if len(parts) == 1 and parts[0] != channel else None
