"""All that an expression can read of one version of a session, and of the other sessions that it names."""

from collections.abc import Collection, Mapping
from functools import cached_property
from math import nan
from typing import Self

import numpy as np

from headstart.schemas.profile import DAY_SECONDS, Profile
from headstart.sessions.expressions import evaluation, news, series
from headstart.sessions.expressions.evaluation import NO_NEWS, Result
from headstart.sessions.expressions.series import BARS_SURE, DAYS_KEPT, TIME, Floats, Ints, Series
from headstart.sessions.expressions.terms import Cases, Constant, Figure, Lookup, News, Term
from headstart.sessions.state import days, moments
from headstart.sessions.state.bars import Bars
from headstart.sessions.state.checkpoint import Checkpoint
from headstart.sessions.state.moments import Moments

Others = Mapping[str, "Timeline"]
"""By session id, each made by `for_others`."""
VALUES_REMEMBERED = 1024
_DAILY = Checkpoint("", profile=Profile(interval_s=DAY_SECONDS))


def ids_for(name: str, session_id: str) -> tuple[str, ...]:
    """Lists the sessions that a name may stand for, the likelier first. From `QQQ@1m`, `SPY` is `SPY@1m`."""
    _, at, suffix = session_id.partition("@")
    return (f"{name}@{suffix}", name) if at and "@" not in name else (name,)


class Timeline:
    def __init__(self, state: Checkpoint, others: Others | None = None, reach: int | None = None) -> None:
        """With a `reach`, no more bars than that are read, so that a value is the same however many are held."""
        self.state = state
        self._others = others or {}
        self._reach = reach
        self._remembered: dict[tuple[str, int], Floats] = {}

    @classmethod
    def of_bars(cls, bars: Series) -> Self:
        return cls(Checkpoint("", bars=Bars(bars)))

    @classmethod
    def for_others(cls, state: Checkpoint) -> Self:
        return cls(state, reach=BARS_SURE)

    @cached_property
    def newest(self) -> Moments:
        state = self.state
        seconds, number = moments.newest(state)
        return Moments(*(np.array([each]) for each in (seconds, len(state.bars), len(state.stories), number >= 0)))

    @property
    def closes(self) -> Moments:
        """The moments of all its bars, with no stories."""
        return moments.of_bars(self.state, 0, len(self.state.bars)).cut(slice(1, None))

    def cases(self, at: Moments, bars: int, *, day: bool) -> Cases:
        frames = series.frames(self._wide if day else self.state.bars.rows, at.bars, bars)
        if self._reach and bars > self._reach:
            frames[:, :, : -self._reach] = nan
        for case in at.by_story.nonzero()[0].tolist() if day else ():
            days.at_story(frames[case], self.state, at.seconds[case])
        return Cases(frames, self, at)

    def news(self, term: News, at: Moments) -> list[Result]:
        return news.results(self.state, term, at)

    def as_read(self, known: Mapping[str | None, Result]) -> dict[str | None, Result]:
        """Gives the newest answers as expressions read them: one about a headline only while that is fresh."""
        asked = [] if news.has_fresh_story(self.state) else self.state.standing.items()
        return {**known, **{name: NO_NEWS for name, query in asked if query.about == "headline" and name in known}}

    def other(self, name: str) -> "Timeline | None":
        own = self.state.id
        found = (self if each == own else self._others.get(each) for each in ids_for(name, own))
        return next(filter(None, found), None)

    def behind(self, names: Collection[str]) -> dict[str, float]:
        """Names the other sessions that have yet to reach its newest bar, each with the first close that it lacks."""
        found = {}
        for name in names if len(self.state.bars) else ():
            other = self.other(name)
            own, theirs, its = self._to_closes(other) if other else (0, 0, 0)
            lacking = other.state.bars.times[-1] + theirs + its if other and len(other.state.bars) else moments.START[0]
            if (close := self.state.bars.times[-1] + own) >= lacking and (its or close > lacking):
                found[name] = float(lacking)
        return found

    def look_up(self, lookup: Lookup, *by: Floats) -> Floats:
        if isinstance(lookup.term, Constant) and lookup.function == "rvol":
            return days.relative_volume(self.state, int(lookup.term.value), *by)
        source, ends = self._found(lookup, *by)
        if not source:
            return np.full(len(ends), nan)
        if len(ends) > 1:
            distinct, places = np.unique(ends, return_inverse=True)
            return source._values(lookup.term, distinct)[places]
        if (values := source._remembered.get(key := (lookup.term.key, int(ends[0])))) is None:
            if len(source._remembered) >= VALUES_REMEMBERED:
                source._remembered.clear()
            values = source._remembered[key] = source._values(lookup.term, ends)
        return values

    def why_not(self, lookup: Lookup, *by: Floats) -> str | None:
        """Says why a lookup has no value at one bar, if it has none."""
        with np.errstate(all="ignore"):
            if np.isfinite(self.look_up(lookup, *by)[0]):
                return None
        if lookup.function == "rvol":
            return "It needs the volumes of as many earlier days, each from its open: send those days' bars."
        source, (end,) = self._found(lookup, *by)
        whose = f"session {lookup.session!r}" if lookup.session else "the finished daily bars"
        if not source:
            return f"There is no {whose}."
        if lookup.session and not end:
            return f"The {whose} has no bar of this moment."
        needed = max(bars for _, bars in lookup.term.leaves())
        if end < needed:
            return (
                f"It needs {needed} of {'the bars of ' * bool(lookup.session)}{whose}, and there are {end}: send more."
            )
        return f"It has no value on {whose}: a figure is missing there, or a calendar."

    @cached_property
    def _wide(self) -> Series:
        return days.wide(self.state)

    @cached_property
    def _daily(self) -> "Timeline":
        if days.is_daily(self.state):
            return Timeline(_DAILY.changed(bars=self.state.bars), reach=DAYS_KEPT)
        past = self.state.days.past
        if "daily" not in past.remembered:
            past.remembered["daily"] = Timeline(_DAILY.changed(bars=Bars(past.daily.rows)), reach=DAYS_KEPT)
        return past.remembered["daily"]  # type: ignore[no-any-return]

    def _to_closes(self, other: "Timeline") -> tuple[float, float, float]:
        """Gives the seconds from a bar's time to its close, here and in the other session, and the other's interval.

        A session's only bar has no known length, and is taken to be like the other's.
        """
        own, its = (each.state if moments.interval_of(each.state) else None for each in (self, other))
        own, its = own or other.state, its or self.state
        return moments.to_close(own), moments.to_close(its), moments.interval_of(its)

    def _found(self, lookup: Lookup, *by: Floats) -> tuple["Timeline | None", Ints]:
        """Gives the timeline that a lookup reads, and how many of its bars there were at each bar. 0 is no data."""
        if not lookup.session:
            until = by[0] + by[1]
            return self._daily, self._daily.state.bars.times.searchsorted(until) * (until == until)
        other = self.other(lookup.session)
        if not other or not len(times := other.state.bars.times):
            return other, np.zeros(len(by[0]), np.int64)
        own, theirs, its = self._to_closes(other)
        latest = by[0] + (own - theirs)
        ends = times.searchsorted(latest, "right")
        return other, ends * (latest - times[ends - 1] < (its or 1e-6))

    def _values(self, term: Term, ends: Ints) -> Floats:
        day = any(isinstance(each, Figure) and each.column > TIME for each, _ in term.leaves())
        at = Moments(np.zeros(len(ends)), ends, np.zeros_like(ends), np.zeros(len(ends), bool))
        values = np.empty((len(ends), 1))
        for part in evaluation.slices(len(ends), term.size.values + term.size.bars * series.WIDE):
            values[part] = term.compute(self.cases(at.cut(part), term.size.bars, day=day), 0, 1)
        return np.where(ends > 0, values[:, 0], nan)
