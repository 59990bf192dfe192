"""How fast a backlog in Kafka is committed while the engine runs, and the memory that takes."""

import asyncio
import time
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import Any

from headstart.bench.rig import PATIENCE_SECONDS, Rig, Tables, scratch_topic
from headstart.bench.speed import avro_bars
from headstart.bench.workload import profile_of
from headstart.infra.kafka.broker import Broker
from headstart.ingest.kafka.producer import KafkaMessage, producer
from headstart.local.capacity import random_walk
from headstart.schemas.errors import TimedOut
from headstart.schemas.records import Bar
from headstart.schemas.subscriptions import Subscription

LOOK_SECONDS = 0.25

Encoder = Callable[[Bar], bytes]


def _json(bar: Bar) -> bytes:
    return bar.model_dump_json().encode()


def produce(kafka: str, topic: str, walks: Mapping[str, Iterator[Bar]], bars: int, encode: Encoder = _json) -> float:
    """So many whole bars of each symbol, one to a message. Gives the time at which the first was sent."""

    async def send_all() -> float:
        async with producer(Broker(kafka), topic) as send:
            started = time.perf_counter()
            for closing in islice(zip(*walks.values(), strict=True), bars):
                await send(_message(symbol, bar, encode) for symbol, bar in zip(walks, closing, strict=True))
            return started

    return asyncio.run(send_all())


def measure(
    rig: Rig, kafka: str, symbols: int, bars: int, on_bars: Callable[[int], object], *, avro: bool = False
) -> Tables:
    """For `avro`, the rig needs the registry of `avro_bars`."""
    rows: list[dict[str, Any]] = []
    for name, encode in ({"JSON": _json} | ({"Avro": avro_bars.encoder()} if avro else {})).items():
        if rows:
            rig.delete_sessions()
            rig.settle()
        rows.append({"format": name} | _backlog(rig, kafka, symbols, bars // symbols, encode, on_bars))
    if avro:
        rows = [row | {"ratio to JSON": row["bars a second"] / rows[0]["bars a second"]} for row in rows]
    return {"From Kafka to committed": rows}


def _backlog(
    rig: Rig, kafka: str, symbols: int, each: int, encode: Encoder, on_bars: Callable[[int], object]
) -> dict[str, Any]:
    topic = scratch_topic()
    produce(kafka, topic, {f"S{number}": random_walk(number) for number in range(symbols)}, each, encode)
    earlier = rig.metric("headstart_records_total", outcome="accepted")
    looks = [(time.perf_counter(), 0.0, rig.metric("headstart_tokens_total"), rig.resident_mb())]
    rig.client.subscribe(topic, Subscription(topics=[topic], profile=profile_of(32)))
    deadline, committed = time.perf_counter() + PATIENCE_SECONDS, 0.0
    while committed < each * symbols:
        if time.perf_counter() > deadline:
            raise TimedOut(f"only {committed:.0f} of {each * symbols} bars were committed")
        tokens, resident = rig.metric("headstart_tokens_total"), rig.resident_mb()
        before, committed = committed, rig.metric("headstart_records_total", outcome="accepted") - earlier
        # The clock starts at the last look that found nothing, which leaves out joining the consumer group.
        looks = [*(looks if committed else []), (time.perf_counter(), committed, tokens, resident)]
        on_bars(int(committed - before))
        time.sleep(LOOK_SECONDS)
    rig.client.unsubscribe(topic)
    seconds, bars_seen, tokens, _ = (last - first for first, last in zip(looks[0], looks[-1], strict=True))
    memory = [look[-1] for look in looks]
    return {
        "symbols": symbols,
        "bars": each * symbols,
        "bars a second": bars_seen / seconds,
        "engine tokens a second": tokens / seconds,
        "peak MB, first half": max(memory[: len(memory) // 2]),
        "peak MB, second half": max(memory[len(memory) // 2 :]),
    }


def _message(symbol: str, bar: Bar, encode: Encoder) -> KafkaMessage:
    whole = {"symbol": symbol, "open": bar.close, "high": bar.close + 1, "low": bar.close - 1, "volume": 48600.0}
    return KafkaMessage(symbol.encode(), encode(bar.model_copy(update=whole)))
