"""Puts what a session holds from before a split into new shares: prices are divided, and volumes multiplied."""

from dataclasses import replace
from math import inf, log, prod
from typing import TypeVar

import numpy as np

from headstart.schemas.errors import InvalidInput
from headstart.schemas.profile import DAY_SECONDS
from headstart.schemas.records import Bar, Split, Trade
from headstart.schemas.sessions import OpenBar
from headstart.sessions.expressions.series import CLOSE, DAY_OPEN, DAY_VOLUME, PREV_CLOSE, TIME, VOLUME, WIDE, Series
from headstart.sessions.state import jumps
from headstart.sessions.state.bars import Rows
from headstart.sessions.state.calendars import calendar
from headstart.sessions.state.checkpoint import Checkpoint, PastSplit
from headstart.sessions.state.earlier_days import Days

R = TypeVar("R", bound=Rows)
P = TypeVar("P", Bar, Trade, OpenBar)

REMEMBERED = 8


def split(state: Checkpoint, wanted: Split) -> tuple[Checkpoint, int]:
    """Also counts the bars adjusted. A split within a day of an earlier one is that one again, or its correction."""
    seconds = wanted.time.timestamp()
    earlier = next((each for each in state.splits if abs(each.seconds - seconds) < DAY_SECONDS), None)
    if earlier and earlier.ratio == wanted.ratio:
        return state, 0
    if not earlier:
        _check_jump(state, seconds, wanted.ratio)
    new = earlier._replace(ratio=wanted.ratio) if earlier else PastSplit(seconds, wanted.ratio)
    others = [each for each in state.splits if each is not earlier]
    after = _adjusted(state, new.seconds, new.ratio / (earlier.ratio if earlier else 1))
    splits = tuple(sorted([*others, *[new] * (new.ratio != 1)]))[-REMEMBERED:]
    return after.changed(splits=splits), int(state.bars.times.searchsorted(new.seconds))


def again(rebuilt: Checkpoint, held: Checkpoint) -> Checkpoint:
    """Adjusts records that were read from Kafka again, unless the feed had adjusted them itself."""
    for seconds, ratio in reversed(held.splits):
        near = _close(held, seconds) or (float(held.bars.rows[0, CLOSE]) if len(held.bars) else 0)
        if _is_in_old_shares(_close(rebuilt, seconds), near, ratio):
            rebuilt = _adjusted(rebuilt, seconds, ratio)
    return rebuilt


def in_new_shares(state: Checkpoint, record: P) -> P:
    """A record from before a split may come in old shares or in new. The bar that is held nearest to it tells which."""
    seconds = record.time.timestamp()
    later = [each for each in state.splits if seconds < each.seconds]
    if not later or not len(times := state.bars.times):
        return record
    near = state.bars.rows[min(int(times.searchsorted(seconds)), len(times) - 1), CLOSE]
    ratio = prod(each.ratio for each in later)
    price = record.price if isinstance(record, Trade) else record.close
    return _scaled(record, ratio) if _is_in_old_shares(price, near, ratio) else record


def _is_in_old_shares(price: float, in_new_shares: float, ratio: float) -> bool:
    return price > 0 < in_new_shares and ratio != 1 and (log(price) - log(in_new_shares)) / log(ratio) > 0.5


def _close(state: Checkpoint, seconds: float) -> float:
    """Gives the last close before a time, or 0."""
    for rows in (state.bars, state.days.past.daily):
        if count := int(rows.times.searchsorted(seconds)):
            return float(rows.rows[count - 1, CLOSE])
    return 0


def _check_jump(state: Checkpoint, seconds: float, ratio: float) -> None:
    """With a wrong time, or on bars that are adjusted already, a split would make a jump and not mend one."""
    table: Rows = state.bars
    if not (count := int(table.times.searchsorted(seconds))):
        table = state.days.past.daily
        count = int(table.times.searchsorted(_first_new_day(state, seconds)))
    if 0 < count < len(table) and 1 - min(ratio, 1 / ratio) > jumps.SMALLEST_JUMP:
        before, after = table.rows[count - 1 : count + 1, CLOSE].tolist()
        if not _is_in_old_shares(before, after, ratio):
            problem = f"at that time the price went from {before:.10g} to {after:.10g}, which is no such split."
            raise InvalidInput(" ".join([f"time: {problem}", *state.warnings]))


def _first_new_day(state: Checkpoint, seconds: float) -> float:
    """Gives the date of the first day that closes in new shares."""
    if not state.profile.calendar:
        return seconds
    days = calendar(state.profile.calendar)
    return float(np.append(days.dates, inf)[days.closes.searchsorted(seconds, "right")])


def _adjusted(state: Checkpoint, seconds: float, ratio: float) -> Checkpoint:
    bars, trading = _scaled_rows(state.bars, seconds, ratio), state.trading
    if trading:
        open_bars = tuple(
            _scaled(each, ratio) if each.time.timestamp() < seconds else each for each in trading.open_bars
        )
        trading = trading.model_copy(update={"open_bars": open_bars})
    return state.changed(bars=bars, trading=trading, days=_scaled_days(state, seconds, ratio))


def _scaled_days(state: Checkpoint, seconds: float, ratio: float) -> Days:
    past, dropped, date = state.days.past, state.days.dropped, _first_new_day(state, seconds)
    # A vendor's daily bars may have been adjusted before they were loaded.
    closes = past.loaded.rows[past.loaded.times < date, CLOSE]
    old = len(closes) and _is_in_old_shares(closes[-1], _close(state, seconds) / ratio, ratio)
    volumes = {day: each.copy() if day < date else each for day, each in past.volumes.items()}
    for day in (day for day in volumes if day < date):
        volumes[day]["volume"] *= ratio
    if dropped is not None and dropped[TIME] < seconds:
        factors = np.ones(WIDE)
        factors[[*range(VOLUME), *range(DAY_OPEN, DAY_VOLUME), PREV_CLOSE]] = ratio
        factors[[VOLUME, DAY_VOLUME]] = 1 / ratio
        dropped = dropped / factors
    loaded = _scaled_rows(past.loaded, date, ratio) if old else past.loaded
    return Days(replace(past, built=_scaled_rows(past.built, date, ratio), loaded=loaded, volumes=volumes), dropped)


def _scaled_rows(table: R, seconds: float, ratio: float) -> R:
    rows: Series = table.rows[table.times < seconds].copy()
    with np.errstate(over="ignore"):
        rows[:, :VOLUME] /= ratio
        rows[:, VOLUME] *= ratio
    if np.isinf(rows).any():
        raise InvalidInput("ratio: the session's figures would be too large")
    return table.merged(rows)


def _scaled(record: P, ratio: float) -> P:
    figures = {name: value for name, value in vars(record).items() if isinstance(value, float)}
    scaled = {name: value * ratio if name in ("volume", "size") else value / ratio for name, value in figures.items()}
    return record.model_copy(update=scaled)
