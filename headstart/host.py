"""One engine, and on it a worker for each tenant, with that tenant's feeds."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Self

from headstart.cluster.router import Router
from headstart.cluster.workers import LocalWorker, Workers
from headstart.engine.engine import Engine
from headstart.infra.kafka.subscriptions import Subscriptions
from headstart.infra.process import metrics
from headstart.infra.process.logs import warn_once
from headstart.infra.settings import ServerSettings
from headstart.infra.tasks.background import in_background, repeat
from headstart.ingest.kafka.feeds import Feeds
from headstart.ingest.kafka.output import open_topic
from headstart.lessons.service.news import News
from headstart.notes.service.recall import SharedByNotes
from headstart.schemas.answers import is_overdue
from headstart.schemas.errors import HeadstartError, InvalidInput, NotOwner, Unavailable, UnreadableState
from headstart.schemas.workers import WorkerInfo
from headstart.worker.history_budget import HistoryBudget
from headstart.worker.peers import Peers
from headstart.worker.precompute.refresh_queue import RefreshQueue
from headstart.worker.precompute.watchers import Watchers
from headstart.worker.services import Services
from headstart.worker.worker import UPKEEP_SECONDS, Worker

log = logging.getLogger(__name__)


class Host:
    def __init__(self, engine: Engine, workers: Workers, local: LocalWorker, settings: ServerSettings) -> None:
        self._engine = engine
        self._workers = workers
        self._local = local
        self._settings = settings
        self._store = workers.store
        self._refresh_queue = RefreshQueue(engine.pass_tokens, lambda: engine.tokens_per_second)
        me = WorkerInfo(address=local.address, token=local.token, kafka=bool(settings.kafka), model=engine.model.name)
        me.webhook_hosts = settings.allow_webhook
        me.notify_services = settings.allow_notify
        self._peers = Peers(me, self._store)
        self._history = HistoryBudget(settings.history_bytes, self._store, self._peers)
        self._for_notes = SharedByNotes(engine, settings)
        self._news = News(engine, settings)
        self._of_tenants: dict[str, Worker] = {}
        self._feeds: dict[str, Feeds] = {}
        self._stack = AsyncExitStack()
        self._open = asyncio.Event()
        self._leaving = False

    @asynccontextmanager
    async def running(self) -> AsyncIterator[Self]:
        """Serves every tenant. At the end it withdraws before it lets sessions go, so that none is sent back."""
        async with self._stack, AsyncExitStack() as stack:
            await self._upgrade_store()
            stack.push_async_callback(self._withdraw)
            await self._heartbeat()
            await stack.enter_async_context(in_background(repeat("the heartbeat", self._heartbeat, UPKEEP_SECONDS)))
            await self._start_tenants()
            self._local.host = self
            self._open.set()
            try:
                async with in_background(
                    repeat("looking for tenants", self._start_tenants, UPKEEP_SECONDS),
                    repeat("trimming history", self._history.keep, UPKEEP_SECONDS),
                ):
                    yield self
            finally:
                # Otherwise a record that is still being consumed could take a session on again.
                self._local.host = None

    async def hand_over(self) -> None:
        """Gives the sessions away before a drain, when no request can reach us. Work under way still finishes."""
        self._leaving = True
        with suppress(HeadstartError):
            await self._heartbeat()
            for worker in list(self._of_tenants.values()):
                await worker.leases.balance()

    async def of_tenant(self, tenant: str) -> Worker:
        if tenant not in self._of_tenants:
            await self._store.of_tenant(tenant).enrol()
            raise NotOwner(f"this worker has yet to start on tenant {tenant}")
        return self._of_tenants[tenant]

    def holds(self, tenant: str, session_id: str) -> bool:
        worker = self._of_tenants.get(tenant)
        session = worker.leases.sessions.get(session_id) if worker else None
        return session is not None and not session.ended

    def check_alive(self) -> None:
        self._engine.check_alive()

    async def _upgrade_store(self) -> None:
        """Raises the store's format once no older worker runs, since that could not read what we commit."""
        waiting = False
        while older := await self._store.upgrade():
            if not waiting:
                addresses = ", ".join(worker.address for worker in older)
                log.warning("waiting for the workers of an older release to be stopped: %s", addresses)
            waiting = True
            await asyncio.sleep(UPKEEP_SECONDS / 4)

    async def _start_tenants(self) -> None:
        listed = await self._store.tenants()
        configured = self._settings.config.tenant_names if self._settings.config else set()
        for tenant in {*listed, *configured, *self._of_tenants}:
            try:
                await self._store.of_tenant(tenant).check_permissions()
                if tenant not in listed:
                    await self._store.of_tenant(tenant).enrol()
                if tenant not in self._of_tenants:
                    await self._start(tenant)
            except (UnreadableState, InvalidInput) as error:
                if tenant == self._store.tenant:
                    raise
                warn_once(f"tenant {tenant} is not served: {error}")

    async def _start(self, tenant: str) -> None:
        settings = self._settings
        store = self._store.of_tenant(tenant)
        feeds = None
        async with AsyncExitStack() as stack:
            if settings.kafka:
                router = Router(self._workers, tenant)
                address = self._local.address
                feeds = Feeds(settings.kafka, Subscriptions(store), router, address, settings.max_future_seconds)
                self._feeds[tenant] = await stack.enter_async_context(feeds.running(self._open))
            watchers = Watchers(store.bus, lambda name: feeds.output_of(name) if feeds else None)
            services = Services(self._engine, store, watchers, settings, self._peers, self._refresh_queue, self._news)
            if settings.kafka and feeds:
                services = replace(services, open_topic=partial(open_topic, settings.kafka), symbol_of=feeds.symbol_of)
            worker = Worker(services, self._for_notes)
            activity = worker.leases.follow()
            await stack.enter_async_context(worker.running())
            self._history.follow(store, activity)
            self._of_tenants[tenant] = worker
            self._stack.push_async_exit(stack.pop_all())

    async def _heartbeat(self) -> None:
        alive = False
        with suppress(Unavailable):
            self.check_alive()
            alive = not self._leaving
        consumers = [(tenant, consumer) for tenant, feeds in self._feeds.items() for consumer in feeds.consumers]
        partitions = (f"{tenant}/{partition}" for tenant, consumer in consumers for partition in consumer.partitions)
        await self._store.check_generation()
        held = {tenant: len(worker.leases.sessions) for tenant, worker in self._of_tenants.items()}
        await self._peers.report(frozenset(partitions), held, alive=alive)
        sessions = [session for worker in self._of_tenants.values() for session in worker.leases.sessions.values()]
        metrics.SESSIONS.set(len(sessions))
        metrics.VERSION_LAG.set(sum(session.published < session.view.state.version for session in sessions))
        metrics.OVERDUE.set(sum(is_overdue(session.newest.due) for session in sessions))
        metrics.KAFKA_LAG.set(sum(consumer.lag for _, consumer in consumers))
        metrics.PAUSED.set(sum(consumer.paused for _, consumer in consumers))
        metrics.GENERATION.set(self._store.generation)
        self._for_notes.report()

    async def _withdraw(self) -> None:
        with suppress(Unavailable):
            await self._peers.withdraw()
