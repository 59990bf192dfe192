"""Ranks a screen's matches among all symbols, at the close of each bar."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from headstart.backtest.run import Run
from headstart.backtest.setup import part_of
from headstart.schemas.screens import ScreenRequest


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
