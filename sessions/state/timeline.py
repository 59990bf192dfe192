"""Where headlines stand among bars: after every bar that had closed by then, and before every other."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from itertools import pairwise

from headstart.schemas.profile import Profile
from headstart.schemas.records import Bar, Headline


def interval_of(bars: Sequence[Bar], profile: Profile) -> timedelta:
    """The profile's, or else the smallest step from one bar to the next."""
    if profile.interval_s:
        return timedelta(seconds=profile.interval_s)
    return min((later.time - earlier.time for earlier, later in pairwise(bars)), default=timedelta())


def merged(bars: Sequence[Bar], headlines: Sequence[Headline], profile: Profile) -> list[Bar | Headline]:
    if not headlines:
        return list(bars)
    interval, origin = interval_of(bars, profile), headlines[0].time

    def known_at(record: Bar | Headline) -> timedelta:
        return record.time - origin + (interval if isinstance(record, Bar) else timedelta())

    records: list[Bar | Headline] = [*bars, *headlines]
    return sorted(records, key=known_at)


def shown(headlines: Sequence[Headline], since: datetime | None, profile: Profile) -> tuple[Headline, ...]:
    """The newest few, of those no older than the window's first bar."""
    recent = [headline for headline in headlines if since is None or headline.time >= since]
    return tuple(recent[max(0, len(recent) - profile.headlines.count) :])
