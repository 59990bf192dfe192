"""The responses that `previous_response_id` can name. They are in the store, so any gateway and worker can go on.

They fill a ring of slots, one for each started `SLOT_BYTES`, and so the newest displace the oldest.
"""

import asyncio
import re
import uuid
from typing import Any, Literal

from pydantic import BaseModel

from headstart.infra.store.base import Store
from headstart.schemas.base import restored
from headstart.schemas.chat import Message
from headstart.schemas.errors import NotFound, TooLong

SLOTS = 4096
SLOT_BYTES = 2**14
MAX_BYTES = 2**22
TABLE = "responses"
PLACES = "response-places"
NEXT = "next"
_ID = re.compile(r"resp_([0-9a-f]{32})")


class KeptResponse(BaseModel):
    format: Literal[2] = 2
    messages: list[Message]
    """The whole conversation with the reply, without the instructions."""
    body: dict[str, Any]


def new_id() -> str:
    return f"resp_{uuid.uuid4().hex}"


class KeptResponses:
    def __init__(self, store: Store) -> None:
        self._store = store
        # Otherwise each of many replies that end together would try again for all the others.
        self._taking = asyncio.Lock()

    async def keep(self, response_id: str, response: KeptResponse) -> None:
        if (size := len((row := response.model_dump_json()).encode())) > MAX_BYTES:
            raise TooLong(f"store: the conversation has {size} bytes, and {MAX_BYTES} can be kept: send store=false")
        count = -(-size // SLOT_BYTES)
        async with self._taking:
            first = await self._take(count)
        slots = [str(place % SLOTS) for place in range(first, first + count)]
        displaced = [found for slot in slots if (found := await self._store.row(PLACES, slot))]
        if displaced:
            await self._store.delete(TABLE, displaced)
        # In this order, no crash leaves a response that nothing would displace.
        await self._store.put(PLACES, {slots[0]: response_id})
        await self._store.put(TABLE, {response_id: row})

    async def get(self, response_id: str) -> KeptResponse:
        if not (_ID.fullmatch(response_id) and (row := await self._store.row(TABLE, response_id))):
            raise NotFound("there is no such response: it was not stored, or newer ones have displaced it")
        return restored(KeptResponse, row, "the stored response")

    async def delete(self, response_id: str) -> None:
        await self.get(response_id)
        await self._store.delete(TABLE, [response_id])

    async def _take(self, count: int) -> int:
        """Reserves so many slots of the ring, and gives the first."""
        while True:
            seen = await self._store.row(PLACES, NEXT)
            first = int(seen) if seen and seen.isdecimal() else 0
            if await self._store.swap(PLACES, NEXT, seen, str((first + count) % SLOTS)):
                return first
