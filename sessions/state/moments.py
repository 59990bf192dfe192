"""The moments of a timeline: each bar's close, and each story's time. A bar comes before a story of its instant."""

from math import inf
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from headstart.sessions.expressions.series import Floats, Ints
from headstart.sessions.state import stories, trades
from headstart.sessions.state.checkpoint import Checkpoint
from headstart.sessions.state.stories import Place

START: Place = -1e18, -1
END: Place = inf, -1


class Moments(NamedTuple):
    """For each moment: its time, how many bars and stories there were by then, and whether it is a story's."""

    seconds: Floats
    bars: Ints
    stories: Ints
    by_story: NDArray[np.bool_]

    def cut(self, part: slice) -> Self:
        return type(self)(self.seconds[part], self.bars[part], self.stories[part], self.by_story[part])


def interval_of(state: Checkpoint) -> float:
    """Gives a bar's length in seconds, or 0 while that is not known."""
    if state.profile.interval_s or state.trading:
        return trades.interval_of(state.profile).total_seconds()
    return state.bars.step


def to_close(state: Checkpoint) -> float:
    """Gives the seconds from a bar's time to its close."""
    return interval_of(state) if state.stamp_lag is None else state.stamp_lag


def close_of(state: Checkpoint, index: int) -> Place:
    return float(state.bars.times[index]) + to_close(state), -1


def newest(state: Checkpoint) -> Place:
    return _last(state, len(state.bars), len(state.stories))


def _last(state: Checkpoint, bars: int, told: int) -> Place:
    """Gives the last moment of so many bars and stories."""
    return max(close_of(state, bars - 1) if bars else START, state.stories[told - 1].place if told else START)


def bars_before(state: Checkpoint, place: Place) -> int:
    closes = state.bars.times + to_close(state)
    return int(closes.searchsorted(place[0], "left" if place[1] < 0 else "right"))


def of_bars(state: Checkpoint, start: int, stop: int) -> Moments:
    """Gives the moments of those bars alone. The first stands for the time before them."""
    count = stop - start + 1
    seconds = np.concatenate([[-inf], state.bars.times[start:stop] + to_close(state)])
    return Moments(seconds, np.arange(start, stop + 1), np.zeros(count, np.int64), np.zeros(count, bool))


def between(state: Checkpoint, since: Place, until: Place) -> Moments:
    """Gives the moments from `since` on and before `until`, after the one before them or else the start of time."""
    bars = of_bars(state, bars_before(state, since), bars_before(state, until))
    first = stories.index_at(state.stories, since)
    told = [story.seconds for story in state.stories[first : stories.index_at(state.stories, until)]]
    seconds = np.concatenate([bars.seconds, told])
    order = seconds.argsort(kind="stable")
    by_story = order >= len(bars.seconds)
    counted = by_story.cumsum()
    found = Moments(seconds[order], bars.bars[0] + np.arange(len(order)) - counted, first + counted, by_story)
    found.seconds[0], number = _last(state, int(bars.bars[0]), first)
    found.by_story[0] = number >= 0
    return found


def first_changed(before: Checkpoint, after: Checkpoint, same_bars: int, same_stories: int) -> Place | None:
    """Finds the first moment that a change bears on. The two share so many of their first bars and stories."""
    places = [state.stories[same_stories].place for state in (before, after) if same_stories < len(state.stories)]
    times = [float(state.bars.times[same_bars]) for state in (before, after) if same_bars < len(state.bars)]
    if times:
        places.append((min(times) + to_close(after), -1))
    if after.stories and len(before.bars) and len(after.bars) and to_close(before) != to_close(after):
        # Every close has moved, perhaps past a story.
        places.append((after.stories[0].seconds, -1))
    return min(places, default=None)
