"""Feeds each symbol's records to a session, as a worker would, and keeps what it answered at every moment."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from headstart.backtest.setup import Setup
from headstart.ingest.files.table import Fields
from headstart.ingest.replay import Replay
from headstart.schemas.mutations import Append, CloseBars
from headstart.schemas.records import Bar, Headline
from headstart.schemas.sessions import Checkpoint
from headstart.sessions.alerts.moments import Stretch, newest_headline, runs, stretches_of
from headstart.sessions.alerts.monitor import MAX_FIRINGS, Monitor
from headstart.sessions.alerts.rule import Firing
from headstart.sessions.answers.basis import NO_HEADLINE
from headstart.sessions.expressions import series as tables
from headstart.sessions.expressions.evaluation import Result
from headstart.sessions.expressions.series import TIME, Series
from headstart.sessions.expressions.standing import NO_TREND_YET, Known, plan_of
from headstart.sessions.state import mutations
from headstart.sessions.state.append import Arrival
from headstart.sessions.state.trades import interval_of

if TYPE_CHECKING:
    from headstart.backtest.model import Answerer

# Records are sorted by symbol so many at a time, since a commit of many is far quicker than many commits.
ROWS_AT_ONCE = 200_000
RECORDS_A_COMMIT, RECORDS_A_JUDGED_COMMIT = 2000, 64


class Fired(NamedTuple):
    firing: Firing
    saw: Headline | None
    """The newest headline that can have swayed it. The model sees those beside the window too."""


class Run:
    """One symbol's session. A moment is the session as it stood after one record, and has a place in each list."""

    def __init__(self, symbol: str, setup: Setup, answerer: "Answerer | None", keep: Collection[datetime]) -> None:
        """The session is kept as it was at the bars of `keep`, so that it can be asked again."""
        self.symbol, self.rules, self.state = symbol, setup.rules_of(symbol), setup.session(symbol)
        self._answerer, self._keep, self._monitor = answerer, keep, Monitor(self.state)
        self.plan, questions = plan_of(self.state), setup.questions(symbol)
        self._on_window = {name: query for name, query in questions.items() if query.about == "window"}
        self._on_headline = {name: query for name, query in questions.items() if name and query.about == "headline"}
        self._judged: dict[Headline | None, Known] = {
            None: dict.fromkeys(self._on_headline, Result.no_data(NO_HEADLINE))
        }
        self._arrived: list[Series] = []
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
    def records_a_commit(self) -> int:
        """The model answers about the window once a version, so each record then gets a version."""
        most = 1 if self._on_window else RECORDS_A_JUDGED_COMMIT if self._on_headline else RECORDS_A_COMMIT
        return min(most, MAX_FIRINGS // (2 * len(self.rules) + 1))

    @property
    def known_after_s(self) -> float:
        """A bar that waits for late trades closes so long after its start. Any other is known when the next opens."""
        profile = self.state.profile
        waits = self.state.trading and profile.lateness_s
        return interval_of(profile).total_seconds() + profile.lateness_s if waits else 0

    def bars(self) -> Series:
        """Gives all the bars that it took, each as it was last corrected."""
        newest_first = np.concatenate([tables.of_bars([]), *self._arrived])[::-1]
        return newest_first[np.unique(newest_first[:, TIME], return_index=True)[1]]

    def commit(self, records: Sequence[Fields]) -> None:
        if not self._answerer:
            records = [record for record in records if "text" not in record]
        self._apply(Append.model_validate({"records": records}))

    def finish(self) -> None:
        """Closes the bars that the last trades left open, as a worker's timer would."""
        if (trading := self.state.trading) and trading.open_bars:
            self._apply(CloseBars(until=trading.open_bars[-1].end))

    def _apply(self, mutation: Append | CloseBars) -> None:
        before, arrivals = self.state, list[Arrival]()
        self.state, _ = mutations.apply(before, mutation, arrivals.append)
        if not arrivals:
            return
        self._arrived.append(tables.of_bars([each for each in arrivals if isinstance(each, Bar)]))
        self._note(self._monitor.commit(self.rules, self.state, arrivals))
        self._judge([each for each in arrivals if isinstance(each, Headline)])
        if self._on_window:
            self._answer_version(by_headline=isinstance(arrivals[-1], Headline))
        else:
            self._answer_stretches(tables.of_session(before), stretches_of(before, self.state, arrivals))

    def _note(self, firings: Iterable[Firing], saw: Headline | None = None) -> None:
        self.fired += [Fired(firing, firing.headline or saw) for firing in firings]

    def _judge(self, headlines: Sequence[Headline]) -> None:
        if not self._answerer or not headlines:
            return
        asked = self._on_headline.items()
        answers = {name: self._answerer.about_headlines(self.state, query, headlines) for name, query in asked}
        for place, headline in enumerate(headlines):
            results = {name: Result.of_answer(each[place]) for name, each in answers.items()}
            self._judged[headline] = dict(results.items())
            self._note(self._monitor.judged(self.rules, headline, results))

    def _answer_version(self, *, by_headline: bool) -> None:
        assert self._answerer
        state, headline = self.state, newest_headline(self.state)
        answers = self._answerer.about_window(state, self._on_window)
        known = {None: NO_TREND_YET, **self._judged[headline]}
        known |= {name: Result.of_answer(answer) for name, answer in answers.items()}
        self._note(self._monitor.answered(self.rules, state, known), headline)
        known = dict.fromkeys(self._on_window, NO_TREND_YET) | known
        self._add_moments(tables.of_session(state), 1, headline, known, by_headline=by_headline)
        if not by_headline and state.as_of and state.as_of in self._keep:
            self.kept[state.as_of] = state

    def _answer_stretches(self, series: Series, stretches: Iterable[Stretch]) -> None:
        bars = max(self.plan.bars, self.state.alert_bars, len(series), 1)
        for number, stretch in enumerate(stretches):
            known, start = self._judged[stretch.headline], series
            for place, (series, count) in enumerate(runs(start, stretch.changes, bars)):
                # A stretch begins with its headline's moment, and the first with the last one of the commit before.
                new = count if number or place else count - 1
                self._add_moments(series, new, stretch.headline, known, by_headline=bool(number) and not place)

    def _add_moments(
        self, series: Series, count: int, headline: Headline | None, known: Known, *, by_headline: bool
    ) -> None:
        """Adds a moment for each of the last `count` bars. `by_headline` is about the first."""
        if not count:
            return
        self.as_of += tables.last(series, count)[:, TIME].tolist()
        self.headlines += [headline] * count
        self.by_headline += [by_headline] + [False] * (count - 1)
        found: dict[str | None, Sequence[Result]] = {name: [result] * count for name, result in known.items()}
        for name, step in self.plan.steps.items():
            found[name] = step.at_each(series, count, found)
        for name, answers in self.answers.items():
            answers += found[name]
        for rule in self.rules:
            self.conditions[rule.name] += self.plan.step_for(rule.expression).at_each(series, count, found)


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
