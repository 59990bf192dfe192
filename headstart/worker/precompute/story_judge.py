"""Has the model judge a session's stories, for as long as its state says that some are owed."""

import asyncio
import logging
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Future
from itertools import islice

from headstart.engine.jobs import Job, Priority
from headstart.infra.process import metrics
from headstart.infra.tasks.background import on_thread_if
from headstart.schemas.errors import TooLong
from headstart.schemas.lessons import Lesson
from headstart.schemas.queries import Question
from headstart.sessions import judging
from headstart.sessions.core import Readings
from headstart.sessions.prompt.branches import Branch, Reading
from headstart.sessions.prompt.headline import symbol_of
from headstart.sessions.state.stories import Story
from headstart.worker.driver import Driver
from headstart.worker.services import Services
from headstart.worker.session import OwnedSession, View

log = logging.getLogger(__name__)

# About a pass of tokens, so that a burst holds up no refresh for long.
JUDGEMENTS_AT_ONCE = 8
READINGS_KEPT = 256
CHARACTERS_ON_THE_LOOP = 16_000


def remember(session: OwnedSession, branch: Branch, reading: Future[Reading]) -> None:
    """Keeps the readings that were used last, for ad-hoc questions about the newest headline."""
    session.readings.pop(branch, None)
    session.readings[branch] = reading
    if len(session.readings) > READINGS_KEPT:
        del session.readings[next(iter(session.readings))]


def known(session: OwnedSession, branch: Branch) -> Future[Reading] | None:
    """Gives a prompt's reading if that is done or under way, and has not failed."""
    reading = session.readings.get(branch)
    return None if reading is None or (reading.done() and (reading.cancelled() or reading.exception())) else reading


async def wait_for(reading: Future[Reading]) -> Reading:
    """Awaits a reading with no way to cancel it, since the judge and a query may share it."""
    return reading.result() if reading.done() else await asyncio.shield(asyncio.wrap_future(reading))


async def _readings(started: Mapping[str, Future[Reading] | None]) -> dict[str, Reading | None]:
    return {name: await wait_for(each) if each else None for name, each in started.items()}


class StoryJudge:
    def __init__(self, session: OwnedSession, services: Services, driver: Driver) -> None:
        self._session = session
        self._services = services
        self._driver = driver
        self._too_long: set[str] = set()

    async def keep_up(self) -> None:
        session = self._session
        while not session.ended:
            if not session.newest.waiting:
                await session.owes_judgement.next().wait()
            elif any(session.view.interpreter.is_preparing(session.newest, each) for each in self._questions()):
                await session.committed.next().wait()
            else:
                await self._judge_next()

    def _questions(self) -> Iterable[Question]:
        return self._session.view.plan.on_headline.values()

    async def _judge_next(self) -> None:
        """Judges the next few stories that are owed. Heads run on the news model, outside the refresh queue."""
        services, session = self._services, self._session
        view, state = session.view, session.state
        count = max(1, JUDGEMENTS_AT_ONCE // max(1, len(state.plan.on_headline)))
        owed = list(islice(judging.owed(state.checkpoint, state.plan), count + 1))
        # A listener waits for a lone headline as for a query, so it does not share the refresh's longer pass.
        awaited = len(owed) == 1 and services.watchers.listening(view.state)
        priority = Priority.QUERY if awaited else Priority.REFRESH
        owed = owed[:count]
        read: list[dict[str, Reading | None]] = [{} for _ in owed]
        for name in state.plan.on_headline:
            if isinstance(lesson := state.plan.asked(name).source, Lesson) and lesson.head:
                places = [place for place, (_, names) in enumerate(owed) if name in names]
                readings = await self._by_head(name, lesson, [owed[place][0] for place in places], priority)
                for place, reading in zip(places, readings, strict=True):
                    read[place][name] = reading
        rest = [[name for name in names if name not in found] for (_, names), found in zip(owed, read, strict=True)]
        if any(rest):
            async with services.refresh_queue.take(wanted=True, tenant=services.store.tenant):
                started = [
                    await self._start(view, each[0], names, priority) for each, names in zip(owed, rest, strict=True)
                ]
                read = [found | await _readings(of) for found, of in zip(read, started, strict=True)]
        stories = [(story, found) for (story, _), found in zip(owed, read, strict=True)]
        await self._driver.answer(session, Readings(state.checkpoint, state.answers, stories=stories))

    async def _by_head(
        self, name: str, lesson: Lesson, stories: Sequence[Story], priority: Priority
    ) -> Sequence[Reading | None]:
        told = [(story.headline.text, symbol_of(self._session.lease.session)) for story in stories]
        try:
            return await self._services.news.judge(lesson, told, self._services.store.tenant, priority) if told else []
        except TooLong as error:
            self._note_too_long(name, error)
            return [None] * len(told)

    def _note_too_long(self, name: str, error: TooLong) -> None:
        if name not in self._too_long:
            log.warning("standing query %r of session %r is left out: %s", name, self._session.lease.session, error)
        self._too_long.add(name)
        metrics.UNJUDGED.inc()

    async def _start(
        self, view: View, story: Story, names: list[str], priority: Priority
    ) -> dict[str, Future[Reading] | None]:
        def prompts() -> list[Branch]:
            asked = view.plan.on_headline
            return [view.interpreter.headline_branch(view.state, asked[name], story.headline) for name in names]

        branches = await on_thread_if(view.plan.characters > CHARACTERS_ON_THE_LOOP, prompts)
        started = dict[str, Future[Reading] | None].fromkeys(names)
        for name, branch in zip(names, branches, strict=True):
            try:
                reading = known(self._session, branch) or self._services.submit(Job((), [branch], priority)).readings[0]
                remember(self._session, branch, reading)
                started[name] = reading
            except TooLong as error:
                self._note_too_long(name, error)
        return started
