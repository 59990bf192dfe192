"""The core: two pure functions from a session's state to its next state and one write set.

`commit` takes a mutation, and `answered` the model's readings. What is owed to the model follows from the state, so a
restart loses nothing. A worker stores each write set in one step, and a back-test calls the same two functions.
"""

from collections import Counter
from collections.abc import Callable, Container, Mapping, Sequence
from datetime import datetime
from math import inf
from types import MappingProxyType
from typing import NamedTuple, Protocol

from headstart.schemas.answers import PrePosition
from headstart.schemas.errors import Overloaded
from headstart.schemas.events import GateShut
from headstart.schemas.mutations import Mutation, Replan
from headstart.schemas.queries import StandingQuery
from headstart.schemas.sessions import Outcome
from headstart.sessions import judging
from headstart.sessions.answers import telling
from headstart.sessions.answers.ledger import Ledger
from headstart.sessions.answers.precomputed import HEADER_FIELD, TREND_FIELD
from headstart.sessions.expressions.evaluation import Result
from headstart.sessions.expressions.formulas import NO_TREND_YET, Known
from headstart.sessions.expressions.parser import Reads
from headstart.sessions.expressions.series import Series
from headstart.sessions.expressions.timeline import Others, Timeline
from headstart.sessions.plan import Plan
from headstart.sessions.prompt.branches import Reading
from headstart.sessions.state import days, defaults, moments, mutations, parts, retention
from headstart.sessions.state.checkpoint import Checkpoint
from headstart.sessions.state.fired import Fired
from headstart.sessions.state.horizon import Horizon
from headstart.sessions.state.stories import Place, Story, index_at
from headstart.sessions.state.window import MIN_TREND_BARS
from headstart.sessions.write_set import Firing, WriteSet

# A session with more records than this that wait for the model takes no others.
MAX_WAITING = 100_000


class Answers(NamedTuple):
    """How far one version has been answered."""

    results: Known = MappingProxyType({})
    refreshed: bool = False
    """Whether the model has read the header and the standing queries with choices."""
    written: bool = False
    """Whether it has written all free text."""
    complete: bool = False
    gate: PrePosition | None = None
    waited: bool = False
    """Whether the wait for other sessions' bars has run out."""


class State(NamedTuple):
    """A session as the core holds it: its checkpoint, and what its owner has worked out from that."""

    checkpoint: Checkpoint
    plan: Plan
    ledger: Ledger
    number: int = 0
    """That of its newest row of history."""
    answers: Answers = Answers()
    oldest_answerable: int = 0
    """The versions before it had other questions."""
    announced: bool = False
    """Whether this owner has told listeners the current answers about headlines."""
    shut: str | None = None


class Readings(NamedTuple):
    """What the model has read of one version, which a commit may have overtaken since, or what else has come in."""

    of: Checkpoint
    earlier: Answers
    """Those of that version so far."""
    window: Mapping[str | None, Reading] = {}
    """By the name of the standing query, and the header's under None."""
    trend: Reading | None = None
    """The fall-through of a trend that the gate did not answer."""
    stories: Sequence[judging.Read] = ()
    refreshed: bool = False
    written: bool = False
    span: float = 0
    """A query is about to count the answers about the stories of so many seconds."""
    others: float | None = None
    """Given when sessions that it reads have moved on: the first close that was corrected, or else infinity."""
    waited: bool = False
    overdue: datetime | None = None
    """The clock has passed this time, at which a bar was due. It comes with no other readings."""


class Looked(NamedTuple):
    """What the alerts found at some moments: their new memory, the firings, and those that were too many."""

    fired: Fired
    firings: Sequence[Firing] = ()
    dropped: Counter[str] | None = None


class Alerts(Protocol):
    """The alerts that watch a session. Each call looks at some moments, for those that have all that they read."""

    @property
    def bars(self) -> int:
        """The most bars that one of them reads."""

    @property
    def reads(self) -> Reads: ...

    def at_bars(self, timeline: Timeline, start: int) -> Looked: ...

    def at_stories(self, timeline: Timeline, since: Place, until: Place) -> Looked: ...

    def at_version(self, fired: Fired, answered: Timeline, before: Known, known: Known) -> Looked: ...

    def at_overdue(self, state: Checkpoint) -> Looked: ...

    def starting(self, fired: Fired, timeline: Timeline, known: Known) -> Fired:
        """Notes which of the new alerts on the window are true already, before a commit."""


class Context(NamedTuple):
    """What the core is told of the world."""

    plan_of: Callable[[Checkpoint], Plan]
    alerts_of: Callable[[Checkpoint, Plan], Alerts]
    now: int = 0
    """The clock's microsecond, which numbers the rows of history."""
    horizon: Horizon | None = None
    registered: Callable[[Checkpoint], Mapping[str, StandingQuery]] | None = None
    """Gives the questions that are registered for a session."""
    others: Others = MappingProxyType({})
    """The other sessions that `of` reads, as far as they have got."""
    read_by_alerts: Container[str] = ()
    """The names that any alert gives to `of`."""


class Next(NamedTuple):
    """What a step of the core gives: the next state, its write set, and what a reply or a back-test needs."""

    state: State
    writes: WriteSet
    answers: Answers
    """Those of the version that `writes` is about."""
    outcome: Outcome | None = None
    bars: Series | None = None
    """All the bars from the first that has changed, also those that are too old to keep."""
    told: Sequence[Story] = ()
    """The stories whose judgements were told, in order. With no question to judge them, those from the first change."""


def resumed(checkpoint: Checkpoint, plan: Plan, stored: parts.Parts, number: int = 0) -> State:
    """Gives the state of a session that is taken on. `answered` with no readings then publishes what needs no model."""
    return State(days.resumed(checkpoint), plan, Ledger.read(checkpoint.version, stored), number)


def commit(state: State, mutation: Mutation, context: Context) -> Next:
    """Applies a mutation. A new version is shown to the alerts, and gets every answer that needs no model."""
    before, plan = state.checkpoint, state.plan
    if before.waiting and mutations.size(mutation) and judging.waiting_records(before) > MAX_WAITING:
        raise Overloaded(f"over {MAX_WAITING:,} records of session {before.id!r} wait for the model: try again soon")
    alerts = context.alerts_of(before, plan)
    after, outcome, same_bars, since = mutations.apply(
        before, mutation, context.horizon, _bars_read(before, plan, alerts, context)
    )
    joined = after.templates is not before.templates or not before.exists or isinstance(mutation, Replan)
    if joined and after.exists and context.registered:
        after = defaults.with_registered(after, context.registered(after))
        if after.standing != before.standing:
            after = after.changed(version=before.version + 1)
            outcome.version = before.version + 1
    redefined = not mutations.keeps_questions(before, after)
    if redefined or isinstance(mutation, Replan):
        plan = context.plan_of(after)
    if not redefined and plan.trust != state.plan.trust:
        redefined = True
        after = after.changed(version=before.version + 1)
        outcome.version = after.version
    if not after.exists and before.exists:
        writes = WriteSet(after.version, exists=False, parts=parts.whole(after), whole=True, keep_latest=False)
        return Next(State(after, plan, Ledger(after.version), state.number), writes, Answers(), outcome)
    if after.version == before.version:
        writes = WriteSet(after.version, after.exists, parts.changes(before, after), follows=before.version)
        return Next(state._replace(checkpoint=after), writes, state.answers, outcome)

    after = after.changed(fired=alerts.starting(after.fired, Timeline(before, context.others), state.answers.results))
    if is_split := after.splits != before.splits:
        # No moment is looked at again, and what is true in new shares has not turned true.
        marks = {each: mark._replace(true=True) for each, mark in after.fired.marks.items()}
        after = after.changed(fired=after.fired._replace(marks=marks))
    if redefined:
        state = state._replace(plan=plan, ledger=state.ledger.redefined(before, after), oldest_answerable=after.version)
    step = _Step(state, after, context)
    step.writes.keep_latest = not redefined
    step.look_again(len(before.bars) if is_split else same_bars, since)
    answers = step.answer(step.checkpoint, Answers(), {})
    return step.finished(answers, answers)._replace(outcome=outcome, bars=after.bars.rows[same_bars:])


def answered(state: State, readings: Readings, context: Context) -> Next:
    """Makes answers of the model's readings, and adds the expressions and firings that waited for them."""
    now = state.checkpoint
    plan = state.plan
    version = readings.of
    if version.version < state.oldest_answerable:
        return Next(state, WriteSet(version.version), readings.earlier)
    step = _Step(state, now, context)
    if readings.overdue:
        step.look_at_overdue(readings.overdue)
        return step.finished(state.answers, state.answers)
    step.look_again(len(now.bars), None, readings)
    # A story's judgement holds in every version, so it goes to the newest.
    current = version.version == now.version or bool(readings.stories) or readings.others is not None
    version, earlier = (step.checkpoint, state.answers) if current else (version, readings.earlier)
    step.writes.version = version.version
    earlier = earlier._replace(waited=True) if readings.waited else earlier
    answers = step.answer(version, earlier, readings.window, readings.trend, again=readings.others is not None)
    refreshed = earlier.refreshed or readings.refreshed
    written = earlier.written or readings.written
    awaited = plan.on_headline.keys() | plan.formulas.may_wait if current else set()
    complete = refreshed and written and awaited <= answers.results.keys()
    step.writes.complete = complete and not earlier.complete
    answers = answers._replace(refreshed=refreshed, written=written, complete=complete)
    return step.finished(answers, answers if current else state.answers)


def _bars_read(state: Checkpoint, plan: Plan, alerts: Alerts, context: Context) -> int:
    """Counts the bars that are read of a session. One that others' alerts read may be a batch ahead of theirs."""
    is_read = state.id in context.read_by_alerts or state.id.partition("@")[0] in context.read_by_alerts
    return max(plan.formulas.bars, alerts.bars, retention.BARS_APART * is_read)


class _Step:
    """A state on its way to the next, and the write set that it is filling."""

    def __init__(self, state: State, checkpoint: Checkpoint, context: Context) -> None:
        self._state = state
        self._plan = state.plan
        self._announced = state.announced
        self._shut = state.shut
        self._context = context
        self._told: Sequence[Story] = ()
        self.checkpoint = checkpoint
        self.alerts = context.alerts_of(checkpoint, state.plan)
        self.writes = WriteSet(checkpoint.version, follows=state.checkpoint.version)
        self._teller = telling.Teller(self.writes, state.ledger, state.number, context.now, checkpoint.version)

    def look_again(self, same_bars: int, since: Place | None, readings: Readings | None = None) -> None:
        """Looks at the moments that have changed, and at those that another session has now reached."""
        state = self.checkpoint
        plan = self._plan
        reads = self.alerts.reads | self._plan.formulas.reads
        if reads.others or state.behind:
            behind = self._timeline().behind(reads.others)
            moved = [
                close
                for name, close in state.behind.items()
                if behind.get(name) != close and name in self.alerts.reads.others
            ]
            moved += [readings.others] if readings and readings.others is not None else []
            state = state.changed(behind=behind)
            if min(moved, default=inf) < inf and self.alerts.reads.others:
                since = min(since or moments.END, (min(moved), -1))
                same_bars = min(same_bars, moments.bars_before(state, (min(moved), -1)))
        state = judging.waiting_since(state, plan, since, max(reads.judged_span, readings.span if readings else 0))
        self.checkpoint = judging.with_judgements(state, plan, readings.stories if readings else ())
        self._take_firings(self.alerts.at_bars(self._timeline(), same_bars))
        if plan.on_headline:
            self._pass_judged_stories()
        elif since:
            self._told = state.stories[index_at(state.stories, since) :]
            self._take_firings(self.alerts.at_stories(self._timeline(), since, moments.END))

    def look_at_overdue(self, due: datetime) -> None:
        """Looks at the alerts on overdue data, unless a bar has come since the clock was read."""
        if due == self.checkpoint.due:
            self._take_firings(self.alerts.at_overdue(self.checkpoint))

    def _timeline(self, version: Checkpoint | None = None) -> Timeline:
        return Timeline(version or self.checkpoint, self._context.others)

    def _take_firings(self, looked: Looked) -> None:
        """Takes what the alerts found into the checkpoint and the write set."""
        if looked.fired is not self.checkpoint.fired:
            self.checkpoint = self.checkpoint.changed(fired=looked.fired)
            self._teller.fire(looked.firings)
        if looked.dropped:
            self.writes.dropped = looked.dropped + (self.writes.dropped or Counter())

    def _pass_judged_stories(self) -> None:
        """Moves on from the first waiting moment, up to a story that is not judged yet."""
        plan, teller = self._plan, self._teller
        shared = telling.of_version(self.checkpoint, plan.fingerprint)
        if since := self.checkpoint.waiting:
            self.checkpoint, self._told = judging.passed(self.checkpoint, plan)
            for story in self._told:
                about = telling.of_headline(shared, story.headline)
                superseded = story.number != self.checkpoint.stories[-1].number
                for name in story.untold:
                    if result := plan.judged(story, name) if name in plan.stamps else None:
                        teller.announce_story(about, name, result, superseded=superseded, is_new=True)
                self._announced |= not superseded
            if since < (until := self.checkpoint.waiting or moments.END):
                self._take_firings(self.alerts.at_stories(self._timeline(), since, until))
        if not self.checkpoint.waiting:
            # An earlier story is the newest again after a rollback, and listeners of a new owner may have missed it.
            headline = self.checkpoint.headline
            for name, result in judging.current(self.checkpoint, self.checkpoint, plan).items():
                if (is_new := not teller.has_told(name, headline)) or not self._announced:
                    about = telling.of_headline(shared, headline)
                    teller.announce_story(about, name, result, superseded=False, is_new=is_new)
            self._announced = True

    def answer(
        self,
        version: Checkpoint,
        earlier: Answers,
        window: Mapping[str | None, Reading],
        trend: Reading | None = None,
        *,
        again: bool = False,
    ) -> Answers:
        """Adds to a version's answers the model's, the newest story's, and every expression that has its inputs.

        With `again`, those that read other sessions are computed anew.
        """
        plan = self._plan
        teller = self._teller
        gate = earlier.gate
        shared = telling.of_version(version, plan.fingerprint)
        results = dict(earlier.results)
        if len(version.bars) < MIN_TREND_BARS:
            results[None] = NO_TREND_YET
        for name, reading in window.items():
            if name is not None:
                results[name] = plan.interpreter.result(plan.asked(name), version, reading)
                teller.announce(shared, name, results[name], plan.fields[name])
            elif (gate := self._pre_position(version, reading)).fired:
                results[None] = _result_of(gate)
                teller.announce(shared | {"path": "fast"}, None, results[None], ())
        if trend:
            results[None] = plan.interpreter.result(plan.asked(None), version, trend)
            teller.announce(shared, None, results[None], (TREND_FIELD,))
        for name, result in judging.current(self.checkpoint, version, plan).items():
            if name not in results:
                results[name] = result
                teller.store(telling.of_headline(shared, version.headline), result, plan.fields[name])
        timeline = self._timeline(version)
        steps = plan.formulas.steps
        waiting = set[str]()
        for name in plan.formulas.may_wait:
            reads = steps[name].reads
            if (reads.judged_span and version.waiting) or (not earlier.waited and timeline.behind(reads.others)):
                waiting.add(name)
            elif again and reads.others:
                results.pop(name, None)
        for name, result in plan.formulas.derive(timeline, results, waiting).items():
            results[name] = result
            if result != earlier.results.get(name):
                teller.announce(shared, name, result, plan.fields[name])
        self._take_firings(self.alerts.at_version(self.checkpoint.fired, timeline, earlier.results, results))
        return earlier._replace(results=results, gate=gate)

    def finished(self, answers: Answers, newest: Answers) -> Next:
        """Trims the timeline, and completes the write set. `newest` are the answers of the session's newest version."""
        state, before = self._state, self._state.checkpoint
        after = retention.with_fewer_bars(
            self.checkpoint,
            retention.bars_kept(self.checkpoint, _bars_read(self.checkpoint, self._plan, self.alerts, self._context)),
        )
        if after.stories is not before.stories or (after.waiting != before.waiting and self._plan.on_headline):
            after = retention.with_fewer_stories(after, max(self.alerts.reads.span, self._plan.formulas.reads.span))
        ledger = self._teller.finished()
        self.writes.parts = parts.changes(before, after)
        if "answer" in self.writes.rows or not self.writes.keep_latest:
            self.writes.parts |= ledger.stored()
        number, oldest = self._teller.number, state.oldest_answerable
        state = State(after, self._plan, ledger, number, newest, oldest, self._announced, self._shut)
        return Next(state, self.writes, answers, told=self._told)

    def _pre_position(self, version: Checkpoint, reading: Reading) -> PrePosition:
        gate = self._plan.interpreter.pre_position(version, reading)
        self.writes.answers.append((gate.model_dump_json(), (HEADER_FIELD,)))
        if gate.shut and gate.shut != self._shut:
            self.writes.events.append(
                GateShut(session=version.id, version=gate.version, message=gate.shut).model_dump_json()
            )
        self._shut = gate.shut
        return gate


def _result_of(gate: PrePosition) -> Result:
    return Result(gate.answer, None, gate.basis, gate.reason, None, gate.gap, gate.probabilities, gate.risk_bound)
