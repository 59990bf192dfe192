"""A plan: all that a profile, standing queries and lessons decide, worked out once for the sessions that have them."""

from collections.abc import Container, Mapping
from functools import cached_property
from typing import NamedTuple
from weakref import WeakValueDictionary

from headstart.schemas.base import digest
from headstart.schemas.queries import Question
from headstart.sessions.answers import basis, covers, precomputed
from headstart.sessions.answers.interpreter import Asked, Interpreter
from headstart.sessions.expressions.evaluation import Result
from headstart.sessions.expressions.formulas import formulas_of, headline_questions, window_questions
from headstart.sessions.prompt.branches import Branch
from headstart.sessions.state.checkpoint import Checkpoint
from headstart.sessions.state.stories import Judgement, Story, question_digest

NO_HEADLINE = Result.no_data(basis.NO_HEADLINE)


class Pass(NamedTuple):
    """The branches of one job. Each goes by its standing query's name, and the header by None."""

    names: tuple[str | None, ...]
    branches: tuple[Branch, ...]
    choices: int
    """So many come first, and are read in one pass. The others write free text."""
    cells: int

    @classmethod
    def of(cls, branches: Mapping[str | None, Branch]) -> "Pass":
        names = sorted(branches, key=lambda name: bool(branches[name].max_tokens))
        ordered = tuple(branches[name] for name in names)
        choices = sum(not branch.max_tokens for branch in ordered)
        return cls(tuple(names), ordered, choices, sum(branch.cells for branch in ordered))

    def split(self, names: Container[str | None]) -> tuple["Pass", "Pass"]:
        """Gives the branches of these names, and the others."""
        pairs = list(zip(self.names, self.branches, strict=True))
        named, others = ({name: each for name, each in pairs if (name in names) == wanted} for wanted in (True, False))
        return Pass.of(named), Pass.of(others)

    def cut(self, *, choices: bool, text: bool) -> "Pass":
        """Keeps the branches with choices, those with free text, or both."""
        if choices and (text or self.choices == len(self.branches)):
            return self
        part = slice(0 if choices else self.choices, None if text else self.choices)
        return Pass.of(dict(zip(self.names[part], self.branches[part], strict=True)))


class Plan:
    def __init__(self, state: Checkpoint, interpreter: Interpreter | None) -> None:
        """A back-test of expressions alone has no model, and so no interpreter."""
        self._settings = Checkpoint(state.id, profile=state.profile, standing=state.standing)
        self._interpreter = interpreter
        self.trust = interpreter.trust if interpreter else None
        self.fingerprint = interpreter.fingerprint if interpreter else ""
        self.formulas = formulas_of(state)
        self.on_window = window_questions(state)
        self.on_headline = headline_questions(state)
        self.fields = {name: tuple(precomputed.fields_of(state.standing, name)) for name in state.standing}
        """Where the store keeps each standing answer."""
        self.questions = {name: question_digest(query) for name, query in self.on_headline.items()}
        self.stamps = {name: digest(asked, self._taught(name)) for name, asked in self.questions.items()}
        """A story's judgement holds while it has this stamp."""
        texts = (text for query in state.standing.values() for text in (query.question, *(query.choices or ())))
        self.characters = sum(map(len, filter(None, texts)))
        self._asked: dict[str | None, Asked] = {}
        self._pass: Pass | None = None

    @property
    def interpreter(self) -> Interpreter:
        assert self._interpreter, "only a plan with a model has questions for it"
        return self._interpreter

    @property
    def tokenized(self) -> bool:
        return self._pass is not None

    @cached_property
    def on_bars_alone(self) -> frozenset[str | None]:
        """Names the branches that see no stories: the header, and the standing queries that ask for the trend."""
        return frozenset(name for name in (None, *self.on_window) if not self.asked(name).sees_stories)

    @cached_property
    def withdrawn(self) -> dict[tuple[str, str], str]:
        """By a standing query's name and a choice, why its certificate was withdrawn."""
        taught = (name for name, query in self.on_headline.items() if self.interpreter.lesson(self._settings, query))
        found = {name: covers.withdrawals(self.asked(name).covered or {}) for name in taught}
        return {(name, choice): why for name, reasons in found.items() for choice, why in reasons.items()}

    def whole_pass(self) -> Pass:
        """Gives the header and every standing query about the window."""
        if self._pass is None:
            branches: dict[str | None, Branch] = {None: self.interpreter.layout.header}
            for name, query in self.on_window.items():
                branches[name] = self.interpreter.prompt(self._settings, query)
                self.asked(name)
            self._pass = Pass.of(branches)
        return self._pass

    def asked(self, name: str | None) -> Asked:
        """Says how to read the model's answer to a standing query, or under None to the trend."""
        if not (asked := self._asked.get(name)):
            query = Question() if name is None else self._settings.standing[name]
            asked = self._asked[name] = self.interpreter.asked(self._settings, query)
        return asked

    def judgement(self, name: str, result: Result) -> Judgement:
        return Judgement(self.questions[name], self.stamps[name], result)

    def judged(self, story: Story, name: str) -> Result | None:
        judgement = story.judgements.get(name)
        return judgement.result if judgement and judgement.stamp == self.stamps[name] else None

    def unjudged(self, story: Story) -> list[str]:
        """Names the standing queries that have yet to judge a story."""
        return [name for name in self.stamps if self.judged(story, name) is None]

    def _taught(self, name: str) -> object:
        interpreter = self.interpreter
        if not (lesson := interpreter.lesson(self._settings, query := self.on_headline[name])):
            return interpreter.key, None
        record = interpreter.feed_record(self._settings, query)
        found = record and record.model_dump_json(exclude={"lesson", "likeness"})
        return interpreter.key, (lesson.id, interpreter.trust.withdrawn.get(lesson.key), found)


class Plans:
    """Gives sessions that have the same plan the same object. It ends with the last of them, and frees its lessons."""

    def __init__(self) -> None:
        self._plans: WeakValueDictionary[object, Plan] = WeakValueDictionary()

    def of(self, state: Checkpoint, interpreter: Interpreter | None) -> Plan:
        # A question can name its session's symbol, and then asks for the trend of that session alone.
        trends = tuple(bool(interpreter and interpreter.is_trend(state, query)) for query in state.standing.values())
        if not (plan := self._plans.get(key := (interpreter, formulas_of(state), trends))):
            plan = self._plans[key] = Plan(state, interpreter)
        return plan
