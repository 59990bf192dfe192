"""Which column holds which field in a file with no header, by the layouts that vendors use."""

import re
from collections.abc import Sequence

from headstart.ingest.files.context import FileContext
from headstart.ingest.files.headers import CLOCK, HOW_TO_NAME, Columns

EPOCH = re.compile(r"\d{9,19}(\.\d*)?|\d[.,]\d+E\+(09|1\d)")
NUMBER = re.compile(r"[-+]?[$€£]?[\d.,]*\d([eE][-+]?\d+)?")
DATE = re.compile(r"(19|20)\d{6}(\D.*|\d{6})?|.*(\d[-/. 年]+\w{1,9}[-/., 月]+\d|\w{3}\.? \d\d?\w*,? \d{4}).*")
LONGEST_TIME = 80
BOOLEANS = "true", "false"
# Binance's dumps, by where their first true or false stands.
BINANCE_TRADES = {5: {"id": 0, "price": 1, "size": 2, "time": 4}, 6: {"id": 0, "price": 1, "size": 2, "time": 5}}
SHARE_IN_RANGE = 0.8


def is_time(cell: str) -> bool:
    return len(cell) <= LONGEST_TIME and bool(EPOCH.fullmatch(cell) or DATE.fullmatch(cell))


def columns_by_layout(rows: Sequence[Sequence[str]], context: FileContext, line: int) -> Columns:
    first = rows[0]
    flag = next((index for index, cell in enumerate(first) if cell.casefold() in BOOLEANS), 0)
    if (binance := BINANCE_TRADES.get(flag)) and EPOCH.fullmatch(first[binance["time"]]):
        return binance
    time = next((index for index, cell in enumerate(first[:3]) if is_time(cell)), None)
    if time is None or (time and NUMBER.fullmatch(first[0]) and EPOCH.fullmatch(first[time])):
        raise context.refusal(f"there is no header, and the columns are in no known order: {HOW_TO_NAME}", line)
    columns = {"time": time, **({"symbol": 0} if time and not NUMBER.fullmatch(first[0]) else {})}
    start = time + 1
    if start < len(first) - 1 and all(_is_clock(row[start]) for row in rows) and _has_room(rows, start):
        columns["clock"], start = start, start + 1
    count = next((n for n, cell in enumerate(first[start:]) if not NUMBER.fullmatch(cell)), len(first) - start)
    by_the_second = "clock" in columns or ":" in first[time] or bool(EPOCH.fullmatch(first[time]))
    if count in (1, 2):
        fields = ["price", "size"] if count == 2 and by_the_second else ["close", "volume"]
    elif count >= 4 and _are_bars(rows, start):
        adjusted = count == 6 and not by_the_second and _has_fractions(rows, start + 4)
        averaged = count > 5 and _is_a_price_too(rows, start)
        fields = ["open", "high", "low", "close", *(["-"] if adjusted or averaged else []), "volume"]
    else:
        raise context.refusal(
            f"there is no header, and the numbers are not open, high, low, close: {HOW_TO_NAME}", line
        )
    return columns | {field: start + number for number, field in enumerate(fields[:count]) if field != "-"}


def _is_clock(cell: str) -> bool:
    return bool(CLOCK.fullmatch(cell)) and (":" in cell or len(cell) in (4, 6) or cell == "0")


def _has_room(rows: Sequence[Sequence[str]], clock: int) -> bool:
    """Bare digits are a time of day only if whole bars follow them, and they are no bar's open."""
    if ":" in rows[0][clock]:
        return True
    return len(rows[0]) > clock + 4 and _are_bars(rows, clock + 1) and not _are_bars(rows, clock)


def _rough(cell: str) -> float:
    """Reads a number well enough to compare one row's prices. The last mark is taken as the decimal one."""
    whole, _, fraction = cell.lstrip("$€£").replace(",", ".").rpartition(".")
    return float(f"{whole.replace('.', '')}.{fraction}" if whole else cell.lstrip("$€£").replace(",", "."))


def _are_bars(rows: Sequence[Sequence[str]], start: int) -> bool:
    cells = [row[start : start + 4] for row in rows]
    prices = [list(map(_rough, four)) for four in cells if all(map(NUMBER.fullmatch, four))]
    return sum(each[1] == max(each) and each[2] == min(each) for each in prices) >= SHARE_IN_RANGE * len(prices) > 0


def _is_a_price_too(rows: Sequence[Sequence[str]], start: int) -> bool:
    """Whether the number after the close always lies in the bar's range, as an average price does."""
    cells = [row[start : start + 5] for row in rows]
    bars = [list(map(_rough, five)) for five in cells if all(map(NUMBER.fullmatch, five))]
    return any(bar[4] for bar in bars) and all(not fifth or low <= fifth <= high for _, high, low, _, fifth in bars)


def _has_fractions(rows: Sequence[Sequence[str]], column: int) -> bool:
    return any(NUMBER.fullmatch(row[column]) and _rough(row[column]) % 1 for row in rows)
