"""Finds when each alert fired, screen matched or answer was given, and the bars from which their returns start."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from headstart.alerts.rule import Rule
from headstart.backtest.market import Market, Places
from headstart.backtest.run import Fired, Run
from headstart.backtest.setup import Setup, part_of
from headstart.schemas.screens import ScreenRequest
from headstart.sessions.expressions.evaluation import Result
from headstart.sessions.expressions.formulas import Step

Mask = NDArray[np.bool_]
CERTIFIED = ", certified"


class Match(NamedTuple):
    run: Run
    moment: int
    rank: int


def matches_of(name: str, screen: ScreenRequest, runs: Sequence[Run]) -> list[Match]:
    """Gives them by time and rank. A symbol with no bar of that time, or nothing to sort by, is passed over."""
    by_time = defaultdict[float, list[tuple[float, Run, int]]](list)
    for run in runs:
        conditions = run.answers[part_of(name)]
        sorting = run.answers[part_of(name, screen.sort)] if screen.sort else conditions
        closes = {time: moment for moment, time in enumerate(run.as_of) if not run.by_headline[moment]}
        for time, moment in closes.items():
            if conditions[moment].value is True and (value := sorting[moment].value) is not None:
                by_time[time].append((-value, run, moment))
    return [
        Match(run, moment, rank)
        for time in sorted(by_time)
        for rank, (_, run, moment) in enumerate(sorted(by_time[time], key=lambda each: each[0])[: screen.limit], 1)
    ]


class Entries(NamedTuple):
    """One signal on one symbol."""

    market: Market
    taken: Places
    """Each bar once, however many firings came before it."""
    possible: Places
    """Every bar of the span in which it could have fired. These give the base rate."""


@dataclass
class Signal:
    name: str
    unit: str
    """`bars`, `headlines`, or `records` for both."""
    of: int = 0
    """How many of those units had an answer."""
    bases: Counter[str] = field(default_factory=Counter)
    """The firings, by their basis."""
    entries: dict[str, Entries] = field(default_factory=dict)
    """Where its returns start, by symbol."""
    lasting: bool = False
    """Whether it counts every bar for which an answer holds, and not only a change."""

    @property
    def fired(self) -> int:
        return self.bases.total()


def signals_of(
    runs: Sequence[Run], markets: Mapping[str, Market], setup: Setup, matches: Mapping[str, Sequence[Match]]
) -> list[Signal]:
    """Alerts come first. `matches` are by screen."""
    signals: dict[str, Signal] = {}
    matched = defaultdict[tuple[str, str], list[int]](list)
    for name, found in matches.items():
        for match in found:
            matched[name, match.run.symbol].append(match.moment)
    for run in runs:
        moments = _Moments(run, markets[run.symbol])
        parts = [moments.of_alert(rule) for rule in run.rules]
        parts += [moments.of_screen(part_of(name), matched[name, run.symbol]) for name in matches]
        parts += [part for name, choices in setup.choices.items() for part in moments.of_answers(name, choices)]
        for part in parts:
            if (whole := signals.setdefault(part.name, part)) is not part:
                whole.of += part.of
                whole.bases += part.bases
                whole.entries |= part.entries
    alerts = [signals.pop(name, Signal(name, "bars")) for name in map(_name_of, setup.rules)]
    return alerts + [each for each in signals.values() if not _says_nothing(each, signals)]


def _says_nothing(signal: Signal, signals: Mapping[str, Signal]) -> bool:
    """The certified answers need no row of their own if they are none or all of the answers."""
    whole = signals.get(signal.name.removesuffix(CERTIFIED), signal)
    return whole is not signal and signal.fired in (0, whole.fired)


def entries_of(fired: Sequence[Fired], market: Market) -> Places:
    as_of = [firing.as_of.timestamp() if firing.as_of else np.nan for firing, _ in fired]
    return market.entries(as_of, [saw for _, saw in fired])


def _name_of(rule: Rule) -> str:
    return f"alert {rule.name}"


class _Moments:
    def __init__(self, run: Run, market: Market) -> None:
        self._run, self._market = run, market
        self._of_headlines = np.array(run.by_headline, bool)
        self._after_bar, self._after_both = market.entries(run.as_of), market.entries(run.as_of, run.headlines)

    def of_alert(self, rule: Rule) -> Signal:
        run, fired = self._run, [each for each in self._run.fired if each.firing.name == rule.name]
        decided, step = _decided(run.conditions[rule.name]), run.formulas.step_for(rule.expression)
        signal, possible = self._turning(_name_of(rule), decided, step), self._span(decided, step, step.reads_news)
        return self._filled(signal, [firing.basis for firing, _ in fired], entries_of(fired, self._market), possible)

    def of_screen(self, name: str, moments: Sequence[int]) -> Signal:
        """Its condition stands among the answers under this name. A match is found at a bar's close."""
        results, step = self._run.answers[name], self._run.formulas.steps[name]
        decided = _decided(results) & ~self._of_headlines
        signal = Signal(name, "bars", int(decided.sum()), lasting=True)
        bases = [results[each].basis for each in moments]
        return self._filled(
            signal,
            bases,
            self._market.entries([self._run.as_of[each] for each in moments]),
            self._span(decided, step, step.reads_news),
        )

    def of_answers(self, name: str, choices: Sequence[str]) -> Iterator[Signal]:
        run, results = self._run, self._run.answers[name]
        step, of_headlines = run.formulas.steps.get(name), run.state.standing[name].about == "headline"
        decided = _decided(results)
        counted = decided & (self._of_headlines == of_headlines)
        places, possible = self._places(step), self._span(decided, step, step.reads_news if step else of_headlines)

        def filled(signal: Signal, chosen: Mask) -> Signal:
            return self._filled(
                signal, [results[each].basis for each in np.flatnonzero(chosen)], places[chosen], possible
            )

        def holding(title: str, chosen: Mask) -> Signal:
            unit = "headlines" if of_headlines else "bars"
            return filled(Signal(title, unit, int(counted.sum()), lasting=not of_headlines), chosen & counted)

        for choice in choices[:1] if step else choices:
            given = np.array([each.answer == choice for each in results], bool)
            if step:
                yield filled(self._turning(f"{name} turns {choice}", decided, step), _turns(given, decided))
            yield holding(f"{name} is {choice}", given)
            if not step:
                certified = np.array([each.basis == "certified" for each in results], bool)
                yield holding(f"{name} is {choice}{CERTIFIED}", given & certified)

    def _places(self, step: Step | None) -> Places:
        """Gives the first bar after each moment. With no step it is for the model's own answer."""
        return self._after_both if not step or step.model_inputs or step.reads_news else self._after_bar

    def _turning(self, name: str, decided: Mask, step: Step) -> Signal:
        """What reads the news or the model's answers can turn at a headline as well as at a bar."""
        if step.model_inputs or step.reads_news:
            return Signal(name, "records", int(decided.sum()))
        return Signal(name, "bars", int((decided & ~self._of_headlines).sum()))

    def _span(self, decided: Mask, step: Step | None, reads_news: bool) -> Places:
        """One that reads headlines could fire only while the news lasted."""
        if reads_news:
            news = np.flatnonzero(self._of_headlines)
            moments = np.arange(len(decided))
            decided = decided & (moments >= news.min(initial=len(decided))) & (moments <= news.max(initial=-1))
        return self._places(step)[decided]

    def _filled(self, signal: Signal, bases: Sequence[str], taken: Places, possible: Places) -> Signal:
        count = len(self._market)
        taken = np.unique(taken[taken < count])
        ends = np.concatenate([taken, possible[possible < count]])
        span = np.arange(ends.min(initial=count), ends.max(initial=-1) + 1)
        signal.bases.update(bases)
        signal.entries[self._run.symbol] = Entries(self._market, taken, span)
        return signal


def _decided(results: Sequence[Result]) -> Mask:
    return np.array([each.basis != "no_data" for each in results], bool)


def _turns(holds: Mask, decided: Mask) -> Mask:
    """As for an alert, a moment with no data changes nothing."""
    turns = np.zeros_like(holds)
    turns[decided] = np.diff(holds[decided].astype(int), prepend=0) > 0
    return turns
