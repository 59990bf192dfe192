"""A session in the hands of the worker that owns it."""

import asyncio
import copy
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from enum import Flag, auto
from typing import Any, TypeVar

from headstart.engine.jobs import Pin
from headstart.infra.process import metrics
from headstart.infra.store.base import Lease
from headstart.infra.tasks import clock
from headstart.schemas.errors import HeadstartError
from headstart.schemas.records import Headline
from headstart.schemas.sessions import Checkpoint
from headstart.sessions.alerts.moments import newest_headline
from headstart.sessions.answers.demand import Demand
from headstart.sessions.answers.interpreter import Interpreter
from headstart.sessions.expressions.evaluation import Result
from headstart.sessions.prompt.branches import Branch, Reading, Tokens
from headstart.sessions.state import window
from headstart.worker.alerts.recorder import Recorder

T = TypeVar("T")

MAX_UNJUDGED = 50_000
BARS_ON_THE_LOOP = 256
CHARACTERS_ON_THE_LOOP = 16_000
VERSIONS_FOR_FEEDBACK = 128
# A version that brings many bars shares none with the last, so these are bounded too.
BARS_FOR_FEEDBACK = 256
_SEEN = "version", "records", "bars", "headlines", "standing", "profile"


class Change(Flag):
    """What can happen to a session that someone may be waiting for."""

    COMMIT = auto()
    PUBLICATION = auto()
    DEMAND = auto()
    """Someone has begun to ask or to watch."""
    TEXT_FINISHED = auto()
    """The standing queries' free text has been written, or has failed."""


@dataclass(frozen=True)
class View:
    """One committed version. Work holds a view, and later commits leave it as it is."""

    state: Checkpoint
    interpreter: Interpreter
    results: dict[str | None, Result] = field(default_factory=dict, compare=False, repr=False)
    """This version's standing answers so far, and the trend under None, for the expressions that read them."""
    # Not a `cached_property`: on Python 3.11 all views would share its lock, also with a thread that holds it.
    _trunk: list[Tokens] = field(default_factory=list, init=False, compare=False, repr=False)

    @property
    def trunk(self) -> Tokens:
        if not self._trunk:
            bars = window.visible(self.state)
            self._trunk.append(self.interpreter.layout.trunk(bars, window.headlines_beside(bars, self.state)))
        return self._trunk[0]

    async def tokenize(self) -> None:
        """Makes `trunk` quick to read. A long window takes a thread, since it would hold up the event loop."""
        if not self._trunk and len(self.state.bars) > BARS_ON_THE_LOOP:
            await asyncio.to_thread(lambda: self.trunk)

    async def with_questions(self, work: Callable[[], T]) -> T:
        """Runs work that tokenizes every standing query. If they are long, it takes a thread."""
        texts = (text for query in self.state.standing.values() for text in (query.question, *(query.choices or ())))
        long = sum(map(len, filter(None, texts))) > CHARACTERS_ON_THE_LOOP
        return await asyncio.to_thread(work) if long else work()

    @property
    def headline(self) -> Headline | None:
        """The newest, even if it is older than the window."""
        return newest_headline(self.state)


class OwnedSession:
    def __init__(
        self, lease: Lease, view: View, recorder: Recorder, on_activity: Callable[["OwnedSession"], None]
    ) -> None:
        """`on_activity` hears of every commit, publication and use, and of the session's end."""
        self.lease, self.recorder = lease, recorder
        self._on_activity = on_activity
        self.damaged = False
        """Whether the view is a blank, which stands in for a damaged checkpoint until the next commit."""
        self._view = view
        self._ended: HeadstartError | None = None
        self.demand = Demand(clock.now())
        self.published = 0
        """The newest version that was pre-positioned. A session that exists is past 0."""
        self.cached: set[str] = set()
        """The ad-hoc answers that were stored for the current version."""
        self.unjudged: deque[Headline] = deque(recorder.unjudged, maxlen=MAX_UNJUDGED)
        """Committed headlines that wait for the standing queries about them."""
        self.judgements: dict[Branch, Future[Reading]] = {}
        """Readings of headlines, done or under way, by their prompts."""
        self.recent: deque[dict[str, Any]] = deque(maxlen=VERSIONS_FOR_FEEDBACK)
        """What the model saw of the versions before the current one, which feedback can still name."""
        self._awaited: dict[Change, asyncio.Event] = {}

    @property
    def view(self) -> View:
        if self._ended:
            # A copy, or its traceback would tie the session into a cycle that only a collection frees.
            raise copy.copy(self._ended)
        return self._view

    @property
    def newest_version(self) -> int:
        """Unlike `view`, this can still be read once the session has ended."""
        return self._view.state.version

    @property
    def ended(self) -> bool:
        return self._ended is not None

    def pin(self, view: View) -> Pin | None:
        """Under this key the engine keeps the session's cells between jobs."""
        return None if self._ended else Pin(self, view.state.version)

    def advance(self, view: View) -> None:
        if view.state.version != self._view.state.version:
            self.cached = set()
            self._keep_for_feedback(view.state.records)
        self._view, self.damaged = view, False
        self.notify(Change.COMMIT)

    def _keep_for_feedback(self, records: int) -> None:
        state = self._view.state
        if any(query.question for query in state.standing.values()) or self._view.interpreter.trend_is_taught:
            self.recent.append({name: getattr(state, name) for name in _SEEN})
        while self.recent and records - self.recent[0]["records"] > BARS_FOR_FEEDBACK:
            self.recent.popleft()

    def consume(self, version: int) -> None:
        if self.demand.consume(version):
            metrics.CONSUMED.inc()
            self._on_activity(self)

    def want(self) -> None:
        """Notes demand, which resumes a session whose speculation was paused."""
        paused = self.demand.paused(self._view.state.profile.speculation, clock.now())
        self.demand.wanted(clock.now())
        self._on_activity(self)
        if paused:
            self.notify(Change.DEMAND)

    def served(self, version: int, field: str, count: int = 1) -> None:
        """Notes answers that came from the store."""
        self.consume(version)
        self.want()
        self.demand.asked_again(field, count, clock.now())

    def end(self, reason: HeadstartError) -> None:
        self._ended = reason
        self.recorder.end()
        self.notify(~Change(0))

    def next(self, changes: Change) -> asyncio.Event:
        """Gives an event that the next of these changes sets, and so does the session's end."""
        return self._awaited.setdefault(changes, asyncio.Event())

    def notify(self, change: Change) -> None:
        self._on_activity(self)
        for changes in [changes for changes in self._awaited if changes & change]:
            self._awaited.pop(changes).set()
