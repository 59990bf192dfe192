"""What one bar costs, by the alerts that watch its session and by the bars that the session holds."""

import time
from datetime import UTC, datetime

import redis

from headstart.bench.desk.workload import FIRST_BARS, NO_MODEL
from headstart.bench.rig import Rig, Tables
from headstart.schemas.errors import HeadstartError
from headstart.schemas.records import Bar

ALERTS, HELD = (10, 1000), (100, 5000)
# A whole number of stored chunks, whose size rises and falls as they fill.
BARS_A_TURN = 48


def measure(rig: Rig, turns: int) -> Tables:
    return {"A bar, by the bars held": _by_bars_held(rig), "A bar, by its alerts": _by_alerts(rig, turns)}


def _by_bars_held(rig: Rig) -> list[dict[str, float]]:
    rows: list[dict[str, float]] = []
    with redis.Redis.from_url(rig.redis_url) as store:
        for held in HELD:
            rig.client.put_session(session := f"held-{held:04}", NO_MODEL)
            rig.client.put_standing(session, "mean", expression=f"sma(close, {held})")
            for _ in range(held // HELD[0]):
                rig.push(session, HELD[0])
            rig.settle()
            before = _bytes_taken(store)
            for _ in range(BARS_A_TURN):
                rig.push(session)
            rig.settle()
            rows.append({"bars held": held, "bytes to Redis": (_bytes_taken(store) - before) / BARS_A_TURN})
    return [row | {"over the first": row["bytes to Redis"] / rows[0]["bytes to Redis"]} for row in rows]


def _by_alerts(rig: Rig, turns: int) -> list[dict[str, float]]:
    """The alerts differ in a threshold, which only an untimed last bar reaches. The two sessions take turns."""
    for count in ALERTS:
        rig.client.put_session(session := f"watched-{count}", NO_MODEL)
        rig.push(session, FIRST_BARS)
    # A tenant has at most 1,000 alerts, so the first few watch both.
    for number in range(max(ALERTS)):
        when = f"rsi(close, 14) > 50 and close > {2 + number / 1000} * sma(close, 200)"
        rig.client.put_alert(f"a{number}", when, sessions=[f"watched-{count}" for count in ALERTS if number < count])
    seconds, cpu = dict.fromkeys(ALERTS, 0.0), dict.fromkeys(ALERTS, 0.0)
    for count in ALERTS * turns:
        rig.push(f"watched-{count}")
        used, started = rig.metric("process_cpu_seconds_total"), time.perf_counter()
        for _ in range(5 * BARS_A_TURN):
            rig.push(f"watched-{count}")
        seconds[count] += time.perf_counter() - started
        cpu[count] += rig.metric("process_cpu_seconds_total") - used
    for count in ALERTS:
        rig.client.push(f"watched-{count}", [Bar(time=datetime.now(UTC), close=1e6)])
        if (fired := len(rig.client.history(f"watched-{count}", kind="alert").answers)) != count:
            raise HeadstartError(f"of {count} alerts, {fired} fired on the last bar")
    bars = 5 * BARS_A_TURN * turns
    return [
        {
            "alerts": count,
            "ms to commit": 1000 * seconds[count] / bars,
            "the server's CPU, ms": 1000 * cpu[count] / bars,
            "CPU over the first": cpu[count] / cpu[ALERTS[0]],
        }
        for count in ALERTS
    ]


def _bytes_taken(store: redis.Redis) -> int:
    return int(store.info("stats")["total_net_input_bytes"])
