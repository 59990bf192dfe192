"""What a stream of candles says besides prices: whether a candle is finished, when it started, and how long it is."""

import re
from collections.abc import Sequence
from functools import lru_cache

from headstart.ingest.recognition.columns import EVIDENCE, Column
from headstart.ingest.recognition.names import plain

# What a mark says of a candle that is still forming. Arrow reads this too.
FORMING = r"(?i)^(false|f|no|n|0|0\.0|open)$"
_FINISHED = r"(?i)^(true|t|yes|y|1|1\.0|closed)$"
_MARK = re.compile(
    r"(is)?(bar|candle|kline|window)?(is)?(confirm(ed)?|completed?|closed|final|finished)|(bar|candle|confirm)status"
)
# Binance's and Gate's, which count only if they hold true or false.
_SHORT_MARKS = "x", "w"
_START = re.compile(
    r"(timeperiod|interval|window|period|bucket|bar|candle|kline)?"
    r"((start(ed)?|begin)(time|timestamp|ts|at)?|open(time|timestamp|ts))(ms|utc)?|timeopen|candledatetimeutc"
)
# As in candle1H, kline.5.BTCUSDT and market.btcusdt.kline.1min.
_CHANNEL = re.compile(r"(?:candle|kline|ohlc)(?:[._-]?(\d+[A-Za-z]*?|[DWM])(?:utc)?\b)?")
# OKX's candle is an array that starts with its time and ends with its mark.
OKX_FIELDS = 9
EPOCH_MS_DIGITS = 13


@lru_cache(1024)
def may_be_marked(names: tuple[str, ...]) -> bool:
    """Says whether any of these names may be a candle's mark or its start."""
    return any(_MARK.fullmatch(name) or name in _SHORT_MARKS or is_start(name) for name in map(plain, names))


def is_start(name: str) -> bool:
    return bool(_START.fullmatch(plain(name)))


def interval_in(channel: str, field: object) -> object:
    """Finds a candle's length in its channel's name, or else its own field. Beside a channel, a number is minutes."""
    if not (found := _CHANNEL.search(channel)):
        return field
    stated = found[1] or str(field).partition("_")[0]
    return f"{stated}m" if stated.isdecimal() else stated


def is_forming(mark: object) -> bool:
    return bool(re.match(FORMING, str(mark).strip()))


def is_unfinished(candle: object) -> bool:
    """Judges a JSON object or array whose other fields a mapping reads."""
    if isinstance(candle, list):
        return len(candle) == OKX_FIELDS and len(str(candle[0])) == EPOCH_MS_DIGITS and candle[-1] == "0"
    if not isinstance(candle, dict) or not may_be_marked(tuple(candle)):
        return False
    marked = (is_forming(value) for name, value in candle.items() if _MARK.fullmatch(plain(name)))
    return any(marked) or any(candle.get(name) is False for name in _SHORT_MARKS)


def find_mark(columns: Sequence[Column], time: Column) -> Column | None:
    """Finds the column that says whether each bar is finished."""
    unnamed = [each for each in columns if not each.name]
    for each in columns:
        name = plain(each.name)
        if _MARK.fullmatch(name) or (name in _SHORT_MARKS and each.form == "flag"):
            # `closed` may be said of the market too.
            if name not in ("closed", "isclosed") or _most_finish(each, time):
                return each
        elif not time.name and time.cells and unnamed and each is unnamed[-1] and _most_finish(each, time):
            like_okx = len(unnamed) == OKX_FIELDS and len(time.cells[0]) == EPOCH_MS_DIGITS
            if each.form == "flag" or (like_okx and set(each.cells) <= {"0", "1"}):
                return each
    return None


def _most_finish(mark: Column, time: Column) -> bool:
    finished = {at for at, cell in zip(time.cells, mark.cells, strict=True) if re.match(_FINISHED, cell)}
    times = len(set(time.cells))
    return times < EVIDENCE or 2 * len(finished) >= times
