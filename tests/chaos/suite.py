"""Runs faults one after the other, under load."""

import random
import re
from contextlib import asynccontextmanager, closing

from headstart.infra.process.limits import allow_many_connections
from tests.chaos.alerts import Alerts
from tests.chaos.cluster import Cluster
from tests.chaos.faults import FAULTS
from tests.chaos.load import PARTITIONS, PAUSE_SECONDS, Load
from tests.chaos.stage import Stage
from tests.support.servers import create_topics


class Suite:
    def __init__(self, folder, seed, redis="single", checkout=None, pause=PAUSE_SECONDS):
        self.history, self._draws, self.cluster = [], random.Random(f"{seed} {redis}"), Cluster(folder, redis, checkout)
        self._load = Load(self.cluster, self.history, seed, pause)
        self.stage = Stage(self.cluster, self._load, self.history, self._draws)

    @asynccontextmanager
    async def running(self):
        allow_many_connections()
        with closing(self.cluster):
            try:
                await self.cluster.start()
                await create_topics(self.cluster.kafka, PARTITIONS)
                await self._load.start()
                await self.stage.settle("the start")
                if self.cluster.receivers:
                    self.stage.alerts = Alerts(self.stage)
                    await self.stage.alerts.start()
                yield self
            finally:
                await self._load.close()

    def schedule(self, count, matching=""):
        """Shuffled rounds, each of which has every fault that can happen here."""
        names = [
            name
            for name, fault in FAULTS.items()
            if re.search(matching, name) and fault.setup in (None, self.cluster.setup)
            if not (fault.hooked and self.cluster.other_code)
            for _ in range(fault.times)
        ]
        rounds = (self._draws.sample(names, len(names)) for _ in range(count // len(names) + 1)) if names else ()
        return [name for shuffled in rounds for name in shuffled][:count]

    async def inject(self, name):
        self.stage.note("fault", name=name)
        await FAULTS[name].inject(self.stage)
        await self.stage.settle(name)
        if self.stage.alerts:
            await self.stage.alerts.check()
