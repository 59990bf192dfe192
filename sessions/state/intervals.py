"""Keeps bars of one length in a session, where a feed sends several and says which each is."""

from collections.abc import Iterable, Sequence

import numpy as np

from headstart.schemas.errors import MAX_PROBLEMS_NAMED
from headstart.schemas.profile import DAY_SECONDS
from headstart.schemas.records import Bar, Record
from headstart.sessions.state import days, moments
from headstart.sessions.state.bars import Bars
from headstart.sessions.state.checkpoint import Checkpoint

# Months differ in length by less.
ALIKE = 1.2
# With more bars than this a session's length is settled, so a stray bar cannot cost it its history.
FEW_BARS = 3


def set_apart(state: Checkpoint, records: Sequence[Record], now: float) -> tuple[Checkpoint, dict[int, str]]:
    """Gives the outcomes of the bars of another length, by their places. Daily ones are kept beside the feed."""
    if not (stated := _stated(records)):
        return state, {}
    if not (state.profile.interval_s or state.trading):
        state = _with_length(state, stated.values(), now)
    length = _length_of(state)
    outcomes = {place: "skipped" for place, (_, seconds) in stated.items() if not _alike(seconds, length)}
    if daily := [place for place in outcomes if _goes_beside(state, stated[place][1], length)]:
        state, loaded = days.load(state, [records[place] for place in daily], now)
        outcomes.update(zip(daily, loaded, strict=True))
    return state, outcomes


def why_skipped(state: Checkpoint, records: Sequence[Record]) -> list[str]:
    """Names the lengths that were skipped. `state` has taken the records."""
    length = _length_of(state)
    others = {seconds for _, seconds in _stated(records).values() if length and not _alike(seconds, length)}
    return [
        f"bars of {seconds:,} s were skipped, as this session's are of {length:,.0f} s: send them to another session"
        for seconds in sorted(others)[:MAX_PROBLEMS_NAMED]
        if not _goes_beside(state, seconds, length)
    ]


def _stated(records: Sequence[Record]) -> dict[int, tuple[float, int]]:
    """Gives the time and length of each bar that states one, by its place."""
    return {
        place: (each.time.timestamp(), seconds)
        for place, each in enumerate(records)
        if type(each) is Bar and each.interval and (seconds := each.interval_s)
    }


def _length_of(state: Checkpoint) -> float:
    if state.profile.interval_s or state.trading:
        return moments.interval_of(state)
    stated = state.stated_interval
    if len(state.bars) < 2 or (stated and stated < 2 * state.bars.step):
        return stated or 0
    # Bars that state no length may be closer together than those that do. One at an odd time proves nothing.
    steps, counts = np.unique(np.diff(state.bars.times), return_counts=True)
    usual = float(steps[counts.argmax()])
    return stated if stated and stated < 2 * usual else usual


def _with_length(state: Checkpoint, offered: Iterable[tuple[float, int]], now: float) -> Checkpoint:
    """Takes the first length. Its first few bars make way for shorter ones, or for longer ones once they have stopped.

    It goes bar by bar, so a rebuild from Kafka chooses as the live session did.
    """
    count = len(state.bars)
    length = held = _length_of(state) if count else 0
    newest = float(state.bars.times[-1]) if count else 0
    for time, seconds in offered:
        if _alike(seconds, length):
            length, count, newest = seconds, count + 1, max(newest, time)
            continue
        stopped = time > newest + FEW_BARS * seconds and not _goes_beside(state, seconds, length)
        makes_way = count <= FEW_BARS and (seconds < length or stopped)
        if not length or makes_way or _goes_beside(state, length, seconds):
            length, count, newest = seconds, 1, time
    if held and not _alike(length, held) and (state.stated_interval or len(state.bars) > FEW_BARS):
        daily = list(state.bars) if _goes_beside(state, held, length) else []
        state = state.changed(bars=Bars(first=state.bars.end), records=0, settled=0)
        state = days.load(state, daily, now)[0] if daily else state
    return state.changed(stated_interval=length)


def _alike(seconds: float, length: float) -> bool:
    return seconds / ALIKE < length < seconds * ALIKE


def _goes_beside(state: Checkpoint, seconds: float, length: float) -> bool:
    return bool(state.profile.calendar) and _alike(seconds, DAY_SECONDS) and length * ALIKE <= DAY_SECONDS
