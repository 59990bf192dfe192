"""Wires up a process: a gateway, a worker, or both."""

import asyncio
import gc
import importlib
import logging
import signal
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, nullcontext

import uvicorn
from starlette.types import ASGIApp

from headstart.infra.repeating import in_background
from headstart.infra.settings import ModelSettings, ServerSettings
from headstart.infra.store.base import Store, WorkerInfo
from headstart.infra.store.embedded import EmbeddedStore
from headstart.infra.store.redis import RedisStore
from headstart.infra.subscriptions import Subscriptions
from headstart.ingest.feeds import Feeds
from headstart.query_gateway.app import Gateway, create_app
from headstart.query_gateway.event_hub import EventHub
from headstart.query_gateway.routing import LocalWorker, Router
from headstart.query_gateway.usage_log import UsageLog
from headstart.schemas.errors import Unavailable

log = logging.getLogger(__name__)

DRAIN_SECONDS = 5
KEEP_ALIVE_SECONDS = 75


def run(settings: ServerSettings, *, gateway: bool) -> None:
    """Serves until SIGINT or SIGTERM."""

    async def serve() -> None:
        if task := asyncio.current_task():
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
        async with running(settings, gateway=gateway) as url:
            # Or every full collection would walk through all that torch has imported, and stall requests.
            gc.freeze()
            log.info("ready at %s", url)
            await asyncio.Event().wait()

    try:
        with asyncio.Runner(loop_factory=uvicorn.Config("", log_config=None).get_loop_factory()) as runner:
            runner.run(serve())
    except (KeyboardInterrupt, asyncio.CancelledError):
        log.info("stopped")


@asynccontextmanager
async def running(settings: ServerSettings, *, gateway: bool) -> AsyncIterator[str]:
    """Yields the process's URL once it is ready. It listens from the start, so health checks pass meanwhile."""
    async with AsyncExitStack() as stack:
        listener = stack.enter_context(_listen(settings.host, settings.port))
        url = _url(settings.host, listener.getsockname()[1])
        store = await RedisStore.open(settings.redis) if settings.redis else EmbeddedStore(settings.data_dir)
        stack.push_async_callback(store.close)
        local = LocalWorker((settings.advertise or url).rstrip("/")) if settings.model else None
        router = Router(store, local)
        stack.push_async_callback(router.close)
        # Entered before the HTTP server, so that requests drain while the worker is still there.
        worker_stack = await stack.enter_async_context(AsyncExitStack())
        public = Gateway(EventHub(store.bus), UsageLog(store.bus)) if gateway else None
        await stack.enter_async_context(_serving(create_app(store, router, local, public), listener))
        if public:
            await stack.enter_async_context(in_background(*public.chores()))
            stack.callback(public.events.close)
        if local and settings.model:
            log.info("listening at %s", url)
            await worker_stack.enter_async_context(_working(settings, settings.model, store, local, router))
        yield url


@asynccontextmanager
async def _working(
    settings: ServerSettings, model_settings: ModelSettings, store: Store, local: LocalWorker, router: Router
) -> AsyncIterator[None]:
    # A gateway never gets here, and so never imports torch. That import takes seconds, so it has a thread.
    await asyncio.to_thread(importlib.import_module, "headstart.worker.worker")
    from headstart.engine.engine import Engine
    from headstart.engine.loading import start_loading
    from headstart.worker.audience import Audience
    from headstart.worker.services import Services
    from headstart.worker.worker import Worker

    model = await asyncio.wrap_future(start_loading(model_settings))
    log.info("the KV pool holds %d cells on %s", model.runner.pool.cells, model.runner.pool.device)
    feeds = Feeds(settings.kafka, Subscriptions(store), router) if settings.kafka else None
    audience = Audience(store.bus, lambda name: feeds.output_of(name) if feeds else None)
    with Engine(model) as engine:
        info = WorkerInfo(address=local.address, kafka=feeds is not None)
        worker = Worker(info, Services(engine, store, audience, settings.data_dir))
        async with feeds.running() if feeds else nullcontext(), worker.running():
            local.worker = worker
            if feeds:
                feeds.consuming.set()
            try:
                yield
            finally:
                # Or a record that is still being consumed could take a session on again.
                local.worker = None


class _HttpServer(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """`run` handles them: uvicorn would end the process before the leases are released."""
        yield


@asynccontextmanager
async def _serving(app: ASGIApp, listener: socket.socket) -> AsyncIterator[None]:
    config = uvicorn.Config(
        app,
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=DRAIN_SECONDS,
    )
    server = _HttpServer(config)
    serving = asyncio.create_task(server.serve([listener]))
    try:
        yield
    finally:
        server.should_exit = True
        await serving


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise Unavailable(f"cannot listen on {host}:{port}: {error.strerror}; pick another --host or --port") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _url(host: str, port: int) -> str:
    if host in ("0.0.0.0", "::"):
        host = socket.gethostname()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
