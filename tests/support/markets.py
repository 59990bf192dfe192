"""Stand-ins on loopback for Binance, Coinbase Exchange, Alpaca and a news feed, on a clock that the test moves."""

import json
import random
import threading
from collections import Counter
from contextlib import contextmanager
from datetime import UTC, datetime
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit
from xml.sax.saxutils import escape

DAY = 86_400
# A Tuesday, half an hour after New York's open.
START = datetime(2024, 3, 12, 14, tzinfo=UTC).timestamp()
KEY, SECRET = "key-of-the-test", "secret-of-the-test"
FAULTS = "hang up", "cut short", "throttle", "fail", "empty"


def stamp(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat().replace("+00:00", "Z")


def seconds_of(text):
    return datetime.fromisoformat(text).timestamp()


def candle(time, *, finished=True):
    """Gives open, high, low, close and volume. One that is still forming has other figures."""
    price = 100.0 + time // 60 % 17
    return [price, price + 2, price - 1, price + 1, 10.0] if finished else [price, price, price, price, 1.0]


class Site:
    """Subclasses give `reply`, from a path and its query to a status, a body and perhaps headers."""

    def __init__(self, clock):
        self.clock = clock
        self.behind = 0
        self.requests = []
        self.fault_rate = 0
        self.next_faults = []
        self.faults = Counter()
        self.too_early = 0
        self._closed_until = 0
        self._random = random.Random(1)

    @property
    def now(self):
        return self.clock.seconds - self.behind

    @property
    def disconnects(self):
        return self.faults["hang up"] + self.faults["cut short"]

    @contextmanager
    def running(self):
        site = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                site._serve(self)

        with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
            self.url = f"http://127.0.0.1:{server.server_port}"
            threading.Thread(target=server.serve_forever, args=(0.01,)).start()
            try:
                yield self
            finally:
                server.shutdown()

    def throttled(self, until):
        return 429, {"message": "too many requests"}, {"Retry-After": round(until - self.now)}

    def _serve(self, handler):
        url = urlsplit(handler.path)
        query = dict(parse_qsl(url.query))
        self.requests.append((url.path, query, handler.headers))
        self.too_early += self.now < self._closed_until
        by_chance = self._random.choice(FAULTS) if self._random.random() < self.fault_rate else None
        self.faults[fault := self.next_faults.pop(0) if self.next_faults else by_chance] += 1
        if fault == "hang up":
            return
        if fault == "throttle":
            self._closed_until = self.now + 20
            status, body, *headers = self.throttled(self._closed_until)
        elif fault == "fail":
            status, body, *headers = 502, b"<html>Bad Gateway</html>"
        else:
            status, body, *headers = self.reply(url.path, query, handler.headers, empty=fault == "empty")
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        handler.send_response_only(status)
        common = {"Content-Type": "application/json", "Content-Length": len(content)}
        for name, value in (common | {"Date": formatdate(self.now, usegmt=True)} | dict(*headers)).items():
            handler.send_header(name, str(value))
        handler.end_headers()
        handler.wfile.write(content[: len(content) // 2] if fault == "cut short" else content)
        if fault == "cut short" and not content:
            self.faults[fault] -= 1


class Exchange(Site):
    symbols = "BTC/USDT", "ETH/USDT"
    closed = 0, 0
    """A span in which nothing was traded."""
    delisted = None

    def times(self, since, until, step):
        first = -(-since // step) * step
        listed = range(int(first), int(min(until, self.now)) + 1, step)
        return (time for time in listed if step == DAY or not self.closed[0] <= time < self.closed[1])

    def candle(self, time, step):
        return candle(time, finished=time + step <= self.now)


class Binance(Exchange):
    """It gives the first so many candles from a time on, and the last is still forming."""

    name = "binance"

    def reply(self, path, query, _headers, *, empty):
        if path.endswith("/exchangeInfo"):
            pairs = [each.split("/") for each in self.symbols if path.startswith("/api/v3")]
            same = {"status": "TRADING", "isSpotTradingAllowed": True, "filters": [], "orderTypes": ["LIMIT"]}
            return 200, {"symbols": [{"symbol": a + b, "baseAsset": a, "quoteAsset": b} | same for a, b in pairs]}
        if query["symbol"] == self.delisted:
            return 400, {"code": -1121, "msg": "Invalid symbol."}
        since, limit = int(query["startTime"]) / 1000, 0 if empty else min(int(query["limit"]), 1000)
        if path == "/api/v3/aggTrades":
            times = self.times(since // 10 * 10, int(query["endTime"]) / 1000, 10)
            found = [each for time in times for each in self.trades(time) if since <= each["T"] / 1000 <= self.now]
            return 200, found[: min(limit, 50)]
        assert path == "/api/v3/klines"
        step = {"1m": 60, "1h": 3600, "1d": DAY}[query["interval"]]
        times = zip(range(limit), self.times(since, self.now, step), strict=False)
        return 200, [[time * 1000, *map(str, self.candle(time, step)), (time + step) * 1000 - 1] for _, time in times]

    def trades(self, time):
        """Each minute's add up to its candle. Two share each millisecond."""
        first, high, low, last, _ = candle(time - time % 60)
        prices = {0: (first, high), 10: (low, first), 20: (first, first), 30: (first, first), 40: (first, last)}
        pair = enumerate(prices.get(time % 60, ()))
        return [{"a": time + n, "p": str(price), "q": "1", "T": time * 1000 + 7, "m": True} for n, price in pair]


class Coinbase(Exchange):
    """It gives the candles of a span, newest first, and refuses a span of over 300."""

    name = "coinbaseexchange"

    def reply(self, path, query, _headers, *, empty):
        if path in ("/currencies", "/products"):
            return 200, [{"id": each.replace("/", "-"), "status": "online"} for each in self.symbols if "pro" in path]
        step, since, until = int(query["granularity"]), seconds_of(query["start"]), seconds_of(query["end"])
        if until - since > 300 * step:
            return 400, {"message": "granularity too small for the requested time range"}
        candles = [] if empty else [(time, self.candle(time, step)) for time in self.times(since, until, step)]
        return 200, [[time, low, high, first, *rest] for time, (first, high, low, *rest) in reversed(candles)]


class Alpaca(Site):
    """Its bars come by symbol and then by time, in pages that may be shorter than was asked."""

    symbols = "AAPL", "MSFT"
    page = 400
    remaining = 199

    def __init__(self, clock):
        super().__init__(clock)
        self.news = {}
        self.corrected = {}

    def publish(self, number, text, symbols, age=0):
        created = self.news.get(number, {}).get("created_at", stamp(self.now - age))
        times = {"created_at": created, "updated_at": stamp(self.now - age)}
        self.news[number] = {"id": number, "headline": text, "symbols": symbols, "source": "test"} | times

    def throttled(self, until):
        return 429, {"message": "too many requests."}, {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": int(until) + 1}

    def times(self, since, until, step):
        """A day's bar is stamped at about New York's midnight. Minutes are those of its regular hours in summer."""
        for day in range(int(since // DAY * DAY), int(until) + 1, DAY):
            of_day = [day + 4 * 3600] if step == DAY else range(day + 810 * 60, day + 1200 * 60, step)
            if datetime.fromtimestamp(day, UTC).weekday() < 5:
                yield from (time for time in of_day if since <= time <= min(until, self.now))

    def reply(self, path, query, headers, *, empty):
        if (headers["APCA-API-KEY-ID"], headers["APCA-API-SECRET-KEY"]) != (KEY, SECRET):
            return 401, b"<html><h1>401 Authorization Required</h1></html>"
        if query.get("feed") == "sip":
            return 403, {"message": "subscription does not permit querying recent SIP data"}
        asked = query["symbols"].split(",")
        if wrong := [each for each in asked if "/" in each]:
            return 400, {"message": f"invalid symbol: {wrong[0]}"}
        known = [] if empty else sorted(set(asked) & set(self.symbols))
        limits = {"X-RateLimit-Remaining": self.remaining, "X-RateLimit-Reset": int(self.now) + 30}
        if path == "/v2/stocks/bars/latest":
            return 200, {"bars": {symbol: self._bar(START - DAY, 60) for symbol in known}}, limits
        if path == "/v1beta1/news":
            found = [each for each in self.news.values() if set(each["symbols"]) & set(known)]
            found = [each for each in found if seconds_of(each["updated_at"]) >= seconds_of(query["start"])]
            page, token = self._page(sorted(found, key=lambda each: seconds_of(each["updated_at"])), query, 10)
            return 200, {"news": page, "next_page_token": token}, limits
        assert path == "/v2/stocks/bars"
        step = {"1Min": 60, "1Day": DAY}[query["timeframe"]]
        times = list(self.times(seconds_of(query["start"]), seconds_of(query["end"]), step))
        page, token = self._page([(symbol, time) for symbol in known for time in times], query, self.page)
        bars = {}
        for symbol, time in page:
            bars.setdefault(symbol, []).append(self._bar(time, step))
        return 200, {"bars": bars, "next_page_token": token}, limits

    def _bar(self, time, step):
        figures = candle(time, finished=time + min(step, 20 * 3600) <= self.now)
        return dict(zip("ohlcv", figures, strict=True)) | {"t": stamp(time), "n": 3} | self.corrected.get(time, {})

    def _page(self, found, query, most):
        start = int(query.get("page_token", 0))
        stop = start + min(most, int(query["limit"]))
        return found[start:stop], str(stop) if stop < len(found) else None


class Feed(Site):
    """An RSS feed whose older items are on further pages. A path in `documents` gives that reply instead."""

    page = 5

    def __init__(self, clock):
        super().__init__(clock)
        self.items = []
        self.documents = {}

    def publish(self, title, age=0, more="", guid=None):
        """An `age` of None leaves out the date."""
        date = "" if age is None else f"<pubDate>{formatdate(self.now - age, usegmt=True)}</pubDate>"
        guid = f'<guid isPermaLink="false">story-{guid or len(self.items) + 1}</guid>'
        self.items.insert(0, f"<item><title>{escape(title)}</title>{guid}{date}{more}</item>")

    def reply(self, path, query, headers, *, empty):
        if path in self.documents:
            return self.documents[path]
        if empty:
            return 200, b""
        if headers["If-None-Match"] == (tag := f'"{len(self.items)}"'):
            return 304, b""
        start = int(query.get("from", 0))
        older = f'<atom:link rel="next" href="?from={start + self.page}"/>' * (start + self.page < len(self.items))
        items = "".join(self.items[start : start + self.page])
        spaces = 'xmlns:atom="http://www.w3.org/2005/Atom" xmlns:nasdaq="urn:test"'
        body = f'<rss version="2.0" {spaces}><channel><title>News</title>{older}{items}</channel></rss>'
        modified = formatdate(START, usegmt=True)
        return 200, body.encode(), {"Content-Type": "application/rss+xml", "ETag": tag, "Last-Modified": modified}
