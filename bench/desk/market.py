"""Many symbols with eight standing expressions each, fed through Kafka: how fast they are committed, and screened."""

import statistics
import time
from itertools import count, islice
from typing import Any

import httpx2
import orjson

from headstart.bench import Tables
from headstart.bench.desk.workload import EXPRESSIONS, NO_MODEL, bar_at
from headstart.bench.rig import PATIENCE_SECONDS, Rig, scratch_topic, wait_until
from headstart.ingest.kafka.producer import KafkaMessage
from headstart.local.processes import local_server
from headstart.local.stopwatch import milliseconds_since
from headstart.schemas.profile import Profile
from headstart.schemas.queries import StandingQuery
from headstart.schemas.screens import Screen
from headstart.schemas.subscriptions import Subscription

# More than the expressions read, so that each has a value.
FIRST_BARS = 250
BACKLOG_BARS = 48
SCREENS = "roc(close, 5) < -2", EXPRESSIONS["above"], EXPRESSIONS["oversold"], 'value("week") > value("week", "S0")'
# Each finds the top ten of all sessions.
SORTS = "roc(close, 30)", "close / prev_close - 1", 'roc(close, 30) - of("S0", roc(close, 30))', 'headlines("1h")'
ROUNDS = 7


class Market:
    """Symbols on a topic of their own, with their first bars. Each starts at another place in one walk."""

    def __init__(self, rig: Rig, symbols: int, profile: Profile) -> None:
        self._rig = rig
        self.topic = scratch_topic()
        self._symbols = range(symbols)
        self._minutes = count()
        standing = {name: StandingQuery(expression=text) for name, text in EXPRESSIONS.items()}
        rig.client.subscribe(self.topic, Subscription(topics=[self.topic], profile=profile, standing=standing))
        self.feed(1, FIRST_BARS)

    def feed(self, messages: int, bars_in_each: int = 1) -> float:
        """Sends each symbol so many messages. Gives the seconds from the first until all are committed."""
        turns = [list(islice(self._minutes, bars_in_each)) for _ in range(messages)]
        sent = [_message(number, minutes) for minutes in turns for number in self._symbols]
        due = self._read() + len(sent) * bars_in_each
        started = self._rig.produce(self.topic, sent)
        wait_until(lambda: self._read() >= due, "all bars were committed")
        return time.perf_counter() - started

    def _read(self) -> int:
        """Counts are stored after their poll's commit, and have each record once even if it is read again."""
        return self._rig.client.record_counts(self.topic).read


def ingest(rig: Rig, symbols: int) -> Tables:
    def commits() -> int:
        return sum(session.version for session in rig.client.sessions())

    market, rows = Market(rig, symbols, NO_MODEL), []
    for model, profile in (("paused", NO_MODEL), ("busy", Profile())):
        rig.client.update_subscription(market.topic, {"profile": {"speculation": profile.speculation.model_dump()}})
        # The subscription's change reaches every session before any timing.
        market.feed(1)
        before, tokens = commits(), rig.metric("headstart_tokens_total")
        seconds = market.feed(BACKLOG_BARS)
        rows.append(
            {
                "model": model,
                "engine tokens a second": (rig.metric("headstart_tokens_total") - tokens) / seconds,
                "bars a commit": symbols * BACKLOG_BARS / (commits() - before),
                "bars a second": symbols * BACKLOG_BARS / seconds,
            }
        )
    return {f"From Kafka to committed, one bar a message, for {symbols:,} symbols": rows}


def screens(rig: Rig, symbols: int) -> Tables:
    """They run on a gateway that has only Redis."""
    Market(rig, symbols, NO_MODEL.model_copy(update={"calendar": "24/7"}))
    with (
        local_server(["gateway", "--redis", rig.redis_url]) as gateway,
        httpx2.Client(base_url=gateway.url, trust_env=False, timeout=PATIENCE_SECONDS) as http,
    ):
        rows = [_timed(http, where, {"where": where}) for where in SCREENS]
        rows += [_timed(http, f"the top 10 by {sort}", {"sort": sort, "limit": 10}) for sort in SORTS]
    return {"Screens": rows}


def _timed(http: httpx2.Client, name: str, wanted: dict[str, Any]) -> dict[str, Any]:
    times = []
    for _ in range(ROUNDS):
        started = time.perf_counter()
        reply = http.get("/v1/screen", params=wanted).raise_for_status()
        times.append(milliseconds_since(started))
    found = Screen.model_validate_json(reply.content)
    counts = {"sessions": found.screened, "matches": len(found.matches), "undecided": len(found.undecided)}
    return {"screen": name, **counts, "p50 ms": statistics.median(times)}


def _message(symbol: int, minutes: list[int]) -> KafkaMessage:
    bars = [bar_at(1_700_000_000 + 60 * minute, symbol + minute) for minute in minutes]
    return KafkaMessage(f"S{symbol}".encode(), orjson.dumps(bars))
