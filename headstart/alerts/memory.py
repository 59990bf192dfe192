"""Lets a moment fire at most once for each alert, and keeps an alert's firings a cooldown apart."""

from bisect import bisect_left, insort
from typing import NamedTuple

from headstart.alerts.rule import Rule
from headstart.sessions.state.checkpoint import Checkpoint
from headstart.sessions.state.fired import NEVER, Fired, Mark, Moment, bar_key, story_key
from headstart.sessions.state.stories import Story


class Subject(NamedTuple):
    """What a firing is about."""

    seconds: float
    bar: float | None
    story: Story | None
    identity: list[float] | list[str]
    """Names its moment."""


class Memory:
    def __init__(self, state: Checkpoint) -> None:
        self._state = state
        self._moments = dict(state.fired.moments)
        self._times: dict[str, list[float]] = {}
        self._changed = False

    def take(self, rule: Rule, bar: float | None, story: Story | None, *, by_story: bool) -> Subject | None:
        """Takes a turn to true beside this newest bar and story. Gives None if it must not fire."""
        of_bar = [] if bar is None else [bar_key(bar)]
        of_story = [story_key(each) for each in story.ids] if story else []
        if story and (by_story or bar is None):
            own, others, forgotten, subject = of_story, of_bar, self._state.fired.forgotten[1], story.seconds
        elif bar is not None:
            own, others, forgotten, subject = of_bar, of_story, self._state.fired.forgotten[0], bar
        else:
            return None
        seconds = max(NEVER if bar is None else bar, story.seconds if story else NEVER)
        if subject <= forgotten or self._has_fired(rule, own, others) or self._is_cooling(rule, seconds):
            return None
        held = self._moments.get(own[0])
        self._moments[own[0]] = Moment(
            subject, "".join(others[:1]), {**(held.alerts if held else {}), rule.id: seconds}
        )
        self._changed = True
        return Subject(seconds, bar, story, [subject] if own is of_bar else own[:1])

    def finished(self, cooldown_s: float) -> Fired:
        """Forgets the moments of records that were dropped, once no cooldown can reach them."""
        state, fired = self._state, self._state.fired
        if not self._changed:
            return fired
        oldest_bar = float(state.bars.times[0]) if 0 < len(state.bars) < state.records else NEVER
        oldest, forgotten = (oldest_bar, state.forgotten or NEVER), list(fired.forgotten)
        for key, moment in list(self._moments.items()):
            kind = not key.startswith("bar")
            if moment.seconds < oldest[kind] - cooldown_s:
                forgotten[kind] = max(forgotten[kind], self._moments.pop(key).seconds)
        return Fired(self._moments, fired.marks, (forgotten[0], forgotten[1]))

    def _has_fired(self, rule: Rule, own: list[str], others: list[str]) -> bool:
        """A bar and a story can change places, as when a bar's length becomes known. The two then fire only once."""
        if any(rule.id in moment.alerts for moment in filter(None, map(self._moments.get, own))):
            return True
        return any(
            rule.id in each.alerts and each.beside in own for each in filter(None, map(self._moments.get, others))
        )

    def _is_cooling(self, rule: Rule, seconds: float) -> bool:
        """A late moment must keep its distance from later firings too. Notes the time if it does."""
        if not (cooldown := rule.alert.cooldown_s):
            return False
        if (times := self._times.get(rule.id)) is None:
            state = self._state
            fired = [moment.alerts[rule.id] for moment in self._moments.values() if rule.id in moment.alerts]
            fired.append(state.fired.marks.get(rule.id, Mark()).last)
            # A firing after the newest record was about one that has been removed.
            newest = max(*state.bars.times[-1:].tolist(), *(each.seconds for each in state.stories[-1:]), NEVER)
            times = self._times[rule.id] = sorted(time for time in fired if time <= newest)
        place = bisect_left(times, seconds)
        if any(abs(seconds - time) < cooldown for time in times[max(0, place - 1) : place + 1]):
            return True
        insort(times, seconds)
        return False
