"""The model's answers, from the engine, the lessons and the calibrations that a worker would use."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from headstart.engine.engine import Engine
from headstart.engine.jobs import Job, Pin, Priority
from headstart.engine.model.loader import Model
from headstart.infra.store.base import Store
from headstart.infra.store.embedded import EmbeddedStore
from headstart.infra.trust import audits
from headstart.schemas.answers import Answer
from headstart.schemas.profile import Profile
from headstart.schemas.queries import Query, Question
from headstart.schemas.records import Headline
from headstart.schemas.sessions import Checkpoint
from headstart.sessions.answers.basis import Trust
from headstart.sessions.answers.interpreter import Interpreter
from headstart.sessions.answers.precomputed import fast_answer
from headstart.sessions.prompt.branches import Branch, Reading, Tokens
from headstart.worker.session import View
from headstart.worker.trust_finder import TrustFinder


async def find_interpreter(
    model: Model, profile: Profile, withdrawn: Mapping[str, str], data_dir: Path, store: Store | None
) -> Interpreter:
    """Without Redis a scratch store stands in, since a running server holds the embedded one."""
    if store:
        await (finder := TrustFinder(model, store, data_dir)).start()
        return await finder.interpreter(profile)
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

    def about_window(self, state: Checkpoint, questions: Mapping[str | None, Question]) -> dict[str | None, Answer]:
        """The trend, under None, is the gate's if that fires. Too few bars leave it out."""
        interpreter, trunk = self.interpreter, View(state, self.interpreter).trunk
        asked = {name: query for name, query in questions.items() if interpreter.can_answer(state, query)}
        answers: dict[str | None, Answer] = {}
        if None in asked:
            (reading,) = self._read(trunk, [interpreter.layout.header])
            if fast := fast_answer(Query(), interpreter.pre_position(state, reading)):
                answers[None] = fast
                del asked[None]
        readings = self._read(trunk, [interpreter.branch(state, query) for query in asked.values()])
        for (name, query), reading in zip(asked.items(), readings, strict=True):
            answers[name] = interpreter.answer(state, query, reading, "standing")
        return answers

    def _read(self, trunk: Tokens, branches: Sequence[Branch]) -> list[Reading]:
        """The last trunk stays in the pool, so the next bar costs only its own tokens."""
        pin = Pin(Answerer) if trunk else None
        groups = [branches] if trunk and branches else [[branch] for branch in branches]
        jobs = [self.engine.submit(Job(trunk, group, Priority.QUERY, pin)) for group in groups]
        while self.engine.step():
            pass
        return [reading.result(0) for job in jobs for reading in job.readings]
