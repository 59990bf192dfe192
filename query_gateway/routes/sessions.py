"""Routes for sessions, their records, their queries and their standing queries."""

import time
from typing import Annotated

from fastapi import APIRouter, Request, Response
from fastapi import Query as InQueryString

from headstart.cluster.checked_route import CheckedRoute
from headstart.cluster.responses import AnswerFraming, respond
from headstart.infra.process import metrics
from headstart.infra.ready_answers import ready_answer
from headstart.infra.store.base import Store
from headstart.infra.store.snapshot import Snapshot
from headstart.ingest.recognition.pushed import RecordBatch
from headstart.ingest.recognition.vendors import Passed
from headstart.query_gateway.listings import Listings, describe
from headstart.query_gateway.routes.parameters import IdempotencyKey, PathName
from headstart.query_gateway.usage_log import UsageLog
from headstart.schemas import mutations as kinds
from headstart.schemas.answers import Answer, Basis
from headstart.schemas.lessons import Feedback
from headstart.schemas.profile import Profile
from headstart.schemas.queries import Query, StandingQuery
from headstart.schemas.records import Split
from headstart.schemas.sessions import (
    Committed,
    Outcome,
    Rollback,
    SessionInfo,
    SessionList,
    SessionWindow,
    StandingInfo,
    StandingList,
)
from headstart.sessions.answers import precomputed
from headstart.sessions.expressions.parser import parse
from headstart.sessions.state import window
from headstart.sessions.state.mutations import existing, standing_query


def session_routes(store: Store, owner: kinds.Owner, usage: UsageLog, listings: Listings) -> APIRouter:
    routes = APIRouter(prefix="/v1/sessions", tags=["sessions"], route_class=CheckedRoute)

    @routes.get("", response_model=SessionList)
    async def list_sessions() -> Response:
        return Response(await listings.sessions(None), media_type="application/json")

    @routes.put("/{id}")
    async def put_session(id: PathName, profile: Profile, key: IdempotencyKey = None) -> SessionInfo:
        """Creates the session, or replaces its profile and keeps its records."""
        await owner.mutate(id, kinds.PutProfile(profile=profile), key)
        return await get_session(id)

    @routes.get("/{id}")
    async def get_session(id: PathName) -> SessionInfo:
        return describe(await store.snapshot(id))

    @routes.delete("/{id}")
    async def delete_session(id: PathName, key: IdempotencyKey = None) -> Committed:
        return await owner.mutate(id, kinds.DeleteSession(), key)

    @routes.post("/{id}/records")
    async def push_records(
        id: PathName, batch: RecordBatch, daily: bool = False, key: IdempotencyKey = None
    ) -> Outcome:
        """Replies once the records are durable. `daily` bars are kept beside those of a faster feed."""
        records = [record for record in batch.records if not isinstance(record, Passed)]
        # They are valid already, and checking a large batch again would hold up the event loop.
        outcome = await owner.mutate(id, kinds.Append.model_construct(records=records, daily=daily), key)
        passed = len(batch.records) - len(records)
        metrics.RECORDS_READ.inc(passed)
        metrics.RECORDS.labels("skipped").inc(passed)
        return outcome.model_copy(update={"skipped": outcome.skipped + passed})

    @routes.delete("/{id}/records")
    async def remove_records(
        id: PathName, removal: Annotated[kinds.Removal, InQueryString()], key: IdempotencyKey = None
    ) -> Outcome:
        """Removes the records of one time, or of a span of times."""
        return await owner.mutate(id, kinds.RemoveRecords(**dict(removal)), key)

    @routes.post("/{id}/split")
    async def apply_split(id: PathName, split: Split, key: IdempotencyKey = None) -> Outcome:
        """Adjusts the prices and volumes before that time, in one commit that fires nothing."""
        return await owner.mutate(id, kinds.ApplySplit(**dict(split)), key)

    @routes.get("/{id}/window")
    async def get_window(id: PathName) -> SessionWindow:
        """The records that the model sees."""
        state = existing((await store.snapshot(id)).checkpoint)
        bars = window.visible(state)
        return SessionWindow(version=state.version, bars=bars, headlines=window.headlines_beside(bars, state))

    @routes.post("/{id}/rollback")
    async def roll_back(id: PathName, rollback: Rollback, key: IdempotencyKey = None) -> Committed:
        """Drops the newest records."""
        return await owner.mutate(id, kinds.RollBack(records=rollback.records), key)

    @routes.post("/{id}/query", response_model=Answer)
    async def ask(id: PathName, query: Query, request: Request) -> Response:
        async def asking(on_text: kinds.OnText | None) -> Answer:
            started = time.perf_counter()
            if query.expression:
                parse(query.expression)
            # The fast path leaves streams alone. For any other query it has looked already, or the worker will.
            answer = await ready_answer(store, id, query, usage.hit) if on_text else None
            answer = answer or await owner.query(id, query, on_text)
            metrics.ANSWER_SECONDS.labels(answer.path).observe(time.perf_counter() - started)
            return answer

        return await respond(request, asking, AnswerFraming(), query.stream)

    @routes.get("/{id}/standing")
    async def list_standing(id: PathName) -> StandingList:
        snapshot = await store.snapshot(id)
        names = sorted(existing(snapshot.checkpoint).standing)
        return StandingList(standing=[_describe_standing(snapshot, name) for name in names])

    @routes.put("/{id}/standing/{name}")
    async def put_standing(
        id: PathName, name: PathName, query: StandingQuery, key: IdempotencyKey = None
    ) -> StandingInfo:
        """The reply's `basis` and `reason` say whether a certificate covers the question."""
        outcome = await owner.mutate(id, kinds.PutStanding(name=name, query=query), key)
        basis: Basis = "computed" if outcome.computed else "unverified" if outcome.uncovered else "certified"
        return StandingInfo(name=name, version=outcome.version, basis=basis, reason=outcome.uncovered, **dict(query))

    @routes.get("/{id}/standing/{name}")
    async def get_standing(id: PathName, name: PathName) -> StandingInfo:
        info = _describe_standing(snapshot := await store.snapshot(id), name)
        usage.hit(id, snapshot.version, precomputed.standing_field(snapshot.checkpoint.standing[name]))
        return info

    @routes.delete("/{id}/standing/{name}")
    async def delete_standing(id: PathName, name: PathName, key: IdempotencyKey = None) -> Committed:
        return await owner.mutate(id, kinds.DeleteStanding(name=name), key)

    @routes.post("/{id}/feedback")
    async def give_feedback(id: PathName, feedback: Feedback) -> Committed:
        """Keeps the right answer for the next lesson."""
        return await owner.mutate(id, kinds.GiveFeedback(**dict(feedback)))

    return routes


def _describe_standing(snapshot: Snapshot, name: str) -> StandingInfo:
    query = standing_query(snapshot.checkpoint, name)
    answer = snapshot.answer(precomputed.standing_field(query))
    current = answer if answer and answer.version == snapshot.version else None
    return StandingInfo(name=name, version=snapshot.version, answer=current, **query.model_dump())
