"""Runs a screen over a tenant's sessions. It reads only the store, so it needs no worker and no model."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import cycle, islice
from operator import itemgetter
from typing import Any, NamedTuple, Self

import orjson

from headstart.infra.kafka.subscriptions import Subscriptions
from headstart.infra.ready_answers import pick
from headstart.infra.store.base import SNAPSHOT_BATCH, Store
from headstart.infra.store.extract import Extract
from headstart.infra.store.screening import Found, Screening
from headstart.infra.tasks.pacing import Pacer
from headstart.query_gateway.usage_log import UsageLog
from headstart.schemas.answers import Answer
from headstart.schemas.base import parsed
from headstart.schemas.errors import HeadstartError, InvalidInput, NotFound
from headstart.schemas.queries import Query
from headstart.schemas.screens import ScreenRequest
from headstart.sessions.answers import precomputed
from headstart.sessions.expressions import series
from headstart.sessions.expressions.checks import TREND, check_texts, is_about, unknown_answer
from headstart.sessions.expressions.evaluation import MISSING, NO_NEWS, Result
from headstart.sessions.expressions.parser import Expression, parse, parse_condition
from headstart.sessions.expressions.terms import Source

# A step takes so many sessions, or fewer if they would pass so much work. It then takes a few milliseconds.
SESSIONS_A_STEP = 500
WORK_A_STEP = 400_000
# For each session, a term costs about as much as this many values, and an answer as this many.
TERM_WORK = 20
ANSWER_WORK = 300
NOT_READY = Result.no_data("It has not been answered for this version yet: screen again in a moment.")
_ANSWER = re.compile(r"\s*answer(\([^()]*\))\s*")
_TREND_QUERY = Query()
_TREND_QUERY_FIELDS = precomputed.fields_for(_TREND_QUERY)
_TREND_FIELDS = precomputed.HEADER_FIELD, precomputed.TREND_FIELD


class _Row(NamedTuple):
    """A session that matches, or is undecided. Few become entries of the reply, so this holds no more than it must."""

    session: str
    version: int
    times: bytes
    warnings: Sequence[str]
    results: list[Result]
    """The condition's, and then those of `sort` and `show`."""

    @classmethod
    def of(cls, session: str, extract: Extract, result: Result) -> Self:
        times = extract.columns[-1][-series.VALUE_BYTES :]
        return cls(session, extract.version, times, extract.screened.warnings, [result])

    def entry(self, valued: Sequence[str]) -> dict[str, Any]:
        condition, *values = self.results
        unverified = [each for each in self.results if each.basis == "unverified"]
        weakest = next(iter(unverified or [each for each in values if each.basis == "certified"]), condition)
        entry = {
            "session": self.session,
            "version": self.version,
            "as_of": series.newest_time(self.times),
            "basis": weakest.basis,
            "reason": weakest.reason or next((each.reason for each in values if each.reason), None),
        }
        if values:
            shown = (each.answer or None if each.value is None else each.value for each in values)
            entry["values"] = dict(zip(valued, shown, strict=True))
        if span := next((each.span for each in self.results if each.span), None):
            entry["span"] = dict(span)
        return entry | {"warnings": self.warnings} if self.warnings else entry


class Screens:
    def __init__(self, store: Store, usage: UsageLog, pacer: Pacer) -> None:
        self._store = store
        self._usage = usage
        self._pacer = pacer

    async def run(self, request: ScreenRequest, session_ids: Sequence[str] | None, subscription: str | None) -> bytes:
        """Gives the JSON of a `Screen`."""
        if subscription and subscription not in await Subscriptions(self._store).all():
            raise NotFound(f"there is no subscription {subscription!r}")
        found = _Findings(self._store, request, self._pacer)
        await found.read_others()
        sessions = sorted(set(session_ids)) if session_ids else await self._store.sessions()
        for start in range(0, len(sessions), found.step):
            some = sessions[start : start + found.step]
            extracts = await found.screening.read(some)
            if session_ids and None in extracts:
                raise NotFound.session(some[extracts.index(None)])
            await found.add({name: each for name, each in zip(some, extracts, strict=True) if _fed(each, subscription)})
        if found.screened:
            found.check_spelling(of_all=not session_ids)
        if found.waiting:
            # This resumes a paused session, and has its trend computed even if the gate does not fire.
            await self._usage.watch(tuple(found.waiting), listening=False)
        if request.sort:
            found.matches.sort(key=lambda row: math.inf if (value := row.results[1].value) is None else -value)
        found.undecided.sort(key=itemgetter(0))
        reply = {
            "matches": [row.entry(request.valued) async for row in self._pacer.sliced(found.matches[: request.limit])],
            "undecided": [row.entry(()) async for row in self._pacer.sliced(found.undecided)],
            "screened": found.screened,
            "matched": len(found.matches),
        }
        return orjson.dumps(reply, option=orjson.OPT_UTC_Z)


class _Findings:
    """What one screen has found so far. The first of its expressions is the condition."""

    def __init__(self, store: Store, request: ScreenRequest, pacer: Pacer) -> None:
        self._store = store
        self._in_words = [text != request.sort and _ANSWER.fullmatch(text) for text in request.valued]
        expressions = self._expressions = [parse_condition(request.where)]
        for text, answer in zip(request.valued, self._in_words, strict=True):
            try:
                # An answer's words are no value of an expression, so one that reads the same answer stands in.
                expressions.append(parse(f"certified{answer[1]}" if answer else text))
            except InvalidInput as error:
                field = "sort" if text == request.sort else "show"
                raise InvalidInput(f"{field}: {str(error).removeprefix('expression: ')}") from None
        self._pacer = pacer
        self._own = list(dict.fromkeys(each for one in expressions for each in one.sources if not each.session))
        self._others: dict[Source, list[Result]] = {}
        self._names: set[str] = set()
        """The names of all the sessions' standing queries."""
        self._choices: defaultdict[str, set[str | None]] = defaultdict(set)
        """What the answers that were read could have been, by name. None stands for any text."""
        self.screening = Screening(store, expressions, _fields(self._own))
        work = max(each.work + TERM_WORK * each.root.size.terms + ANSWER_WORK * len(self._own) for each in expressions)
        self.step = max(1, min(SNAPSHOT_BATCH if self.screening.reads_whole else SESSIONS_A_STEP, WORK_A_STEP // work))
        self.matches: list[_Row] = []
        self.undecided: list[_Row] = []
        self.screened = 0
        self.waiting: set[str] = set()
        """The sessions that have an answer still to come."""

    async def read_others(self) -> None:
        """Reads the answers of the sessions that are named, as in `value("week", "SPY")`."""
        for expression in self._expressions:
            for reference in expression.references:
                name, session = source = reference.source
                if session is None or source in self._others:
                    continue
                (extract,) = await self._store.extracts([session], 1, [series.TIME], _fields([source]))
                if extract is None:
                    raise expression.mistake(reference.place, f"there is no session {session!r}")
                if isinstance(extract, HeadstartError):
                    self._others[source] = [Result.no_data(f"That session cannot be read: {extract}.")]
                elif name in {*extract.standing, TREND}:
                    self._others[source] = [self._answer(expression, session, extract, name, 0)]
                else:
                    raise unknown_answer(expression, reference, extract.standing)

    async def add(self, extracts: Mapping[str, Found]) -> None:
        self.screened += len(extracts)
        readable = {session: each for session, each in extracts.items() if isinstance(each, Extract)}
        for session in extracts.keys() - readable.keys():
            self.undecided.append(
                _Row(session, 0, b"", (), [Result.no_data(f"It cannot be read: {extracts[session]}.")])
            )
        condition, *valued = self._expressions
        rows: list[_Row] = []
        for (session, extract), result in zip(readable.items(), await self._results(condition, readable), strict=True):
            self._names.update(extract.standing)
            if result.value is not False:
                (rows if result.value else self.undecided).append(_Row.of(session, extract, result))
        matching = {row.session: readable[row.session] for row in rows}
        for expression, in_words in zip(valued, self._in_words, strict=True):
            for row, result in zip(
                rows, await self._results(expression, matching, in_words=bool(in_words)), strict=True
            ):
                row.results.append(result)
        self.matches += rows

    def check_spelling(self, *, of_all: bool) -> None:
        """A few sessions that were picked may well lack a standing query, or one of its answers."""
        for expression in self._expressions:
            for name in filter(self.screening.lacks, sorted(expression.reads.others)):
                raise expression.mistake(max(0, expression.text.find(name)), f"there is no session {name!r}")
            for reference in expression.references if of_all else ():
                name, session = reference.source
                if session is None and name not in {*self._names, TREND}:
                    raise unknown_answer(expression, reference, self._names)
                if not self.waiting and None not in self._choices[name]:
                    check_texts(expression, reference, list(filter(None, self._choices[name])))

    async def _results(
        self, expression: Expression, extracts: Mapping[str, Extract], *, in_words: bool = False
    ) -> list[Result]:
        await self._pacer.wait()
        inputs = dict(self._others)
        for place, source in enumerate(self._own):
            if source in expression.sources:
                inputs[source] = [self._answer(expression, *each, source.name, place) for each in extracts.items()]
        if in_words:
            return list(islice(cycle(inputs[expression.sources[0]]), len(extracts)))
        return await self.screening.results(expression, extracts, inputs) if extracts else []

    def _answer(self, expression: Expression, session: str, extract: Extract, name: str, place: int) -> Result:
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
                self._choices[name].update(_choices(answer) or (None,))
            stale = answer.about == "headline" and not extract.screened.has_fresh_story
            return NO_NEWS if stale else Result.of_answer(answer)
        self.waiting.add(session)
        return NOT_READY


def _fed(found: Found, subscription: str | None) -> bool:
    """One that cannot be read may be any subscription's."""
    if subscription and isinstance(found, Extract):
        return subscription in found.screened.subscriptions
    return found is not None


def _fields(sources: Sequence[Source]) -> list[str]:
    """Lists a field for each source, and after those the trend's."""
    trend = _TREND_FIELDS if any(each.name == TREND for each in sources) else ()
    return [*(precomputed.public_field(each.name) for each in sources), *trend]


def _choices(answer: Answer) -> tuple[str, ...]:
    return ("yes", "no") if isinstance(answer.value, bool) else tuple(answer.probabilities or ())
