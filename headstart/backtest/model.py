"""The model's answers, from the engine, the lessons and the calibrations that a worker would use."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from headstart.engine.engine import Engine
from headstart.engine.jobs import Job, Pin, Priority
from headstart.engine.model.loader import Model
from headstart.infra.store.base import Store
from headstart.infra.store.embedded import EmbeddedStore
from headstart.lessons.service.trust_finder import TrustFinder
from headstart.lessons.stored import audits
from headstart.schemas.answers import Answer
from headstart.schemas.profile import Profile
from headstart.schemas.queries import Question
from headstart.schemas.records import Headline
from headstart.sessions.answers.basis import Trust
from headstart.sessions.answers.interpreter import Interpreter
from headstart.sessions.core import Answers, Readings
from headstart.sessions.judging import Read
from headstart.sessions.plan import Plan
from headstart.sessions.prompt.branches import Branch, Reading, Tokens
from headstart.sessions.state import window
from headstart.sessions.state.checkpoint import Checkpoint
from headstart.sessions.state.stories import Story


async def find_interpreter(
    model: Model, profile: Profile, withdrawn: Mapping[str, str], data_dir: Path, store: Store | None
) -> Interpreter:
    """Without Redis a scratch store stands in, since a running server holds the embedded one."""
    if store:
        await (finder := TrustFinder(model, store, data_dir)).start()
        return finder.interpreter(profile)
    with TemporaryDirectory() as folder:
        scratch = EmbeddedStore(Path(folder))
        try:
            await scratch.put(audits.WITHDRAWN, withdrawn)
            return await find_interpreter(model, profile, withdrawn, data_dir, scratch)
        finally:
            await scratch.close()


class Answerer:
    """It steps the engine on the caller's thread."""

    def __init__(self, engine: Engine, interpreter: Interpreter) -> None:
        self.engine, self.interpreter = engine, interpreter

    def untaught(self) -> "Answerer":
        return Answerer(self.engine, Interpreter(self.interpreter.key, self.interpreter.layout, Trust()))

    def about_headlines(self, state: Checkpoint, query: Question, headlines: Sequence[Headline]) -> list[Answer]:
        interpreter = self.interpreter
        readings = self._read((), [interpreter.headline_branch(state, query, each) for each in headlines])
        pairs = zip(readings, headlines, strict=True)
        return [interpreter.answer(state, query, reading, "standing", headline) for reading, headline in pairs]

    def about_window(self, state: Checkpoint, query: Question) -> Answer:
        (reading,) = self._read(self._trunk(state), [self.interpreter.branch(state, query)])
        return self.interpreter.answer(state, query, reading, "standing")

    def read_stories(self, state: Checkpoint, plan: Plan, owed: Sequence[tuple[Story, list[str]]]) -> list[Read]:
        asked = [(plan.on_headline[name], story.headline) for story, names in owed for name in names]
        readings = iter(self._read((), [self.interpreter.headline_branch(state, *each) for each in asked]))
        return [(story, {name: next(readings) for name in names}) for story, names in owed]

    def read_window(self, state: Checkpoint, plan: Plan, names: Sequence[str | None]) -> Readings:
        """The trend, under None, is the gate's if that fires. Too few bars leave it out."""
        interpreter, trunk, whole = self.interpreter, self._trunk(state), plan.whole_pass()
        branches = dict(zip(whole.names, whole.branches, strict=True))
        asked = [name for name in names if interpreter.can_answer(state, plan.on_window[name] if name else Question())]
        read = dict(zip(asked, self._read(trunk, [branches[name] for name in asked]), strict=True))
        falls_through = None in read and not interpreter.pre_position(state, read[None]).fired
        trend = self._read(trunk, [interpreter.branch(state, Question())])[0] if falls_through else None
        return Readings(state, Answers(), read, trend, refreshed=True, written=True)

    def _trunk(self, state: Checkpoint) -> Tokens:
        bars = window.visible(state)
        return self.interpreter.layout.trunk(bars, window.headlines_beside(bars, state))

    def _read(self, trunk: Tokens, branches: Sequence[Branch]) -> list[Reading]:
        """The last trunk stays in the pool, so the next bar costs only its own tokens."""
        pin = Pin(Answerer) if trunk else None
        groups = [branches] if trunk and branches else [[branch] for branch in branches]
        jobs = [self.engine.submit(Job(trunk, group, Priority.QUERY, pin)) for group in groups]
        while self.engine.step():
            pass
        return [reading.result(0) for job in jobs for reading in job.readings]
