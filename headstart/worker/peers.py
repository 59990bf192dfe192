"""Announces this worker to the others, and says which sessions it should take on or hand over."""

from headstart.infra.store.base import Store
from headstart.schemas.workers import WorkerInfo
from headstart.sessions.state import placement
from headstart.sessions.state.checkpoint import Checkpoint

# With Kafka's session timeout, it is how long a dead worker's sessions are out of reach.
LEASE_SECONDS = 6


class Peers:
    def __init__(self, me: WorkerInfo, store: Store) -> None:
        self.me = me
        self._store = store
        self.standing_down = False
        self._others: list[WorkerInfo] = []

    @property
    def situation(self) -> object:
        """All that `should_hand_over` depends on, but for the session."""
        return self.standing_down, {worker.address: worker.partitions for worker in (self.me, *self._others)}

    @property
    def sessions_elsewhere(self) -> int:
        return sum(sum(worker.sessions.values()) for worker in self._others)

    async def report(self, partitions: frozenset[str], sessions: dict[str, int], *, alive: bool) -> None:
        """Sends the heartbeat. A worker that is not `alive` stands down, if another can take its sessions."""
        self.me = self.me.model_copy(update={"partitions": partitions, "sessions": sessions})
        listed = await self._store.workers(heartbeat=True)
        self._others = [worker for worker in listed if worker.address != self.me.address]
        self.standing_down = not alive and bool(self._others)
        await self._store.announce(self.me, 0 if self.standing_down else LEASE_SECONDS)

    async def withdraw(self) -> None:
        await self._store.announce(self.me, 0)

    def leads(self, name: str) -> bool:
        """Says whether some work that belongs to no session is this worker's. Two may briefly both think so."""
        return placement.by_hash(name, [self.me, *self._others]).address == self.me.address

    def held_by_others(self, tenant: str) -> int:
        return sum(worker.sessions.get(tenant, 0) for worker in self._others)

    def should_adopt(self, tenant: str, state: Checkpoint) -> bool:
        return not self.standing_down and placement.place(tenant, state, [self.me, *self._others]) is self.me

    def should_hand_over(self, tenant: str, state: Checkpoint) -> bool:
        """Says whether another worker reads the session's prices. Any other move would waste its cells."""
        readers = placement.readers(tenant, state, [self.me, *self._others])
        return self.standing_down or (bool(readers) and readers[0] is not self.me)
