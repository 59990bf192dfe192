"""Keeps notes' keys and values within two budgets: on the device, and then in host memory."""

from collections import OrderedDict
from collections.abc import Callable, Hashable

from headstart.engine.cache.chunks import Chunk


class ChunkCache:
    """The least recently used chunk leaves the device first, and is later dropped. Use it from one thread."""

    def __init__(self, device_bytes: float, host_bytes: float, move: Callable[[Chunk, bool], object]) -> None:
        """`move` is told a chunk, and whether it belongs on the device."""
        self._device = _Tier(device_bytes)
        self._host = _Tier(host_bytes)
        self._move = move

    def __contains__(self, key: Hashable) -> bool:
        return key in self._device.chunks or key in self._host.chunks

    @property
    def sizes(self) -> dict[str, int]:
        return {"device": self._device.used, "host": self._host.used}

    @property
    def free(self) -> float:
        return sum(tier.budget - tier.used for tier in (self._device, self._host))

    def get(self, key: Hashable) -> Chunk | None:
        if (chunk := self._device.pop(key)) is None and (chunk := self._host.pop(key)) is not None:
            self._move(chunk, True)
        if chunk is not None:
            self.put(key, chunk)
        return chunk

    def put(self, key: Hashable, chunk: Chunk) -> None:
        """Takes a chunk that is on the device."""
        self.drop(key)
        for its_key, leaving in self._device.add(key, chunk):
            if (its_key, leaving) not in self._host.add(its_key, leaving):
                self._move(leaving, False)

    def drop(self, key: Hashable) -> None:
        self._device.pop(key)
        self._host.pop(key)


class _Tier:
    def __init__(self, budget: float) -> None:
        self.budget = budget
        self.used = 0
        self.chunks: OrderedDict[Hashable, Chunk] = OrderedDict()

    def add(self, key: Hashable, chunk: Chunk) -> list[tuple[Hashable, Chunk]]:
        """Adds a chunk, and gives the chunks that no longer fit."""
        self.chunks[key] = chunk
        leaving = []
        self.used += chunk.size
        while self.used > self.budget:
            leaving.append(self.chunks.popitem(last=False))
            self.used -= leaving[-1][1].size
        return leaving

    def pop(self, key: Hashable) -> Chunk | None:
        if (chunk := self.chunks.pop(key, None)) is not None:
            self.used -= chunk.size
        return chunk
