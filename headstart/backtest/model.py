"""The model's answers, from the engine, the lessons and the calibrations that a worker would use."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

from headstart.backtest.setup import Setup
from headstart.engine.engine import Engine
from headstart.engine.jobs import Job, Pin, Priority
from headstart.engine.model.loader import Model
from headstart.engine.start import engine_for, load_model
from headstart.infra.settings import ModelSettings
from headstart.infra.store.base import Store
from headstart.infra.store.database import peek_table
from headstart.infra.store.embedded import EmbeddedStore
from headstart.infra.store.redis.store import RedisStore
from headstart.lessons.rules import heads
from headstart.lessons.service.trust_finder import TrustFinder
from headstart.lessons.stored import audits, questions
from headstart.lessons.stored.lessons import home
from headstart.lessons.stored.states import States
from headstart.lessons.teaching.news_model import NewsModel, Told, separate_name
from headstart.schemas.access import DEFAULT_TENANT
from headstart.schemas.answers import Answer
from headstart.schemas.errors import UnusableModel
from headstart.schemas.lessons import Lesson
from headstart.schemas.profile import Profile
from headstart.schemas.queries import Question
from headstart.schemas.records import Headline
from headstart.sessions.answers.basis import Trust
from headstart.sessions.answers.interpreter import Interpreter
from headstart.sessions.core import Answers, Readings
from headstart.sessions.judging import Read
from headstart.sessions.plan import Plan
from headstart.sessions.prompt.branches import Branch, Reading, Tokens
from headstart.sessions.prompt.headline import symbol_of
from headstart.sessions.state import window
from headstart.sessions.state.checkpoint import Checkpoint
from headstart.sessions.state.stories import Story
from headstart.worker.fit import check_fits

# What a scratch store needs of the real one.
TABLES = audits.WITHDRAWN, questions.TABLE, questions.RECORDS


class NewsReader:
    """Loads the news model when the first head needs it."""

    def __init__(self, main: Model, settings: ModelSettings, kept: States) -> None:
        self._main = main
        self._settings = settings
        self._kept = kept

    @cached_property
    def _news(self) -> NewsModel:
        name = separate_name(self._settings)
        return NewsModel.load(name, self._settings) if name else NewsModel.of(self._main)

    def may_read(self, lesson: Lesson) -> bool:
        """A head for another model is refused if it is asked, and not passed over."""
        return True

    def noise(self, lesson: Lesson) -> float:
        return self._news.noise(lesson)

    def read(self, lesson: Lesson, story: Told) -> Reading:
        if not (lesson.head and self._news.fits(lesson)):
            raise UnusableModel(f"the lesson for {lesson.question!r} needs --news-model {lesson.model}")
        return heads.readings(lesson.head, self._news.read(heads.Reader.of(lesson), [story], self._kept, bool))[0]


def load_answerer(
    setup: Setup, wanted: ModelSettings, data_dir: Path, redis: str | None, tenant: str = DEFAULT_TENANT
) -> "Answerer":
    """Loads the model, with the lessons and the calibrations that servers keep there."""

    async def load() -> Answerer:
        async with AsyncExitStack() as stack:
            if store := await RedisStore.open(redis) if redis else None:
                stack.push_async_callback(store.close)
            engine = engine_for(load_model(wanted))
            await check_fits(setup.session("SYMBOL"), engine)
            news = NewsReader(engine.model, wanted, States(home(data_dir, tenant)))
            tables = {} if store else {name: peek_table(home(data_dir, tenant), name) for name in TABLES}
            found = await find_interpreter(engine.model, news, setup.profile, tables, data_dir, store, tenant)
            return Answerer(engine, found, news)

    return asyncio.run(load())


async def find_interpreter(
    model: Model,
    news: NewsReader,
    profile: Profile,
    tables: Mapping[str, Mapping[str, str]],
    data_dir: Path,
    store: Store | None,
    tenant: str = DEFAULT_TENANT,
) -> Interpreter:
    """Without Redis a scratch store stands in, since a running server holds the embedded one."""
    if store:
        await (finder := TrustFinder(model, store.of_tenant(tenant), data_dir, news)).start()
        held = finder.interpreter(profile)
        # What the live feed is like says nothing of these files. Each symbol's own stories decide.
        unseen = {"preparing": False, "as_checked": None, "like_file": None}
        feeds = {key: record.model_copy(update=unseen) for key, record in held.trust.feeds.items()}
        return Interpreter(held.key, held.layout, replace(held.trust, feeds=feeds))
    with TemporaryDirectory() as folder:
        scratch = EmbeddedStore(Path(folder))
        try:
            for name, rows in tables.items():
                await scratch.of_tenant(tenant).put(name, rows)
            return await find_interpreter(model, news, profile, tables, data_dir, scratch, tenant)
        finally:
            await scratch.close()


class Answerer:
    """It steps the engine on the caller's thread."""

    def __init__(self, engine: Engine, interpreter: Interpreter, news: NewsReader) -> None:
        self.engine = engine
        self.interpreter = interpreter
        self._news = news

    def untaught(self) -> "Answerer":
        return Answerer(self.engine, Interpreter(self.interpreter.key, self.interpreter.layout, Trust()), self._news)

    def about_headlines(self, state: Checkpoint, query: Question, headlines: Sequence[Headline]) -> list[Answer]:
        interpreter = self.interpreter
        readings = self._read((), [interpreter.headline_branch(state, query, each) for each in headlines])
        pairs = zip(readings, headlines, strict=True)
        return [interpreter.answer(state, query, reading, "standing", headline) for reading, headline in pairs]

    def about_window(self, state: Checkpoint, query: Question) -> Answer:
        trunk = self._trunk(state, self.interpreter.sees_stories(state, query))
        (reading,) = self._read(trunk, [self.interpreter.branch(state, query)])
        return self.interpreter.answer(state, query, reading, "standing")

    def read_stories(self, state: Checkpoint, plan: Plan, owed: Sequence[tuple[Story, list[str]]]) -> list[Read]:
        asked = [(plan.on_headline[name], story.headline) for story, names in owed for name in names]
        readings = (self._read_story(state, *each) for each in asked)
        return [(story, {name: next(readings) for name in names}) for story, names in owed]

    def read_window(self, state: Checkpoint, plan: Plan, names: Sequence[str | None]) -> Readings:
        """The trend, under None, is the gate's if that fires. Too few bars leave it out."""
        interpreter, whole = self.interpreter, plan.whole_pass()
        branches = dict(zip(whole.names, whole.branches, strict=True))
        asked = [name for name in names if interpreter.can_answer(state, plan.on_window[name] if name else Question())]
        read: dict[str | None, Reading] = {}
        for sees_stories in (False, True):
            alike = [name for name in asked if plan.asked(name).sees_stories == sees_stories]
            read.update(
                zip(alike, self._read(self._trunk(state, sees_stories), [branches[n] for n in alike]), strict=True)
            )
        read = {name: read[name] for name in asked}
        trunk = self._trunk(state, interpreter.trend_sees_stories)
        falls_through = None in read and not interpreter.pre_position(state, read[None]).fired
        trend = self._read(trunk, [interpreter.branch(state, Question())])[0] if falls_through else None
        return Readings(state, Answers(), read, trend, refreshed=True, written=True)

    def _read_story(self, state: Checkpoint, query: Question, headline: Headline) -> Reading:
        if (lesson := self.interpreter.lesson(state, query)) and lesson.head:
            return self._news.read(lesson, (headline.text, symbol_of(state.id)))
        return self._read((), [self.interpreter.headline_branch(state, query, headline)])[0]

    def _trunk(self, state: Checkpoint, sees_stories: bool) -> Tokens:
        bars = window.visible(state)
        return self.interpreter.layout.trunk(bars, window.headlines_beside(bars, state) if sees_stories else ())

    def _read(self, trunk: Tokens, branches: Sequence[Branch]) -> list[Reading]:
        """The last trunk stays in the pool, so the next bar costs only its own tokens."""
        pin = Pin(Answerer) if trunk else None
        groups = [branches] if trunk and branches else [[branch] for branch in branches]
        jobs = [self.engine.submit(Job(trunk, group, Priority.QUERY, pin)) for group in groups]
        while self.engine.step():
            pass
        return [reading.result(0) for job in jobs for reading in job.readings]
