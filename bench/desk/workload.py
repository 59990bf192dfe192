"""The standing expressions and the bars that the desk's benchmarks share."""

from itertools import islice
from typing import Any

from headstart.local.capacity import random_walk
from headstart.schemas.profile import Profile, Speculation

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
NO_MODEL = Profile(speculation=Speculation(pause_after_s=1e-9))
PRICES = 1009
_CLOSES = [bar.close for bar in islice(random_walk(), PRICES)]


def bar_at(time: float, place: int) -> dict[str, Any]:
    """Gives a whole bar, from a place in the one walk that all symbols share."""
    before, close = (_CLOSES[(place + step) % PRICES] for step in (0, 1))
    prices = {"open": before, "high": max(before, close), "low": min(before, close), "close": close}
    return {"time": time, **prices, "volume": 40_000 + place * 7919 % 20_000}
