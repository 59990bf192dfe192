"""Keeps bars of one length in a session, where a feed sends several and says which each is."""

from collections.abc import Sequence

from headstart.schemas.profile import DAY_SECONDS
from headstart.schemas.records import Bar, Record
from headstart.sessions.state import days, moments
from headstart.sessions.state.bars import Bars
from headstart.sessions.state.checkpoint import Checkpoint

# Months differ in length by less.
ALIKE = 1.2


def set_apart(state: Checkpoint, records: Sequence[Record], now: float) -> tuple[Checkpoint, dict[int, str]]:
    """Gives the outcomes of the bars of another length, by their places. Daily ones are kept beside the feed.

    A session's length is its profile's, or else the shortest, as in a file.
    """
    stated = {
        place: seconds
        for place, each in enumerate(records)
        if type(each) is Bar and each.interval and (seconds := each.interval_s)
    }
    if not stated:
        return state, {}
    if state.profile.interval_s or state.trading:
        length = moments.interval_of(state)
    else:
        state, length = _with_shortest(state, min(stated.values()), now)
    outcomes = {place: "skipped" for place, seconds in stated.items() if not 1 / ALIKE < seconds / length < ALIKE}
    daily = [place for place in outcomes if stated[place] == DAY_SECONDS > length]
    if daily and state.profile.calendar:
        state, loaded = days.load(state, [records[place] for place in daily], now)
        outcomes.update(zip(daily, loaded, strict=True))
    return state, outcomes


def _with_shortest(state: Checkpoint, offered: float, now: float) -> tuple[Checkpoint, float]:
    """Longer bars that came first make way, so that the order of arrival does not matter."""
    step, held = state.bars.step, state.stated_interval if len(state.bars) else None
    if 0 < 2 * step <= min(offered, held or offered):
        return state, step
    if held and offered < held:
        longer = list(state.bars) if held == DAY_SECONDS and state.profile.calendar else []
        state = state.changed(bars=Bars(first=state.bars.end), records=0, settled=0)
        state = days.load(state, longer, now)[0] if longer else state
    length = min(offered, held or offered)
    return state.changed(stated_interval=length), length
