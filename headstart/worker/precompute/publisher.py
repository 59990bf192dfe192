"""Takes one session's finished answers to the store, and to whoever is listening."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from headstart.infra.process import metrics
from headstart.infra.store.base import Publication
from headstart.infra.store.snapshot import FAILURE_FIELD
from headstart.schemas.answers import Answer, PrePosition
from headstart.schemas.errors import HeadstartError, Unavailable
from headstart.schemas.events import AnswerEvent, GateShut, SessionEvent
from headstart.schemas.queries import Query
from headstart.sessions.answers import precomputed
from headstart.sessions.answers.event_filter import EventFilter
from headstart.sessions.expressions.standing import plan_of
from headstart.sessions.prompt.branches import Reading
from headstart.worker.alerts.recorder import Judged
from headstart.worker.precompute import computed
from headstart.worker.services import Services
from headstart.worker.session import Change, OwnedSession, View

log = logging.getLogger(__name__)


class Prepared(NamedTuple):
    """The standing answers that go to the store in a commit."""

    judged: dict[str, Answer]
    derived: dict[str, Answer]


class Publisher:
    """An expression's answer goes to the store in the same step as the last answer that it reads."""

    def __init__(self, session: OwnedSession, services: Services) -> None:
        self._session, self._services = session, services
        self._filter = EventFilter()
        self._untold: list[SessionEvent] = []
        self._counted = 0
        self._shut: str | None = None
        self._failure: tuple[int, str] | None = None
        self._judgements = computed.Judgements()

    async def prepare(self, view: View) -> Prepared:
        """Gives what can be answered of a version that is about to be committed."""
        computed.note(view, judged := self._judgements.carried_to(view))
        computed.note(view, derived := await computed.derived(view))
        return Prepared(judged, derived)

    def events_of(
        self, answers: Mapping[str | None, Answer] | Mapping[str, Answer], view: View, superseded: bool = False
    ) -> list[AnswerEvent]:
        more = {"latest_version": max(view.state.version, self._session.newest_version), "superseded": superseded}
        return [AnswerEvent(name=name, **vars(answer) | more) for name, answer in answers.items()]

    async def committed(self, view: View, events: Sequence[AnswerEvent]) -> None:
        """Never fails, since the commit has not. What is left undone goes with the next publication."""
        with suppress(HeadstartError):
            await self._tell(view, events)
            await self.catch_up()

    async def catch_up(self) -> None:
        """Publishes what the newest version lacks and needs no pass for, as when a session has changed hands."""
        view = self._session.view
        judged = self._judgements.carried_to(view)
        if judged or plan_of(view.state).can_derive(computed.known(view)):
            await self._publish(view, {}, {}, judged, complete=False)

    async def judgements(self, view: View, judged: Judged) -> bool:
        """Takes headlines' answers, and stores those of the newest. False is a refusal by the store."""
        newest = next((answers for headline, answers in judged if headline == view.headline), {})
        if await self._publish(view, {}, {}, newest, judged, complete=False) is Publication.REFUSED:
            return False
        with suppress(Unavailable):
            await self.catch_up()
        return True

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
        first = bool(readings or judged) and self._counted < state.version
        if first:
            self._counted = state.version
            self._session.demand.pre_positioned(state.version)
        outcome = await self._publish(view, stored, answers, judged, complete=complete)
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
        await self._publish(
            view, {precomputed.TREND_FIELD: answer.model_dump_json()}, {None: answer}, {}, complete=False
        )

    async def _publish(
        self,
        view: View,
        stored: Mapping[str, str],
        answers: Mapping[str | None, Answer],
        judged: Mapping[str, Answer],
        headlines: Judged = (),
        *,
        complete: bool,
    ) -> Publication:
        """`stored` has the trend's fields. `answers` and `headlines` bring events, and `judged` do not."""
        session, state = self._session, view.state
        self._judgements.keep(view, judged)
        computed.note(view, answers)
        computed.note(view, judged)
        derived = await computed.derived(view)
        standing = {name: answer for name, answer in answers.items() if name is not None} | {**judged, **derived}
        stored = {**stored, **plan_of(state).stored(standing)}
        of_headlines = [
            event for headline, each in headlines for event in self.events_of(each, view, headline != view.headline)
        ]
        events = self.events_of(answers, view) + self.events_of(derived, view)
        outcome = await session.recorder.publish(
            state, stored, [*of_headlines, *events], complete=complete, known=computed.known(view), judged=headlines
        )
        session.notify(Change.PUBLICATION)
        if outcome is Publication.REFUSED:
            return outcome
        # Only now, so that a publication that failed is derived again.
        computed.note(view, derived)
        await self._tell(view, events, of_headlines)
        if answers and self._services.watchers.listening(state):
            session.consume(state.version)
        return outcome

    async def _tell(self, view: View, events: Sequence[AnswerEvent], judgements: Sequence[AnswerEvent] = ()) -> None:
        """If this fails, the judge sends its own events again."""
        if (latest := self._session.newest_version) != view.state.version:
            for event in events:
                event.latest_version = latest
        telling, self._untold = [*self._untold, *filter(None, map(self._filter.see, events))], []
        try:
            await self._services.watchers.tell(view.state, [*judgements, *telling])
        except BaseException:
            # The filter will not pass these a second time.
            self._untold[:0] = telling
            raise

    def _note_gate(self, ready: PrePosition) -> None:
        metrics.GATES.labels(str(ready.fired).lower()).inc()
        if ready.shut and ready.shut != self._shut:
            log.warning("the gate of session %r is shut: %s", ready.session, ready.shut)
            self._untold.append(GateShut(session=ready.session, version=ready.version, message=ready.shut))
        self._shut = ready.shut
