"""Works out what the files' times stand for: a bar's start or its end, and a headline's instant or only its day."""

from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta, tzinfo

import numpy as np

from headstart.ingest.files.table import BAR, HEADLINE, Table
from headstart.sessions.expressions.series import Floats, time_of
from headstart.sessions.state.calendars import Calendar

MINUTE, HOUR, DAY = 60, 3600, 86_400
# A change of clocks shortens a day, and a holiday a week or a month.
LEAST_DAY, LEAST_WEEK, LEAST_MONTH = 20 * HOUR, 4 * DAY, 20 * DAY
THURSDAY, FRIDAY, SATURDAY, SUNDAY = 3, 4, 5, 6
# Of daily bars with no offset, these times of day are opens: on a local clock, and New York's in UTC.
OPENS = [hours * HOUR for hours in (9, 9.25, 9.5, 13.5, 14.5)]
# And up to this, they are the midnights of America's east.
LAST_MIDNIGHT = 5 * HOUR
# Currencies and futures end a day then, and begin the next at once.
ROLL = 17 * HOUR


@dataclass
class Stamps:
    zone: tzinfo
    calendar: Calendar | None
    to_date: dict[str, float] = field(default_factory=dict)
    """By symbol with bars of a day or more: about what takes a bar's start to its first day's midnight in UTC."""
    days: dict[float, float] = field(default_factory=dict)
    """For each time of a headline that is only a day: that day's midnight in UTC."""
    moved: dict[str, tuple[Floats, Floats]] = field(default_factory=dict)
    """By symbol whose bars were stamped at their end: those stamps, and their starts."""

    def restamp(self, table: Table) -> None:
        """Gives each bar its start as its time, as the core expects, and notes the rest."""
        seconds = table.times / 1e6
        offsets = np.nan_to_num(table.figures.get("offset", np.zeros(len(table))))
        midnights: dict[float, float] = {}
        for rows in table.by_symbol(table.kinds == BAR):
            symbol, times = table.symbols[table.series[rows[0]]], seconds[rows]
            if not len(steps := np.diff(np.unique(times))):
                continue
            if steps.min() < LEAST_DAY:
                starts = _intraday_starts(times, float(steps.min()), self.calendar)
            else:
                starts, dates = _daily_starts(times, offsets[rows], float(np.median(steps)), self.calendar)
                self.to_date[symbol] = float(np.median(dates - starts))
                at_midnight = (starts == times) & (times % (HOUR / 2) == 0)
                at_midnight &= ~np.isin((times + offsets[rows]) % DAY, OPENS)
                midnights.update(zip(times[at_midnight].tolist(), dates[at_midnight].tolist(), strict=True))
            if (starts != times).any():
                self.moved[symbol] = times, starts
                table.times[rows] = np.rint(starts * 1e6)
        news = table.kinds == HEADLINE
        for time, offset in set(zip(seconds[news].tolist(), offsets[news].tolist(), strict=True)):
            local = time_of(time).astimezone(self.zone).utcoffset() or timedelta()
            walls = time + offset, time + local.total_seconds(), time
            if (day := next((wall for wall in walls if not wall % DAY), midnights.get(time))) is not None:
                self.days[time] = day

    def start_of(self, symbol: str, stamp: datetime) -> datetime:
        """Finds the time that a bar of the files has now."""
        if symbol not in self.moved:
            return stamp
        stamps, starts = self.moved[symbol]
        return time_of(starts[min(int(np.searchsorted(stamps, stamp.timestamp() - 1e-6)), len(starts) - 1)])

    def opening_times(self, symbol: str, starts: Floats) -> Floats:
        """Gives when each bar's open was traded. Without a calendar, that may have been right at its start."""
        if (dates := self.dates(symbol, starts)) is None or not (days := self.calendar):
            return starts
        first = np.minimum(days.dates.searchsorted(dates), len(days.dates) - 1)
        lengths = np.diff(dates, append=dates[-1:] + DAY)
        within = (days.dates[0] <= dates) & (dates <= days.dates[first]) & (days.dates[first] < dates + lengths)
        return np.maximum.accumulate(np.where(within, days.opens[first], starts))

    def dates(self, symbol: str, starts: Floats) -> Floats | None:
        """Gives each bar's first day, unless the bars are shorter than that."""
        return np.rint((starts + self.to_date[symbol]) / DAY) * DAY if symbol in self.to_date else None

    def end_of_day(self, time: float) -> float:
        """Gives the time by which a headline that has only its day was surely out."""
        following = datetime.fromtimestamp(self.days[time] + DAY, UTC)
        return max(time + DAY, following.replace(tzinfo=self.zone).timestamp())


def _intraday_starts(times: Floats, length: float, calendar: Calendar | None) -> Floats:
    """Bars end on the last instant of a minute, or run from just after an open up to a close."""
    if length >= MINUTE and (times % MINUTE >= MINUTE - 1).all():
        ends: Floats = np.ceil(times / MINUTE) * MINUTE
        return ends - round(length)
    gaps = np.flatnonzero(np.diff(times) > max(4 * HOUR, length))
    firsts, lasts = times[np.append(0, gaps + 1)], times[np.append(gaps, -1)]
    if calendar:
        ended = np.isin(firsts - length, calendar.opens) & np.isin(lasts, calendar.closes)
    else:
        half_hour = 30 * MINUTE
        ended = (firsts % half_hour == length) & (lasts % half_hour == 0) & bool(len(gaps))
    return times - length if ended.mean() > 0.5 else times


def _daily_starts(times: Floats, offsets: Floats, length: float, calendar: Calendar | None) -> tuple[Floats, Floats]:
    """Gives each bar's start, and its first day. A doubtful stamp is taken for an end, which cannot look ahead."""
    clock = (times + offsets) % DAY
    dates = times + offsets - clock
    usual, weekdays = float(np.median(clock)), set(_weekdays(dates).tolist())
    on_the_minute = not 0 < usual % MINUTE < MINUTE - 1
    starts = times
    if calendar and np.isin(times, calendar.opens).mean() > 0.5:
        return starts, calendar.dates[np.minimum(calendar.opens.searchsorted(times), len(calendar.dates) - 1)]
    if usual >= DAY - MINUTE or (calendar and np.isin(times, calendar.closes).mean() > 0.5):
        starts = times - clock
    elif usual >= 11 * HOUR and length < LEAST_WEEK and SUNDAY in weekdays and FRIDAY not in weekdays:
        # A midnight east of UTC, or the evening on which a day that never pauses begins.
        dates = dates + DAY
    elif on_the_minute and (usual >= 12 * HOUR if offsets.any() else usual > LAST_MIDNIGHT and usual not in OPENS):
        never_shuts = length < LEAST_WEEK and (usual == ROLL or {SATURDAY, SUNDAY} <= weekdays)
        starts, dates = (times - DAY, dates - DAY) if never_shuts else (times - clock, dates)
    if length >= LEAST_MONTH:
        days = dates.astype("datetime64[s]")
        if np.median((days - days.astype("datetime64[M]")).astype(float)) < LEAST_MONTH:
            return starts, dates
        months = (dates - length + DAY * 15).astype("datetime64[s]").astype("datetime64[M]")
        first_days = months.astype("datetime64[s]").astype(float)
    elif length >= LEAST_WEEK and np.median(_weekdays(dates)) >= THURSDAY:
        first_days = dates - _weekdays(dates) * DAY
    else:
        return starts, dates
    return first_days - offsets, first_days


def _weekdays(dates: Floats) -> Floats:
    """Monday is 0."""
    return (dates // DAY + THURSDAY) % 7
