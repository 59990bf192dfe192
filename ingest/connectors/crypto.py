"""Crypto candles and trades, from any exchange that ccxt knows."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any

import ccxt

from headstart.ingest.connectors import base
from headstart.ingest.connectors.bars import BarCursor, History, cursors_for
from headstart.ingest.connectors.base import Held, Page, Throttled, records_of
from headstart.schemas.errors import InvalidInput, Unavailable
from headstart.schemas.sources import LiveSource

_CANDLE = "time", "open", "high", "low", "close", "volume"
# Many exchanges answer for a span of time, which may be empty. Each covers at least so much in one reply.
SPAN_BARS, SPAN_OF_TRADES_SECONDS = 96, 1800
# An empty reply may be a passing fault. A span is passed over only after so many.
EMPTY_REPLIES = 4
LARGEST_PAGE = 1000
TRADE_HISTORY_SECONDS = 3600
REFUSED_SECONDS = 60


@dataclass
class _TradeCursor:
    ms: int
    sent: Counter[object] = field(default_factory=Counter)
    """The trades of that very millisecond, which the next reply has again."""


class Crypto:
    """The connector for one exchange."""

    def __init__(self, source: LiveSource, history: History) -> None:
        self._source = source
        self._history = history
        self._name = source.connect.partition(":")[2]
        if self._name not in ccxt.exchanges:
            raise InvalidInput(f"ccxt has no exchange {self._name!r}{_did_you_mean(self._name, ccxt.exchanges)}")
        self._exchange = getattr(ccxt, self._name)({"timeout": base.TIMEOUT_SECONDS * 1000, "trust_env": True})
        if source.address:
            self._exchange.urls["api"] = _moved(self._exchange.urls["api"], source.address.rstrip("/"))
        self._intervals = list(self._exchange.timeframes or ()) if self._exchange.has.get("fetchOHLCV") else []
        if not source.trades and source.interval not in self._intervals:
            has = ", ".join(self._intervals) or "none"
            raise InvalidInput(f"interval: {self._name} has no {source.interval} candles, but {has}: or take `trades`")
        self.poll_s = source.poll_s or (1 if source.trades else min(source.interval_s, 5))

    def unknown(self) -> dict[str, str]:
        with self._asking():
            markets = self._exchange.load_markets()
        known = {name: name for name in markets} | {str(each["id"]).upper(): name for name, each in markets.items()}
        return {
            symbol: f"{self._name} has no market {symbol!r}{_did_you_mean(symbol.upper(), known)}"
            for symbol in self._source.symbols
            if symbol not in markets
        }

    def resume(self, held: Mapping[str, Held]) -> None:
        self._held = held
        self._refused_until: dict[BarCursor, float] = {}
        self._empty = Counter[object]()
        self._trades: dict[str, _TradeCursor] = {}
        self._cursors = cursors_for(self._source, self._history, held)

    def read(self) -> Iterator[Page]:
        """Reads each market that is due. One that the exchange refuses, as if delisted, holds up no other."""
        refusal = None
        for cursor in (each for each in self._cursors if base.now() >= self._refused_until.get(each, 0)):
            try:
                interval = "1d" if cursor.beside else self._source.interval
                trading = self._source.trades and not cursor.beside
                if interval in self._intervals and not (trading and cursor.symbol in self._trades):
                    yield from self._candles(cursor, interval)
                # Trades go on from the candles, once those have caught up.
                if trading and not self._empty[cursor]:
                    yield from self._new_trades(cursor)
            except InvalidInput as error:
                refusal = InvalidInput(f"{cursor.symbol}: {error}")
                self._refused_until[cursor] = base.now() + REFUSED_SECONDS
        if refusal:
            raise refusal

    def _candles(self, cursor: BarCursor, interval: str) -> Iterator[Page]:
        most = min(self._exchange.feature_value(cursor.symbol, "fetchOHLCV", "limit") or 100, LARGEST_PAGE)
        while cursor.is_due:
            before, asked_at = cursor.next, base.now()
            limit = min(most, int((asked_at - cursor.since) // cursor.interval) + 2)
            with self._asking():
                rows = self._exchange.fetch_ohlcv(cursor.symbol, interval, int(cursor.since * 1000), limit)
            bars = (dict(zip(_CANDLE, [row[0] / 1000, *row[1:]], strict=False)) for row in rows)
            yield cursor.take(bars, asked_at, self._exchange.last_response_headers or {})
            if cursor.next > before:
                self._empty.pop(cursor, None)
            elif (later := before + min(SPAN_BARS, most - 4) * cursor.interval) >= asked_at:
                self._empty.pop(cursor, None)
                cursor.rest()
                return
            elif self._is_hole(cursor):
                cursor.next = later
            else:
                return
        self._empty.pop(cursor, None)

    def _new_trades(self, candles: BarCursor) -> Iterator[Page]:
        symbol, until = candles.symbol, base.now()
        if symbol not in self._trades:
            held, start = self._held[symbol], candles.next
            if self._source.interval not in self._intervals:
                # The newest bar may have been closed by the timer, with some of its trades still to come.
                recent = max(start, until - TRADE_HISTORY_SECONDS)
                start = recent - recent % candles.interval if held.bar is None else start - candles.interval
            self._trades[symbol] = _TradeCursor(round(max(start, held.trade or 0) * 1000))
        cursor = self._trades[symbol]
        while True:
            with self._asking():
                trades = self._exchange.fetch_trades(symbol, cursor.ms, LARGEST_PAGE)
            new, seen = [], Counter[object]()
            for trade in trades:
                seen[key := (trade["timestamp"], trade["id"], trade["price"], trade["amount"])] += 1
                if seen[key] > cursor.sent[key]:
                    new.append(dict(zip(("time", "id", "price", "size"), key, strict=True)))
            if new:
                cursor.ms = trades[-1]["timestamp"]
                cursor.sent = Counter({key: count for key, count in seen.items() if key[0] == cursor.ms})  # type: ignore[index]
                self._empty.pop(symbol, None)
                yield Page(symbol, records_of(symbol, new))
                if cursor.ms >= (until - self.poll_s) * 1000:
                    return
            elif len(trades) >= LARGEST_PAGE:
                cursor.ms += 1  # no reply can reach past a page that is all of one millisecond
            elif cursor.ms / 1000 + 1.5 * SPAN_OF_TRADES_SECONDS < until and self._is_hole(symbol):
                cursor.ms += SPAN_OF_TRADES_SECONDS * 1000
            else:
                return

    def _is_hole(self, key: object) -> bool:
        """Counts an empty reply, and says whether there have been enough to show a span with no trading."""
        self._empty[key] += 1
        return self._empty[key] >= EMPTY_REPLIES

    @contextmanager
    def _asking(self) -> Iterator[None]:
        try:
            yield
        except (ccxt.RateLimitExceeded, ccxt.DDoSProtection):
            raise Throttled(self._name, self._exchange.last_response_headers or {}) from None
        except (ccxt.BadRequest, ccxt.AuthenticationError, ccxt.NotSupported, ccxt.RestrictedLocation) as error:
            raise InvalidInput(f"{self._name} refuses the request: {error!s:.300}") from None
        except ccxt.BaseError as error:
            raise Unavailable(f"cannot read from {self._name} ({type(error).__name__}: {error!s:.300})") from None


def _moved(urls: Any, address: str) -> Any:
    """Puts another host in all of an exchange's URLs."""
    if isinstance(urls, dict):
        return {name: _moved(each, address) for name, each in urls.items()}
    return re.sub(r"^\w+://[^/]+", lambda _: address, urls) if isinstance(urls, str) else urls


def _did_you_mean(word: str, known: Any) -> str:
    found = get_close_matches(word, known, 1)
    return f": did you mean {known[found[0]] if isinstance(known, dict) else found[0]}?" if found else ""
