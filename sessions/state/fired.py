"""What a session remembers of its alerts, so that a moment fires at most once however often it is judged."""

from collections.abc import Mapping
from typing import NamedTuple

# Before every record. JSON has no infinity.
NEVER = -1e18


class Moment(NamedTuple):
    """A moment at which alerts have fired."""

    seconds: float
    """The time of its bar or its story."""
    alerts: Mapping[str, float]
    """The `time` of each alert's firing, by the alert's id."""


class Mark(NamedTuple):
    """What cannot be worked out from the timeline about one alert."""

    true: bool = False
    """For an alert on the model's answers about the window: whether it held in the last version that was answered."""
    last: float = NEVER
    """The time of its latest firing in format 2, or on overdue data, from which a cooldown goes on."""


class Fired(NamedTuple):
    moments: Mapping[str, Moment] = {}
    """By `bar_key` or `story_key`."""
    marks: Mapping[str, Mark] = {}
    """By the alert's id."""
    forgotten: tuple[float, float] = NEVER, NEVER
    """The times of the newest bar and story whose firings are no longer remembered. Nothing up to those fires."""


def bar_key(seconds: float) -> str:
    return f"bar {seconds!r}"


def story_key(story_id: str) -> str:
    return f"story {story_id}"
