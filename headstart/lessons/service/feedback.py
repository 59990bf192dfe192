"""Keeps a user's right answer for the next lesson, and counts it in the audit of the certificate that covers it."""

import logging
from datetime import UTC, datetime

from headstart.engine.jobs import Job, Priority
from headstart.infra.process import metrics
from headstart.lessons.stored import audits
from headstart.lessons.stored.lessons import FEEDBACK_TABLE
from headstart.schemas.base import digest
from headstart.schemas.calibration import Calibration
from headstart.schemas.errors import InvalidInput, LimitReached, VersionGone
from headstart.schemas.lessons import Example, Feedback, Lesson
from headstart.schemas.queries import Question
from headstart.schemas.records import Headline
from headstart.sessions.prompt.branches import Branch, Reading, Tokens
from headstart.sessions.prompt.headline import symbol_of
from headstart.sessions.state import window
from headstart.sessions.state.mutations import standing_query
from headstart.worker.services import Services
from headstart.worker.session import VERSIONS_FOR_FEEDBACK, OwnedSession, View

log = logging.getLogger(__name__)

MAX_EXAMPLES = 20_000


async def take(session: OwnedSession, feedback: Feedback, services: Services) -> None:
    """More feedback on the same example replaces its label, and is not audited again."""
    view = _view_at(session, feedback)
    state, interpreter = view.state, view.interpreter
    query = Question() if feedback.name is None else standing_query(state, feedback.name)
    if not (choices := interpreter.choices(state, query)):
        raise InvalidInput("name: that query is computed or answered in free text, and feedback needs one with choices")
    if feedback.label not in choices:
        raise InvalidInput(f"label: must be one of {', '.join(choices)}")
    example = _example(view, query, feedback)
    table = FEEDBACK_TABLE.format(interpreter.question_id(state, query))
    shown = (
        example.headlines[0].text
        if query.about == "headline"
        else example.model_dump_json(include={"bars", "headlines"})
    )
    key, store = digest(example.symbol, shown), services.store
    certified = None if await store.row(table, key) else await _certified(view, query, example, services)
    async with services.audit_lock:
        row = example.model_dump_json(exclude_none=True)
        if not (new := await store.swap(table, key, None, row, MAX_EXAMPLES)):
            if await store.row(table, key) is None:
                raise LimitReached(f"a question can have feedback on {MAX_EXAMPLES} examples, and this one has")
            await store.put(table, {key: row})
        if new and certified:
            source, answer, risk = certified
            await _audit(source, risk, answer != feedback.label, services)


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
        headlines = window.headlines_beside(bars, view.state)
    elif headline := feedback.headline or view.state.headline:
        bars, headlines = (), (headline,)
    else:
        raise InvalidInput("version: the session had no headline then")
    symbol = symbol_of(view.state.id)
    return Example(created=datetime.now(UTC), symbol=symbol, label=feedback.label, bars=bars, headlines=headlines)


async def _certified(
    view: View, query: Question, example: Example, services: Services
) -> tuple[Calibration | Lesson, str, float] | None:
    """Gives what certifies the example's answer now, that answer, and the risk. Answers repeat, so none is kept."""
    state, interpreter = view.state, view.interpreter
    if query.question is None and interpreter.calibration and interpreter.can_answer(state, query):
        ready = interpreter.pre_position(state, await _read(view.trunk, interpreter.layout.header, services))
        if ready.risk_bound:
            return interpreter.calibration, ready.answer, ready.risk_bound
    if interpreter.why_uncovered(state, query) or not (source := interpreter.source(state, query)):
        return None
    if query.about == "headline":
        reading = await _read((), interpreter.headline_branch(state, query, example.headlines[0]), services)
    else:
        reading = await _read(view.trunk, interpreter.branch(state, query), services)
    answer = interpreter.answer(state, query, reading, "resume")
    return (source, answer.answer, answer.risk_bound) if answer.risk_bound else None


async def _read(trunk: Tokens, branch: Branch, services: Services) -> Reading:
    with services.place_in_queue():
        return (await services.read(Job(trunk, [branch], Priority.QUERY)))[0]


async def _audit(source: Calibration | Lesson, risk: float, wrong: bool, services: Services) -> None:
    metrics.AUDITS.labels("wrong" if wrong else "passed").inc()
    evidence = await audits.add(source, services.store, risk, disagreed=False, wrong=wrong)
    if evidence.exceeded:
        found = f"{evidence.errors} of {evidence.audits} answers wrong"
        reason = f"the audit found {found}, at a certified risk of {risk * 100:g}%"
        await audits.withdraw(source, reason, services.store)
        log.error("withdrawing the certificate of %s: %s", source.key, reason)
