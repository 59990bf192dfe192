"""All that is stored of a session: its settings, its timeline, and how far it has got. The rest is a cache of this."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple, Self

from headstart.schemas.profile import Profile
from headstart.schemas.progress import Progress
from headstart.schemas.queries import StandingQuery
from headstart.schemas.records import Headline
from headstart.schemas.sessions import Own, SessionDefaults, Trading
from headstart.sessions.state.bars import Bars, Rows
from headstart.sessions.state.earlier_days import Days
from headstart.sessions.state.fired import Fired
from headstart.sessions.state.stories import Place, Stories


class TradeKeys(NamedTuple):
    """The keys of the newest trades in the order of their arrival, and the number of the first."""

    keys: tuple[str, ...] = ()
    first: int = 0


class PastSplit(NamedTuple):
    seconds: float
    ratio: float


@dataclass(frozen=True)
class Checkpoint:
    id: str
    version: int = 0
    exists: bool = False

    profile: Profile = field(default_factory=Profile)
    standing: Mapping[str, StandingQuery] = field(default_factory=dict)
    templates: Mapping[str, SessionDefaults] = field(default_factory=dict)
    """What each of its subscriptions gave it last."""
    own: Own = field(default_factory=Own)

    bars: Bars = field(default_factory=Bars)
    records: int = 0
    """Bars accepted, less those rolled back."""
    settled: int = 0
    """Bars that can no longer be rolled back."""
    stated_interval: float | None = None
    """The length that its bars say they have, if they do."""
    stamp_lag: float | None = None
    """If its bars are stamped at their end: the seconds from a bar's time to its close."""
    warnings: tuple[str, ...] = ()
    due: datetime | None = None
    """When its next bar is overdue."""
    trading: Trading | None = None
    edges: Rows = field(default_factory=Rows)
    """For each bar that was made of trades, its first and last trade, which a late one is compared with."""
    trade_keys: TradeKeys = field(default_factory=TradeKeys)
    days: Days = field(default_factory=Days, compare=False)
    splits: tuple[PastSplit, ...] = ()
    behind: Mapping[str, float] = field(default_factory=dict)
    """The other sessions that it reads and that have yet to reach its newest bar, each with the close that it lacks."""

    stories: Stories = ()
    story_count: int = 0
    """Stories accepted, less those rolled back."""
    next_story: int = 0
    forgotten: float | None = None
    """The time of the newest story that was dropped."""
    waiting: Place | None = None
    """The first moment that waits for a story to be judged. All that the model owes to stories follows from it."""
    fired: Fired = field(default_factory=Fired)

    offsets: Mapping[str, int] = field(default_factory=dict)
    """The last one taken, by topic:partition."""
    logs: Mapping[str, str] = field(default_factory=dict)
    """The log in which each of those counts."""
    progress: Mapping[str, Progress] = field(default_factory=dict)
    """By subscription. Format 1 has none."""
    home: str | None = None
    """The subscription/topic:partition whose consumer should own it."""
    strays: int = 0
    """Messages with prices that have come from elsewhere since home's last."""

    @property
    def as_of(self) -> datetime | None:
        return self.bars.as_of

    @property
    def headline(self) -> Headline | None:
        """The newest story's, even if it is older than the window."""
        return self.stories[-1].headline if self.stories else None

    def changed(self, **fields: Any) -> Self:
        """Does what `dataclasses.replace` does, in a tenth of the time."""
        copy = object.__new__(type(self))
        vars(copy).update(vars(self), **fields)
        return copy
