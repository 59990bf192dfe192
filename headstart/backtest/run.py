"""Takes each symbol's records through the core, as a worker does, and keeps what it answered at every moment."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from headstart.alerts.watch import MAX_FIRINGS, Watches
from headstart.backtest.setup import Setup
from headstart.ingest.recognition.vendors import Fields
from headstart.ingest.replay import Replay
from headstart.schemas.errors import InvalidInput
from headstart.schemas.events import AlertEvent
from headstart.schemas.mutations import Append, CloseBars
from headstart.schemas.records import Headline
from headstart.sessions import core, judging
from headstart.sessions.core import Context, Next, Readings
from headstart.sessions.expressions import news, series
from headstart.sessions.expressions.evaluation import NO_NEWS, Result
from headstart.sessions.expressions.formulas import NO_TREND_YET, Known, KnownAtEach, formulas_of
from headstart.sessions.expressions.series import TIME, Series
from headstart.sessions.expressions.timeline import Others, Timeline
from headstart.sessions.plan import Plan
from headstart.sessions.state import days, moments, window
from headstart.sessions.state.bars import NO_ROWS, Bars
from headstart.sessions.state.checkpoint import Checkpoint
from headstart.sessions.state.earlier_days import Days, Past
from headstart.sessions.state.moments import Moments
from headstart.sessions.state.stories import Story
from headstart.sessions.state.trades import interval_of

if TYPE_CHECKING:
    from headstart.backtest.model import Answerer

# Records are sorted by symbol so many at a time, since a commit of many is far quicker than many commits.
ROWS_AT_ONCE = 200_000
RECORDS_A_COMMIT, RECORDS_A_JUDGED_COMMIT = 2000, 64
NO_FRESH_STORY = Result.no_data("No story is fresh.")


class Fired(NamedTuple):
    firing: AlertEvent
    saw: Headline | None
    """The newest headline that can have swayed it. The model sees those beside the window too."""


class Run:
    """One symbol's session. A moment is the session as it stood after one record, and has a place in each list."""

    def __init__(
        self, symbol: str, setup: Setup, answerer: "Answerer | None", keep: Collection[datetime], others: Others
    ) -> None:
        """The session is kept as it was at the bars of `keep`, so that it can be asked again."""
        self.symbol = symbol
        self.rules = setup.rules_of(symbol)
        self._answerer = answerer
        self._keep = keep
        plan = Plan(checkpoint := setup.session(symbol), answerer.interpreter if answerer else None)
        self.formulas = plan.formulas
        self._state = core.resumed(checkpoint, plan, {})
        watch = Watches().of(self.rules, plan)
        self._context = Context(lambda _: plan, lambda *_: watch, others=others)
        self._takes_news = answerer is not None or (watch.reads | plan.formulas.reads).news
        self._loaded = checkpoint.days.past.loaded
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

    @cached_property
    def timeline(self) -> Timeline:
        """All that it took, once it is finished."""
        stories = tuple(sorted(self._stories.values(), key=lambda story: story.place))
        whole = self.state.changed(
            bars=Bars(self.bars()), stories=stories, forgotten=None, days=Days(Past(loaded=self._loaded))
        )
        return Timeline(days.followed(self.state, whole, 0), self._context.others)

    def load_daily(self, bars: Sequence[Fields]) -> None:
        """Takes daily bars to keep beside the others, before those. Each is read only once its day is over."""
        self._take(core.commit(self._state, Append.model_validate({"records": bars, "daily": True}), self._context))
        self._loaded = self.state.days.past.loaded

    def commit(self, records: Sequence[Fields]) -> None:
        """A story's revision begins a commit, so that what came before it meets the earlier text, as it did live."""
        batch: list[Fields] = []
        for record in records:
            if "text" in record and not self._takes_news:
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
        known: Known = {
            name: results.get(name, NO_TREND_YET) for name in (*self._on_window, *self._state.plan.on_headline)
        }
        self.headlines.append(_as_known(state.stories[-1]) if state.stories else None)
        self.by_headline.append(by_headline)
        timeline = Timeline(state, self._context.others)
        self._add_answers(timeline, timeline.newest, {name: [each] for name, each in timeline.as_read(known).items()})
        if not by_headline and state.as_of and state.as_of in self._keep:
            self.kept[state.as_of] = window.alone(state)

    def _add_timeline(self) -> None:
        whole = self.timeline.state
        every = moments.between(whole, moments.START, moments.END).cut(slice(1, None))
        if len(every.bars):
            headlines = [None, *map(_as_known, whole.stories)]
            self.headlines = [headlines[count] for count in every.stories.tolist()]
            self.by_headline = every.by_story.tolist()
            known: KnownAtEach = {name: news.answers(whole, name, every) for name in self._state.plan.on_headline}
            self._add_answers(self.timeline, every, known)

    def _add_answers(self, timeline: Timeline, at: Moments, known: KnownAtEach) -> None:
        self.as_of += series.frames(timeline.state.bars.rows, at.bars, 1)[:, TIME, 0].tolist()
        found = self.formulas.read_at_each(self.answers, timeline, at, known)
        for name, answers in self.answers.items():
            answers += [NO_FRESH_STORY if each is NO_NEWS else each for each in found[name]]
        for rule in self.rules:
            self.conditions[rule.name] += self.formulas.step_for(rule.expression).at_each(timeline, at, found)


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
    daily: Replay | None = None,
) -> list[Run]:
    """The symbols that `of` names are read first, by themselves. Each reader sees them only up to its own moment."""
    formulas = formulas_of(setup.session(""))
    names = formulas.reads.others.union(*(rule.expression.reads.others for rule in setup.rules))
    if absent := sorted(names.difference(replay.priced)):
        raise InvalidInput(f"of({absent[0]!r}, ...) reads a symbol that has no prices in these files: add its file")
    beside, others = defaultdict(list), dict[str, Timeline]()
    for symbol, record in daily.records(0, len(daily)) if daily else ():
        beside[symbol].append(record)

    def started(setup: Setup, answerer: "Answerer | None", symbol: str) -> Run:
        run = Run(symbol, setup, answerer, keep.get(symbol, ()), others)
        if symbol in beside:
            run.load_daily(beside[symbol])
        return run

    if names:
        read = _run(replay, partial(started, replace(setup, standing={}, rules=[]), None), lambda _: None, names)
        others |= {run.symbol: Timeline.for_others(run.timeline.state) for run in read}
    return _run(replay, partial(started, setup, answerer), advance)


def _run(
    replay: Replay, started: Callable[[str], Run], advance: Callable[[float], object], only: Collection[str] = ()
) -> list[Run]:
    """Only the order of one symbol's records matters."""
    found: dict[str, Run] = {}
    for start in range(0, len(replay), ROWS_AT_ONCE):
        stop, by_symbol = min(start + ROWS_AT_ONCE, len(replay)), defaultdict(list)
        for symbol, record in (addressed := replay.records(start, stop)):
            if not only or symbol in only:
                by_symbol[symbol].append(record)
        # A headline for several symbols is one row.
        sent = shown = 0
        for symbol, records in by_symbol.items():
            if symbol not in found:
                found[symbol] = started(symbol)
            for first in range(0, len(records), size := found[symbol].records_a_commit):
                found[symbol].commit(part := records[first : first + size])
                sent += len(part)
                advance((done := sent * (stop - start) // len(addressed)) - shown)
                shown = done
    for run in found.values():
        run.finish()
    return [found[symbol] for symbol in sorted(found)]
