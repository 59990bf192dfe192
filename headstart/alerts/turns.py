"""Finds the moments at which alerts' conditions turn true. That depends on the timeline alone, and on no memory."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from headstart.alerts.memory import Once
from headstart.alerts.rule import Rule
from headstart.sessions.expressions import evaluation, series
from headstart.sessions.expressions.circuit import Circuit
from headstart.sessions.expressions.evaluation import MISSING, Result
from headstart.sessions.expressions.formulas import Formulas, KnownAtEach, Step
from headstart.sessions.expressions.series import Floats
from headstart.sessions.expressions.timeline import Timeline
from headstart.sessions.state.moments import Moments

# A condition that has no data seldom lacks it for long.
FIRST_LOOK_BACK = 32

KnownAt = Callable[[Moments], KnownAtEach]
"""Gives the model's answers at each of some moments."""


class Conditions:
    """Some alerts' conditions, which are computed together."""

    def __init__(self, watched: Sequence[tuple[Rule, Step]], formulas: Formulas) -> None:
        self.watched = watched
        self.model_inputs = frozenset(name for _, step in watched for name in step.model_inputs)
        self._formulas = formulas
        self._circuit = Circuit([rule.expression.root for rule, _ in watched])
        references = (each for rule, _ in watched for each in rule.expression.answers)
        self._references = list({each.key: each for each in references}.values())
        self._sources = {
            each.source: step.sources[each.source]
            for rule, step in watched
            for each in rule.expression.answers
            if each.source in step.sources
        }
        self.asked = frozenset(name for _, step in watched if step.reads_newest_story for name in step.model_inputs)
        """The questions whose answers about the newest story they may read."""
        self.once = [_once(step, formulas) for _, step in watched]
        self._day = any(rule.expression.reads.day for rule, _ in watched)
        self._each_story = np.array([[once == "story"] for once in self.once])
        self._timed = np.array([[step.reads.news] for _, step in watched])
        self._at_bars = ~self._each_story | self._timed | np.array([[step.reads.day] for _, step in watched])
        self.work = self._circuit.work + formulas.work * bool(self._sources.values() & formulas.steps.keys())

    def values(self, timeline: Timeline, moments: Moments, known_at: KnownAt) -> Floats:
        """Gives [alerts, moments]: 1, 0, or NaN for no data."""
        read = self._formulas.read_at_each(self._sources.values(), timeline, moments, known_at(moments))
        sources = (each.source for each in self._references)
        inputs = {source: read[self._sources[source]] if source in self._sources else [MISSING] for source in sources}
        cases = timeline.cases(moments, self._circuit.bars, day=self._day)
        cases.answers = evaluation.columns_of(self._references, inputs)
        return self._circuit.compute(cases)

    def turns(
        self, timeline: Timeline, moments: Moments, known_at: KnownAt, earlier: Callable[[], Moments]
    ) -> Iterator[tuple[int, int]]:
        """Gives the place of each moment but the first at which an alert turns true, and that alert's place.

        No data changes nothing, so a turn may rest on one of the `earlier` moments.
        """
        before: Floats | None = None
        for part, values, previous in self._with_previous(timeline, moments, known_at):
            turning = (values != 0) & (values == values)
            if not turning.any():
                continue
            if (some := moments.cut(part)).by_story.any():
                previous = np.where(some.by_story & self._starts_afresh(timeline, some, known_at), 0, previous)
            turning &= ~(np.abs(previous) > 0) & (self._at_bars | some.by_story)
            for place, alert in zip(*turning.T.nonzero(), strict=True):
                if part.start + place == 0:
                    continue
                if np.isnan(previous[alert, place]):
                    before = self._last_values(timeline, earlier(), known_at) if before is None else before
                    if abs(before[alert]) > 0:
                        continue
                yield part.start + int(place), int(alert)

    def result(
        self, alert: int, timeline: Timeline, moment: Moments, known_at: KnownAt
    ) -> tuple[Result, evaluation.Inputs]:
        """Gives one alert's whole result at one moment, and the answers that it read."""
        step = self.watched[alert][1]
        names = (name for source, name in step.sources.items() if source in self._sources)
        read = self._formulas.read_at_each(names, timeline, moment, known_at(moment))
        return step.at_each(timeline, moment, read)[0], step.inputs(read)

    def _starts_afresh(self, timeline: Timeline, moments: Moments, known_at: KnownAt) -> np.ndarray:
        """Each story is new to an alert on its answer alone. Others may have lapsed with time since the last moment."""
        if not self._timed.any():
            return self._each_story
        just_before = moments._replace(stories=moments.stories - moments.by_story)
        return self._each_story | (self._timed & (self.values(timeline, just_before, known_at) == 0))  # type: ignore[no-any-return]

    def _with_previous(
        self, timeline: Timeline, moments: Moments, known_at: KnownAt
    ) -> Iterator[tuple[slice, Floats, Floats]]:
        """Goes through the moments in slices. Beside each value it gives the last earlier one that had data."""
        last = np.full((len(self.watched), 1), np.nan)
        for part in evaluation.slices(len(moments.bars), self.work + self._circuit.bars * series.WIDE):
            values = self.values(timeline, moments.cut(part), known_at)
            filled = _filled(np.concatenate([last, values], axis=1))
            yield part, values, filled[:, :-1]
            last = filled[:, -1:]

    def _last_values(self, timeline: Timeline, moments: Moments, known_at: KnownAt) -> Floats:
        last = np.full(len(self.watched), np.nan)
        for some in (moments.cut(slice(-FIRST_LOOK_BACK, None)), moments):
            for _, values, previous in self._with_previous(timeline, some, known_at):
                last = np.where(np.isnan(values[:, -1]), previous[:, -1], values[:, -1])
            if not np.isnan(last).any() or len(moments.bars) <= FIRST_LOOK_BACK:
                break
        return last


def _once(step: Step, formulas: Formulas) -> Once:
    if step.reads.prices or not step.model_inputs <= formulas.on_headline:
        return "bar"
    return "story" if step.reads_newest_story else "moment"


def _filled(values: Floats) -> Floats:
    """Puts in the place of each NaN the last value before it in its row."""
    gaps = np.isnan(values)
    if not gaps[:, 1:].any():
        return values
    places = np.maximum.accumulate(np.where(gaps, 0, np.arange(values.shape[1])), axis=1)
    return np.take_along_axis(values, places, axis=1)
