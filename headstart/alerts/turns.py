"""Finds the moments at which alerts' conditions turn true. That depends on the timeline alone, and on no memory."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from headstart.alerts.rule import Rule
from headstart.sessions.expressions import evaluation, series
from headstart.sessions.expressions.circuit import Circuit
from headstart.sessions.expressions.evaluation import Result
from headstart.sessions.expressions.formulas import MISSING, Formulas, KnownAtEach, Step
from headstart.sessions.expressions.series import Floats
from headstart.sessions.expressions.terms import Cases
from headstart.sessions.state.checkpoint import Checkpoint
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
        references = (each for rule, _ in watched for each in rule.expression.references)
        self._references = list({each.key: each for each in references}.values())
        self._sources = {source: name for _, step in watched for source, name in step.sources.items()}
        self.work = self._circuit.work + formulas.work * bool(self._sources.values() & formulas.steps.keys())

    def values(self, state: Checkpoint, moments: Moments, known_at: KnownAt) -> Floats:
        """Gives [alerts, moments]: 1, 0, or NaN for no data."""
        read = self._formulas.read_at_each(self._sources.values(), state.bars.rows, moments.bars, known_at(moments))
        sources = (each.source for each in self._references)
        inputs = {source: read[self._sources[source]] if source in self._sources else [MISSING] for source in sources}
        frames = series.frames(state.bars.rows, moments.bars, self._circuit.bars)
        return self._circuit.compute(Cases(frames, evaluation.columns_of(self._references, inputs), {}))

    def turns(
        self, state: Checkpoint, moments: Moments, known_at: KnownAt, earlier: Callable[[], Moments]
    ) -> Iterator[tuple[int, int]]:
        """Gives the place of each moment but the first at which an alert turns true, and that alert's place.

        No data changes nothing, so a turn may rest on one of the `earlier` moments.
        """
        before: Floats | None = None
        for start, values, previous in self._with_previous(state, moments, known_at):
            turning = (values != 0) & (values == values) & ~(np.abs(previous) > 0)
            for place, alert in zip(*turning.T.nonzero(), strict=True):
                if start + place == 0:
                    continue
                if np.isnan(previous[alert, place]):
                    before = self._last_values(state, earlier(), known_at) if before is None else before
                    if abs(before[alert]) > 0:
                        continue
                yield start + int(place), int(alert)

    def result(
        self, alert: int, state: Checkpoint, moment: Moments, known_at: KnownAt
    ) -> tuple[Result, evaluation.Inputs]:
        """Gives one alert's whole result at one moment, and the answers that it read."""
        step, rows = self.watched[alert][1], state.bars.rows
        read = self._formulas.read_at_each(step.sources.values(), rows, moment.bars, known_at(moment))
        return step.at_each(rows, moment.bars, read)[0], step.inputs(read)

    def _with_previous(
        self, state: Checkpoint, moments: Moments, known_at: KnownAt
    ) -> Iterator[tuple[int, Floats, Floats]]:
        """Goes through the moments in slices. Beside each value it gives the last earlier one that had data."""
        last = np.full((len(self.watched), 1), np.nan)
        for part in evaluation.slices(len(moments.bars), self.work + self._circuit.bars * series.COLUMNS):
            values = self.values(state, moments.cut(part), known_at)
            filled = _filled(np.concatenate([last, values], axis=1))
            yield part.start, values, filled[:, :-1]
            last = filled[:, -1:]

    def _last_values(self, state: Checkpoint, moments: Moments, known_at: KnownAt) -> Floats:
        last = np.full(len(self.watched), np.nan)
        for some in (moments.cut(slice(-FIRST_LOOK_BACK, None)), moments):
            for _, values, previous in self._with_previous(state, some, known_at):
                last = np.where(np.isnan(values[:, -1]), previous[:, -1], values[:, -1])
            if not np.isnan(last).any() or len(moments.bars) <= FIRST_LOOK_BACK:
                break
        return last


def _filled(values: Floats) -> Floats:
    """Puts in the place of each NaN the last value before it in its row."""
    gaps = np.isnan(values)
    if not gaps[:, 1:].any():
        return values
    places = np.maximum.accumulate(np.where(gaps, 0, np.arange(values.shape[1])), axis=1)
    return np.take_along_axis(values, places, axis=1)
