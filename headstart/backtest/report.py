"""A back-test's findings, and the CSV files that hold them."""

import csv
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, fields
from datetime import datetime
from functools import cached_property
from math import isnan
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING

from headstart.backtest import cautions
from headstart.backtest.market import Market
from headstart.backtest.returns import Returns, returns_after
from headstart.backtest.run import Run
from headstart.backtest.setup import Setup, part_of
from headstart.backtest.signals import Match, Signal, entries_of, matches_of, signals_of
from headstart.backtest.stamps import Stamps
from headstart.schemas.csv_cells import cell
from headstart.sessions.expressions.series import Floats, time_of

if TYPE_CHECKING:
    from headstart.backtest.model import Answerer
    from headstart.lessons.rules.certification import Rate

Rows = Iterator[Sequence[object]]
"""A table's rows, of which the first is the header."""


@dataclass(frozen=True)
class Report:
    setup: Setup
    runs: Sequence[Run]
    horizons: Sequence[int]
    stamps: Stamps
    scores: Mapping[str, Mapping[str, "Rate"]]
    """The scores against the labels, by standing query."""
    answerer: "Answerer | None"

    @cached_property
    def markets(self) -> dict[str, Market]:
        return {run.symbol: Market(run.bars(), self.stamps, run.symbol, run.known_after_s) for run in self.runs}

    @cached_property
    def matches(self) -> dict[str, list[Match]]:
        return {name: matches_of(name, screen, self.runs) for name, screen in self.setup.screens.items()}

    @cached_property
    def signals(self) -> list[tuple[Signal, dict[int, Returns]]]:
        found = signals_of(self.runs, self.markets, self.setup, self.matches)
        return [(signal, {bars: returns_after(signal, bars) for bars in self.horizons}) for signal in found]

    def cautions(self) -> Iterator[str]:
        runs, setup = self.runs, self.setup
        yield from cautions.of_method([each for _, by_horizon in self.signals for each in by_horizon.values()])
        yield from cautions.of_prices(self.markets)
        yield from cautions.of_stamps(runs, self.markets, self.stamps)
        yield from cautions.of_answers(runs, setup.choices)
        for rule in setup.rules:
            if not any(rule in run.rules for run in runs):
                yield f"Alert {rule.name} watches none of these symbols: change its `sessions`."
        if self.answerer:
            questions = {name: query for run in runs for name, query in setup.questions(run.symbol).items()}
            yield from cautions.of_model(runs, self.answerer, questions)
            yield from cautions.of_certificates(runs[0], self.answerer, self.scores)
        if any(setup.standing[name].about == "window" for name in self.scores):
            yield "The scores' intervals are too narrow if the labels of neighbouring bars tend to agree."

    def tables(self) -> dict[str, Rows]:
        made = self._returns, self._alerts, self._screens, self._answers, self._scores
        return {rows.__name__.removeprefix("_"): rows() for rows in made}

    def write(self, folder: Path) -> None:
        """Writes every file, even if it has no rows, so that none is left from an earlier run."""
        for name, rows in self.tables().items():
            with (folder / f"{name}.csv").open("w", encoding="utf-8", newline="") as file:
                csv.writer(file, lineterminator="\n").writerows(map(_cell, row) for row in rows)

    def _returns(self) -> Rows:
        yield "signal", "fired", "of", "unit", "horizon", *(each.name for each in fields(Returns))
        for signal, by_horizon in self.signals:
            for horizon, figures in by_horizon.items():
                yield signal.name, signal.fired, signal.of, signal.unit, horizon, *astuple(figures)

    def _alerts(self) -> Rows:
        columns = "name", "symbol", "time", "as_of", "basis", "inputs", "headline", "entry_time", "entry_price"
        yield *columns, *(f"return_{bars}" for bars in self.horizons)
        rows = []
        for run in self.runs:
            for (firing, _), place in zip(run.fired, entries_of(run.fired, self.markets[run.symbol]), strict=True):
                what = firing.basis, firing.inputs, firing.headline and firing.headline.text
                rows.append((firing.name, run.symbol, firing.time, firing.as_of, *what, *self._trade(run, place)))
        yield from sorted(rows, key=itemgetter(2))

    def _screens(self) -> Rows:
        screens = self.setup.screens
        texts = list(dict.fromkeys(text for screen in screens.values() for text in screen.valued))
        returns = (f"return_{bars}" for bars in self.horizons)
        yield "name", "as_of", "rank", "symbol", "basis", *texts, "entry_time", "entry_price", *returns
        for name, matches in self.matches.items():
            for run, moment, rank in matches:
                values = {text: run.answers[part_of(name, text)][moment].value for text in screens[name].valued}
                (place,) = self.markets[run.symbol].entries([run.as_of[moment]])
                what = time_of(run.as_of[moment]), rank, run.symbol, run.answers[part_of(name)][moment].basis
                yield name or "screen", *what, *map(values.get, texts), *self._trade(run, place)

    @cached_property
    def _all_returns(self) -> dict[str, list[Floats]]:
        return {symbol: [market.returns(bars) for bars in self.horizons] for symbol, market in self.markets.items()}

    def _trade(self, run: Run, place: int) -> tuple[object, ...]:
        """Gives the time and the price at which the returns from a bar start, and those returns."""
        market = self.markets[run.symbol]
        entry = (time_of(market.times[place]), market.entry_prices[place]) if place < len(market) else (None, None)
        return *entry, *(each[place] for each in self._all_returns[run.symbol])

    def _answers(self) -> Rows:
        """Each answer that rests on the model has its basis beside it."""
        plan, names = self.runs[0].formulas, list(self.setup.standing)
        judged = [name for name in names if name not in plan.steps or plan.steps[name].model_inputs]
        yield "symbol", "as_of", "headline_time", "headline", *names, *(f"{name} basis" for name in judged)
        for run in self.runs if names else ():
            as_of = (None if isnan(seconds) else time_of(seconds) for seconds in run.as_of)
            answers = [(each.answer for each in run.answers[name]) for name in names]
            answers += [(each.basis for each in run.answers[name]) for name in judged]
            for time, headline, new, *given in zip(as_of, run.headlines, run.by_headline, *answers, strict=True):
                yield run.symbol, time, *((headline.time, headline.text) if new and headline else (None, None)), *given

    def _scores(self) -> Rows:
        yield "name", "score", "count", "of", "share", "low", "high"
        for name, found in self.scores.items():
            yield from ((name, what, rate.count, rate.of, rate.share, *rate.wilson) for what, rate in found.items())


def _cell(value: object) -> object:
    if isinstance(value, datetime):
        return value.isoformat().replace("+00:00", "Z")
    return None if isinstance(value, float) and isnan(value) else cell(value)
