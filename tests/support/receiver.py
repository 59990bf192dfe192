"""A receiver of webhooks on a free loopback port, which can be slow, refuse, or be down."""

import asyncio
import json
import time
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

from standardwebhooks import Webhook

from headstart.local.processes import free_port
from tests.support.api import eventually

SECRET = "whsec_" + "c2VjcmV0" * 4


class Received(NamedTuple):
    path: str
    headers: dict
    body: bytes
    status: int
    at: float

    @property
    def alert(self):
        return json.loads(self.body)

    def verify(self, secret=SECRET):
        return Webhook(secret).verify(self.body, self.headers)


class Receiver:
    def __init__(self):
        self.port, self.connections, self.received = free_port(), 0, []
        self.host, self.url = f"127.0.0.1:{self.port}", f"http://127.0.0.1:{self.port}/hooks"
        self.status_of, self.more_headers = lambda alert: 204, ""
        self.replying = asyncio.Event()
        """While this is clear, requests are read and get no reply."""
        self.replying.set()
        self._server, self._handlers = None, set()

    @property
    def taken(self):
        return [each.alert for each in self.received if each.status < 300]

    async def until_taken(self, count):
        await eventually(lambda: len(self.taken) >= count)
        return self.taken

    async def start(self, tls=None):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", self.port, ssl=tls)

    def stop(self):
        """Also breaks the connections that are open."""
        if self._server:
            self._server.close()
        for handler in self._handlers:
            handler.cancel()

    async def _serve(self, reader, writer):
        self.connections += 1
        self._handlers.add(handler := asyncio.current_task())
        with suppress(ConnectionError, asyncio.IncompleteReadError, asyncio.CancelledError):
            while True:
                first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
                headers = {name.lower(): value for name, _, value in (line.partition(": ") for line in lines)}
                body = await reader.readexactly(int(headers.get("content-length", 0)))
                await self.replying.wait()
                status = self.status_of(json.loads(body))
                self.received.append(Received(first.split()[1], headers, body, status, time.monotonic()))
                writer.write(f"HTTP/1.1 {status} -\r\nContent-Length: 0\r\n{self.more_headers}\r\n".encode())
        self._handlers.discard(handler)
        writer.close()


@asynccontextmanager
async def receiving(tls=None):
    await (receiver := Receiver()).start(tls)
    try:
        yield receiver
    finally:
        receiver.stop()
