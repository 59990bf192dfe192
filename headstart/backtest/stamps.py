"""Works out, for the returns, when each bar of the files opened, and which headlines have only their day."""

from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta, tzinfo

import numpy as np

from headstart.ingest.files.table import BAR, HEADLINE, Table
from headstart.schemas.profile import DAY_SECONDS as DAY
from headstart.sessions.expressions.series import Floats, time_of
from headstart.sessions.state.calendars import Calendar, calendar
from headstart.sessions.state.stamps import (
    FRIDAY,
    HOUR,
    LEAST_DAY,
    LEAST_MONTH,
    LEAST_WEEK,
    MINUTE,
    SATURDAY,
    SUNDAY,
    THURSDAY,
    into_month,
    lag_of,
    weekdays,
)

# Of daily bars with no offset, these times of day are opens: on a local clock, and New York's in UTC.
OPENS = [hours * HOUR for hours in (9, 9.25, 9.5, 13.5, 14.5)]
# And up to this, they are the midnights of America's east.
LAST_MIDNIGHT = 5 * HOUR
# Currencies and futures end a day then, and begin the next at once.
ROLL = 17 * HOUR


@dataclass
class Stamps:
    zone: tzinfo
    calendar: str | None
    to_date: dict[str, float] = field(default_factory=dict)
    """By symbol with bars of a day or more: about what takes a bar's start to its first day's midnight in UTC."""
    days: dict[float, float] = field(default_factory=dict)
    """For each time of a headline that is only a day: that day's midnight in UTC."""
    moved: dict[str, tuple[Floats, Floats]] = field(default_factory=dict)
    """By symbol whose bars were stamped at their end: those stamps, and their starts."""

    def note(self, table: Table) -> None:
        """Takes the files' records, before they are run."""
        hours = calendar(self.calendar) if self.calendar else None
        seconds = table.times / 1e6
        offsets = np.nan_to_num(table.figures.get("offset", np.zeros(len(table))))
        midnights: dict[float, float] = {}
        for rows in table.by_symbol(table.kinds == BAR):
            symbol, times = table.symbols[table.series[rows[0]]], seconds[rows]
            if not len(steps := np.diff(np.unique(times))):
                continue
            if steps.min() < LEAST_DAY:
                lag = lag_of(np.unique(times), length := float(steps.min()), self.calendar)
                starts = times if lag is None else times + lag - length
            else:
                starts, dates = _daily_starts(times, offsets[rows], float(np.median(steps)), hours)
                self.to_date[symbol] = float(np.median(dates - starts))
                at_midnight = (starts == times) & (times % (HOUR / 2) == 0)
                at_midnight &= ~np.isin((times + offsets[rows]) % DAY, OPENS)
                midnights.update(zip(times[at_midnight].tolist(), dates[at_midnight].tolist(), strict=True))
            if (starts != times).any():
                self.moved[symbol] = times, starts
        news = table.kinds == HEADLINE
        for time, offset in set(zip(seconds[news].tolist(), offsets[news].tolist(), strict=True)):
            local = time_of(time).astimezone(self.zone).utcoffset() or timedelta()
            walls = time + offset, time + local.total_seconds(), time
            if (day := next((wall for wall in walls if not wall % DAY), midnights.get(time))) is not None:
                self.days[time] = day

    def starts(self, symbol: str, times: Floats) -> Floats:
        """Gives the starts of a symbol's bars, by their times in the files."""
        return np.interp(times, *self.moved[symbol]) if symbol in self.moved else times

    def opening_times(self, symbol: str, starts: Floats) -> Floats:
        """Gives when each bar's open was traded. Without a calendar, that may have been right at its start."""
        if (dates := self.dates(symbol, starts)) is None or not self.calendar:
            return starts
        days = calendar(self.calendar)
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


def _daily_starts(times: Floats, offsets: Floats, length: float, hours: Calendar | None) -> tuple[Floats, Floats]:
    """Gives each bar's start, and its first day. A doubtful stamp is taken for an end, which cannot look ahead."""
    clock = (times + offsets) % DAY
    dates = times + offsets - clock
    usual, seen = float(np.median(clock)), set(weekdays(dates).tolist())
    on_the_minute = not 0 < usual % MINUTE < MINUTE - 1
    starts = times
    if hours and np.isin(times, hours.opens).mean() > 0.5:
        return starts, hours.dates[np.minimum(hours.opens.searchsorted(times), len(hours.dates) - 1)]
    if usual >= DAY - MINUTE or (hours and np.isin(times, hours.closes).mean() > 0.5):
        starts = times - clock
    elif usual >= 11 * HOUR and length < LEAST_WEEK and SUNDAY in seen and FRIDAY not in seen:
        # A midnight east of UTC, or the evening on which a day that never pauses begins.
        dates = dates + DAY
    elif on_the_minute and (usual >= 12 * HOUR if offsets.any() else usual > LAST_MIDNIGHT and usual not in OPENS):
        never_shuts = length < LEAST_WEEK and (usual == ROLL or {SATURDAY, SUNDAY} <= seen)
        starts, dates = (times - DAY, dates - DAY) if never_shuts else (times - clock, dates)
    if length >= LEAST_MONTH:
        if np.median(into_month(dates)) < LEAST_MONTH:
            return starts, dates
        first_days = (within := dates - length + DAY * 15) - into_month(within)
    elif length >= LEAST_WEEK and np.median(weekdays(dates)) >= THURSDAY:
        first_days = dates - weekdays(dates) * DAY
    else:
        return starts, dates
    return first_days - offsets, first_days
