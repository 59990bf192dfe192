import math
import random

from headstart.schemas import mutations as kinds
from headstart.schemas.profile import Profile
from headstart.schemas.records import Bar
from headstart.sessions.state import mutations
from headstart.sessions.state.checkpoint import Checkpoint

START = 1_700_000_000


def record(minute, close=None, **fields):
    return {"time": START + 60 * minute, "close": 100 + minute if close is None else close, **fields}


def records(*minutes):
    return [record(minute) for minute in range(*minutes)]


def headline_records(seconds, draws):
    """For SPY, the tiny model calls some of these good, and others bad."""
    words = ["rising", "falling", "up", "down"]
    return [{"time": START + each, "text": " ".join([*draws.choices(words, k=3), str(each)])} for each in seconds]


def bar(minute, close=None, **fields):
    return Bar(**record(minute, close, **fields))


def bars_of(*closes):
    return [bar(minute, close) for minute, close in enumerate(closes)]


def random_walk(count, symbol="WALK", seed=0):
    draws, level = random.Random(seed), 0.0
    return [
        bar(
            minute,
            round(100 * math.exp(level := level + draws.gauss(0, 0.01)), 2),
            symbol=symbol,
            volume=draws.randint(1, 99),
        )
        for minute in range(count)
    ]


def write_bars(path, bars):
    path.write_text("".join(f"{each.model_dump_json()}\n" for each in bars))
    return path


def apply(state, mutation, horizon=None):
    return mutations.apply(state, mutation, horizon)[:2]


def session(session_id="SPY", bars=(), **profile):
    state = mutations.apply(Checkpoint(id=session_id), kinds.PutProfile(profile=Profile(**profile))).state
    return mutations.apply(state, kinds.Append(records=list(bars)))[0]
