"""Stores dead letters until their topic has taken them."""

import hashlib
import time
from collections.abc import Iterable, Sequence

from pydantic import BaseModel, ConfigDict

from headstart.infra.kafka.subscription_tables import table_of
from headstart.infra.store.base import Store
from headstart.schemas.base import parsed
from headstart.schemas.subscriptions import StoredSubscription

# With this much waiting, a poll that has more letters waits too.
MOST_BYTES = 32 * 2**20
OVERHEAD_BYTES = 500


class Letter(BaseModel):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    key: bytes | None
    value: bytes
    headers: list[tuple[str, bytes]]

    @property
    def size(self) -> int:
        return len(self.value) + len(self.key or b"") + OVERHEAD_BYTES


class _Bundle(BaseModel):
    letters: list[Letter]


class Label(BaseModel):
    """What is known of a bundle of letters without reading it."""

    letters: int
    size: int
    since: float


class WaitingLetters:
    def __init__(self, store: Store, stored: StoredSubscription) -> None:
        self._store = store
        self._bundles = table_of(stored, "letters")
        self._labels = table_of(stored, "letter-labels")

    async def labels(self) -> dict[str, Label]:
        """Lists the bundles by name, oldest first. One whose label is damaged is still sent."""
        texts = await self._store.table(self._labels)
        found = {name: parsed(Label, text) or Label(letters=1, size=0, since=0) for name, text in texts.items()}
        return dict(sorted(found.items(), key=lambda item: item[1].since))

    async def add(self, letters: Sequence[Letter], since: float | None = None) -> str:
        """Stores a bundle under a name that its content gives it, so a poll that is read again adds no second."""
        text = _Bundle(letters=list(letters)).model_dump_json()
        name = hashlib.sha256(text.encode()).hexdigest()[:32]
        label = Label(letters=len(letters), size=sum(each.size for each in letters), since=since or time.time())
        await self._store.put(self._bundles, {name: text})
        await self._store.put(self._labels, {name: label.model_dump_json()})
        return name

    async def read(self, name: str) -> list[Letter]:
        bundle = parsed(_Bundle, await self._store.row(self._bundles, name))
        return bundle.letters if bundle else []

    async def remove(self, names: Sequence[str]) -> None:
        await self._store.delete(self._bundles, names)
        await self._store.delete(self._labels, names)


def is_full(labels: Iterable[Label]) -> bool:
    return sum(label.size for label in labels) >= MOST_BYTES
