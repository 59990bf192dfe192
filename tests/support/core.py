"""One session, taken through the core as a worker takes it. Its store is a dictionary, and its model a rule."""

import json
from itertools import islice
from math import inf
from types import SimpleNamespace

from headstart.alerts.rule import Rule
from headstart.alerts.watch import Watches
from headstart.schemas import mutations as kinds
from headstart.schemas.alerts import Alert
from headstart.schemas.profile import Profile
from headstart.schemas.queries import StandingQuery
from headstart.schemas.records import Headline
from headstart.sessions import core, judging
from headstart.sessions.expressions.evaluation import Result
from headstart.sessions.expressions.parser import parse
from headstart.sessions.expressions.timeline import Timeline
from headstart.sessions.plan import Plan
from headstart.sessions.state import parts
from headstart.sessions.state.checkpoint import Checkpoint
from tests.support.data import START

NEWS = {"question": "Good or bad?", "choices": ["good", "bad"], "about": "headline"}
# A reading is the result itself.
INTERPRETER = SimpleNamespace(
    key="",
    fingerprint="",
    trust=None,
    lesson=lambda *_: None,
    asked=lambda *_: None,
    result=lambda _asked, _state, reading, _story=None: reading,
)


def headline(text, minute, **fields):
    return Headline(time=START + 60 * minute + 30, text=text, **fields)


def minutes(firings):
    return [(each.time.timestamp() - START) / 60 for each in firings]


def by_first_word(story, basis="certified"):
    return Result(story.headline.text.split()[0], None, basis)


class Driven:
    def __init__(self, when=None, bars=(), standing=None, profile=None, since=-inf, **alert):
        """The alert is made after `bars` have come."""
        self.stored, self.events, self.firings, self.outbox, self.rules = {}, [], [], [], ()
        watches = Watches()
        self.context = core.Context(plan_of, lambda _, plan: watches.of(self.rules, plan))
        self.state = core.resumed(blank := Checkpoint("SPY"), plan_of(blank), {})
        self.apply(kinds.PutProfile(profile=Profile(**{"window": 4, **(profile or {})})))
        for name, query in (standing or {}).items():
            self.apply(kinds.PutStanding(name=name, query=StandingQuery(**query)))
        self.push(*bars)
        conditions = [when] if isinstance(when, str) else when or []
        self.rules = [Rule(f"a{n}", Alert(when=each, **alert), since=since) for n, each in enumerate(conditions)]

    @property
    def checkpoint(self):
        return self.state.checkpoint

    @property
    def owed(self):
        return [story for story, _ in judging.owed(self.checkpoint, self.state.plan)]

    def apply(self, mutation):
        """Gives the firings, as the other steps do."""
        step = core.commit(self.state, mutation, self.context)
        self.outcome = step.outcome
        return self._store(step)

    def push(self, *records):
        return self.apply(kinds.Append(records=list(records)))

    def judge(self, count=None, verdict=by_first_word):
        owed = islice(judging.owed(self.checkpoint, self.state.plan), count)
        read = [(story, dict.fromkeys(names, verdict(story))) for story, names in owed]
        return self.answer(stories=read)

    def answer(self, version=None, **readings):
        earlier = core.Answers() if version else self.state.answers
        readings = core.Readings(version or self.checkpoint, earlier, **readings)
        return self._store(core.answered(self.state, readings, self.context))

    def restart(self):
        checkpoint, damaged = parts.read(self.stored, "the session")
        assert not damaged
        self.state = core.resumed(checkpoint, plan_of(checkpoint), self.stored, self.state.number)
        return self.answer()

    def result(self, text):
        """Computes an expression as a query would, once all stories are judged."""
        timeline, step = Timeline(self.checkpoint, self.context.others), self.state.plan.formulas.step_for(parse(text))
        return step.at_newest(timeline, timeline.as_read(self.state.answers.results))

    def value(self, text):
        return self.result(text).value

    def _store(self, step):
        writes = self.writes = step.writes
        changed = parts.whole(step.state.checkpoint) | writes.parts if not self.stored else writes.parts
        stored = ({} if writes.whole else self.stored) | changed
        self.stored = {name: text for name, text in stored.items() if text is not None}
        self.state = step.state
        self.events += map(json.loads, writes.events)
        self.outbox += writes.outbox
        firings = [each.event for each in writes.outbox if each.channel == "stream"]
        self.firings += firings
        return firings


def plan_of(checkpoint):
    return Plan(checkpoint, INTERPRETER)
