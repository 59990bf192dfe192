"""The standing expressions that the desk's benchmarks share, and a feed of many symbols that have them."""

import asyncio
import time
from collections.abc import Iterator
from itertools import count, islice
from typing import Any

import orjson

from headstart.bench.rig import Rig, scratch_topic, wait_until
from headstart.infra.kafka.broker import Broker
from headstart.ingest.kafka.producer import KafkaMessage, producer
from headstart.local.capacity import random_walk
from headstart.schemas.profile import Profile, Speculation
from headstart.schemas.queries import StandingQuery
from headstart.schemas.subscriptions import Subscription

EXPRESSIONS = {
    "above": "close > sma(close, 200)",
    "week": "roc(close, 5)",
    "oversold": "roc(close, 5) < -2 and rsi(close, 14) < 30",
    "breakout": "close > highest(high, 20)[1]",
    "cross": "crossover(ema(close, 12), ema(close, 26))",
    "range": "atr(14) / close * 100",
    "stretch": "(close - sma(close, 20)) / stdev(close, 20)",
    "heavy": 'value("week") < -2 and volume > 2 * sma(volume, 20)',
}
OF_THE_DESK = {
    "today": "(close / prev_close - 1) * 100",
    "gap": "day_open > 1.01 * prev_close and minutes_since_open < 30",
    "reclaim": "crossover(close, vwap) and in_hours",
    "heavy": "rvol(20) > 2",
    "above": "close > daily(sma(close, 200))",
    "strength": 'roc(close, 30) - of("SPY", roc(close, 30))',
    "bad": 'roc(close, 5) < -2 and count("news", "bad", "1d") > 0',
    "turn": 'macd(close, 12, 26, 9).hist > 0 and mentions("guidance", "1d") > 0',
}
"""Eight more, which read the trading day, the news and another symbol."""
STANDING = {name: StandingQuery(expression=text) for name, text in EXPRESSIONS.items()}
# More than the expressions read, so that each has a value.
FIRST_BARS = 250
NO_MODEL = Profile(speculation=Speculation(pause_after_s=1e-9))
PRICES = 1009
_CLOSES = [bar.close for bar in islice(random_walk(), PRICES)]


class Market:
    """Feeds symbols through a topic of their own. Each starts at another place in one walk."""

    def __init__(self, rig: Rig, kafka: str, profile: Profile) -> None:
        self._rig, self._kafka, self.topic = rig, kafka, scratch_topic()
        self._walks: dict[str, Iterator[dict[str, Any]]] = {}
        rig.client.subscribe(self.topic, Subscription(topics=[self.topic], profile=profile, standing=STANDING))

    def grow_to(self, symbols: int) -> None:
        new = {f"S{number}": self._walk(number) for number in range(len(self._walks), symbols)}
        self._walks |= new
        self._commit([_message(symbol, walk, FIRST_BARS) for symbol, walk in new.items()], len(new) * FIRST_BARS)

    def feed(self, bars: int, in_a_message: int) -> tuple[float, float]:
        """Gives each symbol so many more bars. Returns the seconds that this took, and the server's on a CPU."""
        rounds = range(bars // in_a_message)
        messages = [_message(symbol, walk, in_a_message) for _ in rounds for symbol, walk in self._walks.items()]
        return self._commit(messages, len(messages) * in_a_message)

    def _commit(self, messages: list[KafkaMessage], bars: int) -> tuple[float, float]:
        due = self._read() + bars

        async def send_all() -> tuple[float, float]:
            async with producer(Broker(self._kafka), self.topic) as send:
                started = time.perf_counter(), self._rig.metric("process_cpu_seconds_total")
                await send(messages)
                return started

        started, cpu = asyncio.run(send_all())
        wait_until(lambda: self._read() >= due, "all bars were committed")
        return time.perf_counter() - started, self._rig.metric("process_cpu_seconds_total") - cpu

    def _read(self) -> int:
        """Counts are stored after their poll's commit, and have each record once even if it is read again."""
        return self._rig.client.record_counts(self.topic).read

    def _walk(self, start: int) -> Iterator[dict[str, Any]]:
        return (bar_at(1_700_000_000 + 60 * minute, start + minute) for minute in count())


def bar_at(time: float, place: int) -> dict[str, Any]:
    """Gives a whole bar, from a place in the one walk that all symbols share."""
    before, close = (_CLOSES[(place + step) % PRICES] for step in (0, 1))
    prices = {"open": before, "high": max(before, close), "low": min(before, close), "close": close}
    return {"time": time, **prices, "volume": 40_000 + place * 7919 % 20_000}


def _message(symbol: str, walk: Iterator[dict[str, Any]], bars: int) -> KafkaMessage:
    return KafkaMessage(symbol.encode(), orjson.dumps(list(islice(walk, bars))))
