"""uvicorn on a socket of ours."""

import asyncio
import socket
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import ClassVar

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from headstart.query_gateway.http.fair_limit import FairLimit
from headstart.schemas.errors import Unavailable

DRAIN_SECONDS = 15
KEEP_ALIVE_SECONDS = 75
MAX_HEAD_BYTES = 2**20
HEAD_SECONDS = 15
UNREAD_SECONDS = 300
MAX_KEPT_OPEN = 16_384
# A request's scope has its connection under this key.
CONNECTION = "headstart.connection"


class _BoundedProtocol(HttpToolsProtocol):
    """Bounds a request's headers in size and in time. uvicorn's own does not, even before a key is shown."""

    kept_open: ClassVar[FairLimit]
    _outside_body = 0
    _tenant: str | None = None
    _deadline: asyncio.TimerHandle | None = None

    def count_for(self, tenant: str) -> None:
        """Counts the connection against a tenant. Past that one's share, it is closed after the reply."""
        if self._tenant is not None or self.transport.is_closing():
            return
        if self.kept_open.allows(tenant):
            self._tenant = tenant
            self.kept_open.take(tenant)
        else:
            self.cycle.keep_alive = False

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_deadline()

    def connection_lost(self, exc: Exception | None) -> None:
        self._end_deadline()
        if self._tenant is not None:
            self.kept_open.give_back(self._tenant)
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._outside_body += len(data)
        super().data_received(data)
        if self._outside_body > MAX_HEAD_BYTES:
            self.send_400_response("A request's headers can be at most 1 MiB.")
        elif self.cycle is None or self.cycle.response_complete:
            # These bytes were part of a request's headers, or of a body that was refused already.
            self._start_deadline()

    def on_headers_complete(self) -> None:
        self._end_deadline()
        self.scope[CONNECTION] = self  # type: ignore[literal-required]
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._outside_body -= len(body)
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._outside_body = 0
        super().on_message_complete()

    def _start_deadline(self) -> None:
        self._deadline = self._deadline or self.loop.call_later(HEAD_SECONDS, self.transport.close)

    def _end_deadline(self) -> None:
        if self._deadline:
            self._deadline.cancel()
            self._deadline = None


class _HttpServer(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Leaves signals to the process. uvicorn would end that before the leases are released."""
        yield


@asynccontextmanager
async def serving(app: ASGIApp, listener: socket.socket) -> AsyncIterator[None]:
    class Protocol(_BoundedProtocol):
        kept_open = FairLimit(MAX_KEPT_OPEN)

    config = uvicorn.Config(
        app,
        http=Protocol,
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


def listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise Unavailable(f"cannot listen on {host}:{port}: {error.strerror}; pick another --host or --port") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if sys.platform == "linux":
        # A client that stops reading would otherwise keep its place, and its reply in memory, for ever.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, round(UNREAD_SECONDS * 1000))
    return listener


def url_of(host: str, port: int) -> str:
    if host in ("0.0.0.0", "::"):
        host = socket.gethostname()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
