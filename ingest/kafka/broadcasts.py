"""A subscription's newest headlines for `*`, kept for the sessions that it makes later.

So a session has the same headlines whether they came in the poll of its first bar, or before, or to another worker.
"""

import asyncio
import time
from collections.abc import Iterable
from contextlib import suppress
from heapq import nlargest

from pydantic import BaseModel, ValidationError

from headstart.infra.kafka.subscription_tables import table_of
from headstart.infra.store.base import Store
from headstart.schemas.base import digest
from headstart.schemas.profile import Profile
from headstart.schemas.records import Headline
from headstart.schemas.subscriptions import StoredSubscription

MOST_KEPT = 256


class _Row(BaseModel):
    headline: Headline
    arrived: int


def kept_for(profile: Profile | None) -> int:
    profile = profile or Profile()
    return min(MOST_KEPT, profile.headlines.count + profile.max_rollback)


def newest(headlines: Iterable[Headline], count: int) -> list[Headline]:
    """Gives them oldest first, without repeats. Those of one time keep their order, as they do in a session."""
    distinct = dict.fromkeys((each.time, each.text, each.id) for each in headlines)
    chosen = nlargest(count, ((at, place, text, story) for place, (at, text, story) in enumerate(distinct)))
    return [Headline(time=at, text=text, id=story) for at, _, text, story in reversed(chosen)]


class Broadcasts:
    def __init__(self, store: Store, stored: StoredSubscription) -> None:
        self._store, self._table = store, table_of(stored, "broadcasts")
        self._kept = kept_for(stored.subscription.profile)
        self._rows: dict[str, _Row] = {}
        self._added: set[str] = set()

    async def read(self) -> list[Headline]:
        texts, rows = await self._store.table(self._table), {}
        for key, text in texts.items():
            with suppress(ValidationError):
                rows[key] = self._rows.get(key) or _Row.model_validate_json(text)
        self._rows = rows
        return [row.headline for row in sorted(rows.values(), key=lambda row: (row.headline.time, row.arrived))]

    async def add(self, held: list[Headline], headlines: list[Headline]) -> None:
        """`held` is what `read` last gave."""
        chosen = await asyncio.to_thread(newest, [*held, *headlines], self._kept)
        wanted = {_key(each): each for each in chosen}
        before, now = set(map(_key, held)), time.time_ns()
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


def _key(headline: Headline) -> str:
    return digest(headline.time.isoformat(), headline.text, *filter(None, [headline.id]))
