"""The bars that a session keeps for its expressions, beyond those that the model can see."""

from collections.abc import Sequence

from headstart.schemas.records import Bar
from headstart.schemas.sessions import Checkpoint
from headstart.sessions.expressions import series
from headstart.sessions.expressions.standing import plan_of
from headstart.sessions.state import window


def wanted(state: Checkpoint) -> int:
    """Counts the older bars that give every expression all that it reads, also after the deepest rollback."""
    return max(0, max(plan_of(state).bars, state.alert_bars) - window.longest(state.profile))


def extended(state: Checkpoint, dropped: Sequence[Bar]) -> bytes:
    """Gives the history once these have left the checkpoint's `bars`."""
    if not (count := wanted(state)):
        return b""
    return series.packed(series.joined(series.unpacked(state.history), series.of_bars(dropped[-count:]))[-count:])
