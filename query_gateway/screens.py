"""Runs one condition over a tenant's sessions. It reads only the store, so it needs no worker and no model."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import orjson

from headstart.infra.ready_answers import pick
from headstart.infra.store.base import SNAPSHOT_BATCH, Store
from headstart.infra.store.extract import Extract
from headstart.infra.store.screening import Found, Screening
from headstart.infra.tasks.pacing import Pacer
from headstart.query_gateway.usage_log import UsageLog
from headstart.schemas.answers import Answer
from headstart.schemas.base import parsed
from headstart.schemas.errors import HeadstartError, NotFound
from headstart.schemas.queries import Query
from headstart.sessions.answers import precomputed
from headstart.sessions.expressions import evaluation, series
from headstart.sessions.expressions.checks import TREND, check_texts, is_about, unknown_answer
from headstart.sessions.expressions.evaluation import MISSING, NO_NEWS, Result
from headstart.sessions.expressions.parser import Expression, parse_condition
from headstart.sessions.expressions.terms import Source

# A step takes so many sessions, or fewer if they would pass so much work. It then takes a few milliseconds.
SESSIONS_A_STEP, WORK_A_STEP = 500, 400_000
# For each session, a term costs about as much as this many values, and an answer as this many.
TERM_WORK, ANSWER_WORK = 20, 300
NOT_READY = Result.no_data("It has not been answered for this version yet: screen again in a moment.")
_TREND_QUERY = Query()
_TREND_QUERY_FIELDS = precomputed.fields_for(_TREND_QUERY)
_TREND_FIELDS = precomputed.HEADER_FIELD, precomputed.TREND_FIELD


@dataclass
class _Findings:
    matches: list[dict[str, Any]] = field(default_factory=list)
    undecided: list[dict[str, Any]] = field(default_factory=list)
    screened: int = 0
    names: set[str] = field(default_factory=set)
    """The names of all the sessions' standing queries."""
    choices: defaultdict[str, set[str | None]] = field(default_factory=lambda: defaultdict(set))
    """What the answers that were read could have been, by name. None stands for any text."""
    waiting: set[str] = field(default_factory=set)
    """The sessions that have an answer still to come."""


class Screens:
    def __init__(self, store: Store, usage: UsageLog, pacer: Pacer) -> None:
        self._store, self._usage, self._pacer = store, usage, pacer

    async def run(self, where: str, session_ids: Sequence[str] | None) -> bytes:
        """Gives the JSON of a `Screen`."""
        expression, found = parse_condition(where), _Findings()
        others = {
            each: [await self._read_other(expression, each, found)] for each in expression.sources if each.session
        }
        own = [each for each in expression.sources if not each.session]
        work = expression.work + TERM_WORK * expression.root.size.terms + ANSWER_WORK * len(own)
        screening = Screening(self._store, [expression], _fields(own))
        step = max(1, min(SNAPSHOT_BATCH if screening.reads_whole else SESSIONS_A_STEP, WORK_A_STEP // work))
        sessions = sorted(set(session_ids)) if session_ids else await self._store.sessions()
        for start in range(0, len(sessions), step):
            some = sessions[start : start + step]
            extracts = await screening.read(some)
            if session_ids and None in extracts:
                raise NotFound.session(some[extracts.index(None)])
            await self._pacer.wait()
            await _decide(screening, expression, own, others, dict(zip(some, extracts, strict=True)), found)
        for name in filter(screening.lacks, sorted(expression.reads.others) if found.screened else ()):
            raise expression.mistake(max(0, expression.text.find(name)), f"there is no session {name!r}")
        if found.screened and not session_ids:
            _check_spelling(expression, found)
        if found.waiting:
            # This resumes a paused session, and has its trend computed even if the gate does not fire.
            await self._usage.watch(tuple(found.waiting), listening=False)
        undecided = sorted(found.undecided, key=lambda each: each["session"])
        return orjson.dumps(
            {"matches": found.matches, "undecided": undecided, "screened": found.screened}, option=orjson.OPT_UTC_Z
        )

    async def _read_other(self, expression: Expression, source: Source, found: _Findings) -> Result:
        assert source.session
        (extract,) = await self._store.extracts([source.session], 1, [series.TIME], _fields([source]))
        reference = next(each for each in expression.references if each.source == source)
        if extract is None:
            raise expression.mistake(reference.place, f"there is no session {source.session!r}")
        if isinstance(extract, HeadstartError):
            return Result.no_data(f"That session cannot be read: {extract}.")
        if source.name not in {*extract.standing, TREND}:
            raise unknown_answer(expression, reference, extract.standing)
        return _read(expression, source.session, extract, source.name, 0, found)


def _check_spelling(expression: Expression, found: _Findings) -> None:
    for reference in expression.references:
        name, session = reference.source
        if session is None and name not in {*found.names, TREND}:
            raise unknown_answer(expression, reference, found.names)
        if not found.waiting and None not in found.choices[name]:
            check_texts(expression, reference, list(filter(None, found.choices[name])))


def _fields(sources: Sequence[Source]) -> list[str]:
    """Lists a field for each source, and after those the trend's."""
    trend = _TREND_FIELDS if any(each.name == TREND for each in sources) else ()
    return [*(precomputed.public_field(each.name) for each in sources), *trend]


async def _decide(
    screening: Screening,
    expression: Expression,
    own: Sequence[Source],
    others: evaluation.Inputs,
    extracts: dict[str, Found],
    found: _Findings,
) -> None:
    readable = {session: each for session, each in extracts.items() if isinstance(each, Extract)}
    for session, each in extracts.items():
        if isinstance(each, HeadstartError):
            found.undecided.append(
                _entry(session, Extract(0, [b""], ()), Result.no_data(f"It cannot be read: {each}."))
            )
        found.screened += each is not None
    if not readable:
        return
    inputs = dict(others)
    for place, source in enumerate(own):
        inputs[source] = [
            _read(expression, session, each, source.name, place, found) for session, each in readable.items()
        ]
    results = await screening.results(expression, readable, inputs)
    for (session, extract), result in zip(readable.items(), results, strict=True):
        found.names.update(extract.standing)
        if result.value is None:
            found.undecided.append(_entry(session, extract, result))
        elif result.value:
            found.matches.append(_entry(session, extract, result))


def _read(expression: Expression, session: str, extract: Extract, name: str, place: int, found: _Findings) -> Result:
    """Only an answer of the extract's own version counts."""
    if name not in extract.standing and name != TREND:
        return MISSING
    answer = parsed(Answer, extract.answers[place])
    if name == TREND and (name not in extract.standing or (answer and not is_about(expression, _choices(answer)))):
        header, trend = extract.answers[-2:]
        picked = pick(_TREND_QUERY, _TREND_QUERY_FIELDS, [None, header, trend, None], extract.version)
        answer = picked[1] if picked else None
    if answer and answer.version == extract.version:
        if answer.basis != "no_data":
            found.choices[name].update(_choices(answer) or (None,))
        stale = answer.about == "headline" and not extract.screened.has_fresh_story
        return NO_NEWS if stale else Result.of_answer(answer)
    found.waiting.add(session)
    return NOT_READY


def _choices(answer: Answer) -> tuple[str, ...]:
    return ("yes", "no") if isinstance(answer.value, bool) else tuple(answer.probabilities or ())


def _entry(session: str, extract: Extract, result: Result) -> dict[str, Any]:
    as_of = series.newest_time(extract.columns[-1])
    return {
        "session": session,
        "version": extract.version,
        "as_of": as_of,
        "basis": result.basis,
        "reason": result.reason,
    }
