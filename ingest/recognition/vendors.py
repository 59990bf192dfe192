"""Exchanges' and vendors' websocket messages, put into the fields of our own records."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

Fields = dict[str, Any]


@dataclass(frozen=True)
class Passed:
    """A message that is understood, and holds no record."""

    what: str


CONTROL, UNFINISHED = Passed("quote or control message"), Passed("unfinished bar")
BOOK, OFF_BOOK = Passed("order book"), Passed("trade off the book")
# Binance's futures report these as trades, though they meet no order.
_NO_ORDER = "INSURANCE_FUND", "ADL", "NA"
_OHLCV = {"open": "o", "high": "h", "low": "l", "close": "c", "volume": "v"}
_POLYGON_BARS = {"AM": "1m", "XA": "1m", "CA": "1m", "A": "1s", "XAS": "1s", "CAS": "1s"}
_BINANCE_TRADE = {"symbol": "s", "time": "T", "price": "p", "size": "q"}
_COINBASE_TRADE = {"symbol": "product_id", "time": "time", "price": "price", "size": "size", "id": "trade_id"}
_COINBASE_BOOK = "snapshot", "l2update", "received", "open", "done", "change", "activate", "auction"
_COINBASE_CONTROL = "subscriptions", "heartbeat", "status", "error", "ticker", *_COINBASE_BOOK


def translate(message: Fields) -> list[Fields | Passed] | None:
    """Gives a message's records, or None if it is not from Binance, Coinbase, Alpaca or Polygon."""
    for vendor in (_binance, _alpaca, _polygon, _coinbase):
        if (found := vendor(message)) is not None:
            return found if isinstance(found, list) else [found]
    return None


def _renamed(message: Any, names: Mapping[str, str]) -> Fields:
    """A missing field is left as None, so that validation names it."""
    return {field: message.get(name) if isinstance(message, dict) else None for field, name in names.items()}


def _binance(message: Fields) -> Fields | Passed | None:
    if "@" in str(message.get("stream")) and "data" in message:
        return (isinstance(message["data"], dict) and _binance(message["data"])) or CONTROL
    if message.keys() in ({"result", "id"}, {"u", "s", "b", "B", "a", "A"}):
        return CONTROL
    if not isinstance(event := message.get("e"), str) or "E" not in message:
        return None
    if event in ("trade", "aggTrade"):
        if message.get("X") in _NO_ORDER:
            return OFF_BOOK
        # The two streams number their trades apart.
        return _renamed(message, _BINANCE_TRADE | {"id": "t" if event == "trade" else "a"})
    if event in ("kline", "continuous_kline"):
        bar = _renamed(message.get("k"), _OHLCV | {"symbol": "s", "time": "t", "interval": "i", "finished": "x"})
        if event != "kline" and isinstance(pair := message.get("ps"), str):
            bar["symbol"] = f"{pair}_{message.get('ct')}".removesuffix("_PERPETUAL")
        return UNFINISHED if bar.pop("finished") is False else bar
    return BOOK if event == "depthUpdate" else CONTROL


def _alpaca(message: Fields) -> Fields | Passed | None:
    if not isinstance(kind := message.get("T"), str) or not kind.isalpha():
        return None
    if kind != "subscription" and not message.keys() & {"S", "msg", "headline"}:
        return None
    if kind == "t":
        return _of_one_exchange(message, {"symbol": "S", "time": "t", "price": "p", "size": "s"})
    if kind in ("b", "u"):
        return _renamed(message, _OHLCV | {"symbol": "S", "time": "t"})
    if kind == "n":
        headline = _renamed(message, {"symbols": "symbols", "time": "created_at", "text": "headline", "id": "id"})
        return headline | {"symbols": headline["symbols"] or ["*"]}
    return UNFINISHED if kind == "d" else CONTROL


def _polygon(message: Fields) -> Fields | Passed | None:
    if not isinstance(event := message.get("ev"), str):
        return None
    symbol = {"symbol": "sym" if "sym" in message else "pair"}
    if event in ("T", "XT"):
        return _of_one_exchange(message, symbol | {"time": "t", "price": "p", "size": "s"})
    if event in _POLYGON_BARS:
        return _renamed(message, _OHLCV | symbol | {"time": "s"}) | {"interval": _POLYGON_BARS[event]}
    return CONTROL


def _of_one_exchange(message: Fields, names: Mapping[str, str]) -> Fields:
    """Each exchange and reporting facility numbers its own trades, so the id alone would take some for duplicates."""
    number, exchange = message.get("i"), message.get("x")
    if facility := message.get("trfi"):
        exchange = f"{exchange}/{facility}"
    return _renamed(message, names) | {"id": f"{exchange or ''}:{number}".lstrip(":") if number else None}


def _coinbase(message: Fields) -> list[Fields | Passed] | Fields | Passed | None:
    if "channel" in message and isinstance(events := message.get("events"), list):
        if message["channel"] == "candles":
            return None
        listed = [event.get("trades") for event in events if isinstance(event, dict)]
        # They come newest first.
        trades = [trade for each in listed if isinstance(each, list) for trade in reversed(each)]
        return [_renamed(trade, _COINBASE_TRADE) for trade in trades] or CONTROL
    if not isinstance(kind := message.get("type"), str):
        return None
    if kind in ("match", "last_match"):
        return _renamed(message, _COINBASE_TRADE)
    # One of our own records may have a field called `type`, but has no product.
    ours = "product_id" not in message and message.keys() & {"close", "price", "bid", "text", "data"}
    if kind not in _COINBASE_CONTROL or ours:
        return None
    return BOOK if kind in _COINBASE_BOOK else CONTROL
