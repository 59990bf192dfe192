"""Times requests over HTTP, with a client light enough not to drown a reply that takes 0.1 ms."""

import socket
import ssl
import time
from collections import defaultdict
from dataclasses import dataclass
from http import HTTPStatus
from urllib.parse import urlsplit

import numpy as np
from httptools import HttpResponseParser

from headstart.client.transport import path_of
from headstart.schemas.answers import Answer
from headstart.schemas.errors import ErrorReply, HeadstartError, Unavailable
from headstart.schemas.queries import Query


@dataclass(frozen=True)
class Latency:
    samples: int
    p50_ms: float
    p99_ms: float


class Samples:
    def __init__(self) -> None:
        self._milliseconds: dict[str, list[float]] = defaultdict(list)

    def record(self, name: str, milliseconds: float) -> None:
        self._milliseconds[name].append(milliseconds)

    def latencies(self) -> dict[str, Latency]:
        return {
            name: Latency(len(samples), *map(float, np.percentile(samples, [50, 99])))
            for name, samples in self._milliseconds.items()
        }


def milliseconds_since(started: float) -> float:
    return (time.perf_counter() - started) * 1000


class _Reply:
    def __init__(self) -> None:
        self.body, self.complete = b"", False

    def on_body(self, part: bytes) -> None:
        self.body += part

    def on_message_complete(self) -> None:
        self.complete = True


class Stopwatch(Samples):
    """Keeps one connection open."""

    def __init__(self, url: str, api_key: str | None = None) -> None:
        super().__init__()
        self._authorization = f"Authorization: Bearer {api_key}\r\n" if api_key else ""
        self._url, self._address = url, urlsplit(url)
        self._socket: socket.socket | None = None

    def ask(self, session_id: str, query: Query) -> tuple[Answer, float]:
        body = query.model_dump_json(exclude_defaults=True).encode()
        status, content, milliseconds = self.post(path_of("sessions", session_id, "query"), body)
        if status != HTTPStatus.OK:
            raise HeadstartError.from_reply(ErrorReply.model_validate_json(content))
        return Answer.model_validate_json(content), milliseconds

    def post(self, path: str, body: bytes) -> tuple[int, bytes, float]:
        """The status, the content, and the milliseconds from sending the request to having read the reply."""
        head = f"POST {self._address.path.rstrip('/')}{path} HTTP/1.1\r\nHost: {self._address.netloc}\r\n"
        head += f"{self._authorization}Content-Type: application/json\r\n"
        request = f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body
        try:
            try:
                return self._exchange(request)
            except ConnectionError:
                self.close()  # the server may have ended a connection that was idle
                return self._exchange(request)
        except OSError as error:
            raise Unavailable(f"cannot reach a server at {self._url}: {error}") from None

    def close(self) -> None:
        if self._socket:
            self._socket.close()
        self._socket = None

    def _exchange(self, request: bytes) -> tuple[int, bytes, float]:
        connection = self._socket = self._socket or self._connect()
        parser = HttpResponseParser(reply := _Reply())
        started = time.perf_counter()
        connection.sendall(request)
        while not reply.complete:
            if not (received := connection.recv(2**16)):
                raise ConnectionResetError("it closed the connection")
            parser.feed_data(received)
        return parser.get_status_code(), reply.body, milliseconds_since(started)

    def _connect(self) -> socket.socket:
        secure, host = self._address.scheme == "https", self._address.hostname
        connection = socket.create_connection((host, self._address.port or (443 if secure else 80)))
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return ssl.create_default_context().wrap_socket(connection, server_hostname=host) if secure else connection
