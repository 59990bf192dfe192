"""Cuts price history into labelled windows like those that a live session shows the model."""

import random
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import cycle

from headstart.schemas.profile import Profile
from headstart.schemas.records import EVERY_SYMBOL, Bar, Headline
from headstart.sessions.state import window

Labeller = Callable[[Sequence[Bar]], int | None]


@dataclass(frozen=True)
class LabelledWindow:
    bars: Sequence[Bar]
    label: int
    headlines: Sequence[Headline] = ()


@dataclass(frozen=True)
class LabelledText:
    text: str
    symbol: str | None
    label: int

    @property
    def subject(self) -> str | None:
        """What is judged about the text. One text may be labelled for several."""
        return self.symbol


class News:
    """The headlines that had come out when a window's last bar closed."""

    def __init__(self, headlines: Iterable[Headline], profile: Profile) -> None:
        self._headlines, self._profile = sorted(headlines, key=lambda headline: headline.time), profile

    def beside(self, bars: Sequence[Bar]) -> tuple[Headline, ...]:
        first, last = (
            bisect_left(self._headlines, time, key=lambda headline: headline.time)
            for time in (bars[0].time, bars[-1].time + window.interval_of(bars, self._profile))
        )
        about = {EVERY_SYMBOL, bars[0].symbol}
        its_own = [headline for headline in self._headlines[first:last] if about.intersection(headline.symbols or ())]
        return window.shown(its_own, None, self._profile)

    def only_with_headlines(self, labeller: Labeller) -> Labeller:
        return lambda bars: labeller(bars) if self.beside(bars) else None

    def added_to(self, windows: Iterable[LabelledWindow]) -> list[LabelledWindow]:
        return [LabelledWindow(window.bars, window.label, self.beside(window.bars)) for window in windows]


def by_symbol(bars: Iterable[Bar]) -> dict[str, list[Bar]]:
    """Sorts each symbol's bars by time. Of two with one time the later is a correction, as in a session."""
    series: dict[str, dict[datetime, Bar]] = defaultdict(dict)
    for bar in bars:
        series[str(bar.symbol)][bar.time] = bar
    return {symbol: [its_own[time] for time in sorted(its_own)] for symbol, its_own in series.items()}


def windows(
    bars: Iterable[Bar], profile: Profile, labeller: Labeller, *, overlap: bool = False
) -> list[LabelledWindow]:
    """Cuts windows, in the order in which they end. Their lengths go through every phase of the hop."""
    lengths = cycle(range(profile.window, profile.window + profile.hop))
    found = [window for series in by_symbol(bars).values() for window in _cut(series, lengths, labeller, overlap)]
    return sorted(found, key=lambda window: window.bars[-1].time)


def _cut(series: list[Bar], lengths: Iterator[int], labeller: Labeller, overlap: bool) -> Iterator[LabelledWindow]:
    length, first_free = next(lengths), 0
    for end in range(1, len(series) + 1):
        # A window with no label is moved on by a bar, so that sparse labels are all found.
        if end - length >= first_free and (label := labeller(bars := series[end - length : end])) is not None:
            yield LabelledWindow(bars, label)
            length, first_free = next(lengths), 0 if overlap else end


def quieter(bars: Sequence[Bar], share: float) -> list[Bar]:
    """The same bars with every price's distance from the first close cut to this share."""
    base = bars[0].close

    def damped(bar: Bar) -> Bar:
        prices = {name: price for name in ("open", "high", "low", "close") if (price := getattr(bar, name)) is not None}
        return bar.model_copy(update={name: float(f"{base + (p - base) * share:.6g}") for name, p in prices.items()})

    return list(map(damped, bars))


def varied(bars: Sequence[Bar], draws: random.Random) -> Sequence[Bar]:
    """Moves the closes to another level, size of move and number of digits. Half of the time they run backwards."""
    middle = bars[len(bars) // 2].close
    if middle <= 0 or not all(0.01 < bar.close / middle < 100 for bar in bars):
        return bars
    level, power, digits = 10 ** draws.uniform(0, 3.5), 4 ** draws.random(), draws.randint(4, 7)
    closes = [float(f"{level * (bar.close / middle) ** power:.{digits}g}") for bar in bars][:: draws.choice([1, -1])]
    return [bar.model_copy(update={"close": close}) for bar, close in zip(bars, closes, strict=True)]


def after(earlier: Sequence[LabelledWindow], candidates: Iterable[LabelledWindow]) -> list[LabelledWindow]:
    """Picks the candidates that start once all the earlier ones have ended, whatever their symbol."""
    end = max(window.bars[-1].time for window in earlier)
    return [window for window in candidates if window.bars[0].time > end]


def spread(candidates: Sequence[LabelledWindow], count: int) -> list[LabelledWindow]:
    """Picks at most `count` windows, evenly over time and over the phases of the hop."""
    if len(candidates) <= count:
        return list(candidates)
    by_phase = sorted(range(len(candidates)), key=lambda index: len(candidates[index].bars))
    chosen = [by_phase[(2 * step + 1) * len(by_phase) // (2 * count)] for step in range(count)]
    return [candidates[index] for index in sorted(chosen)]
