"""How much of its timeline a session keeps. That is also the horizon within which a late record finds its place."""

from headstart.sessions.expressions.series import BARS_KEPT
from headstart.sessions.state import moments, stories, window
from headstart.sessions.state.checkpoint import Checkpoint

# So many of the newest bars can be judged again, whatever an expression reads.
BARS_TO_SPARE = 100


def bars_kept(state: Checkpoint, read: int = 0) -> int:
    """`read` is the most bars that one of the session's expressions or alerts reads."""
    return max(BARS_KEPT, window.retained(state.profile), read + max(BARS_TO_SPARE, state.profile.max_rollback))


def with_fewer_bars(state: Checkpoint, kept: int) -> Checkpoint:
    """Drops old bars, but none that a waiting moment reads."""
    if state.waiting and len(state.bars) > kept:
        kept += len(state.bars) - moments.bars_before(state, state.waiting)
    if len(state.bars) <= kept:
        return state
    bars, edges = state.bars.last(kept), state.edges
    return state.changed(bars=bars, edges=edges.last(len(edges) - int(edges.times.searchsorted(bars.times[0]))))


def with_fewer_stories(state: Checkpoint) -> Checkpoint:
    """Drops old stories, but neither one that waits nor the one before it."""
    held = state.stories
    most = stories.index_at(held, state.waiting) - 1 if state.waiting else len(held)
    if most <= 0 or not (count := min(most, stories.expired(held))):
        return state
    return state.changed(stories=held[count:], forgotten=held[count - 1].seconds)
