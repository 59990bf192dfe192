"""Lets a moment fire at most once for each alert, and keeps an alert's firings a cooldown apart."""

from bisect import bisect_left, insort
from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

from headstart.alerts.rule import Rule
from headstart.sessions.state.checkpoint import Checkpoint
from headstart.sessions.state.fired import NEVER, Fired, Mark, Moment, bar_key, story_key
from headstart.sessions.state.stories import Story

Once = Literal["story", "bar", "moment"]
"""For what an alert fires at most once."""


class Subject(NamedTuple):
    """What a firing is about."""

    seconds: float
    bar: float | None
    identity: list[float] | list[str]
    """Names its moment."""


class Memory:
    def __init__(self, state: Checkpoint) -> None:
        self._state = state
        self._moments = dict(state.fired.moments)
        self._times: dict[str, list[float]] = {}
        self._changed = False

    def take(self, rule: Rule, once: Once, bar: float | None, story: Story | None, *, by_story: bool) -> Subject | None:
        """Takes a firing beside this newest bar and story. Gives None if it must not fire."""
        story_is_subject = story is not None and (by_story or bar is None or once == "story")
        of_bar = {} if bar is None or (story_is_subject and once != "bar") else {bar_key(bar): bar}
        of_story = {story_key(each): story.seconds for each in story.ids} if story and story_is_subject else {}
        key, subject = next(iter((of_story or of_bar).items()), ("", NEVER))
        if subject <= self._state.fired.forgotten[story_is_subject] or self._has_fired(rule, of_bar):
            return None
        seconds = max(NEVER if bar is None else bar, story.seconds if story else NEVER)
        if self._has_fired(rule, of_story):
            # It fired before this bar was known, and counts for this bar as it would have in order.
            self._note(rule, of_bar, seconds)
            return None
        if self._is_cooling(rule, seconds):
            return None
        self._note(rule, {key: subject} | of_bar, seconds)
        return Subject(seconds, bar, [key] if story_is_subject else [subject])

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

    def _has_fired(self, rule: Rule, keys: Iterable[str]) -> bool:
        return any(rule.id in moment.alerts for moment in filter(None, map(self._moments.get, keys)))

    def _note(self, rule: Rule, moments: Mapping[str, float], seconds: float) -> None:
        for key, time in moments.items():
            held = self._moments.get(key)
            self._moments[key] = Moment(time, {**(held.alerts if held else {}), rule.id: seconds})
            self._changed = True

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
