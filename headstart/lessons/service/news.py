"""A worker's news model. It loads when it is first needed, on a thread, while bars are answered as ever."""

import asyncio
import logging
import math
from collections.abc import Sequence
from concurrent.futures import Future
from functools import partial

from headstart.engine.engine import Engine
from headstart.engine.jobs import Priority, Skipped
from headstart.engine.model.loader import on_a_thread_that_ends
from headstart.infra.settings import ModelSettings, ServerSettings
from headstart.infra.tasks import clock
from headstart.lessons.rules import heads
from headstart.lessons.stored.lessons import home
from headstart.lessons.stored.states import States
from headstart.lessons.teaching.news_model import NewsModel, Told, separate_name
from headstart.schemas.errors import Unavailable
from headstart.schemas.lessons import Lesson
from headstart.sessions.prompt.branches import Reading

log = logging.getLogger(__name__)

RETRY_SECONDS = 60


class News:
    """All tenants share the model. Each has its own kept states."""

    def __init__(self, engine: Engine, settings: ServerSettings) -> None:
        self._main = engine
        self._engine: Engine | None = None
        self._settings = settings.model or ModelSettings(engine.model.name)
        self._data_dir = settings.data_dir
        self._loading: Future[NewsModel] | None = None
        self._retry_at = math.inf
        self.name = engine.model.name

    @property
    def loaded(self) -> NewsModel | None:
        """Starts to load it, if nothing has yet."""
        loading = self._start()
        return loading.result() if loading.done() and not loading.exception() else None

    @property
    def failure(self) -> str | None:
        loading = self._start()
        return str(error) if loading.done() and (error := loading.exception()) else None

    def may_read(self, lesson: Lesson) -> bool:
        """Until the model is there to compare, a head is taken to be for it."""
        return news.fits(lesson) if (news := self.loaded) else not self.failure

    def noise(self, lesson: Lesson) -> float:
        return news.noise(lesson) if (news := self.loaded) else 0.0

    async def judge(self, lesson: Lesson, stories: Sequence[Told], tenant: str, priority: Priority) -> list[Reading]:
        await self._model()
        if not (lesson.head and self.may_read(lesson)):
            raise Unavailable(f"lesson {lesson.id} is for another news model, and is about to be dropped: ask again")
        return heads.readings(lesson.head, await self.states(heads.Reader.of(lesson), stories, tenant, priority))

    async def states(
        self, reader: heads.Reader, stories: Sequence[Told], tenant: str, priority: Priority
    ) -> list[heads.State]:
        news, kept = await self._model(), States(home(self._data_dir, tenant))
        keys = [reader.key(*story) for story in stories]
        known = await asyncio.to_thread(kept.get, keys)
        if unread := {key: story for key, story in zip(keys, stories, strict=True) if key not in known}:
            read = await asyncio.gather(*(self._read(news, reader, each, tenant, priority) for each in unread.values()))
            await asyncio.to_thread(kept.put, fresh := dict(zip(unread, read, strict=True)))
            known |= fresh
        return [known[key] for key in keys]

    async def _read(
        self, news: NewsModel, reader: heads.Reader, story: Told, tenant: str, priority: Priority
    ) -> heads.State:
        self._engine = self._engine or (self._main if news.model is self._main.model else self._main.host(news.model))
        job = self._engine.submit(news.job(reader, story, priority, tenant))
        try:
            return heads.state_of((await asyncio.wrap_future(job.done))[0])
        except Skipped:
            return await self._read(news, reader, story, tenant, Priority.QUERY)
        finally:
            job.cancel()

    async def _model(self) -> NewsModel:
        if news := self.loaded:
            return news
        await asyncio.wait([waiting := asyncio.wrap_future(self._start())])
        if error := waiting.exception():
            raise Unavailable(str(error))
        return waiting.result()

    def _start(self) -> Future[NewsModel]:
        if self._loading and clock.now() < self._retry_at:
            return self._loading
        self._retry_at = math.inf
        if name := separate_name(self._settings):
            self.name = name
            log.info("loading %s, to read the news. The first time, it is downloaded", name)
            self._loading = on_a_thread_that_ends(partial(NewsModel.load, name, self._settings))
            self._loading.add_done_callback(self._note_end)
        else:
            self._loading = Future()
            self._loading.set_result(NewsModel.of(self._main.model))
        return self._loading

    def _note_end(self, loading: Future[NewsModel]) -> None:
        if error := loading.exception():
            log.error("%s. Headlines get untaught guesses, and it is tried again in %d s", error, RETRY_SECONDS)
            self._retry_at = clock.now() + RETRY_SECONDS
        else:
            log.info("%s is ready to read the news", self.name)
