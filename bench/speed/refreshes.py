"""How many refreshes a worker can schedule and publish when its decoder takes no time. A GPU can get no more work."""

import asyncio
import statistics
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AsyncExitStack
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
import uvicorn

from headstart.bench.rig import Tables
from headstart.bench.workload import STANDING, profile_of
from headstart.cluster.workers import LocalWorker, Workers
from headstart.engine.batch import Batch, Result, Wanted
from headstart.engine.cache.pool import KVPool, LayerShape
from headstart.engine.engine import MAX_PASS_TOKENS, Engine
from headstart.engine.model.loader import Model, name_or_default
from headstart.engine.model.tokenizer import ChatTokenizer
from headstart.engine.runner import Runner
from headstart.host import Host
from headstart.infra.process.garbage import short_collections
from headstart.infra.settings import ServerSettings
from headstart.infra.store.redis.store import RedisStore
from headstart.local.capacity import random_walk
from headstart.local.processes import local_redis
from headstart.schemas.mutations import Append, DeleteSession, Mutation, PutProfile, PutStanding
from headstart.schemas.records import Bar
from headstart.worker.worker import Worker

WINDOW, CELLS_A_SESSION = 32, 2048
COMMITS_AT_ONCE = 32


class InstantDecoder:
    """Computes nothing, and always favours the first choice. While it is not `open`, a pass waits."""

    def __init__(self) -> None:
        self.open = threading.Event()
        self.open.set()
        self._results: dict[Wanted, Result] = {}

    def __call__(self, batch: Batch) -> list[Result]:
        self.open.wait()
        return [self._results.get(span.wanted) or self._made(span.wanted) for span in batch.spans]

    def _made(self, wanted: Wanted) -> Result:
        def rows(values: Any, dtype: Any = np.float32) -> Any:
            return np.tile(np.array(values, dtype), (wanted.rows, 1))

        tokens = rows([*wanted.scores, *range(wanted.top)][: wanted.top], np.int64)
        falling = rows(-5 * np.arange(wanted.top)), rows(-5 * np.arange(len(wanted.scores)))
        return self._results.setdefault(wanted, Result(tokens, *falling, rows([]), rows([])))


def measure(model: str | None, sessions: int, rounds: int, on_round: Callable[[], object]) -> Tables:
    """The worker runs in this process, with the model's tokenizer, a GPU's size of pass and a Redis of its own."""
    tokenizer, decoder = (
        ChatTokenizer(transformers.AutoTokenizer.from_pretrained(name_or_default(model))),
        InstantDecoder(),
    )
    pool = KVPool([LayerShape(1, 1, 1, torch.float32)], sessions * CELLS_A_SESSION, torch.device("cpu"))
    instant = Model("instant", "instant", tokenizer, Runner(decoder, pool, 1, {}), frozenset(), 2**15, "instant")

    async def run(settings: ServerSettings, url: str) -> list[dict[str, Any]]:
        async with AsyncExitStack() as stack:
            stack.push_async_callback((store := await RedisStore.open(url)).close)
            stack.push_async_callback((workers := Workers(store, local := LocalWorker("http://bench"))).close)
            engine = stack.enter_context(Engine(instant, MAX_PASS_TOKENS["cuda"], serving=True))
            stack.callback(decoder.open.set)
            host = await stack.enter_async_context(Host(engine, workers, local, settings).running())
            fed = _Sessions(await host.of_tenant(store.tenant), decoder, sessions)
            return [await fed.row(standing, rounds, on_round) for standing in (0, 8)]

    with (
        tempfile.TemporaryDirectory() as folder,
        local_redis(Path(folder)) as url,
        short_collections(),
        asyncio.Runner(loop_factory=uvicorn.Config("", log_config=None).get_loop_factory()) as runner,
    ):
        settings = ServerSettings(data_dir=Path(folder), redis=url)
        return {f"A bar to each of {sessions} sessions": runner.run(run(settings, url))}


class _Sessions:
    def __init__(self, worker: Worker, decoder: InstantDecoder, count: int) -> None:
        self._worker, self._decoder = worker, decoder
        self._walks: Mapping[str, Iterator[Bar]] = {f"s{number}": random_walk(number) for number in range(count)}

    async def row(self, standing: int, rounds: int, on_round: Callable[[], object]) -> dict[str, Any]:
        """The decoder waits until every session has its bar, so that commits and refreshes are timed apart."""
        await self._commit(dict.fromkeys(self._walks, PutProfile(profile=profile_of(WINDOW))))
        for number, query in enumerate(STANDING[:standing]):
            await self._commit(dict.fromkeys(self._walks, PutStanding(name=f"q{number}", query=query)))
        await self._commit(self._bars(WINDOW))
        await self._published()
        committing, refreshing, processor = [], [], []
        for _ in range(rounds):
            bars, began = self._bars(1), time.perf_counter()
            self._decoder.open.clear()
            await self._commit(bars)
            committing.append((opened := time.perf_counter()) - began)
            used = time.process_time()
            self._decoder.open.set()
            await self._published()
            refreshing.append(time.perf_counter() - opened)
            processor.append(time.process_time() - used)
            on_round()
        await self._commit(dict.fromkeys(self._walks, DeleteSession()))
        count, mean = len(self._walks), statistics.fmean
        return {
            "standing queries": standing,
            "refreshes a second": count / mean(refreshing),
            "the worker's CPU for one, us": 1e6 * mean(processor) / count,
            "with their commits, a second": count / (mean(committing) + mean(refreshing)),
        }

    def _bars(self, count: int) -> dict[str, Mutation]:
        return {session: Append(records=list(islice(walk, count))) for session, walk in self._walks.items()}

    async def _commit(self, mutations: Mapping[str, Mutation]) -> None:
        async def in_turn() -> None:
            for session, mutation in left:
                await self._worker.mutate(session, mutation)

        left = iter(mutations.items())
        await asyncio.gather(*(in_turn() for _ in range(COMMITS_AT_ONCE)))

    async def _published(self) -> None:
        for session in list(self._worker.leases.sessions.values()):
            while session.published != session.newest.version:  # noqa: ASYNC110
                await asyncio.sleep(0.002)
