"""Takes one session's finished answers to the store, and to whoever is listening."""

import logging
from collections.abc import Mapping

from headstart.infra import metrics
from headstart.infra.store.base import Publication
from headstart.infra.store.snapshot import FAILURE_FIELD
from headstart.schemas.answers import Answer, PrePosition
from headstart.schemas.errors import HeadstartError
from headstart.schemas.events import AnswerEvent, GateShut, SessionEvent
from headstart.schemas.queries import Query
from headstart.sessions.answers import precomputed
from headstart.sessions.answers.event_filter import EventFilter
from headstart.sessions.prompt.branches import Reading
from headstart.worker.services import Services
from headstart.worker.session import Change, OwnedSession, View

log = logging.getLogger(__name__)


class Publisher:
    def __init__(self, session: OwnedSession, services: Services) -> None:
        self._session, self._services = session, services
        self._filter = EventFilter()
        self._untold: list[SessionEvent] = []
        self._counted = 0
        self._shut: str | None = None
        self._failure: tuple[int, str] | None = None

    async def readings(
        self, view: View, readings: Mapping[str | None, Reading], judged: Mapping[str, Answer], *, complete: bool
    ) -> PrePosition | None:
        """Takes the standing queries' readings by name, and the header's under None.

        `judged` has the answers about the newest headline, which are stored and bring no event.
        """
        state, ready = view.state, None
        stored: dict[str, str] = {}
        answers: dict[str | None, Answer] = {}
        for name, reading in readings.items():
            if name is None:
                ready = view.interpreter.pre_position(state, reading)
                stored[precomputed.HEADER_FIELD] = ready.model_dump_json()
                self._note_gate(ready)
                if fast := precomputed.fast_answer(Query(), ready):
                    answers[None] = fast
            else:
                answers[name] = view.interpreter.answer(state, state.standing[name], reading, "standing")
                stored |= precomputed.stored_as(state.standing, name, answers[name])
        for name, answer in judged.items():
            stored |= precomputed.stored_as(state.standing, name, answer)
        first = bool(stored) and self._counted < state.version
        if first:
            self._counted = state.version
            self._session.demand.pre_positioned(state.version)
        outcome = await self._publish(view, stored, answers, complete=complete)
        if first:
            metrics.PRE_POSITIONS.labels(outcome.name.lower()).inc()
        return ready

    async def failure(self, view: View, error: HeadstartError | None) -> None:
        """Stores why the session's answers, or some of them, cannot be computed. None takes that back."""
        failure = (view.state.version, error.reply().error.model_dump_json()) if error else None
        if failure != self._failure:
            stored = {FAILURE_FIELD: failure[1] if failure else ""}
            await self._services.store.publish(self._session.lease, view.state.version, stored, complete=False)
            self._failure = failure

    async def trend(self, view: View, answer: Answer) -> None:
        await self._publish(view, {precomputed.TREND_FIELD: answer.model_dump_json()}, {None: answer}, complete=False)

    async def _publish(
        self, view: View, stored: Mapping[str, str], answers: Mapping[str | None, Answer], *, complete: bool
    ) -> Publication:
        session, state, watchers = self._session, view.state, self._services.watchers
        outcome = await self._services.store.publish(session.lease, state.version, stored, complete=complete)
        session.notify(Change.PUBLICATION)
        if outcome is Publication.REFUSED:
            return outcome
        latest = {"latest_version": session.view.state.version}
        events = (AnswerEvent(name=name, **dict(answer) | latest) for name, answer in answers.items())
        telling, self._untold = [*self._untold, *filter(None, map(self._filter.see, events))], []
        try:
            await watchers.tell(state, telling)
        except BaseException:
            # The filter will not pass these a second time.
            self._untold[:0] = telling
            raise
        if answers and watchers.listening(state):
            session.consume(state.version)
        return outcome

    def _note_gate(self, ready: PrePosition) -> None:
        metrics.GATES.labels(str(ready.fired).lower()).inc()
        if ready.shut and ready.shut != self._shut:
            log.warning("the gate of session %r is shut: %s", ready.session, ready.shut)
            self._untold.append(GateShut(session=ready.session, version=ready.version, message=ready.shut))
        self._shut = ready.shut
