"""A tenant's label queues in one worker. It offers its sessions' stories to all, and looks after its share of them."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from weakref import WeakKeyDictionary

from headstart.alerts.book import AlertBook
from headstart.lessons.rules.pool import MAX_STORIES
from headstart.lessons.service.trust_finder import TrustFinder
from headstart.lessons.service.tutor import Tutor
from headstart.lessons.stored import questions
from headstart.schemas.questions import Consultation, Queue, Registration
from headstart.sessions.state.stories import Stories
from headstart.worker.leases import Leases
from headstart.worker.services import Services
from headstart.worker.session import OwnedSession

SESSIONS_A_TURN, STORIES_A_WRITE = 64, 500


class Tutors:
    def __init__(
        self,
        services: Services,
        trust: TrustFinder,
        leases: Leases,
        alerts: AlertBook,
        publish: Callable[[], Awaitable[None]],
    ) -> None:
        self._services = services
        self._trust = trust
        self._leases = leases
        self._alerts = alerts
        self._publish = publish
        self._active = leases.follow()
        self._unoffered: set[OwnedSession] = set()
        self._offered: WeakKeyDictionary[OwnedSession, dict[str, Stories]] = WeakKeyDictionary()
        self._gathering = asyncio.Lock()
        self._tutors: dict[str, Tutor] = {}

    async def consult(self, call: Consultation) -> Queue:
        question = await questions.about_headlines(self._services.store, call.name)
        await self.gather()
        tutor, alerted = self._tutor(question), list(self._alerted(call.name))
        if call.sample:
            return await tutor.certify(question, alerted, call.sample)
        return await tutor.consult(question, alerted, call.items)

    async def keep_up(self) -> None:
        await self.gather()
        ours = {name: each for name, each in self._trust.registered.items() if each.about == "headline"}
        for key in self._tutors.keys() - set(map(questions.id_of, ours.values())):
            self._tutors.pop(key).close()
        steps = [
            self._tutor(question).keep_up(question, list(self._alerted(name)))
            for name, question in ours.items()
            if self._services.peers.leads(name)
        ]
        # One question's failure holds up no other.
        for failure in filter(None, await asyncio.gather(*steps, return_exceptions=True)):
            raise failure

    async def gather(self) -> None:
        """Writes the stories that have come to the pools of the questions that judge them."""
        async with self._gathering:
            self._unoffered |= self._active.take()
            if not (asked := {name: each for name, each in self._trust.registered.items() if each.about == "headline"}):
                self._unoffered.clear()
                self._offered.clear()
            for count, session in enumerate(list(self._unoffered), 1):
                if not session.ended and not await self._offer(session, asked):
                    return
                self._unoffered.discard(session)
                if not count % SESSIONS_A_TURN:
                    await asyncio.sleep(0)

    def look_again(self) -> None:
        """A question that was removed and registered again has an empty pool."""
        self._offered.clear()
        self._unoffered.update(self._leases.sessions.values())

    def close(self) -> None:
        for tutor in self._tutors.values():
            tutor.close()

    async def _offer(self, session: OwnedSession, asked: dict[str, Registration]) -> bool:
        """False if a pool is too full for now, and has to be trimmed first."""
        state, store = session.newest, self._services.store
        offered = self._offered.setdefault(session, {})
        for name in self._trust.registered_for(state).keys() & asked.keys():
            if (before := offered.get(key := questions.id_of(asked[name]), ())) is state.stories:
                continue
            known = {(story.number, story.headline.text) for story in before}
            new = [each for each in state.stories[-MAX_STORIES:] if (each.number, each.headline.text) not in known]
            if new and await store.count(questions.POOL.format(key)) > 2 * MAX_STORIES:
                return False
            for start in range(0, len(new), STORIES_A_WRITE):
                some = [questions.pooled(state.id, each) for each in new[start : start + STORIES_A_WRITE]]
                await store.put(questions.POOL.format(key), {each.key: each.model_dump_json() for each in some})
            offered[key] = state.stories
        return True

    def _tutor(self, question: Registration) -> Tutor:
        if (key := questions.id_of(question)) not in self._tutors:
            self._tutors[key] = Tutor(key, self._services, self._trust, self._publish)
        return self._tutors[key]

    def _alerted(self, name: str) -> Iterator[str]:
        """Yields the answers that alerts compare a question's with."""
        for _, entry in sorted(self._alerts.entries.items()):
            for reference in entry.rule.expression.references:
                if reference.source.name == name:
                    yield from (choice for choice, _ in reference.compared_with)
