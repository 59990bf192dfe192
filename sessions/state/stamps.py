"""Tells from bars' times alone whether a feed stamps them at their end. The times stay as they were sent."""

import numpy as np

from headstart.schemas.profile import DAY_SECONDS
from headstart.sessions.expressions.series import Floats
from headstart.sessions.state.calendars import calendar

MINUTE, HOUR = 60, 3600
# A change of clocks shortens a day, and a holiday a week or a month.
LEAST_DAY, LEAST_WEEK, LEAST_MONTH = 20 * HOUR, 4 * DAY_SECONDS, 20 * DAY_SECONDS
THURSDAY, FRIDAY, SATURDAY, SUNDAY = 3, 4, 5, 6
LEAST_NIGHT = 4 * HOUR
# No large exchange opens later in UTC, and none closes earlier on its own clock.
AFTERNOON = 15 * HOUR


def lag_of(times: Floats, interval: float, calendar_name: str | None) -> float | None:
    """Gives the seconds from a bar's time to its close, or None unless the times show that they are ends."""
    if interval < MINUTE or not len(times):
        return None
    if times.item(-1) % MINUTE >= MINUTE - 1 and (seconds := times % MINUTE).min() >= MINUTE - 1:
        return float(MINUTE - seconds.max())
    if interval < LEAST_DAY:
        return 0.0 if end_with_the_day(times, interval, calendar_name) else None
    if calendar_name and _mostly_among(times, calendar(calendar_name).opens) and interval < LEAST_WEEK:
        return None
    at_close = bool(calendar_name) and _mostly_among(times, calendar(calendar_name or "").closes)
    at_close = at_close or bool((times % DAY_SECONDS).min() >= AFTERNOON and not (times % (5 * MINUTE)).any())
    if interval < LEAST_WEEK:
        # A Sunday among them shows an eastern midnight, or the evening on which a day of trading begins.
        return 0.0 if at_close and SUNDAY not in weekdays(times) else None
    if interval < LEAST_MONTH:
        ended = np.isin(weekdays(times), (THURSDAY, FRIDAY)).mean() > 0.5
    else:
        ended = np.median(into_month(times)) >= LEAST_MONTH
    return (0.0 if at_close else float(DAY_SECONDS)) if ended else None


def end_with_the_day(times: Floats, interval: float, calendar_name: str | None) -> bool:
    """Says whether a day's bars run from one bar after the open up to the close itself."""
    nights = np.flatnonzero(times[1:] - times[:-1] > max(LEAST_NIGHT, interval))
    if not calendar_name:
        half_hour = 30 * MINUTE
        if not len(nights) or (times[nights] % half_hour).all():
            return False
        opened = times[np.append(0, nights + 1)] % half_hour == interval
        return bool(opened.sum() > 1 and (opened[1:] & (times[nights] % half_hour == 0)).mean() > 0.5)
    days = calendar(calendar_name)
    lasts, firsts = (times[nights], times[nights + 1]) if len(nights) else (times[-1:], times[:1])
    return _mostly_among(firsts - interval, days.opens) and _mostly_among(lasts, days.closes)


def weekdays(times: Floats) -> Floats:
    """Monday is 0."""
    return (times // DAY_SECONDS + THURSDAY) % 7


def into_month(times: Floats) -> Floats:
    """Gives the seconds since each time's month began."""
    months: Floats = times.astype("datetime64[s]").astype("datetime64[M]").astype("datetime64[s]").astype(float)
    return times - months


def _mostly_among(times: Floats, ordered: Floats) -> bool:
    return bool(2 * np.count_nonzero(ordered[ordered.searchsorted(times, "right") - 1] == times) > len(times))
