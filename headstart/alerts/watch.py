"""The alerts that watch a session, and when each of them fires. Workers and back-tests both go by this.

- One that reads only bars is looked at for each bar's close, in the commit.
- One that reads the news is looked at for each close and each story, once that story is judged.
- One that reads the model's answers about the window is looked at in each version that is answered.
- One on overdue data is looked at when a worker's timer finds that.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import chain
from operator import attrgetter, or_
from weakref import WeakKeyDictionary

from headstart.alerts.memory import Memory
from headstart.alerts.rule import Rule
from headstart.alerts.turns import Conditions, KnownAt
from headstart.schemas.events import AlertEvent
from headstart.sessions.core import Looked
from headstart.sessions.expressions import news, series
from headstart.sessions.expressions.formulas import Formulas, Known, KnownAtEach, Step
from headstart.sessions.expressions.parser import Reads
from headstart.sessions.expressions.timeline import Timeline
from headstart.sessions.plan import Plan
from headstart.sessions.state import jumps
from headstart.sessions.state import moments as places
from headstart.sessions.state.checkpoint import Checkpoint
from headstart.sessions.state.fired import Fired, Mark
from headstart.sessions.state.moments import Moments
from headstart.sessions.state.stories import Place, Story
from headstart.sessions.write_set import Firing

# As many as one alert can have in the largest batch.
MAX_FIRINGS = 25_000
STORIES_NAMED = 5
# The previous close can lie a long weekend back.
DAY_REACH = 5 * 86_400

SymbolOf = Callable[[Checkpoint], str]


class Watches:
    """Compiles each set of rules once for each plan."""

    def __init__(self, symbol_of: SymbolOf = attrgetter("id")) -> None:
        self._symbol_of = symbol_of
        self._watches: WeakKeyDictionary[Plan, dict[int, Watch]] = WeakKeyDictionary()

    def of(self, rules: Sequence[Rule], plan: Plan) -> "Watch":
        """Goes by the identity of `rules`, since comparing a thousand would take longer than computing them."""
        watches = self._watches.get(plan) or self._watches.setdefault(plan, {})
        return watches.get(id(rules)) or watches.setdefault(id(rules), Watch(rules, plan.formulas, self._symbol_of))

    def clear(self) -> None:
        self._watches.clear()


class Watch:
    def __init__(
        self, rules: Sequence[Rule], formulas: Formulas, symbol_of: SymbolOf = attrgetter("id"), most_firings: int = 0
    ) -> None:
        """Of one look's firings, those before the last `most_firings` are only counted."""
        self.rules = rules
        self._most_firings = most_firings or MAX_FIRINGS
        self._symbol_of = symbol_of
        by_inputs = defaultdict[object, list[tuple[Rule, Step]]](list)
        self._on_overdue = [rule for rule in rules if rule.on_overdue]
        for rule in (rule for rule in rules if not rule.on_overdue):
            step = formulas.step_for(rule.expression)
            inputs = step.model_inputs
            kind = inputs if inputs - formulas.on_headline else "stories" if step.reads_news else "bars"
            # One that reads a cycle of standing expressions never has a value.
            by_inputs[kind] += [(rule, step)] if step.formula is rule.expression else []
        groups = {kind: Conditions(watched, formulas) for kind, watched in by_inputs.items() if watched}
        self.bars = max((step.bars for group in groups.values() for _, step in group.watched), default=0)
        self.reads = reduce(or_, (step.reads for group in groups.values() for _, step in group.watched), Reads())
        self.work = sum(group.work for group in groups.values())
        """About how many values it computes for one moment."""
        self._on_bars, self._on_stories = groups.pop("bars", None), groups.pop("stories", None)
        self._on_window = list(groups.values())
        self._window_ids = {rule.id for group in self._on_window for rule, _ in group.watched}
        self.awaited = frozenset(name for group in self._on_window for name in group.model_inputs)
        """The model's answers that the alerts on the window read. The trend is None."""
        self._longest_cooldown = max((rule.alert.cooldown_s for rule in rules), default=0)

    def at_bars(self, timeline: Timeline, start: int) -> Looked:
        state = timeline.state
        if not self._on_bars or start >= len(state.bars):
            return Looked(state.fired)
        moments, earlier = places.of_bars(state, start, len(state.bars)), partial(places.of_bars, state, 0, start)
        return self._look(self._on_bars, timeline, moments, lambda _: {}, earlier)

    def at_stories(self, timeline: Timeline, since: Place, until: Place) -> Looked:
        state = timeline.state
        if not (group := self._on_stories):
            return Looked(state.fired)

        def known_at(moments: Moments) -> KnownAtEach:
            return {name: news.answers(state, name, moments) for name in group.asked if name}

        earlier = partial(places.between, state, places.START, since)
        return self._look(group, timeline, places.between(state, since, until), known_at, earlier)

    def at_version(self, fired: Fired, answered: Timeline, before: Known, known: Known) -> Looked:
        """An alert that has no mark was made after the commit. What is true already then has not turned true."""
        looked = Looked(fired)
        for group in self._on_window:
            if group.model_inputs <= known.keys() and not group.model_inputs <= before.keys():
                marks, values = looked.fired.marks, self._values(group, answered, known)
                turns = [(0, alert) for alert, (rule, _) in enumerate(group.watched) if values.get(rule.id)]
                turns = [turn for turn in turns if not marks.get(group.watched[turn[1]][0].id, Mark(True)).true]
                fired = self._marked(looked.fired, values)
                more = self._fire(group, fired, answered, answered.newest, _fixed(answered, known), turns)
                looked = Looked(more.fired, [*looked.firings, *more.firings])
        return looked

    def at_overdue(self, state: Checkpoint) -> Looked:
        marks, firings = dict(state.fired.marks), []
        for rule in self._on_overdue:
            if state.due and (due := state.due.timestamp()) - marks.get(rule.id, Mark()).last >= (
                rule.alert.cooldown_s or 1
            ):
                marks[rule.id] = Mark(last=due)
                event = AlertEvent(
                    id=rule.firing_id(state.id, [due]),
                    name=rule.name,
                    session=state.id,
                    symbol=self._symbol_of(state),
                    time=state.due,
                    as_of=state.as_of,
                    version=state.version,
                    when=rule.alert.when,
                    inputs={"newest bar": f"{state.as_of:%Y-%m-%d %H:%M} UTC"},
                    basis="computed",
                    reason=None,
                    headline=None,
                    past=due < rule.since,
                )
                firings.append(Firing(event, tuple(rule.alert.channels(past=event.past))))
        return Looked(state.fired._replace(marks=marks) if firings else state.fired, firings)

    def starting(self, fired: Fired, timeline: Timeline, known: Known) -> Fired:
        if self._window_ids <= fired.marks.keys():
            return fired
        values = dict.fromkeys(self._window_ids, False)
        for group in self._on_window:
            values |= self._values(group, timeline, known) if group.model_inputs <= known.keys() else {}
        return self._marked(fired, {each: true for each, true in values.items() if each not in fired.marks})

    def _values(self, group: Conditions, timeline: Timeline, known: Known) -> dict[str, bool]:
        """Gives, by its id, the value of each alert that has one."""
        values = group.values(timeline, timeline.newest, _fixed(timeline, known))[:, 0].tolist()
        return {rule.id: bool(value) for (rule, _), value in zip(group.watched, values, strict=True) if value == value}

    def _marked(self, fired: Fired, values: dict[str, bool]) -> Fired:
        marks = {each: fired.marks.get(each, Mark())._replace(true=true) for each, true in values.items()}
        if marks.items() <= fired.marks.items():
            return fired
        ids = {rule.id for rule in self.rules}
        return fired._replace(marks={each: mark for each, mark in fired.marks.items() if each in ids} | marks)

    def _look(
        self, group: Conditions, timeline: Timeline, moments: Moments, known_at: KnownAt, earlier: Callable[[], Moments]
    ) -> Looked:
        state, turns = timeline.state, group.turns(timeline, moments, known_at, earlier)
        within = [(place, alert) for place, alert in turns if _within_horizon(group, alert, state, moments, place)]
        return self._fire(group, state.fired, timeline, moments, known_at, within)

    def _fire(
        self,
        group: Conditions,
        fired: Fired,
        timeline: Timeline,
        moments: Moments,
        known_at: KnownAt,
        turns: list[tuple[int, int]],
    ) -> Looked:
        if not turns:
            return Looked(fired)
        state, due = timeline.state, []
        memory = Memory(state.changed(fired=fired))
        for place, alert in turns:
            rule, step = group.watched[alert]
            bars, stories = int(moments.bars[place]), int(moments.stories[place])
            bar = float(state.bars.times[bars - 1]) if bars else None
            story = state.stories[stories - 1] if stories and step.reads_news else None
            if subject := memory.take(rule, group.once[alert], bar, story, by_story=bool(moments.by_story[place])):
                due.append((place, alert, subject))
        firings = []
        for place, alert, subject in due[-self._most_firings :]:
            (rule, step), moment = group.watched[alert], moments.cut(slice(place, place + 1))
            result, read = group.result(alert, timeline, moment, known_at)
            if result.value is True:
                counted, shown = _stories_behind(step, state, moment)
                event = AlertEvent(
                    id=rule.firing_id(state.id, subject.identity),
                    name=rule.name,
                    session=state.id,
                    symbol=self._symbol_of(state),
                    time=series.time_of(subject.seconds),
                    as_of=None if subject.bar is None else series.time_of(subject.bar),
                    version=state.version,
                    when=rule.alert.when,
                    inputs=rule.inputs(timeline, moment, read),
                    basis=result.basis,
                    reason=result.reason,
                    headline=shown.headline if shown else None,
                    stories=tuple(story.headline for story in counted[-STORIES_NAMED:]),
                    warnings=_jumps_read(step, state, int(moment.bars[0])),
                    past=_latest_time(state, moment) < rule.since,
                )
                firings.append(Firing(event, tuple(rule.alert.channels(past=event.past))))
        dropped = Counter(group.watched[alert][0].name for _, alert, _ in due[: -self._most_firings])
        return Looked(memory.finished(self._longest_cooldown), firings, dropped)


def _fixed(timeline: Timeline, known: Known) -> KnownAt:
    return lambda _: {name: [result] for name, result in timeline.as_read(known).items()}


def _stories_behind(step: Step, state: Checkpoint, moment: Moments) -> tuple[list[Story], Story | None]:
    """Gives the stories that a firing counted, and the one that it is about: not a routine one that came after."""
    if not step.reads_news or not (told := int(moment.stories[0])):
        return [], None
    seconds, terms = float(moment.seconds[0]), step.news
    counted = [news.counted(state, term, seconds, told) for term in terms]
    chosen = [each for term, stories in zip(terms, counted, strict=True) if term.text for each in stories]
    found = sorted({each.place: each for each in chosen or chain(*counted)}.items())
    if found and not step.reads_newest_story:
        return [story for _, story in found], found[-1][1]
    fresh = news.is_fresh(state, seconds, int(moment.bars[0]), told)
    return [story for _, story in found], state.stories[told - 1] if fresh else None


def _jumps_read(step: Step, state: Checkpoint, bars: int) -> tuple[str, ...]:
    """A jump may be a split or a crash, so its firing is sent, and names it."""
    if not step.reads.prices or not bars or not (state.warnings or len(state.bars) > series.BARS_KEPT):
        return ()
    times = state.bars.times[:bars]
    of_days = bars - int(times.searchsorted(times[-1] - DAY_REACH)) if step.reads.day else 0
    return jumps.warnings_of(state.bars.rows[:bars], max(step.bars, of_days))


def _within_horizon(group: Conditions, alert: int, state: Checkpoint, moments: Moments, place: int) -> bool:
    """A moment whose predecessor reads records that were dropped cannot be told from a first true value."""
    if state.records > len(state.bars):
        read = group.watched[alert][1].bars if group.watched[alert][0].expression.needs else 0
        if read and moments.bars[place] <= min(read, len(state.bars) - series.BARS_TO_SPARE):
            return False
    lacks_story = state.forgotten is not None and moments.stories[place] <= moments.by_story[place]
    return not (group.watched[alert][1].reads_news and lacks_story)


def _latest_time(state: Checkpoint, moment: Moments) -> float:
    """A session's only bar may be of any length. One on a half hour could be a day's, which begins at a midnight."""
    seconds = float(moment.seconds[0])
    if moment.by_story[0] or places.interval_of(state):
        return seconds
    return seconds + (60 if seconds % 1800 else 86_400)
