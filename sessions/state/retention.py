"""How much of its timeline a session keeps. That is also the horizon within which a late record finds its place."""

from math import inf

from headstart.sessions.expressions.series import BARS_KEPT, BARS_TO_SPARE
from headstart.sessions.state import days, moments, stories, window
from headstart.sessions.state.checkpoint import Checkpoint

# A session and one that it reads may be so many bars apart, which is more than a batch of a replay or a poll.
BARS_APART = 6000


def bars_kept(state: Checkpoint, read: int = 0) -> int:
    """`read` is the most bars that one of the session's expressions or alerts reads."""
    return max(BARS_KEPT, window.retained(state.profile), read + max(BARS_TO_SPARE, state.profile.max_rollback))


def with_fewer_bars(state: Checkpoint, kept: int) -> Checkpoint:
    """Drops old bars, but none that a waiting moment reads."""
    if len(state.bars) > kept and (state.waiting or state.behind):
        lacking = min(state.behind.values(), default=inf), -1
        unjudged, ahead = (
            len(state.bars) - moments.bars_before(state, at or moments.END) for at in (state.waiting, lacking)
        )
        kept += max(unjudged, min(ahead, BARS_APART))
    if len(state.bars) <= kept:
        return state
    bars, edges = state.bars.last(kept), state.edges
    edges = edges.last(len(edges) - int(edges.times.searchsorted(bars.times[0])))
    return state.changed(bars=bars, edges=edges, days=days.without_oldest(state.days, len(state.bars) - kept))


def with_fewer_stories(state: Checkpoint, span: float = 0) -> Checkpoint:
    """Drops old stories, but none that a waiting moment or the one before it reads, over a `span` of time."""
    held, since = state.stories, state.waiting
    if state.behind and len(state.bars):
        since = min(since or moments.END, max((min(state.behind.values()), -1), moments.close_of(state, 0)))
    most = stories.index_at(held, since) - 1 if since else len(held)
    if since and span and most > 0:
        most = stories.index_at(held, (held[most].seconds - span, -1))
    if most <= 0 or not (count := min(most, stories.expired(held))):
        return state
    return state.changed(stories=held[count:], forgotten=held[count - 1].seconds)
