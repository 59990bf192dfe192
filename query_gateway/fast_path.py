"""From a query's bytes to its reply's, with one read of the store.

The store is read for every request. What is remembered is only how the same request and the same stored
answers were turned into a reply, so nothing here can go stale.
"""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from urllib.parse import unquote_to_bytes

from pydantic import ValidationError

from headstart.cluster.load_shedder import LoadShedder
from headstart.infra import ready_answers
from headstart.infra.process import metrics
from headstart.infra.store.base import Store
from headstart.infra.tasks.background import in_time
from headstart.query_gateway.usage_log import UsageLog
from headstart.schemas.answers import Answer, is_overdue
from headstart.schemas.queries import Query
from headstart.sessions.answers import precomputed

QUERY_PATH = re.compile(rb"/v1/sessions/([^/]+)/query")
REMEMBERED = 4096
LONGEST_REMEMBERED = 1024


@dataclass(frozen=True, eq=False)
class _Request:
    session_id: str
    query: Query
    fields: tuple[str, ...]


@dataclass(frozen=True)
class _Reply:
    body: bytes
    version: int
    field: str
    observe: Callable[[float], None]
    due: datetime | None
    """Unless it says `overdue` already: when it would have to."""


class FastPath:
    def __init__(self, store: Store, usage: UsageLog, shedder: LoadShedder) -> None:
        self._store = store
        self._usage = usage
        self._shedder = shedder
        self._parse = lru_cache(REMEMBERED)(_parse)
        self._reply = lru_cache(REMEMBERED)(_reply)

    async def reply(self, raw_path: bytes, body: bytes) -> bytes | None:
        """Gives the reply's body, or None to leave the request to the routes."""
        started = time.perf_counter()
        short = len(raw_path) + len(body) <= LONGEST_REMEMBERED
        if not (request := (self._parse if short else _parse)(raw_path, body)):
            return None
        session_id, query = request.session_id, request.query
        # These depend on more than the stored answers: on the clock, or on a second read.
        if not short or query.max_lag or query.max_data_age_ms is not None:
            found = await ready_answers.look_up(self._store, session_id, query)
            reply = found and _encode(*found)
        else:
            stored = await in_time(self._store.ready(session_id, request.fields), query.timeout_ms)
            if (reply := self._reply(request, *stored)) and is_overdue(reply.due):
                reply = _reply(request, *stored)
        if not reply:
            await self._shedder.check(session_id, query)
            return None
        self._usage.hit(session_id, reply.version, reply.field)
        reply.observe(time.perf_counter() - started)
        return reply.body


def _parse(raw_path: bytes, body: bytes) -> _Request | None:
    if not (path := QUERY_PATH.fullmatch(raw_path)):
        return None
    try:
        session_id, query = unquote_to_bytes(path[1]).decode(), Query.model_validate_json(body)
    except (UnicodeDecodeError, ValidationError):
        return None  # the route says what is wrong
    if query.stream or not precomputed.may_be_ready(query):
        return None
    return _Request(session_id, query, precomputed.fields_for(query))


def _reply(request: _Request, *stored: str | None) -> _Reply | None:
    found = ready_answers.pick(request.query, request.fields, stored, None)
    return found and _encode(*found)


def _encode(field: str, answer: Answer) -> _Reply:
    observe = metrics.ANSWER_SECONDS.labels(answer.path).observe
    due = None if answer.overdue else answer.due
    return _Reply(answer.model_dump_json().encode(), answer.version, field, observe, due)
