"""A session in the hands of the worker that owns it."""

import asyncio
import copy
from collections import Counter, deque
from collections.abc import Callable, Hashable
from concurrent.futures import Future

from headstart.engine.jobs import Pin
from headstart.infra.process import metrics
from headstart.infra.store.base import Lease
from headstart.infra.tasks import clock
from headstart.schemas.errors import HeadstartError
from headstart.schemas.history import Kind
from headstart.schemas.queries import Question
from headstart.sessions.answers.demand import Demand
from headstart.sessions.core import State
from headstart.sessions.plan import Plan
from headstart.sessions.prompt.branches import Branch, Reading, Tokens
from headstart.sessions.prompt.layout import Trunks
from headstart.sessions.state import window
from headstart.sessions.state.checkpoint import Checkpoint

BARS_ON_THE_LOOP = 256
VERSIONS_FOR_FEEDBACK = 128
# A version that brings many bars shares none with the last, so these are bounded too.
BARS_FOR_FEEDBACK = 256


class Wakeup:
    """Wakes the tasks that wait for something to happen to a session. It can happen again and again."""

    def __init__(self) -> None:
        self._event: asyncio.Event | None = None

    def next(self) -> asyncio.Event:
        """Gives an event that is set when it next happens, or when the session ends."""
        self._event = self._event or asyncio.Event()
        return self._event

    def send(self) -> None:
        if self._event:
            self._event.set()
            self._event = None


class View:
    """One committed version, as the model sees it. Work holds a view, and later commits leave it as it is."""

    def __init__(self, state: Checkpoint, plan: Plan, trunks: Trunks | None = None) -> None:
        self.state = state
        self.plan = plan
        self.interpreter = plan.interpreter
        self.trunks = trunks or plan.interpreter.layout.trunks()
        self._trunk: Tokens | None = None
        self._bars_alone: Tokens | None = None

    @property
    def has_two_trunks(self) -> bool:
        """Says whether the window shows stories, which the trend does not see."""
        state = self.state
        if not state.stories or self.interpreter.trend_sees_stories:
            return False
        return bool(window.headlines_beside(window.visible(state), state))

    @property
    def trend_trunk(self) -> Tokens:
        if self._bars_alone is None and self.has_two_trunks:
            bars = window.visible(self.state)
            self._bars_alone = self.trunks.of_bars.records(bars, ()) + self.interpreter.layout.summary(bars)
        return self._bars_alone or self.trunk

    def trunk_for(self, question: Question) -> Tokens:
        return self.trunk if self.interpreter.sees_stories(self.state, question) else self.trend_trunk

    @property
    def trunk(self) -> Tokens:
        if self._trunk is None:
            bars = window.visible(self.state)
            records = self.trunks.records(bars, window.headlines_beside(bars, self.state))
            self._trunk = records + self.interpreter.layout.summary(bars)
        return self._trunk

    async def tokenize(self) -> None:
        """Makes `trunk` quick to read. A long window takes a thread, since it would hold up the event loop."""
        if self._trunk is None and min(len(self.state.bars), window.longest(self.state.profile)) > BARS_ON_THE_LOOP:
            await asyncio.to_thread(lambda: (self.trunk, self.trend_trunk))


class OwnedSession:
    def __init__(self, lease: Lease, state: State) -> None:
        self.lease = lease
        self.lock = asyncio.Lock()
        """The driver holds it from reading the state until the next is stored."""
        self.on_activity: Callable[[OwnedSession], None] = lambda _: None
        """Hears of every commit, publication and use, and of the session's end."""
        self.damaged = False
        """Whether the state is a blank, which stands in for a damaged checkpoint until the next commit."""
        self._state = state
        self._view = View(state.checkpoint, state.plan)
        self._ended: HeadstartError | None = None
        self.demand = Demand(clock.now())
        self.published = 0
        """The newest version that was pre-positioned. A session that exists is past 0."""
        self.cached: set[str] = set()
        """The ad-hoc answers that were stored for the current version."""
        self.readings: dict[Branch, Future[Reading]] = {}
        """Readings of headlines, done or under way, by their prompts."""
        self.recent: deque[Checkpoint] = deque(maxlen=VERSIONS_FOR_FEEDBACK)
        """What the model saw of the versions before the current one, which feedback can still name."""
        self.came_with_history = False
        self.history_added: Counter[Kind] = Counter()
        """The bytes that the budget has yet to hear of."""
        self.committed = Wakeup()
        self.answered = Wakeup()
        self.owes_refresh = Wakeup()
        """It may: there is a new version, or someone has begun to ask or to watch, or its free text is finished."""
        self.owes_judgement = Wakeup()

    @property
    def state(self) -> State:
        """Raises once the session has ended, with the reason."""
        self._check_not_ended()
        return self._state

    @property
    def view(self) -> View:
        self._check_not_ended()
        return self._view

    @property
    def newest(self) -> Checkpoint:
        """Unlike `state`, this can still be read once the session has ended."""
        return self._state.checkpoint

    @property
    def ended(self) -> bool:
        return self._ended is not None

    def pin(self, view: View, question: Question | None = None) -> Pin | None:
        """Gives the key under which the engine keeps a question's trunk between jobs. By default, the trend's."""
        apart = question and view.has_two_trunks and view.interpreter.sees_stories(view.state, question)
        return None if self._ended else Pin(self.with_stories if apart else self, view.state.version)

    @property
    def with_stories(self) -> Hashable:
        """The key of the trunk that shows stories, while the trend has another."""
        return self, "with stories"

    def advance(self, state: State, *, committed: bool) -> None:
        """Takes a state that the store has."""
        self._state = state
        if committed:
            self._show(state.checkpoint, state.plan)
            self.committed.send()
            self.owes_refresh.send()
        else:
            self.answered.send()
        if state.checkpoint.waiting:
            self.owes_judgement.send()
        self.on_activity(self)

    def consume(self, version: int) -> None:
        if self.demand.consume(version):
            metrics.CONSUMED.inc()
            self.on_activity(self)

    def want(self) -> None:
        """Notes demand, which resumes a session whose speculation was paused."""
        paused = self.demand.paused(self.newest.profile.speculation, clock.now())
        self.demand.wanted(clock.now())
        self.on_activity(self)
        if paused:
            self.owes_refresh.send()

    def served(self, version: int, field: str, count: int = 1) -> None:
        """Notes answers that came from the store."""
        self.consume(version)
        self.want()
        self.demand.asked_again(field, count, clock.now())

    def end(self, reason: HeadstartError) -> None:
        """Forgets the session. Its next use reads it from the store again."""
        if not self._ended:
            self._ended = reason
            self.on_activity(self)
            for signal in (self.committed, self.answered, self.owes_refresh, self.owes_judgement):
                signal.send()

    def _show(self, checkpoint: Checkpoint, plan: Plan) -> None:
        before = self._view
        if checkpoint.version != before.state.version:
            self.cached = set()
            self._keep_for_feedback(before, checkpoint.records)
        self._view = View(checkpoint, plan, before.trunks if plan.interpreter is before.interpreter else None)
        self.damaged = False

    def _keep_for_feedback(self, view: View, records: int) -> None:
        if view.plan.on_window or view.plan.on_headline or view.interpreter.trend_is_taught:
            self.recent.append(window.alone(view.state))
        while self.recent and records - self.recent[0].records > BARS_FOR_FEEDBACK:
            self.recent.popleft()

    def _check_not_ended(self) -> None:
        if self._ended:
            # A copy, or its traceback would tie the session into a cycle that only a collection frees.
            raise copy.copy(self._ended)
