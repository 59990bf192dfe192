"""Computes expressions for many sessions from the store alone, reading no more of each than they need."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from headstart.infra.store.base import SNAPSHOT_BATCH, Store
from headstart.infra.store.extract import Extract, whole_state
from headstart.schemas.errors import HeadstartError, SessionDamaged
from headstart.schemas.profile import Profile
from headstart.sessions.expressions import evaluation, series
from headstart.sessions.expressions.evaluation import Inputs, Result
from headstart.sessions.expressions.parser import Expression
from headstart.sessions.expressions.series import COLUMNS, NAN_BYTE, TIME, VALUE_BYTES, WIDE
from headstart.sessions.expressions.terms import Cases, Figure, Operation, Term
from headstart.sessions.expressions.timeline import Timeline, ids_for
from headstart.sessions.state.checkpoint import Checkpoint
from headstart.sessions.state.parts import TODAY_BARS, for_screen

Found = Extract | HeadstartError | None
"""None is no such session."""


class Screening:
    """One screen's reads. Most expressions need only some columns of the newest bars, and the rest whole sessions."""

    def __init__(self, store: Store, expressions: Sequence[Expression], fields: Sequence[str]) -> None:
        """`fields` are those of the stored answers that each extract is to have."""
        self._store = store
        self._fields = fields
        self._bars = max(each.bars for each in expressions)
        self._columns = [*sorted({column for each in expressions for column in each.needs if column < TIME}), TIME]
        self._names = {name for each in expressions for name in each.reads.others}
        self._span = max(each.reads.span for each in expressions)
        self._far_back = any(_days_read(each.root) > TODAY_BARS for each in expressions)
        self._others: dict[str, Timeline] = {}
        self._looked_for: set[str] = set()
        self.reads_whole = any(map(_needs_whole, expressions))
        """If so, a batch should be small."""

    async def read(self, sessions: Sequence[str]) -> list[Found]:
        if self.reads_whole:
            found = await self._whole(sessions)
        else:
            found = await self._store.extracts(sessions, self._bars, self._columns, self._fields)
        ids = {each for name in self._names for session in sessions for each in ids_for(name, session)}
        for each in ids - self._looked_for:
            with suppress(SessionDamaged):
                if (state := await whole_state(await self._store.snapshot(each, whole=True))).exists:
                    self._others[each] = Timeline.for_others(state)
        self._looked_for |= ids
        return found

    def lacks(self, name: str) -> bool:
        """Says whether a name in `of` has stood for no session so far."""
        return not any(name in (each, each.partition("@")[0]) for each in self._others)

    async def results(self, expression: Expression, extracts: Mapping[str, Extract], inputs: Inputs) -> list[Result]:
        """Gives a result for each extract. One that has a `span` was computed on fewer bars than it would read."""
        sessions = list(extracts)
        found = dict[int, Result]()
        needs_whole = _needs_whole(expression)
        whole: dict[int, Found] = {}
        alike = defaultdict[object, list[int]](list)
        for place, (session, extract) in enumerate(extracts.items()):
            if needs_whole:
                whole[place] = extract
            else:
                key = extract.screened.interval, extract.screened.stamp_lag, session.partition("@")[2]
                alike[key if expression.lookups else None].append(place)
        for places in alike.values():
            cases = self._cases(expression, sessions[places[0]], [extracts[sessions[place]] for place in places])
            found |= zip(places, evaluation.evaluate(expression, cases, _of(inputs, places)), strict=True)
            halted = [places[case] for case in cases.halted]
            whole |= zip(halted, await self._whole([sessions[place] for place in halted]), strict=True)
        for place, each in whole.items():
            found[place] = Result.no_data("It has changed while it was read: screen again.")
            if isinstance(each, Extract) and each.state and each.version == extracts[sessions[place]].version:
                found[place] = evaluation.at_newest(
                    expression, Timeline(each.state, self._others), _of(inputs, [place])
                )
        return [_with_span(found[place], expression, each) for place, each in enumerate(extracts.values())]

    async def _whole(self, sessions: Sequence[str]) -> list[Found]:
        async def one(session: str) -> Found:
            snapshot = await self._store.snapshot(session, whole=True)
            snapshot = replace(snapshot, parts=for_screen(snapshot.parts, self._span))
            return await Extract.of_snapshot(snapshot, self._bars, self._columns, self._fields, far_back=self._far_back)

        found: list[Found] = []
        for start in range(0, len(sessions), SNAPSHOT_BATCH):
            found += await asyncio.gather(*map(one, sessions[start : start + SNAPSHOT_BATCH]))
        return found

    def _cases(self, expression: Expression, first: str, extracts: Sequence[Extract]) -> Cases:
        size = expression.bars * VALUE_BYTES
        frames = np.empty((len(extracts), WIDE if expression.reads.day else COLUMNS, expression.bars))
        for place, column in enumerate(self._columns):
            if column == TIME or column in expression.needs:
                joined = b"".join([each.columns[place][-size:].rjust(size, NAN_BYTE) for each in extracts])
                frames[:, column] = np.frombuffer(joined, "<f8").reshape(-1, expression.bars)
        if expression.reads.day:
            joined = b"".join([each.today for each in extracts])
            today = np.frombuffer(joined, "<f8").reshape(len(extracts), -1, TODAY_BARS)
            frames[:, COLUMNS:, -TODAY_BARS:] = today[:, :, -expression.bars :]
        profile = Profile().model_copy(update={"interval_s": extracts[0].screened.interval})
        shared = Checkpoint(
            f"@{first.partition('@')[2]}" * ("@" in first), profile=profile, stamp_lag=extracts[0].screened.stamp_lag
        )
        return Cases(frames, Timeline(shared, self._others), None)


def _needs_whole(expression: Expression) -> bool:
    far_back = _days_read(expression.root) > TODAY_BARS
    return far_back or bool(expression.news) or any(not each.session for each in expression.lookups)


def _days_read(term: Term) -> int:
    """Counts the bars of which a term reads the day's columns."""
    if isinstance(term, Operation):
        return max(map(_days_read, term.operands))
    return term.size.bars * any(isinstance(each, Figure) and each.column > TIME for each, _ in term.leaves())


def _of(inputs: Inputs, places: Sequence[int]) -> Inputs:
    return {source: each if len(each) == 1 else [each[at] for at in places] for source, each in inputs.items()}


def _with_span(result: Result, expression: Expression, extract: Extract) -> Result:
    if result.value is None or not 0 < len(extract.columns[-1]) < expression.bars * VALUE_BYTES:
        return result
    return result._replace(span=series.span_of(np.frombuffer(extract.columns[-1], "<f8")))
