"""Cuts price history into labelled windows like those that a live session shows the model."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import cycle

from headstart.schemas.profile import Profile
from headstart.schemas.records import Bar

Labeller = Callable[[Sequence[Bar]], int | None]


@dataclass(frozen=True)
class Window:
    bars: Sequence[Bar]
    label: int


def by_symbol(bars: Iterable[Bar]) -> dict[str, list[Bar]]:
    """Oldest first. Of two bars with one time the later is a correction, as in a session."""
    series: dict[str, dict[datetime, Bar]] = defaultdict(dict)
    for bar in bars:
        series[str(bar.symbol)][bar.time] = bar
    return {symbol: [its_own[time] for time in sorted(its_own)] for symbol, its_own in series.items()}


def windows(bars: Iterable[Bar], profile: Profile, labeller: Labeller, *, overlap: bool = False) -> list[Window]:
    """In the order in which they end. Their lengths go through every phase of the hop in turn."""
    lengths = cycle(range(profile.window, profile.window + profile.hop))
    found = [window for series in by_symbol(bars).values() for window in _cut(series, lengths, labeller, overlap)]
    return sorted(found, key=lambda window: window.bars[-1].time)


def _cut(series: list[Bar], lengths: Iterator[int], labeller: Labeller, overlap: bool) -> Iterator[Window]:
    length, first_free = next(lengths), 0
    for end in range(1, len(series) + 1):
        # A window with no label is moved on by a bar, so that sparse labels are all found.
        if end - length >= first_free and (label := labeller(bars := series[end - length : end])) is not None:
            yield Window(bars, label)
            length, first_free = next(lengths), 0 if overlap else end


def quieter(bars: Sequence[Bar], share: float) -> list[Bar]:
    """The same bars with every price's distance from the first close cut to this share."""
    base = bars[0].close

    def damped(bar: Bar) -> Bar:
        prices = {name: price for name in ("open", "high", "low", "close") if (price := getattr(bar, name)) is not None}
        return bar.model_copy(update={name: float(f"{base + (p - base) * share:.6g}") for name, p in prices.items()})

    return list(map(damped, bars))


def after(earlier: Sequence[Window], candidates: Iterable[Window]) -> list[Window]:
    """Those that start once all the earlier ones have ended, whatever their symbol."""
    end = max(window.bars[-1].time for window in earlier)
    return [window for window in candidates if window.bars[0].time > end]


def spread(candidates: Sequence[Window], count: int) -> list[Window]:
    """At most `count`, evenly over time and over the phases of the hop."""
    if len(candidates) <= count:
        return list(candidates)
    by_phase = sorted(range(len(candidates)), key=lambda index: len(candidates[index].bars))
    chosen = [by_phase[(2 * step + 1) * len(by_phase) // (2 * count)] for step in range(count)]
    return [candidates[index] for index in sorted(chosen)]
