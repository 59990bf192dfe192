"""The trading day: each bar's figures of the day so far, and the daily bars and volumes that those add up to.

A bar's figures follow from those of the bar before it. So they are worked out again from the first bar that changed,
and only the newest bar that was dropped has to be remembered, however long the day.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import time
from math import inf, isnan, nan
from zoneinfo import ZoneInfo

import numpy as np

from headstart.schemas.errors import InvalidInput
from headstart.schemas.profile import DAY_SECONDS
from headstart.schemas.records import Bar, Record
from headstart.sessions.expressions import series
from headstart.sessions.expressions.series import (
    CLOSE,
    COLUMNS,
    DATE,
    DAY_CLOSE,
    DAY_OPEN,
    DAY_VOLUME,
    DAYS_KEPT,
    ELAPSED,
    HIGH,
    IN_HOURS,
    LOW,
    MINUTES,
    OVER,
    PREV_CLOSE,
    TIME,
    TURNOVER,
    VOLUME,
    VOLUMES_KEPT,
    WIDE,
    Floats,
    Series,
)
from headstart.sessions.state import moments
from headstart.sessions.state.bars import Rows
from headstart.sessions.state.calendars import Calendar, calendar
from headstart.sessions.state.checkpoint import Checkpoint
from headstart.sessions.state.earlier_days import VOLUMES, Days, Past
from headstart.sessions.state.moments import interval_of
from headstart.sessions.state.stamps import LEAST_DAY

# A session's first two bars can have a long weekend between them.
LONGEST_DAY = 4 * DAY_SECONDS + 3600
# Today's volumes are noted after so many bars, well before any of those is dropped.
NOTED_EVERY = 512
# Until bars are dropped, nothing says which days will be read.
MOST_LOADED = 5000
_MINUTES = np.arange(25 * 60 + 1)
_UNKNOWN = (nan,) * (WIDE - COLUMNS)


def is_daily(state: Checkpoint) -> bool:
    """Each of such bars is a day, so that takes no calendar."""
    return LEAST_DAY <= interval_of(state) <= LONGEST_DAY


def today(state: Checkpoint, bars: int) -> Floats | None:
    """Gives the day's columns of the newest bars at the newest moment, as [columns, bars], if it has a trading day."""
    if not (state.profile.calendar or is_daily(state)):
        return None
    frame, (seconds, story) = series.last(wide(state, bars + 1), bars).T.copy(), moments.newest(state)
    if story >= 0:
        at_story(frame, state, seconds)
    return frame[COLUMNS:]


def wide(state: Checkpoint, newest: int = 0) -> Series:
    """Gives the bars with the day's columns: all of them, or at least so many of the `newest`."""
    if _keeps_days(state):
        return _table(state, state.bars.rows, None) if state.days.table is None else state.days.table
    rows = state.bars.rows[-newest:]
    table = np.full((len(rows), WIDE), nan)
    table[:, :COLUMNS] = rows
    if is_daily(state):
        table[:, DAY_OPEN : DATE + 1] = rows
        typical = rows[:, HIGH] / 3 + rows[:, LOW] / 3 + rows[:, CLOSE] / 3
        with np.errstate(all="ignore"):
            table[:, TURNOVER] = np.where(np.isnan(typical), rows[:, CLOSE], typical) * rows[:, VOLUME]
        table[1:, PREV_CLOSE] = rows[:-1, CLOSE]
        table[:, [OVER, ELAPSED, IN_HOURS]] = 1
    return table


def at_story(frame: Floats, state: Checkpoint, seconds: float) -> None:
    """Sets the time of day in a frame of [columns, bars] to a story's, which can come long after the last bar."""
    if state.profile.calendar and (day := (days := calendar(state.profile.calendar)).day_at(seconds)) is not None:
        opens, (lunch, resumes) = days.opens[day], days.breaks[day]
        frame[IN_HOURS, -1] = opens <= seconds < days.closes[day] and not lunch <= seconds < resumes
        frame[MINUTES, -1] = (seconds - opens) / 60 if seconds >= opens else nan


def relative_volume(state: Checkpoint, count: int, dates: Floats, volumes: Floats, minutes: Floats) -> Floats:
    """Divides each volume so far by its mean at that minute on so many earlier days."""
    usual = np.full(len(dates), nan)
    for date in set(dates[dates == dates].tolist()):
        chosen = dates == date
        if is_daily(state):
            end = int(state.bars.times.searchsorted(date))
            usual[chosen] = series.last(state.bars.rows[:end], count)[:, VOLUME].mean()
        else:
            usual[chosen] = np.interp(minutes[chosen], _MINUTES, _mean_volumes(state.days.past, date, count))
    ratios: Floats = volumes / usual
    return ratios + 0 * ratios


def followed(before: Checkpoint, after: Checkpoint, same_bars: int) -> Checkpoint:
    """Brings the days up to date with a change, which has left so many of the first bars as they were."""
    held = after.days
    if before.profile.calendar != after.profile.calendar and not _same_hours(before, after):
        held = Days(Past(loaded=held.past.loaded))
    if not _keeps_days(after):
        return after if held is after.days and held.table is None else after.changed(days=held._replace(table=None))
    old = held.table
    moved = interval_of(before) != interval_of(after) or before.stamp_lag != after.stamp_lag
    if old is None or held is not before.days or moved:
        old, same_bars = np.empty((0, WIDE)), 0
    elif same_bars == len(old) == len(after.bars):
        return after
    after = after.changed(days=held)
    last = old[same_bars - 1] if same_bars and not isnan(old[same_bars - 1, DATE]) else None
    table = np.concatenate([old[:same_bars], _table(after, after.bars.rows[same_bars:], last)])
    goes_on = (
        last is not None and same_bars == len(old) and before.bars.end // NOTED_EVERY == after.bars.end // NOTED_EVERY
    )
    if goes_on and (table[-1, DATE], table[-1, OVER]) == (old[-1, DATE], old[-1, OVER]):
        return after.changed(days=held._replace(table=table))
    return after.changed(days=Days(_noted(held, table, -inf if last is None else last[DATE]), held.dropped, table))


def resumed(state: Checkpoint) -> Checkpoint:
    """Works out what is not stored. It may load the calendar."""
    if state.profile.calendar:
        calendar(state.profile.calendar)
    return state.changed(days=state.days._replace(table=wide(state))) if _keeps_days(state) else state


def without_oldest(days: Days, count: int) -> Days:
    """Goes with dropping so many bars. The days before them that nothing can read go too."""
    if days.table is None:
        return days
    past, row, table = days.past, days.table[count - 1].copy(), days.table[count:].copy()
    if isnan(date := row[DATE]):
        return days._replace(table=table)
    if days.dropped is None or date != days.dropped[DATE]:
        built, loaded = (each.last(DAYS_KEPT + int((each.times >= date).sum())) for each in (past.built, past.loaded))
        gone = sorted(each for each in past.volumes if each < date)[:-VOLUMES_KEPT]
        past = Past(built, loaded, {each: volumes for each, volumes in past.volumes.items() if each not in gone})
    return Days(past, row, table)


def without(days: Days, since: float, until: float) -> Days:
    """Goes with removing the bars of a span. A daily bar goes if its date is in it."""
    past, dropped = days.past, days.dropped
    built, loaded = (each.without((since <= each.times) & (each.times <= until)) for each in (past.built, past.loaded))
    dropped = None if dropped is not None and since <= dropped[TIME] <= until else dropped
    if built is past.built and loaded is past.loaded and dropped is days.dropped:
        return days
    return Days(Past(built, loaded, {day: each for day, each in past.volumes.items() if built.at(day)}), dropped)


def rebuilt(held: Days, new: Days) -> Days:
    """Kafka keeps fewer days than a session does, so those before its first stay."""
    volumes = {**held.past.volumes, **new.past.volumes}
    loaded = new.past.loaded.merged(held.past.loaded.rows) if len(new.past.loaded) else held.past.loaded
    return Days(Past(_merged(held.past.built, new.past.built.rows), loaded, volumes), new.dropped)


def are_daily(state: Checkpoint, records: Sequence[Record]) -> bool:
    """Recognizes a batch of daily bars that is sent to a session of shorter ones."""
    if len(records) < 2 or not state.profile.calendar or not 0 < interval_of(state) < LEAST_DAY:
        return False
    return (
        all(type(each) is Bar and _is_midnight(state, each) for each in records) and records[0].time != records[-1].time
    )


def with_daily_apart(before: Checkpoint, after: Checkpoint, now: float) -> Checkpoint:
    """Daily bars that came first were taken for the feed. They go beside it once two shorter bars have come."""
    if not after.profile.calendar or after.profile.interval_s or after.bars.step >= min(before.bars.step, LEAST_DAY):
        return after
    daily = [each for each in before.bars if _is_midnight(after, each)]
    moved = np.isin(after.bars.times, [each.time.timestamp() for each in daily])
    if len(daily) < max(2, len(before.bars) - 1) or not 0 < (rest := after.bars.without(moved)).step < LEAST_DAY:
        return after
    return load(after.changed(bars=rest, records=len(rest), settled=0), daily, now)[0]


def load(state: Checkpoint, records: Sequence[Record], now: float) -> tuple[Checkpoint, list[str]]:
    """Keeps daily bars beside the feed's, and gives their outcomes. A day that is not over by `now` is skipped."""
    if not state.profile.calendar:
        raise InvalidInput("daily bars are kept beside a feed by its trading days: set the profile's `calendar` first")
    bars = [each for each in records if type(each) is Bar]
    if len(bars) < len(records):
        raise InvalidInput("records: only bars can be daily")
    days, past, outcomes = calendar(state.profile.calendar), state.days.past, list[str]()
    new: dict[float, list[float]] = {}
    for row in series.of_bars(bars).tolist():
        is_date = not row[TIME] % DAY_SECONDS
        day = int(days.dates.searchsorted(row[TIME])) if is_date else days.day_at(row[TIME])
        date = row[TIME] if is_date or day is None else float(days.dates[day])
        if day is None or day == len(days.dates) or days.dates[day] != date or days.closes[day] > now or not row[CLOSE]:
            outcomes.append("skipped")
            continue
        held, row[TIME] = new.get(date) or past.loaded.at(date), date
        same = held and np.array_equal(held, row, equal_nan=True)
        outcomes.append("duplicates" if same else "corrected" if held else "accepted")
        new |= {} if same else {date: row}
    if not new:
        return state, outcomes
    loaded = past.loaded.merged(np.array([new[date] for date in sorted(new)])).last(MOST_LOADED)
    return state.changed(days=Days(replace(past, loaded=loaded), state.days.dropped)), outcomes


def _keeps_days(state: Checkpoint) -> bool:
    return state.profile.calendar is not None and interval_of(state) < LEAST_DAY


def _same_hours(before: Checkpoint, after: Checkpoint) -> bool:
    """Also refuses a calendar that is unknown."""
    old, new = (name and calendar(name) for name in (before.profile.calendar, after.profile.calendar))
    return bool(old and new and np.array_equal(old.opens, new.opens) and np.array_equal(old.closes, new.closes))


def _is_midnight(state: Checkpoint, bar: Bar) -> bool:
    zone = ZoneInfo(calendar(state.profile.calendar or "").zone)
    return time.min in (bar.time.time(), bar.time.astimezone(zone).time())


def _table(state: Checkpoint, bars: Series, last: Floats | None) -> Series:
    """`last` is the wide row before these bars. Bars that came again after they were dropped have counted before."""
    dropped = state.days.dropped
    again = 0 if dropped is None else int(bars[:, TIME].searchsorted(dropped[TIME], "right"))
    last = dropped if last is None else last
    days = calendar(state.profile.calendar or "")
    figures = _figures(bars[again:], _UNKNOWN if last is None else last[COLUMNS:].tolist(), days, state)
    return np.concatenate([bars, np.array([*[_UNKNOWN] * again, *figures]).reshape(-1, WIDE - COLUMNS)], axis=1)


def _figures(bars: Series, last: Sequence[float], days: Calendar, state: Checkpoint) -> Iterator[tuple[float, ...]]:
    """Gives the day's columns of each bar. One counts if any of it lies in regular hours."""
    day_open, high, low, day_close, volume, date, turnover = last[:7]
    interval, past, ends = interval_of(state), state.days.past, -inf
    to_close = moments.to_close(state)
    for bar_open, bar_high, bar_low, close, bar_volume, stamp in bars.tolist():
        start = stamp + (to_close - interval)
        if start >= ends:
            if (day := days.day_at(start)) is None:
                yield _UNKNOWN
                continue
            opens, closes, ends = days.opens.item(day), days.closes.item(day), days.ends.item(day)
            lunch, resumes = days.breaks[day].tolist()
            eve = days.dates.item(day - 1)
            official = past.loaded.at(eve) or (None if date == eve else past.built.at(eve))
            prev_close = official[CLOSE] if official else day_close if date == eve else nan
            # A session that was not being fed by the open cannot know what it has missed.
            watched = date >= eve
            if date != (date := days.dates.item(day)):
                day_open = high = low = day_close = volume = turnover = nan
        end = start + interval
        in_hours = (opens <= start or opens < end) and start < closes and not (lunch <= start < resumes >= end)
        if in_hours:
            if isnan(day_close) and (watched or start <= opens):
                day_open, high, low, volume, turnover = bar_open, -inf, inf, 0.0, 0.0
            high = high if bar_high <= high or isnan(high) else bar_high
            low = low if bar_low >= low or isnan(low) else bar_low
            typical = (bar_high + bar_low + close) / 3
            turnover += (close if isnan(typical) else typical) * bar_volume
            volume += bar_volume
            day_close = close
        watched = True
        minutes = (end - opens) / 60 if in_hours or start >= opens else nan
        yield (
            day_open,
            high,
            low,
            day_close,
            volume,
            date,
            turnover,
            prev_close,
            end >= closes,
            minutes,
            in_hours,
            minutes,
        )


def _noted(days: Days, table: Series, since: float) -> Past:
    """Notes the daily bar and the volumes of each day in the table, from a date on."""
    past, dropped = days.past, days.dropped
    table = table if dropped is None else np.concatenate([dropped[None], table])
    if not len(table := table[table[:, DATE] >= since]):
        return past
    since, traded = table[0, DATE], table[table[:, IN_HOURS] == 1]
    lasts = table[np.append(table[1:, DATE] != table[:-1, DATE], True) & ~np.isnan(table[:, DAY_CLOSE])]
    built = _merged(past.built.without(past.built.times > since), lasts[:, DAY_OPEN : DATE + 1])
    volumes = {date: each for date, each in past.volumes.items() if date <= since}
    for rows in np.split(traded, np.flatnonzero(np.diff(traded[:, DATE])) + 1):
        if len(rows) and not isnan(rows[-1, DAY_VOLUME]):
            date, minutes = float(rows[0, DATE]), np.ceil(rows[:, ELAPSED])
            closing = np.append(minutes[1:] != minutes[:-1], True)
            new = np.rec.fromarrays([minutes[closing], rows[closing, DAY_VOLUME]], VOLUMES)
            old = past.volumes.get(date, new[:0])
            kept = old[old["minute"] < minutes[0]] if dropped is not None and dropped[DATE] == date else old[:0]
            noted = np.concatenate([kept, new]).view(VOLUMES, np.ndarray)
            volumes[date] = old if len(old) and old.tobytes() == noted.tobytes() else noted
    return Past(built, past.loaded, volumes)


def _merged(held: Rows, new: Series) -> Rows:
    """The first new day may have been seen only in part, and keeps what was known of it."""
    if len(new) and (known := held.at(new[0, TIME])):
        new = np.concatenate([np.where(np.isnan(new[:1]), known, new[:1]), new[1:]])
    return held.merged(np.ascontiguousarray(new))


def _mean_volumes(past: Past, date: float, count: int) -> Floats:
    if (found := past.remembered.get((date, count))) is None:
        earlier = [past.volumes[each] for each in sorted(past.volumes) if each < date][-count:]
        by_minute = (np.append(0, each["volume"])[each["minute"].searchsorted(_MINUTES, "right")] for each in earlier)
        found = np.mean(list(by_minute), axis=0) if len(earlier) == count else np.full(len(_MINUTES), nan)
        if len(past.remembered) > VOLUMES_KEPT:
            past.remembered.clear()
        past.remembered[date, count] = found
    return np.asarray(found)
