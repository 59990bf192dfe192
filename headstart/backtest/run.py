"""Takes each symbol's records through the core, as a worker does, and keeps what it answered at every moment."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from headstart.alerts.watch import MAX_FIRINGS, Watches
from headstart.backtest.setup import Setup
from headstart.ingest.files.table import Fields
from headstart.ingest.replay import Replay
from headstart.schemas.events import AlertEvent
from headstart.schemas.mutations import Append, CloseBars
from headstart.schemas.records import Headline
from headstart.sessions import core, judging
from headstart.sessions.core import Context, Next, Readings
from headstart.sessions.expressions import series
from headstart.sessions.expressions.evaluation import Result
from headstart.sessions.expressions.formulas import NO_TREND_YET, KnownAtEach
from headstart.sessions.expressions.series import TIME, Ints, Series
from headstart.sessions.plan import Plan
from headstart.sessions.state import moments, window
from headstart.sessions.state.bars import NO_ROWS, Bars
from headstart.sessions.state.checkpoint import Checkpoint
from headstart.sessions.state.stories import Story
from headstart.sessions.state.trades import interval_of

if TYPE_CHECKING:
    from headstart.backtest.model import Answerer

# Records are sorted by symbol so many at a time, since a commit of many is far quicker than many commits.
ROWS_AT_ONCE = 200_000
RECORDS_A_COMMIT, RECORDS_A_JUDGED_COMMIT = 2000, 64


class Fired(NamedTuple):
    firing: AlertEvent
    saw: Headline | None
    """The newest headline that can have swayed it. The model sees those beside the window too."""


class Run:
    """One symbol's session. A moment is the session as it stood after one record, and has a place in each list."""

    def __init__(self, symbol: str, setup: Setup, answerer: "Answerer | None", keep: Collection[datetime]) -> None:
        """The session is kept as it was at the bars of `keep`, so that it can be asked again."""
        self.symbol = symbol
        self.rules = setup.rules_of(symbol)
        self._answerer = answerer
        self._keep = keep
        plan = Plan(checkpoint := setup.session(symbol), answerer.interpreter if answerer else None)
        self.formulas = plan.formulas
        self._state = core.resumed(checkpoint, plan, {})
        self._watch = watch = Watches().of(self.rules, plan)
        self._context = Context(lambda _: plan, lambda *_: watch)
        self._on_window = [name for name, query in setup.questions(symbol).items() if query.about == "window"]
        self._arrived: list[Series] = []
        self._stories: dict[int, Story] = {}
        self._ids: set[object] = set()
        self.fired: list[Fired] = []
        self.kept: dict[datetime, Checkpoint] = {}
        self.as_of: list[float] = []
        """The time of the newest bar, in seconds, or NaN."""
        self.headlines: list[Headline | None] = []
        """The newest headline."""
        self.by_headline: list[bool] = []
        """Whether the record was a headline."""
        self.answers: dict[str, list[Result]] = {name: [] for name in setup.standing}
        self.conditions: dict[str, list[Result]] = {rule.name: [] for rule in self.rules}
        """The value of each alert's `when`."""

    @property
    def state(self) -> Checkpoint:
        return self._state.checkpoint

    @property
    def records_a_commit(self) -> int:
        """The model answers about the window once a version, so each record then gets a version."""
        most = 1 if self._on_window else RECORDS_A_JUDGED_COMMIT if self._state.plan.on_headline else RECORDS_A_COMMIT
        return min(most, MAX_FIRINGS // (2 * len(self.rules) + 1))

    @property
    def known_after_s(self) -> float:
        """A bar that waits for late trades closes so long after its start. Any other is known when the next opens."""
        profile = self.state.profile
        waits = self.state.trading and profile.lateness_s
        return interval_of(profile).total_seconds() + profile.lateness_s if waits else 0

    def bars(self) -> Series:
        """Gives all the bars that it took, each as it was last corrected."""
        newest_first = np.concatenate([NO_ROWS, *self._arrived])[::-1]
        return newest_first[np.unique(newest_first[:, TIME], return_index=True)[1]]

    def commit(self, records: Sequence[Fields]) -> None:
        """A story's revision begins a commit, so that what came before it meets the earlier text, as it did live."""
        batch: list[Fields] = []
        for record in records:
            if "text" in record and not self._answerer:
                continue
            if "text" in record and (story_id := record.get("id")) is not None:
                if story_id in self._ids:
                    self._append(batch)
                    batch = []
                self._ids.add(story_id)
            batch.append(record)
        self._append(batch)

    def finish(self) -> None:
        """Closes the bars that the last trades left open, as a worker's timer would."""
        if (trading := self.state.trading) and trading.open_bars:
            self._apply(CloseBars(until=trading.open_bars[-1].end))
        if not self._on_window:
            self._add_timeline()

    def _append(self, batch: Sequence[Fields]) -> None:
        """No story is judged before the bars of trades that had ended by its time, wherever a batch ends."""
        append = Append.model_validate({"records": batch})
        closing = [CloseBars(until=each.time) for each in append.records if type(each) is Headline][-1:]
        if self._on_window:
            for mutation in closing:
                self._apply(mutation)
            self._apply(append)
        else:
            self._apply(append, *closing)

    def _apply(self, *mutations: Append | CloseBars) -> None:
        before = self.state
        for mutation in mutations:
            if (bars := self._take(core.commit(self._state, mutation, self._context)).bars) is not None:
                self._arrived.append(bars.copy())
        if self.state.version == before.version or not self._answerer:
            return
        plan = self._state.plan
        if self.state.waiting:
            read = self._answerer.read_stories(self.state, plan, list(judging.owed(self.state, plan)))
            self._take(
                core.answered(self._state, Readings(self.state, self._state.answers, stories=read), self._context)
            )
        if self._on_window:
            readings = self._answerer.read_window(self.state, plan, self._on_window)
            self._take(core.answered(self._state, readings, self._context), on_window=True)
            self._add_version(by_headline=self.state.stories is not before.stories)

    def _take(self, step: Next, *, on_window: bool = False) -> Next:
        self._state = step.state
        self._stories |= {story.number: story for story in step.told}
        for event in (each.event for each in step.writes.outbox if each.channel == "stream"):
            saw = event.headline or (self.state.headline if on_window else None)
            stories = (*step.told, *reversed(self.state.stories), *self._stories.values()) if saw else ()
            self.fired.append(Fired(event, next((_as_known(each) for each in stories if each.headline == saw), saw)))
        return step

    def _add_version(self, *, by_headline: bool) -> None:
        state, results = self.state, self._state.answers.results
        known = {name: [results.get(name, NO_TREND_YET)] for name in (*self._on_window, *self._state.plan.on_headline)}
        self.headlines.append(_as_known(state.stories[-1]) if state.stories else None)
        self.by_headline.append(by_headline)
        self._add_answers(state.bars.rows, np.array([len(state.bars)]), known)
        if not by_headline and state.as_of and state.as_of in self._keep:
            self.kept[state.as_of] = window.alone(state)

    def _add_timeline(self) -> None:
        stories = tuple(sorted(self._stories.values(), key=lambda story: story.place))
        whole = self.state.changed(bars=Bars(self.bars()), stories=stories)
        every = moments.between(whole, moments.START, moments.END).cut(slice(1, None))
        if len(every.bars):
            headlines = [None, *map(_as_known, stories)]
            self.headlines = [headlines[count] for count in every.stories.tolist()]
            self.by_headline = every.by_story.tolist()
            known = self._watch.judged_at(whole, self._state.plan.on_headline, every)
            self._add_answers(whole.bars.rows, every.bars, known)

    def _add_answers(self, bars: Series, ends: Ints, known: KnownAtEach) -> None:
        self.as_of += series.frames(bars, ends, 1)[:, TIME, 0].tolist()
        found = self.formulas.read_at_each(self.answers, bars, ends, known)
        for name, answers in self.answers.items():
            answers += list(found[name]) * (len(ends) // len(found[name]))
        for rule in self.rules:
            self.conditions[rule.name] += self.formulas.step_for(rule.expression).at_each(bars, ends, found)


def _as_known(story: Story) -> Headline:
    """Nobody could act on a revised text before it came out."""
    revised = story.worded > story.seconds
    return story.headline.model_copy(update={"time": series.time_of(story.worded)}) if revised else story.headline


def run_all(
    replay: Replay,
    setup: Setup,
    answerer: "Answerer | None",
    keep: Mapping[str, Collection[datetime]],
    advance: Callable[[float], object],
) -> list[Run]:
    """Sessions share nothing, so only the order of one symbol's records matters."""
    found: dict[str, Run] = {}
    for start in range(0, len(replay), ROWS_AT_ONCE):
        stop, by_symbol = min(start + ROWS_AT_ONCE, len(replay)), defaultdict(list)
        for symbol, record in (addressed := replay.records(start, stop)):
            by_symbol[symbol].append(record)
        # A headline for several symbols is one row.
        sent = shown = 0
        for symbol, records in by_symbol.items():
            if symbol not in found:
                found[symbol] = Run(symbol, setup, answerer, keep.get(symbol, ()))
            for first in range(0, len(records), size := found[symbol].records_a_commit):
                found[symbol].commit(part := records[first : first + size])
                sent += len(part)
                advance((done := sent * (stop - start) // len(addressed)) - shown)
                shown = done
    for run in found.values():
        run.finish()
    return [found[symbol] for symbol in sorted(found)]
