"""A replay as a back-test: no record is sent until every answer to the one before has been written down."""

import asyncio
import csv
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from itertools import zip_longest
from typing import IO

from headstart.cli.destinations import Destination
from headstart.client import Client
from headstart.ingest.replay import Addressed
from headstart.schemas.answers import Answer
from headstart.schemas.csv_cells import cell
from headstart.schemas.errors import NotReady, WarmingUp
from headstart.schemas.events import NamedAnswer
from headstart.schemas.queries import Query

COLUMNS = (
    "session",
    "version",
    "as_of",
    "name",
    "answer",
    "path",
    "gap",
    "probabilities",
    "risk_bound",
    "basis",
    "reason",
    "headline",
)


class AnswerFile:
    def __init__(self, file: IO[str], *, as_csv: bool) -> None:
        self._file = file
        self._csv = csv.writer(file, lineterminator="\n") if as_csv else None
        if self._csv:
            self._csv.writerow(COLUMNS)

    def write(self, answers: Sequence[NamedAnswer]) -> None:
        for answer in answers:
            if self._csv:
                fields = answer.model_dump(mode="json")
                self._csv.writerow(cell(fields.get(column)) for column in COLUMNS)
            else:
                self._file.write(answer.model_dump_json() + "\n")
        self._file.flush()


class Lockstep:
    def __init__(self, destination: Destination, client: Client, answers: AnswerFile) -> None:
        self._destination = destination
        self._client = client
        self._answers = answers
        self._written = {session.id: session.version for session in client.sessions()}

    async def send(self, batch: Sequence[Addressed]) -> None:
        """Takes the records of one moment. Different sessions get theirs together, so that they share passes."""
        by_symbol = defaultdict(list)
        for addressed in batch:
            by_symbol[addressed[0]].append(addressed)
        for step in zip_longest(*by_symbol.values()):
            for session_id, version in (await self._destination.commit(list(filter(None, step)))).items():
                if version > self._written.get(session_id, 0):
                    self._answers.write(await asyncio.to_thread(self._ask, session_id, version))
                    self._written[session_id] = version

    def _ask(self, session_id: str, version: int) -> list[NamedAnswer]:
        if not (session := self._client.session(session_id)).records:
            return []  # trades that have closed no bar yet
        if session.profile.speculation.pause_after_s is not None:
            with suppress(NotReady, WarmingUp):
                self._client.ask(session_id, Query(mode="ready"))  # wakes it
        self._client.wait_until_ready(session_id, version)
        answers: dict[str | None, Answer | None] = {}
        with suppress(WarmingUp):
            answers[None] = self._client.ask(session_id, Query())
        if session.standing:
            answers |= {each.name: each.answer for each in self._client.standing(session_id)}
        return [NamedAnswer(name=name, **dict(answer)) for name, answer in answers.items() if answer]
