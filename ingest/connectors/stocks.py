"""US stocks' bars and news, from Alpaca's market data API."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from math import log
from typing import Any, TypeVar

import requests
from alpaca.common.exceptions import APIError
from alpaca.data.historical import StockHistoricalDataClient

from headstart.ingest.connectors import base
from headstart.ingest.connectors.bars import BarCursor, History, cursors_for
from headstart.ingest.connectors.base import Held, Page, Throttled, records_of
from headstart.ingest.connectors.kinds import ALPACA_KEYS, secrets_of
from headstart.ingest.recognition.vendors import translate
from headstart.schemas.base import parse_time
from headstart.schemas.errors import InvalidInput, Unavailable
from headstart.schemas.profile import DAY_SECONDS
from headstart.schemas.sources import LiveSource

T = TypeVar("T")

SYMBOLS_A_REQUEST = 200
# From midnight UTC to the end of the evening's trading in New York, in winter.
DAY_LASTS = 25 * 3600
NEWS_HISTORY_SECONDS = 3 * DAY_SECONDS
NEWS_POLL_SECONDS = 15
# A story can be listed some time after its date.
NEWS_AGAIN_SECONDS = 900
_UNITS = {"m": "Min", "h": "Hour", "d": "Day"}


@dataclass
class _NewsCursor:
    symbols: Sequence[str]
    updated: float
    sent: dict[object, float] = field(default_factory=dict)
    read_at: float = 0


class Stocks:
    """The connector for Alpaca."""

    def __init__(self, source: LiveSource, history: History) -> None:
        self._source = source
        self._history = history
        self.poll_s = source.poll_s or 5
        self._headers: Mapping[str, str] = {}
        key, secret = secrets_of(source)
        self._client = StockHistoricalDataClient(
            key, secret, url_override=source.address and source.address.rstrip("/")
        )
        # The client would wait for ever for a reply, and try again after a 429 without reading when it may.
        self._client._retry = 0
        session = self._client._session
        session.request = partial(session.request, timeout=base.TIMEOUT_SECONDS)  # type: ignore[method-assign]
        session.hooks["response"].append(lambda response, **_: setattr(self, "_headers", response.headers))

    def unknown(self) -> dict[str, str]:
        symbols, known = self._source.symbols, set[str]()
        # One that is malformed would have the whole request refused.
        for some in _chunks([each for each in symbols if each.replace(".", "").isalnum() and each.isupper()]):
            reply = self._get("v2", "/stocks/bars/latest", {"symbols": ",".join(some), "feed": self._source.feed})
            known.update(reply.get("bars") or ())
        hint = "write a US stock's symbol as in AAPL or BRK.B"
        return {each: f"Alpaca has no bars of {each!r}: {hint}" for each in symbols if each not in known}

    def resume(self, held: Mapping[str, Held]) -> None:
        self._cursors = cursors_for(self._source, self._history, held, DAY_LASTS)
        # News is read before the bars, so none from before the newest bar is missing.
        start = min([base.now() - NEWS_HISTORY_SECONDS, *(at.bar for at in held.values() if at.bar)])
        start = max(start, base.now() - 10 * NEWS_HISTORY_SECONDS)
        self._news = [_NewsCursor(some, start) for some in _chunks(list(held)) if self._source.news]

    def read(self) -> Iterator[Page]:
        """Reads the news, and then the bars. News that cannot be had does not hold them up."""
        failure = None
        for news in self._news:
            if base.now() >= news.read_at + NEWS_POLL_SECONDS:
                news.read_at = base.now()
                try:
                    yield from self._stories(news)
                except Throttled:
                    raise
                except (InvalidInput, Unavailable) as error:
                    failure = error
        # Symbols that are about as far behind share a request.
        groups = defaultdict[object, list[BarCursor]](list)
        for cursor in self._cursors:
            if cursor.is_due:
                groups[cursor.beside, int(log((base.now() - cursor.since) / cursor.interval, 8))].append(cursor)
        for group in groups.values():
            for some in _chunks(group):
                yield from self._bars({cursor.symbol: cursor for cursor in some})
        if failure:
            raise failure

    def _bars(self, cursors: Mapping[str, BarCursor]) -> Iterator[Page]:
        first, asked_at = min(cursors.values(), key=lambda cursor: cursor.since), base.now()
        interval = "1d" if first.beside else self._source.interval
        wanted = {
            "symbols": ",".join(cursors),
            "timeframe": interval[:-1] + _UNITS[interval[-1]],
            "start": _stamp(first.since),
            "end": _stamp(asked_at),
            "adjustment": "split",
            "feed": self._source.feed,
            "limit": 10_000,
        }
        for reply in self._pages("v2", "/stocks/bars", wanted):
            for symbol, listed in (reply.get("bars") or {}).items():
                bars = [_fields(each | {"T": "b", "S": symbol}) for each in listed]
                for bar in bars:
                    # A day's bar is stamped at New York's midnight, and ours at that of UTC.
                    seconds = parse_time(bar["time"]).timestamp()
                    bar["time"] = seconds - seconds % DAY_SECONDS if interval == "1d" else seconds
                split = cursors[symbol].split_in(bars)
                yield cursors[symbol].take(bars, asked_at, self._headers)._replace(split=split)
        for cursor in cursors.values():
            cursor.rest()

    def _stories(self, cursor: _NewsCursor) -> Iterator[Page]:
        since = cursor.updated - NEWS_AGAIN_SECONDS
        cursor.sent = {key: updated for key, updated in cursor.sent.items() if updated >= since - 1}
        wanted = {"symbols": ",".join(cursor.symbols), "start": _stamp(since), "sort": "asc", "limit": 50}
        for reply in self._pages("v1beta1", "/news", wanted):
            found = defaultdict(list)
            for story in reply.get("news") or ():
                headline, updated = _fields(story | {"T": "n"}), parse_time(story["updated_at"]).timestamp()
                headline["text"] = headline["text"] or ""
                for symbol in set(headline["symbols"]).intersection(cursor.symbols):
                    if (key := (symbol, headline["id"], headline["text"])) not in cursor.sent:
                        found[symbol].append(headline)
                    cursor.sent[key] = updated
                cursor.updated = max(cursor.updated, min(updated, base.now()))
            yield from (Page(symbol, records_of(symbol, stories)) for symbol, stories in found.items())

    def _pages(self, version: str, path: str, wanted: dict[str, Any]) -> Iterator[dict[str, Any]]:
        """Yields each page. The client's own paging gives none until the last, so each break would lose them all."""
        yield (reply := self._get(version, path, wanted))
        while token := reply.get("next_page_token"):
            yield (reply := self._get(version, path, wanted | {"page_token": token}))

    def _get(self, version: str, path: str, wanted: dict[str, Any]) -> dict[str, Any]:
        headers, self._headers = self._headers, {}
        if headers.get("X-RateLimit-Remaining") == "0":
            raise Throttled("Alpaca", headers)
        try:
            return self._client.get(path, wanted, api_version=version) or {}  # type: ignore[return-value]
        except APIError as error:
            status, said = error.status_code, " ".join(str(error).split())[:300]
            if status == 429:
                headers, self._headers = self._headers, {}
                raise Throttled("Alpaca", headers) from None
            if status == 403 and "subscription" in said:
                raise InvalidInput(f"feed: your Alpaca plan lacks {self._source.feed}. The free one has iex") from None
            if status in (401, 403):
                raise InvalidInput(f"Alpaca does not accept the key in {' and '.join(ALPACA_KEYS)}") from None
            raise (InvalidInput if status < 500 else Unavailable)(f"Alpaca replies with {status}: {said}") from None
        except requests.RequestException as error:
            raise Unavailable(f"cannot read from Alpaca ({type(error).__name__})") from None


def _fields(message: dict[str, Any]) -> Any:
    """Renames a reply's fields to ours. They are those of the stream's messages, which have a letter for their kind."""
    return (translate(message) or [])[0]


def _chunks(items: Sequence[T]) -> list[Sequence[T]]:
    return [items[start : start + SYMBOLS_A_REQUEST] for start in range(0, len(items), SYMBOLS_A_REQUEST)]


def _stamp(seconds: float) -> str:
    return datetime.fromtimestamp(int(seconds), UTC).isoformat()
