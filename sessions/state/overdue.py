"""When a session's next bar is overdue. That follows from its timeline, and only those who read it look at a clock."""

from datetime import datetime

from headstart.schemas.profile import DAY_SECONDS
from headstart.sessions.expressions.series import time_of
from headstart.sessions.state import days, moments
from headstart.sessions.state.calendars import calendar
from headstart.sessions.state.checkpoint import Checkpoint

# A thinly traded symbol has minutes with no bar, and vendors publish a day's bar in the evening.
GRACE_SECONDS, DAILY_GRACE_SECONDS = 300, 8 * 3600


def due_of(state: Checkpoint) -> datetime | None:
    """Gives the close of the next bar in regular hours, and the grace. Without a calendar, any pause may be a night."""
    profile = state.profile
    if (
        not profile.calendar
        or not len(state.bars)
        or not 0 < (interval := moments.interval_of(state)) <= days.LONGEST_DAY
    ):
        return None
    hours, newest, daily = calendar(profile.calendar), float(state.bars.times[-1]), days.is_daily(state)
    closed = newest + moments.to_close(state)
    if daily:
        # The bar is stamped with its date, or with some time of its day.
        own = int(hours.dates.searchsorted(newest, "right")) - 1 if not newest % DAY_SECONDS else hours.day_at(newest)
        day = len(hours.closes) if own is None else own + 1
    else:
        day = int(hours.closes.searchsorted(closed, "right"))
    if not 0 < day < len(hours.closes):
        return None
    start, (lunch, resumes) = max(closed, hours.opens.item(day)), hours.breaks[day].tolist()
    close = hours.closes.item(day) if daily else (resumes if lunch <= start < resumes else start) + interval
    grace = profile.overdue_after_s or (DAILY_GRACE_SECONDS if daily else GRACE_SECONDS)
    return time_of(close + profile.lateness_s + grace)
