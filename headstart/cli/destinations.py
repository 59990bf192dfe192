"""Where a replay sends its records: to sessions over HTTP, or to a Kafka topic."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Protocol

import orjson

from headstart.cli.display import note
from headstart.client import Client
from headstart.client.asking import POLL_SECONDS
from headstart.ingest.kafka.producer import KafkaMessage, Send
from headstart.ingest.replay import Addressed
from headstart.schemas.errors import InvalidInput, NotFound, TimedOut
from headstart.schemas.profile import Profile
from headstart.schemas.queries import StandingQuery
from headstart.schemas.records import EVERY_SYMBOL
from headstart.sessions.expressions.checks import readers_last

COMMIT_SECONDS = 120


class Destination(Protocol):
    async def send(self, batch: Sequence[Addressed]) -> None: ...

    async def commit(self, batch: Sequence[Addressed]) -> dict[str, int]:
        """Sends, waits until the records are committed, and gives their sessions' versions."""

    def summary(self) -> list[str]: ...


class ToSessions:
    def __init__(
        self,
        client: Client,
        profile: Profile | None,
        standing: Mapping[str, StandingQuery],
        calendar: str | None = None,
        *,
        daily: bool = False,
    ) -> None:
        """A `calendar` with no `profile` leaves the rest of a session's own as it is."""
        self._client = client
        self._profile = profile
        self._standing = standing
        self._calendar = calendar
        self._daily = daily
        self._existing = {session.id: session.profile for session in client.sessions()}
        self._tallies: dict[str, Counter[str]] = {}
        self._warning: str | None = None

    async def send(self, batch: Sequence[Addressed]) -> None:
        await self.commit(batch)

    async def commit(self, batch: Sequence[Addressed]) -> dict[str, int]:
        by_session, versions = defaultdict(list), {}
        for session_id, record in batch:
            by_session[session_id].append(record)
        for session_id, records in by_session.items():
            if session_id not in self._tallies:
                self._set_up(session_id)
            outcome = await asyncio.to_thread(self._client.push, session_id, records, daily=self._daily)
            self._tallies[session_id].update(outcome.tally)
            versions[session_id] = outcome.version
            if outcome.warning and not self._warning:
                note(f"Warning: {outcome.warning}")
            self._warning = outcome.warning or self._warning
        return versions

    def summary(self) -> list[str]:
        return [
            f"{session_id}: " + ", ".join(f"{count} {outcome}" for outcome, count in tally.items() if count)
            for session_id, tally in self._tallies.items()
        ] + [f"Warning: {self._warning}"] * bool(self._warning)

    def _set_up(self, session_id: str) -> None:
        if self._profile or self._calendar or session_id not in self._existing:
            profile = self._profile or self._existing.get(session_id) or Profile()
            self._client.put_session(session_id, dict(profile) | {"calendar": self._calendar or profile.calendar})
        for name in readers_last(self._standing):
            reason = self._client.put_standing(session_id, name, **dict(self._standing[name])).reason
            if reason and not self._tallies:
                note(f"The answers to {name} will be unverified. {reason}")
        self._tallies[session_id] = Counter()


class ToTopic:
    def __init__(self, send: Send, topic: str, client: Client | None) -> None:
        """Only `commit` needs the client."""
        self._send, self._topic, self._client, self._count = send, topic, client, 0
        subscriptions = client.subscriptions() if client else []
        self._readers = [each for each in subscriptions if each.reads(topic)]
        if client and not self._readers:
            raise InvalidInput(f"no subscription at {client.url} reads {topic!r}: run `headstart subscribe {topic}`")

    async def send(self, batch: Sequence[Addressed]) -> None:
        await self._send(_messages(batch))
        self._count += len(batch)

    async def commit(self, batch: Sequence[Addressed]) -> dict[str, int]:
        if any(symbol == EVERY_SYMBOL for symbol, _ in batch):
            raise InvalidInput("--lockstep needs prices beside headlines that are for every symbol")
        places = await self._send(_messages(batch))
        self._count += len(batch)
        return {
            (session_id := reader.session_for(symbol)): await self._taken(session_id, place.partition, place.offset)
            for (symbol, _), place in zip(batch, places, strict=True)
            for reader in self._readers
            if reader.symbols is None or symbol in reader.symbols
        }

    def summary(self) -> list[str]:
        return [f"Sent {self._count} records to {self._topic}."]

    async def _taken(self, session_id: str, partition: int, offset: int) -> int:
        deadline = time.monotonic() + COMMIT_SECONDS
        while self._client and time.monotonic() < deadline:
            with suppress(NotFound):
                session = self._client.session(session_id)
                if session.offsets.get(f"{self._topic}:{partition}", -1) >= offset:
                    return session.version
            await asyncio.sleep(POLL_SECONDS)
        raise TimedOut(f"session {session_id!r} did not get its record within {COMMIT_SECONDS} s: see the worker's log")


def _messages(batch: Sequence[Addressed]) -> list[KafkaMessage]:
    return [KafkaMessage(symbol.encode(), orjson.dumps(record)) for symbol, record in batch]
