"""Which bars the model sees.

Bars are numbered from 0 in the order of their times. The window starts at a number that depends only on
the session's id, profile and count of records, so batch boundaries and restarts cannot move it.
"""

import zlib
from collections.abc import Sequence
from datetime import datetime, timedelta
from itertools import pairwise

import numpy as np

from headstart.schemas.profile import MAX_BARS, Profile
from headstart.schemas.records import Bar, Headline
from headstart.sessions.state import stamps
from headstart.sessions.state.bars import Rows
from headstart.sessions.state.checkpoint import Checkpoint, TradeKeys
from headstart.sessions.state.earlier_days import Days
from headstart.sessions.state.fired import Fired

MIN_TREND_BARS = 2
_NO_EDGES = Rows()


def longest(profile: Profile) -> int:
    return profile.window + profile.hop - 1


def retained(profile: Profile) -> int:
    """Enough bars to fill the longest window after the deepest rollback."""
    return longest(profile) + profile.max_rollback


def visible_count(session_id: str, profile: Profile, records: int) -> int:
    """A full window has at least `window` bars. The phase keeps symbols that tick together from hopping together."""
    phase = zlib.crc32(session_id.encode()) % profile.hop
    return min(records, profile.window + (records - profile.window - phase) % profile.hop)


def visible(state: Checkpoint) -> tuple[Bar, ...]:
    return state.bars[-visible_count(state.id, state.profile, state.records) :]


def headlines_beside(bars: Sequence[Bar], state: Checkpoint) -> tuple[Headline, ...]:
    """Gives the headlines that the model sees with these bars. Until the window is full, none is too old."""
    since = bars[0].time if bars and state.records >= state.profile.window else None
    newest = state.stories[max(0, len(state.stories) - state.profile.headlines.count) :]
    return shown([story.headline for story in newest], since, state.profile) if newest else ()


def after_next_hop(state: Checkpoint, within: int = MAX_BARS) -> tuple[Bar, ...]:
    """Gives the bars already held that the window will start with after its next hop, if that is within so many."""
    profile = state.profile
    now = visible_count(state.id, profile, state.records)
    if now < profile.window:
        return ()
    to_come = next(
        ahead
        for ahead in range(1, profile.hop + 1)
        if visible_count(state.id, profile, state.records + ahead) < now + ahead
    )
    return state.bars[-(profile.window - to_come) :] if to_come < profile.window and to_come <= within else ()


def alone(state: Checkpoint) -> Checkpoint:
    """Gives the session with no more of its timeline than the model sees."""
    bars, stories = state.bars.last(longest(state.profile)), state.stories[-max(1, state.profile.headlines.count) :]
    return state.changed(
        bars=bars, stories=stories, edges=_NO_EDGES, trade_keys=TradeKeys(), fired=Fired(), days=Days()
    )


def interval_of(bars: Sequence[Bar], profile: Profile) -> timedelta:
    """The profile's, or else the smallest step from one bar to the next."""
    if profile.interval_s:
        return timedelta(seconds=profile.interval_s)
    return min((later.time - earlier.time for earlier, later in pairwise(bars)), default=timedelta())


def merged(bars: Sequence[Bar], headlines: Sequence[Headline], profile: Profile) -> list[Bar | Headline]:
    if not headlines:
        return list(bars)
    interval, origin = interval_of(bars, profile), headlines[0].time
    lag = stamps.lag_of(np.array([bar.time.timestamp() for bar in bars]), interval.total_seconds(), profile.calendar)
    to_close = interval if lag is None else timedelta(seconds=lag)

    def known_at(record: Bar | Headline) -> timedelta:
        return record.time - origin + (to_close if isinstance(record, Bar) else timedelta())

    records: list[Bar | Headline] = [*bars, *headlines]
    return sorted(records, key=known_at)


def shown(headlines: Sequence[Headline], since: datetime | None, profile: Profile) -> tuple[Headline, ...]:
    """The newest few, of those no older than the window's first bar."""
    recent = [headline for headline in headlines if since is None or headline.time >= since]
    return tuple(recent[max(0, len(recent) - profile.headlines.count) :])
