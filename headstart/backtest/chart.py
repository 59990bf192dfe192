"""Draws where the signals fired, and how the returns after them differ from the base."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter
from matplotlib.figure import Figure

from headstart.backtest.report import Report
from headstart.backtest.returns import Returns
from headstart.backtest.signals import Signal

MAX_SYMBOLS, MAX_MARKED, MAX_SIGNALS, MAX_NAME = 4, 4, 40, 40
LOG_RANGE = 30
MARKERS = "v^os"
PRICE_INCHES, ROW_INCHES = 2.0, 0.28


def draw(report: Report, path: Path) -> None:
    shown = report.signals[:MAX_SIGNALS]
    marked = [signal for signal, _ in shown if signal.fired and not signal.lasting][:MAX_MARKED]
    priced = [symbol for symbol, market in report.markets.items() if len(market)]
    symbols = sorted(priced, key=lambda symbol: -_firings(marked, symbol))[:MAX_SYMBOLS]
    heights = [PRICE_INCHES] * len(symbols) + [1 + ROW_INCHES * len(shown)]
    # A `$` in a name would otherwise begin a formula.
    with rc_context({"text.parse_math": False, "font.size": 9}):
        figure = Figure(figsize=(11, sum(heights) + 0.3), layout="constrained")
        *above, below = figure.subfigures(len(heights), 1, height_ratios=heights, squeeze=False)[:, 0]
        for part, symbol in zip(above, symbols, strict=True):
            _prices(part.subplots(), report, symbol, marked)
        panels = below.subplots(1, len(report.horizons), sharey=True, squeeze=False)[0]
        for axes, horizon in zip(panels, report.horizons, strict=True):
            _differences(axes, horizon, [by_horizon[horizon] for _, by_horizon in shown])
        panels[0].set_yticks(range(len(shown)), [_short(signal.name) for signal, _ in shown])
        panels[0].set_ylim(max(1, len(shown)) - 0.5, -0.5)
        below.supxlabel("Mean return less the base (%), with its 95% interval. Hollow: too few for one.", size=9)
        figure.savefig(path, dpi=110)


def _prices(axes: Axes, report: Report, symbol: str, marked: Sequence[Signal]) -> None:
    market = report.markets[symbol]
    times = (market.times * 1e6).astype("datetime64[us]")
    axes.plot(times, market.closes, color="0.45", linewidth=0.8)
    for number, signal in enumerate(marked):
        taken = signal.entries[symbol].taken if symbol in signal.entries else np.zeros(0, int)
        (marks,) = axes.plot(times[taken], market.entry_prices[taken], MARKERS[number], markersize=3.5)
        # The rarest go on top, and a legend would leave out a name that starts with `_`.
        marks.set(zorder=3 + 1 / signal.fired, label=f" {_short(signal.name)}")
    if 0 < market.closes.min() < market.closes.max() / LOG_RANGE:
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter("")
    axes.set_title(f"{_short(symbol)}: closes, and where returns start", loc="left")
    axes.xaxis.set_major_formatter(ConciseDateFormatter(axes.xaxis.get_major_locator()))  # type: ignore[no-untyped-call]
    if marked:
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)


def _differences(axes: Axes, horizon: int, figures: Sequence[Returns]) -> None:
    axes.axvline(0, color="0.45", linewidth=0.8)
    for row, each in enumerate(figures):
        if each.low is not None and each.high is not None:
            axes.plot([100 * each.low, 100 * each.high], [row, row], color="black", linewidth=1)
        if each.difference is not None:
            fill = "white" if each.low is None else "black"
            axes.plot(100 * each.difference, row, "o", color="black", markerfacecolor=fill, markersize=5)
    axes.set_title(f"{horizon} bar{'s' * (horizon > 1)} later")
    axes.locator_params(axis="x", nbins=5)
    axes.grid(axis="y", color="0.92")


def _firings(signals: Sequence[Signal], symbol: str) -> int:
    return sum(len(each.entries[symbol].taken) for each in signals if symbol in each.entries)


def _short(name: str) -> str:
    return name if len(name) <= MAX_NAME else f"{name[: MAX_NAME - 1]}…"
