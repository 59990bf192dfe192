"""Writes results into a write set: as stored answers, as events and as rows of history."""

from collections.abc import Sequence
from typing import Any

import orjson
from pydantic import BaseModel

from headstart.schemas.answers import Answer, Path
from headstart.schemas.history import Kind
from headstart.schemas.records import Headline
from headstart.sessions.answers import history_rows
from headstart.sessions.answers.ledger import Ledger, subject_of
from headstart.sessions.expressions.evaluation import Result
from headstart.sessions.state.checkpoint import Checkpoint
from headstart.sessions.write_set import Firing, Outgoing, WriteSet

Fields = dict[str, Any]
"""Those of an `Answer`. A worker makes many thousands a second, so it writes them out with no model between."""


def of_version(state: Checkpoint, fingerprint: str, path: Path = "standing") -> Fields:
    """Gives the fields that all of a version's answers about the window share."""
    return {
        "session": state.id,
        "path": path,
        "version": state.version,
        "latest_version": state.version,
        "as_of": state.as_of,
        "fingerprint": fingerprint,
        **({"warnings": state.warnings} if state.warnings else {}),
        **({"due": state.due} if state.due else {}),
    }


def of_headline(shared: Fields, headline: Headline | None) -> Fields:
    """Gives the same for the answers about a headline, which no price can sway."""
    fields = {name: value for name, value in shared.items() if name not in ("warnings", "due")}
    return fields | {"about": "headline"} | ({"headline": headline} if headline else {})


def fields_of(shared: Fields, result: Result) -> Fields:
    fields = {
        **shared,
        "answer": result.answer,
        "gap": result.gap,
        "probabilities": result.probabilities,
        "risk_bound": result.risk_bound,
        "basis": result.basis,
        "reason": result.reason,
    }
    if result.value is not None:
        fields["value"] = result.value
    if result.span:
        fields["span"] = result.span
    return fields


def answer_of(shared: Fields, result: Result) -> Answer:
    return Answer(**fields_of(shared, result))


def text_of(fields: Fields) -> str:
    return orjson.dumps(fields, BaseModel.model_dump, orjson.OPT_UTC_Z).decode()


class Teller:
    """Fills one write set. `ledger` and `number` are then those of the session's next state."""

    def __init__(self, writes: WriteSet, ledger: Ledger, number: int, now: int, latest_version: int) -> None:
        """`number` is that of the session's newest row of history, and `now` the clock's microsecond."""
        self.writes = writes
        self.number = number
        self._ledger = ledger
        self._last = dict(ledger.last)
        self._now = now
        self._latest_version = latest_version
        self._kept: dict[int, tuple[object, list[object]]] = {}

    def store(self, shared: Fields, result: Result, fields: tuple[str, ...]) -> None:
        self.writes.answers.append((text_of(fields_of(shared, result)), fields))

    def announce(self, shared: Fields, name: str | None, result: Result, fields: tuple[str, ...]) -> None:
        """Stores an answer about the window in those fields, and tells of it."""
        answer = fields_of(shared, result)
        if fields:
            self.writes.answers.append((text_of(answer), fields))
        last = self._last.get(name or "")
        version = shared["version"]
        # One that a later version's has overtaken reaches no listener.
        if not last or last[0] <= version:
            answer["skipped"] = max(0, version - last[0] - 1) if last else 0
            self._tell(answer, name, result, "", is_new=last != (version, result.answer, result.basis, ""))

    def announce_story(self, shared: Fields, name: str, result: Result, *, superseded: bool, is_new: bool) -> None:
        answer = fields_of(shared, result) | {"skipped": 0} | ({"superseded": True} if superseded else {})
        self._tell(answer, name, result, subject_of(shared.get("headline")), is_new=is_new)

    def has_told(self, name: str, headline: Headline | None) -> bool:
        """Says whether the last current answer about a headline was about this one."""
        last = self._last.get(name)
        return last is not None and last[3] == subject_of(headline)

    def fire(self, firings: Sequence[Firing]) -> None:
        for event, channels in firings:
            number = self._add_row("alert", body := event.model_dump_json())
            self.writes.outbox += [Outgoing(number, channel, event, body) for channel in channels]

    def finished(self) -> Ledger:
        """Writes one row of history for each version's answers, and gives the next ledger."""
        for version, (as_of, kept) in self._kept.items():
            self._add_row("answer", history_rows.row_of(version, as_of, kept))
        return self._ledger._replace(last=self._last) if self._kept else self._ledger

    def _tell(self, answer: Fields, name: str | None, result: Result, subject: str, *, is_new: bool) -> None:
        version = answer["version"]
        key = name or ""
        last = self._last.get(key)
        cause = self._ledger.cause(key, last, version, subject) if is_new else "restart"
        answer["kind"] = "answer"
        answer["name"] = name
        answer["latest_version"] = self._latest_version
        answer["changed"] = not last or last[1] != result.answer
        answer["previous"] = last[1] if last else None
        answer["cause"] = cause
        self.writes.events.append(text_of(answer))
        if is_new:
            newest = subject if "superseded" not in answer else last[3] if last else ""
            self._last[key] = version, result.answer, result.basis, newest
            row = self._kept.get(version) or self._kept.setdefault(version, (answer["as_of"], []))
            row[1].append(history_rows.kept(name, result, cause, answer.get("headline")))

    def _add_row(self, kind: Kind, row: str) -> int:
        self.number = max(self.number + 1, self._now)
        self.writes.rows.setdefault(kind, []).append((self.number, row))
        return self.number
