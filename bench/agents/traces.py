"""Generated work for an agent: which tool it must call at each turn, how long that takes, and what comes back."""

import json
import math
import random
from dataclasses import dataclass
from itertools import islice
from typing import Any

from headstart.local.capacity import random_walk

SYMBOLS = "SPY", "QQQ", "AAPL", "MSFT", "NVDA", "TSLA", "AMZN", "GLD"
NEWS = "raises its guidance", "misses on revenue", "names a new chief executive", "announces a buyback", "is downgraded"
MEDIAN_DELAY_SECONDS, DELAY_SPREAD, LONGEST_DELAY_SECONDS = 0.3, 0.8, 2
TOOLS: list[dict[str, Any]] = [
    {
        "type": "function",
        "function": {
            "name": name,
            "description": description,
            "parameters": {"type": "object", "properties": {"symbol": {"type": "string"}}, "required": ["symbol"]},
        },
    }
    for name, description in {
        "get_quote": "Gets a symbol's last price.",
        "get_closes": "Gets a symbol's recent closing prices.",
        "get_news": "Gets recent headlines about a symbol.",
    }.items()
]


@dataclass(frozen=True)
class ToolTurn:
    tool: str
    delay_seconds: float
    result: str


@dataclass(frozen=True)
class Trace:
    opening: list[dict[str, Any]]
    turns: list[ToolTurn]


def trace(seed: int, length: int) -> Trace:
    draws = random.Random(seed)
    system = f"You are market analyst number {seed}. Look every figure up with a tool, and never guess one."
    task = f"Review {', '.join(draws.sample(SYMBOLS, 4))}, one at a time."
    # Without one call to imitate, a small model writes malformed ones, and the trace is no longer one of tools.
    first = _turn(draws)
    call = {"name": first.tool, "arguments": json.dumps({"symbol": json.loads(first.result)["symbol"]})}
    opening: list[dict[str, Any]] = [
        {"role": "system", "content": system},
        {"role": "user", "content": task},
        {"role": "assistant", "tool_calls": [{"id": "0", "function": call}]},
        {"role": "tool", "tool_call_id": "0", "content": first.result},
    ]
    return Trace(opening, [_turn(draws) for _ in range(length)])


def closes(seed: object, count: int) -> list[float]:
    return [round(bar.close / 10, 2) for bar in islice(random_walk(seed), count)]


def _turn(draws: random.Random) -> ToolTurn:
    symbol, prices = draws.choice(SYMBOLS), closes(draws.random(), draws.randint(8, 24))
    results: dict[str, dict[str, object]] = {
        "get_quote": {"price": prices[0], "volume": draws.randint(10**5, 10**7)},
        "get_closes": {"closes": prices},
        "get_news": {"headlines": [f"{symbol} {news}" for news in draws.sample(NEWS, draws.randint(2, 5))]},
    }
    tool = draws.choice(list(results))
    delay = min(LONGEST_DELAY_SECONDS, draws.lognormvariate(math.log(MEDIAN_DELAY_SECONDS), DELAY_SPREAD))
    return ToolTurn(tool, delay, json.dumps({"symbol": symbol, **results[tool]}))
