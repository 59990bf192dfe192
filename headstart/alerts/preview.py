"""Finds when an alert would have fired on what its sessions hold. It runs the workers' own `Watch`, on the store."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from operator import attrgetter

from headstart.alerts.checks import check_answers, rule_of
from headstart.alerts.rule import Rule
from headstart.alerts.watch import Watch
from headstart.infra.store.base import Store
from headstart.infra.store.extract import whole_state
from headstart.schemas.alerts import Alert
from headstart.schemas.errors import SessionDamaged
from headstart.schemas.history import AlertPreview
from headstart.sessions.expressions import news
from headstart.sessions.expressions.formulas import KnownAtEach, formulas_of
from headstart.sessions.expressions.series import time_of
from headstart.sessions.expressions.timeline import Others, Timeline, ids_for
from headstart.sessions.state import moments
from headstart.sessions.state.checkpoint import Checkpoint
from headstart.sessions.state.fired import Fired

MOST_SESSIONS = 100
# In values computed. So many take about a second.
MOST_WORK = 10**8
FIRINGS_SHOWN = 10
BY_THE_CLOCK = "It goes by the clock, so it cannot be tried on the data held."
ON_THE_WINDOW = "It reads the model's answer about the prices, which is not kept for each bar, so it cannot be tried."
UNJUDGED = "Some stories came before its question and have no answer, so they count for nothing here."
TRUE_ALREADY = "It is true already, so it next fires after it has been false."


async def preview(store: Store, alert: Alert) -> AlertPreview:
    """Raises as registering the alert would, if its condition is wrong."""
    rule = rule_of("preview", alert)
    await check_answers(store, rule)
    if rule.on_overdue:
        return AlertPreview(notes=[BY_THE_CLOCK])
    trial, limited = _Trial(rule), False
    others: dict[str, Timeline] = {}
    for session in alert.sessions or await store.sessions():
        if limited := trial.found.sessions == MOST_SESSIONS or trial.work > MOST_WORK:
            break
        if alert.subscription and not rule.watches(
            session, (await store.snapshot(session)).checkpoint_or_blank.templates
        ):
            continue
        if state := await _held(store, session):
            names = formulas_of(state).step_for(rule.expression).reads.others
            for other in {each for name in names for each in ids_for(name, session)} - others.keys():
                if its := await _held(store, other):
                    others[other] = Timeline.for_others(its)
            await asyncio.to_thread(trial.add, state, others)
    found = trial.found
    found.notes = [f"{_whose(ids, found.sessions)}{note}" for note, ids in trial.noted.items()][:FIRINGS_SHOWN]
    found.notes += [f"Only the first {found.sessions} symbols were tried."] * limited
    found.notes += ["None of its symbols is on this server yet."] * (not found.sessions)
    return found


async def _held(store: Store, session: str) -> Checkpoint | None:
    with suppress(SessionDamaged):
        if (state := await whole_state(await store.snapshot(session, whole=True))).exists:
            return state
    return None


def _whose(ids: Sequence[str], of: int) -> str:
    return "" if len(ids) == of else f"For {ids[0]}{f' and {len(ids) - 1} more' * (len(ids) > 1)}: "


class _Trial:
    def __init__(self, rule: Rule) -> None:
        self._rule = rule
        self.found = AlertPreview()
        self.noted: dict[str, list[str]] = {}
        """The sessions to which each note applies."""
        self.work = 0

    def add(self, state: Checkpoint, others: Others) -> None:
        found, formulas = self.found, formulas_of(state)
        found.sessions += 1
        watch = Watch([self._rule], formulas, most_firings=FIRINGS_SHOWN)
        step = formulas.step_for(self._rule.expression)
        times = [*state.bars.times.tolist(), *(story.seconds for story in state.stories if step.reads_news)]
        if watch.awaited or not times:
            self._note(state, ON_THE_WINDOW if watch.awaited else "There is no data yet.")
            return
        self.work += watch.work * len(times)
        found.first = min(filter(None, [found.first, time_of(min(times))]))
        found.last = max(filter(None, [found.last, time_of(max(times))]))
        timeline = Timeline(state.changed(fired=Fired()), others)
        looked = (
            watch.at_stories(timeline, moments.START, moments.END) if step.reads_news else watch.at_bars(timeline, 0)
        )
        fired = len(looked.firings) + (looked.dropped or Counter()).total()
        found.fired += fired
        found.sessions_fired += bool(fired)
        firings = [*found.firings, *(each.event for each in looked.firings)]
        found.firings = sorted(firings, key=attrgetter("time"), reverse=True)[:FIRINGS_SHOWN]

        if any(name not in story.judgements for name in step.model_inputs for story in state.stories):
            self._note(state, UNJUDGED)
        known: KnownAtEach = {name: news.answers(state, name, timeline.newest) for name in step.model_inputs if name}
        read = formulas.read_at_each(step.sources.values(), timeline, timeline.newest, known)
        (now,) = step.at_each(timeline, timeline.newest, read)
        if now.basis == "no_data":
            self._note(state, f"It has no data now. {now.reason}")
        elif now.value and not step.reads_newest_story:
            self._note(state, TRUE_ALREADY)

    def _note(self, state: Checkpoint, note: str) -> None:
        self.noted.setdefault(note, []).append(state.id)
