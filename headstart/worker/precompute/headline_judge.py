"""Judges each of a session's headlines once for each standing query about them, in the order in which they came."""

import asyncio
import logging
from collections.abc import Sequence
from concurrent.futures import Future
from functools import partial

from headstart.engine.jobs import Job, Priority
from headstart.schemas.answers import Answer
from headstart.schemas.errors import TooLong
from headstart.schemas.records import Headline
from headstart.sessions.expressions.standing import headline_questions
from headstart.sessions.prompt.branches import Branch, Reading
from headstart.worker.precompute.publisher import Publisher
from headstart.worker.services import Services
from headstart.worker.session import Change, OwnedSession, View

log = logging.getLogger(__name__)

# About a pass of tokens, so that a burst holds up no refresh for long.
JUDGEMENTS_AT_ONCE = 8
JUDGEMENTS_KEPT = 256


def remember(session: OwnedSession, branch: Branch, reading: Future[Reading]) -> None:
    """Keeps the readings that were used last. Every refresh uses the newest headline's."""
    session.judgements.pop(branch, None)
    session.judgements[branch] = reading
    if len(session.judgements) > JUDGEMENTS_KEPT:
        del session.judgements[next(iter(session.judgements))]


def known(session: OwnedSession, branch: Branch) -> Future[Reading] | None:
    reading = session.judgements.get(branch)
    return None if reading is None or (reading.done() and (reading.cancelled() or reading.exception())) else reading


async def wait_for(reading: Future[Reading]) -> Reading:
    """A refresh, an event and a query may wait for one reading, so none of them may cancel it."""
    return reading.result() if reading.done() else await asyncio.shield(asyncio.wrap_future(reading))


class HeadlineJudge:
    """It alone sends these queries' events. The newest headline's answers are stored again for each version."""

    def __init__(self, session: OwnedSession, services: Services, publisher: Publisher) -> None:
        self._session, self._services, self._publisher = session, services, publisher
        self._told: object = None
        self._in_burst = False
        self._too_long: set[str] = set()

    async def keep_up(self) -> None:
        session = self._session
        while not session.ended:
            view, committed = session.view, session.next(Change.COMMIT)
            if not headline_questions(view.state):
                session.unjudged.clear()
            elif session.unjudged or self._told != _subject(view):
                async with self._services.refresh_queue.take(wanted=True, tenant=self._services.store.tenant):
                    if await self._judge_next(session.view):
                        continue
            await committed.wait()

    async def start(self, view: View, headline: Headline | None) -> dict[str, Future[Reading] | None]:
        """Gives each question's reading of a headline, by name. It starts only those that are not known."""
        questions, started = headline_questions(view.state), dict[str, Future[Reading] | None]()
        if headline is None:
            return dict.fromkeys(questions)
        prompt = partial(view.interpreter.headline_branch, view.state, headline=headline)
        branches = await view.with_questions(lambda: {name: prompt(query) for name, query in questions.items()})
        for name, branch in branches.items():
            try:
                started[name] = self._reading(view, branch)
            except TooLong as error:
                if name not in self._too_long:
                    log.warning("standing query %r of session %r is left out: %s", name, view.state.id, error)
                self._too_long.add(name)
        return started

    async def answers(
        self, view: View, headline: Headline | None, started: dict[str, Future[Reading] | None]
    ) -> dict[str, Answer]:
        state, answers = view.state, {}
        for name, future in started.items():
            reading = await wait_for(future) if future else None
            answers[name] = view.interpreter.answer(state, state.standing[name], reading, "standing", headline)
        return answers

    def _reading(self, view: View, branch: Branch) -> Future[Reading]:
        if not (reading := known(self._session, branch)):
            # A listener waits for a lone headline as for a query, so it does not share the refresh's longer pass.
            awaited = len(self._session.unjudged) <= 1 and self._services.watchers.listening(view.state)
            priority = Priority.QUERY if awaited and not self._in_burst else Priority.REFRESH
            reading = self._services.submit(Job((), [branch], priority)).readings[0]
        remember(self._session, branch, reading)
        return reading

    async def _judge_next(self, view: View) -> bool:
        """Gives False if the store refused the answers, as it does when a commit has changed the questions."""
        waiting = self._session.unjudged
        count = min(len(waiting), max(1, JUDGEMENTS_AT_ONCE // max(1, len(headline_questions(view.state)))))
        self._in_burst = len(waiting) > 1
        taken, sent = [waiting.popleft() for _ in range(count)], False
        # The newest goes last, so that a listener's last event is always the current answer.
        last = [] if waiting else [view.headline]
        try:
            sent = await self._judge(view, [*(each for each in taken if each not in last), *last])
        finally:
            self._in_burst = False
            if not sent:
                waiting.extendleft(reversed(taken))
        if sent:
            self._told = _subject(view) if last else None
        return sent

    async def _judge(self, view: View, headlines: Sequence[Headline | None]) -> bool:
        started = [(headline, await self.start(view, headline)) for headline in headlines]
        judged = [(headline, await self.answers(view, headline, readings)) for headline, readings in started]
        return await self._publisher.judgements(view, judged)


def _subject(view: View) -> object:
    """All that decides the current answers. A change of any standing query also clears them from the store."""
    return view.interpreter, view.state.standing, view.headline
