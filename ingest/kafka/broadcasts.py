"""A subscription's headlines for `*`, as many as a session would hold, kept for the sessions that it makes later.

So a session has the same headlines whether they came in the poll of its first bar, or before, or to another worker.
"""

import asyncio
import time
from collections.abc import Iterable
from contextlib import suppress
from operator import attrgetter

from pydantic import BaseModel, ValidationError

from headstart.infra.kafka.subscription_tables import table_of
from headstart.infra.store.base import Store
from headstart.schemas.base import digest
from headstart.schemas.records import Headline
from headstart.schemas.subscriptions import StoredSubscription
from headstart.sessions.state.stories import BUDGET_BYTES, KEPT_SECONDS, STORY_BYTES


class _Row(BaseModel):
    headline: Headline
    arrived: int


def newest(headlines: Iterable[Headline]) -> list[Headline]:
    """Gives them oldest first, without repeats. Those of one time keep their order, as they do in a session."""
    distinct = {(each.time, each.text, each.id): each for each in headlines}
    kept, size = list[Headline](), 0
    for each in reversed(ordered := sorted(distinct.values(), key=attrgetter("time"))):
        size += len(each.text) + STORY_BYTES
        if size > BUDGET_BYTES or (ordered[-1].time - each.time).total_seconds() > KEPT_SECONDS:
            break
        kept.append(each.model_copy(update={"symbols": None}) if each.symbols else each)
    return kept[::-1]


class Broadcasts:
    def __init__(self, store: Store, stored: StoredSubscription) -> None:
        self._store, self._table = store, table_of(stored, "broadcasts")
        self._rows: dict[str, _Row] = {}
        self._added: set[str] = set()

    async def read(self) -> list[Headline]:
        self._rows = rows = await asyncio.to_thread(self._parsed, await self._store.table(self._table))
        return [row.headline for row in sorted(rows.values(), key=lambda row: (row.headline.time, row.arrived))]

    async def add(self, headlines: list[Headline]) -> None:
        """Call it after `read`."""
        held = {row.headline: key for key, row in sorted(self._rows.items(), key=lambda pair: pair[1].arrived)}
        wanted = await asyncio.to_thread(
            lambda: {held.get(each) or _key(each): each for each in newest([*held, *headlines])}
        )
        before, now = set(held.values()), time.time_ns()
        rows = {
            key: _Row(headline=headline, arrived=now + place).model_dump_json()
            for place, (key, headline) in enumerate(wanted.items())
            if key not in before
        }
        self._added = (self._added | rows.keys()) & wanted.keys()
        if rows:
            await self._store.put(self._table, rows)
        if dropped := before - wanted.keys():
            await self._store.delete(self._table, list(dropped))

    async def added_by_others(self, held: list[Headline]) -> list[Headline]:
        """Gives what other workers have added since `read` gave `held`."""
        before = set(held)
        return [each for each in await self.read() if each not in before and _key(each) not in self._added]

    def _parsed(self, texts: dict[str, str]) -> dict[str, _Row]:
        rows = {}
        for key, text in texts.items():
            with suppress(ValidationError):
                rows[key] = self._rows.get(key) or _Row.model_validate_json(text)
        return rows


def _key(headline: Headline) -> str:
    return digest(headline.time.isoformat(), headline.text, *filter(None, [headline.id]))
