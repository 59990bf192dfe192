"""Replies that cover many sessions. Each is built a session at a time, and requests that come together share it."""

from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass

import orjson

from headstart.infra.ready_answers import named_answers
from headstart.infra.store.base import Store
from headstart.infra.store.snapshot import Snapshot
from headstart.infra.tasks.pacing import Pacer
from headstart.infra.tasks.shared_calls import SharedCalls
from headstart.query_gateway.usage_log import UsageLog
from headstart.schemas.errors import ErrorDetail, NotFound, UnreadableState
from headstart.schemas.events import AnswerEvent
from headstart.schemas.sessions import SessionInfo
from headstart.sessions.answers import precomputed

SessionIds = tuple[str, ...] | None
"""None is all of them."""


@dataclass(frozen=True)
class Current:
    answers: list[AnswerEvent]
    errors: dict[str, ErrorDetail]


class Listings:
    def __init__(self, store: Store, usage: UsageLog, pacer: Pacer) -> None:
        self._store = store
        self._usage = usage
        self._pacer = pacer
        self.sessions = SharedCalls(self._sessions)
        self.answers = SharedCalls(self._answers)
        self.current = SharedCalls(self._current)

    async def _sessions(self, session_ids: SessionIds) -> bytes:
        """Gives the JSON of a `SessionList`."""
        listed = [describe(each).model_dump_json() async for each in self._snapshots(session_ids) if each.exists]
        return orjson.dumps({"sessions": _array(listed)})

    async def _answers(self, asked: tuple[SessionIds, int]) -> bytes:
        """Gives the JSON of an `AnswerList`, for some sessions and a `max_lag`."""
        session_ids, max_lag = asked
        listed: list[str] = []
        pending = []
        errors = {}
        async for snapshot in self._snapshots(session_ids):
            if not snapshot.exists:
                if session_ids:
                    raise NotFound.session(snapshot.session)
                continue
            answers = list(named_answers(snapshot, max_lag))
            listed += (answer.model_dump_json() for answer in answers)
            if answers:
                self._usage.hit(snapshot.session, answers[0].version, "")
            if len(answers) < 1 + len(snapshot.checkpoint_or_blank.standing):
                pending += [] if snapshot.damaged else [snapshot.session]
                if error := _error_of(snapshot):
                    errors[snapshot.session] = error.model_dump()
        return orjson.dumps({"answers": _array(listed), "pending": pending} | ({"errors": errors} if errors else {}))

    async def _current(self, session_ids: SessionIds) -> Current:
        current = Current([], {})
        async for snapshot in self._snapshots(session_ids):
            current.answers.extend(AnswerEvent(**dict(each)) for each in named_answers(snapshot, any_judgement=True))
            if error := _error_of(snapshot):
                current.errors[snapshot.session] = error
        return current

    async def _snapshots(self, session_ids: SessionIds) -> AsyncIterator[Snapshot]:
        async for snapshot in self._store.snapshots(session_ids or await self._store.sessions()):
            # Requests for different sessions share nothing, and a tenant can have thousands under way.
            await self._pacer.wait()
            yield snapshot


def describe(snapshot: Snapshot) -> SessionInfo:
    """Gives a session as the API shows it. One that cannot be loaded is empty, with its `error`."""
    if not snapshot.exists:
        raise NotFound.session(snapshot.session)
    state, ready = snapshot.checkpoint_or_blank, snapshot.pre_position
    return SessionInfo(
        id=snapshot.session,
        version=snapshot.version if snapshot.damaged else state.version,
        ready_version=snapshot.ready_version,
        records=state.records + state.story_count,
        as_of=state.as_of,
        calibrated=ready.calibrated if ready else None,
        shut=ready.shut if ready else None,
        gate=ready,
        usage=snapshot.usage,
        open_bar=state.trading.open_bars[-1] if state.trading and state.trading.open_bars else None,
        offsets=state.offsets,
        standing=sorted(state.standing),
        profile=state.profile,
        error=_error_of(snapshot),
        warnings=state.warnings,
        due=state.due,
    )


def _error_of(snapshot: Snapshot) -> ErrorDetail | None:
    if error := snapshot.error:
        return error
    standing = sorted(snapshot.checkpoint.standing.items())
    fields = {precomputed.standing_field(query): f"standing query {name!r}" for name, query in standing}
    for field, what in {precomputed.HEADER_FIELD: "the gate", precomputed.TREND_FIELD: "the trend", **fields}.items():
        read = snapshot.pre_position if field == precomputed.HEADER_FIELD else snapshot.answer(field)
        if snapshot.latest.get(field) and not read:
            message = f"the stored answer of {what} is damaged: queries go to the model until the next version"
            return UnreadableState(message).reply().error
    return None


def _array(items: Iterable[str]) -> orjson.Fragment:
    return orjson.Fragment(f"[{','.join(items)}]")
