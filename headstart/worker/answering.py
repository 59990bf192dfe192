"""Answers a query that the gateway could not serve from the store: the fall-through."""

import asyncio
from dataclasses import replace

from headstart.engine.engine import Engine
from headstart.engine.jobs import Job, Priority
from headstart.infra.store.base import Store
from headstart.query_gateway.ready import ready_answer
from headstart.schemas.answers import Answer, Path
from headstart.schemas.errors import NotReady
from headstart.schemas.mutations import OnText
from headstart.schemas.queries import Query
from headstart.sessions import serving, window
from headstart.sessions.branches import Branch, Reading, Tokens
from headstart.sessions.interpreter import Interpreter
from headstart.worker.session import OwnedSession, View


async def answer(
    session: OwnedSession, query: Query, engine: Engine, store: Store, on_text: OnText | None
) -> Answer:
    while not serving.far_enough(query, (view := session.view).state.version, view.state.as_of):
        await session.news.wait()
    serving.check_age(query, view.state.as_of)
    branch = view.interpreter.branch(view.state, query)
    news = session.news
    if found := await ready_answer(store, view.state.id, query):
        return found
    if query.mode == "ready":
        raise NotReady(f"no answer to this query is ready for version {view.state.version}; try mode 'auto'")
    job = _job(session, view, query, branch)
    if on_text:
        stream, loop = _TextStream(view.interpreter, on_text), asyncio.get_running_loop()
        job.on_token = lambda token: loop.call_soon_threadsafe(stream.add, token)
    reading = asyncio.wrap_future(engine.submit(job).readings[0])
    try:
        # Straight after a commit, the pre-position that is under way may get there first.
        while not on_text and not await _before(reading, news):
            news = session.news
            if found := await ready_answer(store, view.state.id, query):
                return found
        await reading
        return _finish(session, view, query, job)
    finally:
        reading.cancel()
        job.cancel()


def _job(session: OwnedSession, view: View, query: Query, branch: Branch) -> Job:
    layout, bars = view.interpreter.layout, window.visible(view.state)
    if query.mode == "cold":
        anew = replace(branch, tokens=layout.summary(bars) + branch.tokens)
        return Job(layout.records(bars), [anew], Priority.QUERY)
    return Job(layout.trunk(bars), [branch], Priority.QUERY, session.keep(view))


def _finish(session: OwnedSession, view: View, query: Query, job: Job) -> Answer:
    reading = job.readings[0].result()
    path: Path = "resume" if job.resumed and query.mode != "cold" else "cold"
    result = view.interpreter.answer(view.state, query, reading, path)
    result.latest_version = session.view.state.version
    if query.explain:
        result.prompt_token_ids = [*job.trunk, *job.branches[0].tokens]
        result.prompt = view.interpreter.layout.decode(result.prompt_token_ids)
        result.top_logits = reading.top_logits
    return result


async def _before(reading: asyncio.Future[Reading], news: asyncio.Event) -> bool:
    """Waits for either, and says whether the reading is done."""
    waiting = asyncio.ensure_future(news.wait())
    try:
        await asyncio.wait([reading, waiting], return_when=asyncio.FIRST_COMPLETED)
    finally:
        waiting.cancel()
    return reading.done()


class _TextStream:
    """Passes on text as it settles. A token can end in the middle of a character."""

    def __init__(self, interpreter: Interpreter, on_text: OnText) -> None:
        self._interpreter, self._on_text = interpreter, on_text
        self._tokens: Tokens = ()
        self._sent = 0

    def add(self, token: int) -> None:
        self._tokens += (token,)
        settled = self._interpreter.text(self._tokens).rstrip("\ufffd").rstrip()
        if len(settled) > self._sent:
            self._on_text(settled[self._sent :])
            self._sent = len(settled)
