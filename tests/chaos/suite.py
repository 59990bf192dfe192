"""Runs faults one after the other, under load."""

import random
import time
from contextlib import asynccontextmanager, closing

from tests.chaos.cluster import Cluster
from tests.chaos.faults import Nemesis
from tests.chaos.load import PARTITIONS, Load
from tests.support.servers import create_topics


class Suite:
    def __init__(self, folder, seed):
        self.history, self._draws, self.cluster = [], random.Random(seed), Cluster(folder)
        self._load = Load(self.cluster, self.history, seed)
        self.nemesis = Nemesis(self.cluster, self._load, self.history, self._draws)

    @asynccontextmanager
    async def running(self):
        with closing(self.cluster):
            try:
                await self.cluster.start()
                await create_topics(self.cluster.kafka, PARTITIONS)
                await self._load.start()
                await self.nemesis.settle("the start")
                yield self
            finally:
                await self._load.close()

    def schedule(self, count, matching=""):
        """Shuffled rounds, each of which has every fault."""
        names = [name for name, (_, times) in self.nemesis.faults().items() if matching in name for _ in range(times)]
        rounds = (self._draws.sample(names, len(names)) for _ in range(count // len(names) + 1))
        return [name for shuffled in rounds for name in shuffled][:count]

    async def inject(self, name):
        self.history.append({"note": "fault", "name": name, "at": time.monotonic()})
        await self.nemesis.faults()[name][0]()
        await self.nemesis.settle(name)
