"""Answers a query that the gateway could not serve from the store: the fall-through."""

import asyncio
import time
from contextlib import suppress
from dataclasses import replace
from typing import Any

from headstart.chat.rules.reply import Detokenizer
from headstart.chat.rules.sampling import Sample, Sampler
from headstart.chat.rules.speculation import Acceptance
from headstart.engine.jobs import Job, Priority, Skipped
from headstart.engine.model.loader import Model
from headstart.infra.ready_answers import ready_answer
from headstart.infra.tasks import clock
from headstart.infra.tasks.background import on_thread_if, wait_at_most
from headstart.lessons.rules.heads import Reader
from headstart.notes.service.recall import Recaller
from headstart.schemas.answers import Answer, Path
from headstart.schemas.errors import NotReady, Unavailable
from headstart.schemas.lessons import Lesson
from headstart.schemas.mutations import OnText
from headstart.schemas.queries import Query, Question
from headstart.schemas.records import Headline
from headstart.sessions import judging
from headstart.sessions.answers import basis, precomputed, telling
from headstart.sessions.answers.fact_grammar import UNKNOWN
from headstart.sessions.core import Readings
from headstart.sessions.expressions.checks import check_references
from headstart.sessions.expressions.evaluation import Result
from headstart.sessions.expressions.facts import Fact
from headstart.sessions.expressions.formulas import NO_TREND_YET, formula_of
from headstart.sessions.expressions.parser import Expression
from headstart.sessions.prompt.branches import Branch, Reading
from headstart.sessions.prompt.headline import symbol_of
from headstart.sessions.state import window
from headstart.sessions.state.stories import question_digest
from headstart.worker.driver import WORK_ON_THE_LOOP, Driver
from headstart.worker.precompute import story_judge
from headstart.worker.services import Services, on_this_loop
from headstart.worker.session import OwnedSession, View

MAX_CACHED_PER_VERSION = 256
NOT_JUDGED = "the newest headline has not been judged by this question yet; try mode 'auto'"
# A pre-position can be skipped or left out, so the wait for one is bounded.
CROWD_SECONDS = 30
GATE_SECONDS = 5
LOOK_AGAIN_SECONDS = 0.5


async def answer(
    session: OwnedSession, query: Query, services: Services, driver: Driver, notes: Recaller, on_text: OnText | None
) -> Answer:
    """Computes a formula, or has the model read the question, unless a pre-position gets there first."""
    session.want()
    while not precomputed.far_enough(query, (view := session.view).state.version, view.state.as_of):
        await session.committed.next().wait()
    precomputed.check_age(query, view.state.as_of)
    if query.about == "headline":
        return await _judge_headline(session, view, query, services)
    formula = formula_of(query, view.state) if precomputed.may_be_computed(query) else None
    # Notes may hold a figure that the bars do not.
    if formula and not (query.recall and formula == Fact(UNKNOWN)):
        return await _compute(session, query, formula, services, driver)
    await view.tokenize()
    branch = view.interpreter.branch(view.state, query)

    async def look_in_store() -> Answer | None:
        return await ready_answer(
            services.store, view.state.id, query, lambda _, version, field: session.served(version, field)
        )

    published, coming = session.answered.next(), _is_coming(session, view, query)
    if found := await look_in_store():
        return found
    if query.mode == "ready":
        raise NotReady(f"no answer to this query is ready for version {view.state.version}; try mode 'auto'")
    # Queries that come straight after a commit may find the queue full, and need only the pre-position.
    # And only the gate can certify the trend, so a fall-through must not get there first.
    started = time.monotonic()
    gate_seconds = GATE_SECONDS * _gate_may_certify(view, query)
    while coming and time.monotonic() < started + (CROWD_SECONDS if services.queue_is_full else gate_seconds):
        await wait_at_most(published, LOOK_AGAIN_SECONDS)
        published = session.answered.next()
        coming = _is_coming(session, session.view, query)
        if found := await look_in_store():
            return found
    job = _job(session, view, query, branch)
    recalled = None
    on_sample = on_this_loop(_TextStream(services.engine.model, on_text).add) if on_text else None
    job.sampler = Sampler(on_sample=on_sample, acceptance=Acceptance())
    with services.place_in_queue():
        if query.recall:
            question = query.question or view.state.profile.trend_question
            recalled = await notes.recall(question, query.recall, query.recall_as, view.state)
            # The session's pin stays on its own trunk.
            job = replace(job, trunk=job.trunk + recalled.tokens, injection=recalled.at(len(job.trunk)), pin=None)
        reading = asyncio.wrap_future(services.submit(job).readings[0])
        try:
            # Straight after a commit, the pre-position that is under way may get there first.
            while coming and not on_text and not await _read_before(reading, published):
                published = session.answered.next()
                if found := await look_in_store():
                    return found
            await reading
        finally:
            reading.cancel()
            job.cancel()
    result = _answer_of(session, view, query, job)
    if recalled:
        grounds = dict(basis.unverified(basis.RECALLED)) if recalled.ids else {}
        return result.model_copy(update={"notes": recalled.ids, **grounds})
    if precomputed.may_be_ready(query):
        await _remember(session, view, query, result, services)
    return result


async def _compute(
    session: OwnedSession, query: Query, formula: Expression | Fact, services: Services, driver: Driver
) -> Answer:
    """Computes an expression or a fact. The model is first asked for any answer that it reads and lacks."""
    if isinstance(formula, Expression):
        check_references(formula, session.newest.standing, session.newest.profile.trend_choices)
    if span := session.view.plan.formulas.step_for(formula).reads.judged_span:
        await _have_judged(session, query, span, driver)
    view = session.view
    state = session.newest
    known = dict(session.state.answers.results)
    formulas = view.plan.formulas
    step = formulas.step_for(formula)
    for name in sorted(step.model_inputs - known.keys(), key=str):
        known[name] = await _model_input(session, view, query, name, services)
    timeline = await driver.others.for_query(state, step.reads.others, wait=query.mode != "ready")
    known = {name: result for name, result in known.items() if name not in formulas.may_wait}

    def compute() -> Result:
        return step.at_newest(timeline, timeline.as_read(known | formulas.derive(timeline, known)))

    found = await on_thread_if(formulas.work > WORK_ON_THE_LOOP, compute)
    result = telling.answer_of(telling.of_version(state, view.plan.fingerprint), found)
    result.latest_version = session.newest.version
    result.notes = [] if query.recall else None
    return result


async def _have_judged(session: OwnedSession, query: Query, span: float, driver: Driver) -> None:
    """Waits until the stories of a span are judged, also those that came before their question."""
    while judging.waiting_since(session.newest, session.view.plan, None, span).waiting:
        if query.mode == "ready":
            raise NotReady("a story that it counts has not been judged yet; try mode 'auto'")
        if session.newest.waiting:
            await session.answered.next().wait()
        else:
            await driver.answer(session, Readings(session.newest, session.state.answers, span=span))


async def _model_input(session: OwnedSession, view: View, query: Query, name: str | None, services: Services) -> Result:
    asked = Query(**dict(Question() if name is None else view.state.standing[name]), mode=query.mode)
    if asked.about == "headline":
        return Result.of_answer(await _judge_headline(session, view, asked, services))
    if not view.interpreter.can_answer(view.state, asked):
        return NO_TREND_YET
    if query.mode == "ready":
        raise NotReady(f"an answer that it reads is not ready for version {view.state.version}; try mode 'auto'")
    await view.tokenize()
    with services.place_in_queue():
        return Result.of_answer(await services.compute(view, asked, Priority.QUERY, session.pin(view, asked)))


async def _judge_headline(session: OwnedSession, view: View, query: Query, services: Services) -> Answer:
    """Answers about the newest headline. A reading outlasts versions, so a new bar costs no new pass."""
    interpreter, headline = view.interpreter, view.state.headline
    if headline is None:
        return interpreter.answer(view.state, query, None, "standing")
    if precomputed.may_be_ready(query) and (judged := _standing_judgement(session, view, query)):
        return telling.answer_of(
            telling.of_headline(telling.of_version(view.state, view.plan.fingerprint), headline), judged
        )
    if interpreter.is_preparing(view.state, query):
        if query.mode == "ready":
            raise NotReady(NOT_JUDGED)
        if session.view is view:
            await session.committed.next().wait()
        return await _judge_headline(session, session.view, query, services)
    if (lesson := interpreter.lesson(view.state, query)) and lesson.head:
        answer = await _judge_by_head(view, query, lesson, headline, services)
        return answer.model_copy(update={"latest_version": session.newest.version})
    branch = interpreter.headline_branch(view.state, query, headline)
    known = story_judge.known(session, branch) if precomputed.may_be_ready(query) else None
    if query.mode == "ready" and not (known and known.done()):
        raise NotReady(NOT_JUDGED)
    if known:
        with suppress(Skipped):
            reading = await story_judge.wait_for(known)
            return interpreter.answer(view.state, query, reading, "standing", headline)
    with services.place_in_queue():
        await services.read(job := Job((), [branch], Priority.QUERY))
    if view.state.profile.speculation.cache:
        story_judge.remember(session, branch, job.readings[0])
    return _answer_of(session, view, query, job)


async def _judge_by_head(view: View, query: Query, lesson: Lesson, headline: Headline, services: Services) -> Answer:
    if query.mode == "ready":
        raise NotReady(NOT_JUDGED)
    told = headline.text, symbol_of(view.state.id)
    with services.place_in_queue():
        (reading,) = await services.news.judge(lesson, [told], services.store.tenant, Priority.QUERY)
    answer = view.interpreter.answer(view.state, query, reading, "resume", headline)
    if query.explain and (news := services.news.loaded):
        job = news.job(Reader.of(lesson), told, Priority.QUERY)
        answer.prompt_token_ids = [*job.trunk, *job.branches[0].tokens]
        answer.prompt = news.model.tokenizer.decode(answer.prompt_token_ids)
        answer.top_logits = []
    return answer


def _standing_judgement(session: OwnedSession, view: View, query: Query) -> Result | None:
    judged = judging.current(session.newest, view.state, view.plan)
    asked = question_digest(query)
    return next((result for name, result in judged.items() if view.plan.questions[name] == asked), None)


def _gate_may_certify(view: View, query: Query) -> bool:
    state, interpreter = view.state, view.interpreter
    is_trend = query.mode == "auto" and len(state.bars) >= state.profile.window and interpreter.is_trend(state, query)
    return is_trend and interpreter.why_uncovered(state, query) == basis.NOT_GATED


def _is_coming(session: OwnedSession, view: View, query: Query) -> bool:
    """Says whether a pre-position under way may answer the query. Free text is published later than the rest."""
    if session.published >= view.state.version:
        return precomputed.may_be_ready(query) and precomputed.is_standing(query, view.state)
    return precomputed.is_pre_positioned(query, view.state, trend=view.interpreter.is_trend(view.state, query))


async def _remember(session: OwnedSession, view: View, query: Query, result: Answer, services: Services) -> None:
    """Counts the question towards promotion, and keeps its answer for as long as its version lasts."""
    if view.interpreter.is_trend(view.state, query):
        field = precomputed.TREND_FIELD
        question = Question()
    else:
        field = precomputed.asked_field(query)
        question = query
    session.demand.asked(field, question, clock.now())
    if view.state.profile.speculation.cache and len(session.cached) < MAX_CACHED_PER_VERSION:
        session.cached.add(field)
        stored = result.model_copy(update={"path": "standing"}).model_dump_json()
        with suppress(Unavailable):
            await services.store.remember(session.lease, result.version, field, stored)


def _job(session: OwnedSession, view: View, query: Query, branch: Branch) -> Job:
    if query.mode == "cold":
        layout = view.interpreter.layout
        bars = window.visible(view.state)
        anew = replace(branch, tokens=layout.summary(bars) + branch.tokens)
        shown = window.headlines_beside(bars, view.state) if view.interpreter.sees_stories(view.state, query) else ()
        return Job(layout.records(bars, shown), [anew], Priority.QUERY)
    return Job(view.trunk_for(query), [branch], Priority.QUERY, session.pin(view, query))


def _answer_of(session: OwnedSession, view: View, query: Query, job: Job) -> Answer:
    reading = job.readings[0].result()
    path: Path = "resume" if job.resumed and query.mode != "cold" else "cold"
    if path == "resume" and job.trunk:
        session.consume(view.state.version)
    result = view.interpreter.answer(
        view.state, query, reading, path, view.state.headline if query.about == "headline" else None
    )
    result.latest_version = session.newest.version
    if query.explain:
        result.prompt_token_ids = [*job.trunk, *job.branches[0].tokens]
        result.prompt = view.interpreter.layout.decode(result.prompt_token_ids)
        result.top_logits = list(reading.top_logits)
    return result


async def _read_before(reading: asyncio.Future[Reading], published: asyncio.Event) -> bool:
    """Waits for either, and says whether the reading is done."""
    waiting: asyncio.Future[Any] = asyncio.ensure_future(published.wait())
    try:
        await asyncio.wait([reading, waiting], return_when=asyncio.FIRST_COMPLETED)
    finally:
        waiting.cancel()
    return reading.done()


class _TextStream:
    """Passes on text as it settles, without the white space around it."""

    def __init__(self, model: Model, on_text: OnText) -> None:
        self._detokenizer = Detokenizer(model.tokenizer.decode)
        self._stop_tokens = model.stop_tokens
        self._on_text = on_text
        self._text = ""
        self._sent = 0

    def add(self, sample: Sample) -> None:
        if sample.token not in self._stop_tokens:
            self._text += self._detokenizer.add(sample.token)
            if unsent := self._text.strip()[self._sent :]:
                self._on_text(unsent)
                self._sent += len(unsent)
