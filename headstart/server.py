"""Wires up a process: a gateway, a worker, or both."""

import asyncio
import gc
import importlib
import logging
import os
import signal
import threading
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import TYPE_CHECKING

import prometheus_client
import uvicorn

from headstart.cluster.router import Router
from headstart.cluster.workers import LocalWorker, Workers
from headstart.infra.process import logs
from headstart.infra.process.garbage import short_collections
from headstart.infra.process.gpu import GpuMetrics
from headstart.infra.process.limits import allow_many_connections
from headstart.infra.settings import ModelSettings, ServerSettings
from headstart.infra.store.base import Store
from headstart.infra.store.embedded import EmbeddedStore
from headstart.infra.store.redis.sentinel import passwords
from headstart.infra.store.redis.store import RedisStore
from headstart.infra.tasks.background import in_background, repeat
from headstart.ingest.connectors.kinds import secrets_of
from headstart.query_gateway.app import Application
from headstart.query_gateway.http.access import AccessControl, keys_of
from headstart.query_gateway.http.server import listen, serving, url_of
from headstart.schemas.config import Config
from headstart.schemas.errors import StoreFull
from headstart.schemas.profile import Profile
from headstart.sessions.expressions.vocabulary import ta_lib
from headstart.sessions.prompt.layout import Layout

if TYPE_CHECKING:
    from headstart.host import Host

log = logging.getLogger(__name__)

SHORTEST_HIDDEN = 6


def run(settings: ServerSettings, *, gateway: bool, log_format: logs.LogFormat = "text") -> None:
    """Serves until SIGINT or SIGTERM."""
    logs.configure(log_format, _secrets(settings))
    allow_many_connections()
    prometheus_client.REGISTRY.register(GpuMetrics())
    # Otherwise the first expression would hold up the event loop with its import.
    ta_lib()

    async def serve() -> None:
        cancel_at_sigterm()
        async with running(settings, gateway=gateway) as url:
            # Otherwise every full collection would walk through all that torch has imported, and stall requests.
            gc.freeze()
            log.info("ready at %s", url)
            await asyncio.Event().wait()

    try:
        loop_factory = uvicorn.Config("", log_config=None).get_loop_factory()
        with short_collections(), asyncio.Runner(loop_factory=loop_factory) as runner:
            runner.run(serve())
    except (KeyboardInterrupt, asyncio.CancelledError):
        log.info("stopped")
        # Torch can abort the process if the interpreter shuts down while a model is loading. All else is closed.
        if any(thread.name == "loading" for thread in threading.enumerate()):
            logging.shutdown()
            os._exit(0)


def cancel_at_sigterm() -> None:
    """Has SIGTERM stop the server as Ctrl-C does. Loops on Windows take no signal handlers."""
    if task := asyncio.current_task():
        with suppress(NotImplementedError):
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)


@asynccontextmanager
async def running(settings: ServerSettings, *, gateway: bool) -> AsyncIterator[str]:
    """Yields the process's URL once it is ready. It listens from the start, so health checks pass meanwhile."""
    access = AccessControl(settings)
    config = settings.config or Config()
    async with AsyncExitStack() as stack:
        listener = stack.enter_context(listen(settings.host, settings.port))
        url = url_of(settings.host, listener.getsockname()[1])
        store = await _open_store(settings)
        stack.push_async_callback(store.close)
        workers = Workers(store, LocalWorker((settings.advertise or url).rstrip("/")) if settings.model else None)
        stack.push_async_callback(workers.close)
        # Entered before the HTTP server, so that requests drain while the worker is still there.
        worker_stack = await stack.enter_async_context(AsyncExitStack())
        application = Application(workers, access, config, settings.data_dir, gateway=gateway)
        await stack.enter_async_context(serving(application.middleware, listener))
        await stack.enter_async_context(in_background(*application.tasks()))
        stack.callback(application.end_event_streams)
        if workers.local and settings.model:
            log.info("listening at %s", url)
            host = await worker_stack.enter_async_context(_working(settings, settings.model, workers, workers.local))
            stack.push_async_callback(host.hand_over)
        yield url


async def _open_store(settings: ServerSettings) -> Store:
    if not settings.redis:
        return EmbeddedStore(settings.data_dir)
    store = await RedisStore.open(settings.redis)
    for warning in await store.connection.warnings():
        log.warning("%s", warning)
    return store


@asynccontextmanager
async def _working(
    settings: ServerSettings, model_settings: ModelSettings, workers: Workers, local: LocalWorker
) -> AsyncIterator["Host"]:
    # A gateway never gets here, and so never imports torch. That import takes seconds, so it has a thread.
    await asyncio.to_thread(importlib.import_module, "headstart.host")
    from headstart.apply_config import ConfigApplier
    from headstart.engine.start import engine_for, start_loading
    from headstart.host import Host
    from headstart.ingest.connectors.declared import connectors_of, run_declared
    from headstart.worker.fit import cells_of_symbol

    config = settings.config or Config()
    connectors = await asyncio.to_thread(connectors_of, config)
    model = await asyncio.wrap_future(start_loading(model_settings))
    pool = model.runner.pool
    symbol = cells_of_symbol(Layout(model.tokenizer, Profile()))
    fitting = "the KV pool holds up to %d MB on %s: about %d symbols with the default profile"
    if pool.cells:
        log.info(fitting, pool.size >> 20, pool.device, pool.cells // symbol)
    applier = ConfigApplier(config, workers, settings.allow_webhook, settings.allow_notify)
    with engine_for(model, serving=True) as engine:
        async with Host(engine, workers, local, settings).running() as host:
            # A worker is needed to empty a full store.
            with suppress(StoreFull):
                await applier.apply()
            sources = (
                run_declared(config, name, connector, Router(workers, config.sources[name].tenant), local.address)
                for name, connector in connectors.items()
            )
            async with in_background(repeat("applying the config", applier.apply, 1), *sources):
                yield host


def _secrets(settings: ServerSettings) -> list[str]:
    secrets: list[str | None] = [entry.key for entry in keys_of(settings)]
    if settings.kafka:
        secrets += [settings.kafka.password, settings.kafka.schema_registry_password]
    secrets.append(settings.model.engine_key if settings.model else None)
    secrets += passwords(settings.redis or "")
    for source in settings.config.sources.values() if settings.config and settings.model else ():
        secrets += secrets_of(source)
    # A very short secret would hide ordinary words, and so give itself away.
    return [secret for secret in secrets if secret and len(secret) >= SHORTEST_HIDDEN]
