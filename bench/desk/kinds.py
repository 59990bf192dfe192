"""What a bar costs with eight expressions on its own bars, and with eight on the day, the news and another symbol."""

import time
from collections.abc import Mapping

import orjson

from headstart.bench import Tables
from headstart.bench.desk.workload import EXPRESSIONS, NO_MODEL, OF_THE_DESK, bar_at
from headstart.bench.rig import Rig, wait_until
from headstart.client.transport import path_of
from headstart.schemas.errors import HeadstartError
from headstart.schemas.sessions import StandingInfo
from headstart.sessions.state.calendars import calendar

KINDS = {"bars": (EXPRESSIONS, None), "desk": (OF_THE_DESK, "XNYS")}
BARS_A_TURN, STORIES = 80, 15
LAST_ANSWERS_SECONDS = 0.05
MINUTES, DAYS_FED, DAYS_LOADED = 390, 21, 250


def measure(rig: Rig, turns: int = 4, symbols: int = 10) -> Tables:
    """Each kind has its own symbols and its own SPY. That comes in the middle, so half of those that read it wait."""
    days = calendar("XNYS")
    today = int(days.dates.searchsorted(1_710_000_000))
    history = [opens + 60 * minute for opens in days.opens[today - DAYS_FED : today] for minute in range(MINUTES)]
    feeds = {kind: [f"S{number}@{kind}" for number in range(symbols)] for kind in KINDS}
    for kind, (expressions, name) in KINDS.items():
        feeds[kind].insert(symbols // 2, f"SPY@{kind}")
        for place, session in enumerate(feeds[kind]):
            rig.client.put_session(session, NO_MODEL.model_copy(update={"calendar": name}))
            rig.client.push(session, [bar_at(at, place + number) for number, at in enumerate(history)])
            if name:
                loaded = days.dates[today - DAYS_LOADED : today - DAYS_FED]
                rig.client.push(session, [bar_at(at, number) for number, at in enumerate(loaded)], daily=True)
            _ask(rig, session, expressions, days.opens[today])
    rig.settle()
    seconds, cpu = dict.fromkeys(KINDS, 0.0), dict.fromkeys(KINDS, 0.0)
    for turn, kind in ((turn, kind) for turn in range(turns) for kind in KINDS):
        used, started = rig.metric("process_cpu_seconds_total"), time.perf_counter()
        for minute in range(turn * BARS_A_TURN, (turn + 1) * BARS_A_TURN):
            for place, session in enumerate(feeds[kind]):
                bar = bar_at(float(days.opens[today]) + 60 * minute, place + minute)
                rig.stopwatch.post(path_of("sessions", session, "records"), orjson.dumps({"records": [bar]}))
        seconds[kind] += time.perf_counter() - started
        time.sleep(LAST_ANSWERS_SECONDS)
        cpu[kind] += rig.metric("process_cpu_seconds_total") - used
        if any(
            each.expression and each.answer and each.answer.value is None for each in _answered(rig, feeds[kind][0])
        ):
            raise HeadstartError(f"an expression on the {kind} has no value, so it would cost too little")
    bars = turns * BARS_A_TURN * (symbols + 1)
    rows = [
        {
            "expressions on": kind,
            "ms a bar": 1000 * seconds[kind] / bars,
            "the server's CPU, ms": 1000 * cpu[kind] / bars,
            "CPU over the first": cpu[kind] / cpu["bars"],
        }
        for kind in KINDS
    ]
    return {"A bar, by the kind of its 8 expressions": rows}


def _ask(rig: Rig, session: str, expressions: Mapping[str, str], now: float) -> None:
    """Both kinds have the same question and stories."""
    rig.client.put_standing(session, "news", "Is this good or bad news?", choices=["good", "bad"], about="headline")
    rig.client.push(session, [{"time": now - 60 * (1 + each), "text": f"Guidance {each}"} for each in range(STORIES)])
    for name, text in expressions.items():
        rig.client.put_standing(session, name, expression=text)


def _answered(rig: Rig, session: str) -> list[StandingInfo]:
    wait_until(lambda: all(each.answer for each in rig.client.standing(session)), "the standing answers were ready")
    return rig.client.standing(session)
