"""The alerts that watch a session, and when each of them fires. Workers and back-tests both go by this.

- One that reads only bars is looked at for each bar's close, in the commit.
- One that also reads answers about a headline is looked at for each close and each story, once that story is judged.
- One that reads the model's answers about the window is looked at in each version that is answered.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from operator import attrgetter
from weakref import WeakKeyDictionary

import numpy as np

from headstart.alerts.memory import Memory
from headstart.alerts.rule import Rule
from headstart.alerts.turns import Conditions, KnownAt
from headstart.schemas.events import AlertEvent
from headstart.sessions.core import Looked
from headstart.sessions.expressions import series
from headstart.sessions.expressions.evaluation import Result
from headstart.sessions.expressions.formulas import Known, KnownAtEach, Step
from headstart.sessions.plan import NO_HEADLINE, Plan
from headstart.sessions.state import moments as timeline
from headstart.sessions.state.checkpoint import Checkpoint
from headstart.sessions.state.fired import Fired, Mark
from headstart.sessions.state.moments import Moments
from headstart.sessions.state.retention import BARS_TO_SPARE
from headstart.sessions.state.stories import Place
from headstart.sessions.write_set import Firing

# As many as one alert can have in the largest batch.
MAX_FIRINGS = 25_000
UNJUDGED = Result.no_data("That headline was not judged.")

SymbolOf = Callable[[Checkpoint], str]


class Watches:
    """Compiles each set of rules once for each plan."""

    def __init__(self, symbol_of: SymbolOf = attrgetter("id")) -> None:
        self._symbol_of = symbol_of
        self._watches: WeakKeyDictionary[Plan, dict[int, Watch]] = WeakKeyDictionary()

    def of(self, rules: Sequence[Rule], plan: Plan) -> "Watch":
        """Goes by the identity of `rules`, since comparing a thousand would take longer than computing them."""
        watches = self._watches.get(plan) or self._watches.setdefault(plan, {})
        return watches.get(id(rules)) or watches.setdefault(id(rules), Watch(rules, plan, self._symbol_of))

    def clear(self) -> None:
        self._watches.clear()


class Watch:
    def __init__(self, rules: Sequence[Rule], plan: Plan, symbol_of: SymbolOf) -> None:
        self.rules = rules
        self._questions = plan.questions
        self._symbol_of = symbol_of
        by_inputs = defaultdict[object, list[tuple[Rule, Step]]](list)
        for rule in rules:
            step = plan.formulas.step_for(rule.expression)
            inputs = step.model_inputs
            kind = "bars" if not inputs else "stories" if inputs <= plan.on_headline.keys() else inputs
            # One that reads a cycle of standing expressions never has a value.
            by_inputs[kind] += [(rule, step)] if step.formula is rule.expression else []
        groups = {kind: Conditions(watched, plan.formulas) for kind, watched in by_inputs.items() if watched}
        self.bars = max((step.bars for group in groups.values() for _, step in group.watched), default=0)
        self.work = sum(group.work for group in groups.values())
        """About how many values it computes for one moment."""
        self._on_bars, self._on_stories = groups.pop("bars", None), groups.pop("stories", None)
        self._on_window = list(groups.values())
        self._window_ids = {rule.id for group in self._on_window for rule, _ in group.watched}
        self.awaited = frozenset(name for group in self._on_window for name in group.model_inputs)
        """The model's answers that the alerts on the window read. The trend is None."""
        self._longest_cooldown = max((rule.alert.cooldown_s for rule in rules), default=0)

    def at_bars(self, state: Checkpoint, start: int) -> Looked:
        if not self._on_bars or start >= len(state.bars):
            return Looked(state.fired)
        moments, earlier = timeline.of_bars(state, start, len(state.bars)), partial(timeline.of_bars, state, 0, start)
        return self._look(self._on_bars, state, moments, lambda _: {}, earlier)

    def at_stories(self, state: Checkpoint, since: Place, until: Place) -> Looked:
        if not (group := self._on_stories):
            return Looked(state.fired)
        moments = timeline.between(state, since, until)
        earlier = partial(timeline.between, state, timeline.START, since)
        return self._look(group, state, moments, partial(self.judged_at, state, group.model_inputs), earlier)

    def at_version(self, state: Checkpoint, answered: Checkpoint, before: Known, known: Known) -> Looked:
        """An alert that has no mark was made after the commit. What is true already then has not turned true."""
        looked = Looked(state.fired)
        for group in self._on_window:
            if group.model_inputs <= known.keys() and not group.model_inputs <= before.keys():
                moment, marks = _newest_moment(answered), looked.fired.marks
                values = self._values(group, answered, known)
                turns = [(0, alert) for alert, (rule, _) in enumerate(group.watched) if values.get(rule.id)]
                turns = [turn for turn in turns if not marks.get(group.watched[turn[1]][0].id, Mark(True)).true]
                fired = self._marked(looked.fired, values)
                more = self._fire(group, answered.changed(fired=fired), moment, partial(_fixed, known), turns)
                looked = Looked(more.fired, [*looked.firings, *more.firings])
        return looked

    def starting(self, fired: Fired, state: Checkpoint, known: Known) -> Fired:
        if self._window_ids <= fired.marks.keys():
            return fired
        values = dict.fromkeys(self._window_ids, False)
        for group in self._on_window:
            values |= self._values(group, state, known) if group.model_inputs <= known.keys() else {}
        return self._marked(fired, {each: true for each, true in values.items() if each not in fired.marks})

    def judged_at(self, state: Checkpoint, names: Iterable[str | None], moments: Moments) -> KnownAtEach:
        """Gives the judgements of each moment's newest story. One from before a new lesson stands as it was made."""

        def judged(name: str, stories: int) -> Result:
            if not stories:
                return NO_HEADLINE
            judgement = state.stories[stories - 1].judgements.get(name)
            return judgement.result if judgement and judgement.question == self._questions[name] else UNJUDGED

        counts = moments.stories[:1] if moments.stories[0] == moments.stories[-1] else moments.stories
        return {name: [judged(name, count) for count in counts.tolist()] for name in names if name is not None}

    def _values(self, group: Conditions, state: Checkpoint, known: Known) -> dict[str, bool]:
        """Gives, by its id, the value of each alert that has one."""
        values = group.values(state, _newest_moment(state), partial(_fixed, known))[:, 0].tolist()
        return {rule.id: bool(value) for (rule, _), value in zip(group.watched, values, strict=True) if value == value}

    def _marked(self, fired: Fired, values: dict[str, bool]) -> Fired:
        marks = {each: fired.marks.get(each, Mark())._replace(true=true) for each, true in values.items()}
        if marks.items() <= fired.marks.items():
            return fired
        ids = {rule.id for rule in self.rules}
        return fired._replace(marks={each: mark for each, mark in fired.marks.items() if each in ids} | marks)

    def _look(
        self, group: Conditions, state: Checkpoint, moments: Moments, known_at: KnownAt, earlier: Callable[[], Moments]
    ) -> Looked:
        turns = group.turns(state, moments, known_at, earlier)
        within = [(place, alert) for place, alert in turns if _within_horizon(group, alert, state, moments, place)]
        return self._fire(group, state, moments, known_at, within)

    def _fire(
        self, group: Conditions, state: Checkpoint, moments: Moments, known_at: KnownAt, turns: list[tuple[int, int]]
    ) -> Looked:
        if not turns:
            return Looked(state.fired)
        memory, due = Memory(state), []
        for place, alert in turns:
            rule, step = group.watched[alert]
            bars, stories = int(moments.bars[place]), int(moments.stories[place])
            bar = float(state.bars.times[bars - 1]) if bars else None
            story = state.stories[stories - 1] if stories and step.model_inputs & self._questions.keys() else None
            if subject := memory.take(rule, bar, story, by_story=bool(moments.by_story[place])):
                due.append((place, alert, subject))
        firings = []
        for place, alert, subject in due[-MAX_FIRINGS:]:
            rule, moment = group.watched[alert][0], moments.cut(slice(place, place + 1))
            result, read = group.result(alert, state, moment, known_at)
            if result.value is True:
                event = AlertEvent(
                    id=rule.firing_id(state.id, subject.identity),
                    name=rule.name,
                    session=state.id,
                    symbol=self._symbol_of(state),
                    time=series.time_of(subject.seconds),
                    as_of=None if subject.bar is None else series.time_of(subject.bar),
                    version=state.version,
                    when=rule.alert.when,
                    inputs=rule.inputs(state.bars.rows[: moment.bars[0]], read),
                    basis=result.basis,
                    reason=result.reason,
                    headline=subject.story.headline if subject.story else None,
                    past=_latest_time(state, moment) < rule.since,
                )
                firings.append(Firing(event, tuple(rule.alert.channels(past=event.past))))
        dropped = Counter(group.watched[alert][0].name for _, alert, _ in due[:-MAX_FIRINGS])
        return Looked(memory.finished(self._longest_cooldown), firings, dropped)


def _fixed(known: Known, _: Moments) -> KnownAtEach:
    return {name: [result] for name, result in known.items()}


def _newest_moment(state: Checkpoint) -> Moments:
    seconds, number = timeline.newest(state)
    counts = np.array([len(state.bars)]), np.array([len(state.stories)])
    return Moments(np.array([seconds]), *counts, np.array([number >= 0]))


def _within_horizon(group: Conditions, alert: int, state: Checkpoint, moments: Moments, place: int) -> bool:
    """A moment whose predecessor reads records that were dropped cannot be told from a first true value."""
    if state.records > len(state.bars):
        read = group.watched[alert][1].bars if group.watched[alert][0].expression.needs else 0
        if read and moments.bars[place] <= min(read, len(state.bars) - BARS_TO_SPARE):
            return False
    lacks_story = state.forgotten is not None and moments.stories[place] <= moments.by_story[place]
    return not (group.model_inputs and lacks_story)


def _latest_time(state: Checkpoint, moment: Moments) -> float:
    """A session's only bar may be of any length. One on a half hour could be a day's, which begins at a midnight."""
    seconds = float(moment.seconds[0])
    if moment.by_story[0] or timeline.interval_of(state):
        return seconds
    return seconds + (60 if seconds % 1800 else 86_400)
