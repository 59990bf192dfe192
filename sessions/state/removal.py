"""Takes records off a timeline: the newest in a rollback, or any that the session should never have taken."""

from datetime import datetime, timedelta
from itertools import accumulate
from math import inf

import numpy as np

from headstart.schemas.errors import RollbackTooDeep
from headstart.schemas.mutations import Removal
from headstart.schemas.sessions import OpenBar
from headstart.sessions.state import days, moments, repeats
from headstart.sessions.state.checkpoint import Checkpoint, TradeKeys
from headstart.sessions.state.trades import interval_of


def roll_back(state: Checkpoint, count: int) -> Checkpoint:
    """Drops the newest bars and stories, and any open bar."""
    by_story = moments.between(state, moments.START, moments.END).by_story[:0:-1][: state.profile.max_rollback]
    allowed = sum(bars <= state.records - state.settled for bars in accumulate((~by_story).tolist()))
    if count > allowed:
        raise RollbackTooDeep(
            f"records: at most {allowed} can be rolled back now (max_rollback is {state.profile.max_rollback})"
        )
    fewer_stories = int(by_story[:count].sum())
    fewer_bars = count - fewer_stories
    dropped = np.arange(len(state.bars)) >= len(state.bars) - fewer_bars
    if state.trading:
        since = [*state.bars.times[dropped][:1].tolist(), *(bar.time.timestamp() for bar in state.trading.open_bars)]
        state = _rewound(_without_keys(state, min(since, default=inf), inf), (), state.bars.times[~dropped])
    return _without_bars(state, dropped).changed(
        records=state.records - fewer_bars,
        stories=state.stories[: len(state.stories) - fewer_stories],
        story_count=state.story_count - fewer_stories,
    )


def remove(state: Checkpoint, removal: Removal) -> tuple[Checkpoint, int]:
    """Gives the session without those records, and how many bars, open bars and stories that took away."""
    since, until = _seconds(removal.time or removal.since, -inf), _seconds(removal.time or removal.until, inf)
    dropped = (since <= state.bars.times) & (state.bars.times <= until) & (removal.of in (None, "bars"))
    of_stories = removal.of in (None, "headlines")
    stories = tuple(story for story in state.stories if not (of_stories and since <= story.seconds <= until))
    fewer_bars, fewer_stories = int(dropped.sum()), len(state.stories) - len(stories)
    after, fewer_open = _remove_trades(state, removal, dropped)
    if fewer_bars:
        left = len(state.bars) - fewer_bars
        # A session with less than a window left starts again, as a new one does.
        records = left if left < state.profile.window else state.records - fewer_bars
        after = _without_bars(after, dropped).changed(records=records, settled=min(state.settled, records))
    if removal.of in (None, "bars"):
        after = after.changed(days=days.without(state.days, since, until))
    if fewer_stories:
        forgotten = state.forgotten if stories else None
        after = after.changed(stories=stories, story_count=state.story_count - fewer_stories, forgotten=forgotten)
    return after, fewer_bars + fewer_stories + fewer_open


def _without_bars(state: Checkpoint, dropped: np.ndarray) -> Checkpoint:
    edges = state.edges.without(np.isin(state.edges.times, state.bars.times[dropped]))
    return state.changed(bars=state.bars.without(dropped), edges=edges)


def _remove_trades(state: Checkpoint, removal: Removal, dropped: np.ndarray) -> tuple[Checkpoint, int]:
    """Trades are not kept apart, so their whole open bar goes."""
    if not (trading := state.trading):
        return state, 0

    def selected(bar: OpenBar) -> bool:
        return _selects(removal, "trades", bar.first_at, bar.last_at) or _selects(removal, "bars", bar.time, bar.time)

    kept = tuple(bar for bar in trading.open_bars if not selected(bar))
    gone = [*state.bars.times[dropped].tolist(), *(bar.time.timestamp() for bar in trading.open_bars if selected(bar))]
    if not gone:
        return state, 0
    state = _without_keys(state, min(gone), max(gone) + interval_of(state.profile).total_seconds())
    return _rewound(state, kept, state.bars.times[~dropped]), len(trading.open_bars) - len(kept)


def _rewound(state: Checkpoint, open_bars: tuple[OpenBar, ...], times: np.ndarray) -> Checkpoint:
    """Puts the watermark back to where the remaining bars put it."""
    assert state.trading
    marks = [bar.last_at - timedelta(seconds=state.profile.lateness_s) for bar in open_bars]
    if len(times) and (watermark := state.trading.watermark):
        ahead = times[-1] + interval_of(state.profile).total_seconds() - watermark.timestamp()
        marks.append(watermark + timedelta(seconds=min(0, float(ahead))))
    changed = {"open_bars": open_bars, "watermark": max(marks, default=None)}
    return state.changed(trading=state.trading.model_copy(update=changed))


def _without_keys(state: Checkpoint, since: float, until: float) -> Checkpoint:
    """Lets the trades of a span be sent again."""
    keys, first = state.trade_keys
    kept = tuple(key for key in keys if (seconds := repeats.time_of(key)) is not None and not since <= seconds < until)
    # Under new numbers, so that all of them are stored again.
    return state if kept == keys else state.changed(trade_keys=TradeKeys(kept, first + len(keys)))


def _seconds(time: datetime | None, otherwise: float) -> float:
    return time.timestamp() if time else otherwise


def _selects(removal: Removal, kind: str, first: datetime, last: datetime) -> bool:
    since, until = removal.time or removal.since, removal.time or removal.until
    return removal.of in (None, kind) and (not since or since <= last) and (not until or first <= until)
