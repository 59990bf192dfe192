"""An exchange's trading days, from exchange_calendars: with holidays, half days, lunch breaks and changes of clocks."""

import threading
from datetime import date
from typing import NamedTuple

import numpy as np

from headstart.schemas.errors import InvalidInput
from headstart.schemas.profile import DAY_SECONDS
from headstart.sessions.expressions.series import Floats

FIRST_YEAR, LAST_YEAR = 1985, 2040


class Calendar(NamedTuple):
    """Each array has an entry for each trading day, in seconds since 1970."""

    zone: str
    dates: Floats
    """The day's date, as its midnight in UTC. A daily bar has this time."""
    opens: Floats
    closes: Floats
    breaks: Floats
    """When its lunch break starts and ends, as two columns. NaN if it has none."""
    ends: Floats
    """When its evening is over: at the exchange's midnight, or at the next open if that is earlier."""

    def day_at(self, seconds: float) -> int | None:
        """Finds the trading day of a time. A night, a weekend and a holiday lead up to the next one."""
        day = int(self.ends.searchsorted(seconds, "right"))
        return day if self.dates[0] - DAY_SECONDS <= seconds and day < len(self.ends) else None


_loaded: dict[str, Calendar] = {}
_loading = threading.Lock()


def is_loaded(name: str | None) -> bool:
    return name is None or name in _loaded


def calendar(name: str) -> Calendar:
    """The first call for a name takes about a second, so a server makes it on a thread. Raises `InvalidInput`."""
    if name not in _loaded:
        with _loading:
            _loaded[name] = _loaded.get(name) or _load(name)
    return _loaded[name]


def _load(name: str) -> Calendar:
    import exchange_calendars
    import pandas as pd

    known = {each.upper(): each for each in exchange_calendars.get_calendar_names()}
    if name.upper() not in known:
        raise InvalidInput(
            f"calendar: {name!r} is unknown: give 24/7, 24/5, or an exchange's code in exchange_calendars, "
            "such as XNYS, XLON or CMES"
        )
    kind = type(exchange_calendars.get_calendar(known[name.upper()], "2024-01-01", "2024-01-31"))
    first, last = pd.Timestamp(date(FIRST_YEAR, 1, 1)), pd.Timestamp(date(LAST_YEAR, 12, 31))
    found = kind(max(first, kind.bound_min() or first), min(last, kind.bound_max() or last))
    days = found.schedule

    def seconds(times: object) -> Floats:
        return np.array((pd.to_datetime(times, utc=True) - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(seconds=1), float)

    opens, closes = seconds(days["open"]), seconds(days["close"])
    midnights = (days.index + pd.Timedelta(days=1)).tz_localize(found.tz, ambiguous=True, nonexistent="shift_forward")
    ends = np.minimum(np.maximum(seconds(midnights), closes), np.append(opens[1:], np.inf))
    breaks = np.column_stack([seconds(days["break_start"]), seconds(days["break_end"])])
    return Calendar(str(found.tz), seconds(days.index), opens, closes, breaks, ends)
