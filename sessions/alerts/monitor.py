"""Follows one session for all the alerts that watch it, and says when each fires.

An alert is looked at as often as its inputs allow:

- One that reads only bars, or expressions on them, is looked at after every record, in `commit`.
- One that also reads answers about a headline is looked at after every record too, but only once the headline of that
  moment is judged. Records wait in order until `judged` brings the answers.
- One that reads the trend, or another answer about the window, is looked at in each version that is `answered`.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from enum import Enum, auto
from typing import NamedTuple

from pydantic import BaseModel, TypeAdapter, ValidationError

from headstart.schemas.answers import Basis
from headstart.schemas.queries import StandingQuery
from headstart.schemas.records import Headline
from headstart.schemas.sessions import Checkpoint
from headstart.sessions.alerts.backlog import Backlog, SavedBacklog
from headstart.sessions.alerts.moments import Stretch, newest_headline, runs, stretches_of
from headstart.sessions.alerts.rule import Firing, Mark, Rule
from headstart.sessions.expressions import series as tables
from headstart.sessions.expressions.evaluation import Result
from headstart.sessions.expressions.series import TIME, Series
from headstart.sessions.expressions.standing import MISSING, Known, Plan, Step, headline_questions, plan_of
from headstart.sessions.state.append import Arrival

# As many as one alert can have in the largest batch.
MAX_FIRINGS = 25_000
# Records that wait for a headline to be judged. Past this the oldest are looked at without its answer.
MAX_WAITING = 100_000

UNJUDGED = Result.no_data("That headline was not judged.")
_MARKS = TypeAdapter(dict[str, Mark])


class Reads(Enum):
    BARS = auto()
    HEADLINE = auto()
    WINDOW = auto()


class _Watch(NamedTuple):
    rule: Rule
    step: Step
    plan: Plan
    reads_headline: bool


class _Judgement(BaseModel):
    headline: Headline | None
    questions: dict[str, StandingQuery]
    answers: dict[str, tuple[str, Basis, str | None]]

    @property
    def known(self) -> Known:
        return {name: Result(answer, None, basis, reason) for name, (answer, basis, reason) in self.answers.items()}


class _Headlines(BaseModel):
    judgement: _Judgement | None = None
    backlog: SavedBacklog = SavedBacklog()


class Monitor:
    """Each call takes the rules that watch the session, and gives the firings in the order of their times."""

    def __init__(self, state: Checkpoint, marks: Mapping[str, str] | None = None) -> None:
        """`marks` are those that an earlier monitor of the session gave. A damaged one counts as absent."""
        self._state, self._stored = state, dict(marks or {})
        self._marks: dict[str, Mark] = {}
        self._judgement: _Judgement | None = None
        self._backlog = Backlog(SavedBacklog())
        with suppress(ValidationError):
            self._marks = _MARKS.validate_json(self._stored.get("alerts", "{}"))
        with suppress(ValueError):
            headlines = _Headlines.model_validate_json(self._stored.get("headlines", "{}"))
            self._judgement, self._backlog = headlines.judgement, Backlog(headlines.backlog)
        self._left_waiting = bool(self._backlog.stretches)
        self._answered: tuple[Checkpoint, Known] | None = None
        self._looked_at: dict[str, int] = {}
        self._firings: list[Firing] = []
        self._changed: set[str] = set()
        self.dropped = Counter[str]()
        """By alert, the firings past `MAX_FIRINGS` in one call. The caller clears it."""

    @property
    def waiting_records(self) -> int:
        return self._backlog.records

    @property
    def unjudged(self) -> list[Headline]:
        """The headlines whose answers it waits for, oldest first."""
        return [stretch.headline for stretch in self._backlog.stretches if stretch.headline]

    def commit(
        self, rules: Sequence[Rule], after: Checkpoint, arrivals: Sequence[Arrival], *, new_trust: bool = False
    ) -> list[Firing]:
        """`new_trust` says that the model's earlier answers no longer hold, as when a lesson has come."""
        before, self._state = self._state, after
        if new_trust and self._judgement:
            self._judgement = None
            self._changed.add("headlines")
        if self._marks.keys() - (ids := {rule.id for rule in rules}):
            self._marks = {each: mark for each, mark in self._marks.items() if each in ids}
            self._looked_at = {each: version for each, version in self._looked_at.items() if each in ids}
            self._changed.add("alerts")
        if not rules and not self._backlog.stretches:
            return []
        watches, stretches = _watches(rules, after), stretches_of(before, after, arrivals)
        series = tables.of_session(before)
        if watches[Reads.BARS]:
            changes = [change for stretch in stretches for change in stretch.changes]
            self._look(watches[Reads.BARS], series, Stretch(None, None, changes), {})
        self._mark_new(watches[Reads.WINDOW], before.version)
        if watches[Reads.HEADLINE]:
            self._backlog.add(series, stretches)
        self._look_at_waiting(watches[Reads.HEADLINE])
        return self._take_firings()

    def judged(self, rules: Sequence[Rule], headline: Headline | None, answers: Mapping[str, Result]) -> list[Firing]:
        """Takes the answers about a headline. Headlines come in the order in which they were committed."""
        state, watches = self._state, _watches(rules, self._state)[Reads.HEADLINE]
        awaited = any(stretch.headline == headline for stretch in self._backlog.stretches)
        if not awaited and headline != newest_headline(state):
            return []
        while awaited and self._backlog.stretches[0].headline != headline:
            self._look_at_first(watches, {})
        kept = {name: (each.answer, each.basis, each.reason) for name, each in answers.items()}
        judgement = _Judgement(headline=headline, questions=headline_questions(state), answers=kept)
        if judgement != self._judgement:
            self._judgement = judgement
            self._changed.add("headlines")
            if watches and not self._backlog.stretches:
                self._backlog.add(tables.of_session(state), stretches_of(state, state, ()))
        self._look_at_waiting(watches)
        return self._take_firings()

    def answered(self, rules: Sequence[Rule], state: Checkpoint, known: Known) -> list[Firing]:
        """Takes all the answers so far to a version, which may be behind the newest. The trend is under None."""
        if not self._answered or self._answered[0].version <= state.version:
            self._answered = state, known
        watches = _watches(rules, state)[Reads.WINDOW] if rules else []
        self._look_at_version([w for w in watches if self._looked_at.get(w.rule.id, 0) < state.version], state, known)
        return self._take_firings()

    def changed_marks(self) -> dict[str, str]:
        """Gives what has changed since the last call, of all that a later monitor needs."""
        changed, self._changed = self._changed, set()
        marks = {"alerts": _MARKS.dump_json(self._marks).decode()} if "alerts" in changed else {}
        if "headlines" in changed:
            marks["headlines"] = _Headlines(judgement=self._judgement, backlog=self._backlog.saved()).model_dump_json()
        marks = {name: text for name, text in marks.items() if self._stored.get(name) != text}
        self._stored |= marks
        return marks

    def _look_at_waiting(self, watches: list[_Watch]) -> None:
        """Goes on until it meets a headline that is not judged yet."""
        judgement = self._judgement
        if judgement and judgement.questions != headline_questions(self._state):
            judgement = None
        while self._backlog.stretches:
            headline = self._backlog.stretches[0].headline
            if judgement and judgement.headline == headline:
                self._look_at_first(watches, judgement.known)
            elif headline is None or not watches or self._backlog.records > MAX_WAITING:
                self._look_at_first(watches, {})
            else:
                break
        if self._left_waiting or self._backlog.stretches:
            self._changed.add("headlines")
        self._left_waiting = bool(self._backlog.stretches)

    def _look_at_first(self, watches: list[_Watch], known: Known) -> None:
        self._backlog.start = self._look(watches, self._backlog.start, self._backlog.pop(), known)

    def _mark_new(self, watches: list[_Watch], version: int) -> None:
        """An alert on the window starts from the answers to the version before, if those are all there."""
        new = [each for each in watches if each.rule.id not in self._marks]
        if self._answered and self._answered[0].version == version:
            self._look_at_version(new, *self._answered)
        for each in new:
            self._marks.setdefault(each.rule.id, Mark())
            self._changed.add("alerts")

    def _look_at_version(self, watches: list[_Watch], state: Checkpoint, known: Known) -> None:
        if ready := [each for each in watches if each.step.model_inputs <= known.keys()]:
            self._look(ready, tables.of_session(state), Stretch(newest_headline(state), None), known)
            self._looked_at |= dict.fromkeys((each.rule.id for each in ready), state.version)

    def _look(self, watches: list[_Watch], start: Series, stretch: Stretch, known: Known) -> Series:
        """Looks at each moment of a stretch, and gives the bars at its end."""
        series, bars = start, max([len(start), *(each.step.bars for each in watches)], default=1) or 1
        for series, count in runs(start, stretch.changes, bars):
            for watch in watches:
                answers = {name: known.get(name, UNJUDGED) for name in watch.step.model_inputs}
                self._look_at_run(watch, series, count, answers, stretch.headline if watch.reads_headline else None)
        return series[-bars:]

    def _look_at_run(self, watch: _Watch, series: Series, count: int, known: Known, headline: Headline | None) -> None:
        rule, step = watch.rule, watch.step
        read = watch.plan.inputs_at_each(step, series, count, known)
        results = step.at_each(series, count, read)
        # What is true already when an alert is made has not turned true.
        mark = self._marks.get(rule.id) or Mark(results[0].value is True)
        for moment, result in enumerate(results):
            if result.value is False:
                mark = mark._replace(true=False) if mark.true else mark
            elif result.value is True and not mark.true:
                then = series[: len(series) - count + moment + 1]
                times = [*then[-1:, TIME].tolist(), *([headline.time.timestamp()] if headline else [])]
                if not times:
                    continue
                mark, repeat = rule.turn(mark, seconds := max(times))
                if repeat is None:
                    continue
                if len(self._firings) >= MAX_FIRINGS:
                    self.dropped[rule.name] += 1
                    continue
                answers = {source: read[name][moment % len(read[name])] for source, name in step.sources.items()}
                inputs = rule.inputs(then, dict.fromkeys(rule.expression.sources, MISSING) | answers)
                as_of = tables.time_of(then[-1, TIME]) if len(then) else None
                firing_id = rule.firing_id(self._state.id, times, repeat)
                self._firings.append(Firing(rule, firing_id, tables.time_of(seconds), as_of, result, inputs, headline))
        if mark != self._marks.get(rule.id):
            self._marks[rule.id] = mark
            self._changed.add("alerts")

    def _take_firings(self) -> list[Firing]:
        firings, self._firings = self._firings, []
        return sorted(firings, key=lambda firing: firing.time)


def model_inputs(rules: Sequence[Rule], state: Checkpoint) -> set[str | None]:
    """Names the answers about the window that these alerts wait for. The trend is None."""
    return (
        {name for watch in _watches(rules, state)[Reads.WINDOW] for name in watch.step.model_inputs} if rules else set()
    )


def _watches(rules: Sequence[Rule], state: Checkpoint) -> dict[Reads, list[_Watch]]:
    plan, found = plan_of(state), {reads: list[_Watch]() for reads in Reads}
    for rule in rules:
        step = plan.step_for(rule.expression)
        on_headline = [name is not None and state.standing[name].about == "headline" for name in step.model_inputs]
        reads = Reads.BARS if not on_headline else Reads.HEADLINE if all(on_headline) else Reads.WINDOW
        found[reads].append(_Watch(rule, step, plan, any(on_headline)))
    return found
