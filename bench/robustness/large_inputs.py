"""The largest inputs of each kind that the limits let through, and some that are as large and wrong."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import orjson

from headstart.schemas.chat import MAX_MESSAGES, MAX_TOOLS
from headstart.schemas.profile import MAX_BARS, MAX_OPEN_BARS
from headstart.schemas.records import MAX_BATCH, MAX_HEADLINE_LENGTH, MAX_ID_LENGTH

SESSION = "/v1/sessions/large"
# At a threshold of 0 the gate fires uncalibrated.
PROFILE = {"window": 4, "gate": {"threshold": 0}}
START = 1_600_000_000
MIB = 2**20
RECORDS_BYTES, CHAT_BYTES, MESSAGE_BYTES = 16 * MIB - 1000, 4 * MIB - 1000, 900_000
MESSAGES = 16
SYMBOLS = 10_000
LONGEST = PROFILE | {"window": MAX_BARS, "hop": 1, "max_rollback": MAX_BARS}
MOST_HEADLINES = PROFILE | {"max_rollback": MAX_BARS, "headlines": {"count": 64}}
MOST_OPEN_BARS = PROFILE | {"interval_s": 60, "lateness_s": 60 * MAX_OPEN_BARS}


@dataclass(frozen=True)
class Request:
    name: str
    path: str
    body: bytes
    profile: object
    """The profile of the session that it is sent to."""


def bar(minute: int, **fields: object) -> dict[str, object]:
    return {"time": START + 60 * minute, "close": 100 + minute * 37 % 11, **fields}


def chat(text: str, max_tokens: int) -> bytes:
    return orjson.dumps({"messages": [{"role": "user", "content": text}], "max_tokens": max_tokens})


def requests(scale: float) -> Iterator[Request]:
    def part(count: int) -> int:
        return max(2, round(count * scale))

    def push(name: str, records: Sequence[object], profile: object = PROFILE) -> Request:
        return Request(name, f"{SESSION}/records", orjson.dumps({"records": records}), profile)

    def completion(name: str, body: bytes) -> Request:
        return Request(name, "/v1/chat/completions", body, PROFILE)

    batch, size, chat_size = range(part(MAX_BATCH)), part(RECORDS_BYTES), part(CHAT_BYTES)
    shuffled = random.Random(0).sample(batch, len(batch))
    yield push("bars", [_whole_bar(minute) for minute in batch])
    yield push("bars, shuffled, into the longest window", [_whole_bar(minute) for minute in shuffled], LONGEST)
    yield push("trades with long ids", [_trade(second) for second in batch])
    yield push("trades, shuffled, over the most open bars", [_trade(second) for second in shuffled], MOST_OPEN_BARS)
    yield push("short headlines", [_headline(number, 20) for number in batch], MOST_HEADLINES)
    longest = [_headline(number, MAX_HEADLINE_LENGTH) for number in range(size // (MAX_HEADLINE_LENGTH + 40))]
    yield push("long headlines", longest, MOST_HEADLINES)
    named = {"symbols": [f"S{number:03}" for number in range(1000)]}
    yield push("headlines of 1,000 symbols", [_headline(number, 20) | named for number in range(size // 7100)])
    yield push("a bar with a huge unknown field", [bar(9, unknown=[[]] * (size // 3))])
    yield push("records that are all wrong", [{"time": "never", "close": "none"} for _ in batch])
    yield push("too many records", [{}] * (size // 3))
    yield completion("a chat of one message", chat("a b " * (chat_size // 4), 1))
    turn = "a b " * (CHAT_BYTES // MAX_MESSAGES // 4 - 10)
    turns = [{"role": ("assistant", "user")[n % 2], "content": turn} for n in range(part(MAX_MESSAGES))]
    yield completion("a chat of the most messages", orjson.dumps({"messages": turns, "max_tokens": 1}))
    fields = {f"p{number:04}": {"type": "string"} for number in range(chat_size // MAX_TOOLS // 27)}
    functions = ({"name": f"f{number}", "parameters": {"properties": fields}} for number in range(MAX_TOOLS))
    tools = [{"type": "function", "function": function} for function in functions]
    yield completion("a chat of the most tools", orjson.dumps({"messages": turns[1:2], "tools": tools}))
    yield completion("a chat of 30,000 tokens", chat("x" * part(30_000), 1))
    query = {"question": "x" * part(8000), "choices": [f"{number} " + "y" * 90 for number in range(32)]}
    yield Request("the longest question, with 32 choices", f"{SESSION}/query", orjson.dumps(query), PROFILE)


def backlogs(scale: float) -> Iterator[tuple[str, list[bytes]]]:
    """Gives the messages that wait in a topic, all for one session."""

    def filled(records: list[dict[str, object]]) -> list[bytes]:
        each = max(1, round(MESSAGE_BYTES * scale) // (len(orjson.dumps(records[-1])) + 1))
        return [orjson.dumps(records[start : start + each]) for start in range(0, len(records), each)][:MESSAGES]

    many = range(max(2, round(200_000 * scale)))
    yield "large messages of bars", filled([_whole_bar(minute) for minute in many])
    yield "large messages of trades", filled([_trade(second) for second in many])
    yield "large messages of headlines", filled([_headline(number, 40) for number in many])
    yield "large messages of wrong records", filled([{"time": "never", "close": "none"} for _ in many])
    yield "one bar to a message", [orjson.dumps(_whole_bar(minute)) for minute in many[: len(many) // 10 + 1]]


def symbols(scale: float) -> list[str]:
    return [f"S{number}" for number in range(max(1, round(SYMBOLS * scale)))]


def first_bars(symbols: list[str]) -> list[bytes]:
    """Gives messages of 1,000 symbols each, and then a headline for all of them."""
    bars = [bar(minute, symbol=symbol) for symbol in symbols for minute in (0, 1)]
    messages = [orjson.dumps(bars[start : start + 2000]) for start in range(0, len(bars), 2000)]
    return [*messages, orjson.dumps(_headline(0, 40) | {"symbols": ["*"]})]


def _whole_bar(minute: int) -> dict[str, object]:
    return bar(minute, open=101.25, high=120.5, low=99.75, volume=48600)


def _trade(second: int) -> dict[str, object]:
    return {"time": START + second, "price": 100 + second % 7, "size": 1, "id": str(second).zfill(MAX_ID_LENGTH)}


def _headline(number: int, length: int) -> dict[str, object]:
    return {"time": START + number, "text": f"{number} ".ljust(length, "x")}
