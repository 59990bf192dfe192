"""Keeps a user's right answer for the next lesson. Only one about a window that was picked at random is audited."""

import logging
from dataclasses import replace
from datetime import UTC, datetime

from headstart.engine.jobs import Job, Priority
from headstart.infra.process import metrics
from headstart.lessons.stored import audits, questions
from headstart.schemas.base import digest
from headstart.schemas.calibration import Calibration
from headstart.schemas.errors import InvalidInput, VersionGone
from headstart.schemas.lessons import Example, Feedback, Lesson
from headstart.schemas.queries import Question
from headstart.schemas.records import Headline
from headstart.sessions.answers.interpreter import Interpreter
from headstart.sessions.prompt.branches import Branch, Reading, Tokens
from headstart.sessions.prompt.headline import symbol_of
from headstart.sessions.state import window
from headstart.sessions.state.mutations import standing_query
from headstart.worker.services import Services
from headstart.worker.session import VERSIONS_FOR_FEEDBACK, OwnedSession, View

log = logging.getLogger(__name__)


async def take(session: OwnedSession, feedback: Feedback, services: Services) -> None:
    """More feedback on the same example replaces its label, in the audit too."""
    view = _view_at(session, feedback)
    state, interpreter = view.state, view.interpreter
    query = Question() if feedback.name is None else standing_query(state, feedback.name)
    if not (choices := interpreter.choices(state, query)):
        raise InvalidInput("name: that query is computed or answered in free text, and feedback needs one with choices")
    if feedback.label not in choices:
        raise InvalidInput(f"label: must be one of {', '.join(choices)}")
    example = _example(view, query, feedback)
    if query.about == "headline":
        if feedback.random:
            raise InvalidInput("random: only the label queue draws stories at random, and `certify` takes a sample")
        key = questions.story_of(example).key
        return await questions.keep_label(services.store, interpreter.question_id(state, query), key, example)
    key = digest(example.symbol, example.model_dump_json(include={"bars", "headlines"}))
    await questions.keep_label(services.store, interpreter.question_id(state, query), key, example)
    source = interpreter.source(state, query)
    audited = feedback.random or (source and await audits.has_mark(source, key, services.store))
    if audited and (certified := await _certified(view, query, services)):
        source, answer, risk = certified
        async with services.audit_lock:
            await _audit(source, risk, key, answer != feedback.label, services)
    return None


def _view_at(session: OwnedSession, feedback: Feedback) -> View:
    """A headline that is named can be judged again at any time. A window has to be one that is still held."""
    now = session.view
    if feedback.version > now.state.version:
        raise InvalidInput(f"version: the session is only at {now.state.version}")
    if feedback.headline or feedback.version == now.state.version:
        return now
    for seen in session.recent:
        if seen.version == feedback.version and seen.profile == now.state.profile:
            return View(seen, now.plan)
    raise VersionGone(
        f"version: {feedback.version} is no longer held. A worker holds at most the last {VERSIONS_FOR_FEEDBACK} of a "
        "session with standing queries. Feedback on a headline can be given at any time, with the answer's `headline`"
    )


def _example(view: View, query: Question, feedback: Feedback) -> Example:
    headlines: tuple[Headline, ...]
    if query.about == "window":
        if feedback.headline:
            raise InvalidInput("headline: that query is about the window")
        if not (bars := window.visible(view.state)):
            raise InvalidInput("version: the session had no bar then")
        headlines = (
            window.headlines_beside(bars, view.state) if view.interpreter.sees_stories(view.state, query) else ()
        )
    elif headline := feedback.headline or view.state.headline:
        bars, headlines = (), (headline,)
    else:
        raise InvalidInput("version: the session had no headline then")
    symbol = symbol_of(view.state.id)
    return Example(created=datetime.now(UTC), symbol=symbol, label=feedback.label, bars=bars, headlines=headlines)


async def _certified(view: View, query: Question, services: Services) -> tuple[Calibration | Lesson, str, float] | None:
    """Gives what certifies the window's answer now, that answer, and the risk. Answers repeat, so none is kept."""
    # A mark that is corrected can restore a certificate, so a withdrawal is left out.
    state, held = view.state, view.interpreter
    interpreter = Interpreter(held.key, held.layout, replace(held.trust, withdrawn={}))
    if query.question is None and interpreter.calibration and interpreter.can_answer(state, query):
        ready = interpreter.pre_position(state, await _read(view.trend_trunk, interpreter.layout.header, services))
        if ready.risk_bound:
            return interpreter.calibration, ready.answer, ready.risk_bound
    if interpreter.why_uncovered(state, query) or not (source := interpreter.source(state, query)):
        return None
    reading = await _read(view.trunk_for(query), interpreter.branch(state, query), services)
    answer = interpreter.answer(state, query, reading, "resume")
    return (source, answer.answer, answer.risk_bound) if answer.risk_bound else None


async def _read(trunk: Tokens, branch: Branch, services: Services) -> Reading:
    with services.place_in_queue():
        return (await services.read(Job(trunk, [branch], Priority.QUERY)))[0]


async def _audit(source: Calibration | Lesson, risk: float, key: str, wrong: bool, services: Services) -> None:
    metrics.AUDITS.labels("wrong" if wrong else "passed").inc()
    if reason := await audits.mark(source, services.store, risk, key, wrong=wrong):
        log.error("withdrawing the certificate of %s: %s", source.key, reason)
