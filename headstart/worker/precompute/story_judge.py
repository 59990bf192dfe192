"""Has the model judge a session's stories, for as long as its state says that some are owed."""

import asyncio
import logging
from collections.abc import Mapping
from concurrent.futures import Future
from itertools import islice

from headstart.engine.jobs import Job, Priority
from headstart.infra.process import metrics
from headstart.schemas.errors import TooLong
from headstart.sessions import judging
from headstart.sessions.core import Readings
from headstart.sessions.prompt.branches import Branch, Reading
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
    reading = session.readings.get(branch)
    return None if reading is None or (reading.done() and (reading.cancelled() or reading.exception())) else reading


async def wait_for(reading: Future[Reading]) -> Reading:
    """The judge and a query may wait for one reading, so neither may cancel it."""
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
                continue
            async with self._services.refresh_queue.take(wanted=True, tenant=self._services.store.tenant):
                await self._judge_next()

    async def _judge_next(self) -> None:
        view, state = self._session.view, self._session.state
        count = max(1, JUDGEMENTS_AT_ONCE // max(1, len(state.plan.on_headline)))
        owed = list(islice(judging.owed(state.checkpoint, state.plan), count + 1))
        # A listener waits for a lone headline as for a query, so it does not share the refresh's longer pass.
        awaited = len(owed) == 1 and self._services.watchers.listening(view.state)
        priority = Priority.QUERY if awaited else Priority.REFRESH
        started = [(story, await self._start(view, story, names, priority)) for story, names in owed[:count]]
        read = [(story, await _readings(of)) for story, of in started]
        await self._driver.answer(self._session, Readings(state.checkpoint, state.answers, stories=read))

    async def _start(
        self, view: View, story: Story, names: list[str], priority: Priority
    ) -> dict[str, Future[Reading] | None]:
        def prompts() -> list[Branch]:
            asked = view.plan.on_headline
            return [view.interpreter.headline_branch(view.state, asked[name], story.headline) for name in names]

        branches = await asyncio.to_thread(prompts) if view.plan.characters > CHARACTERS_ON_THE_LOOP else prompts()
        started = dict[str, Future[Reading] | None].fromkeys(names)
        for name, branch in zip(names, branches, strict=True):
            try:
                reading = known(self._session, branch) or self._services.submit(Job((), [branch], priority)).readings[0]
                remember(self._session, branch, reading)
                started[name] = reading
            except TooLong as error:
                if name not in self._too_long:
                    log.warning("standing query %r of session %r is left out: %s", name, view.state.id, error)
                self._too_long.add(name)
                metrics.UNJUDGED.inc()
        return started
