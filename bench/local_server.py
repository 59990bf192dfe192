"""Runs headstart's own commands as child processes, so that what is timed shares no interpreter with the timer."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx2

from headstart.infra.settings import DEFAULT_HOST, ModelSettings
from headstart.schemas.errors import Unavailable

POLL_SECONDS = 0.2
STOP_SECONDS = 20


@dataclass(frozen=True)
class LocalServer:
    url: str
    process: subprocess.Popen[bytes]
    log: Path


def free_port() -> int:
    with socket.create_server((DEFAULT_HOST, 0)) as probe:
        return int(probe.getsockname()[1])


def model_flags(settings: ModelSettings) -> list[str]:
    flags = {"--model": settings.model, "--quantize": settings.quantize, "--pool-mb": settings.pool_mb}
    return [f"{flag}={value}" for flag, value in flags.items() if value is not None] + ["--general"] * settings.general


def command(*arguments: object) -> list[str]:
    return [sys.executable, "-m", "headstart", *map(str, arguments)]


def environment() -> dict[str, str]:
    """Without the user's settings, which could point a scratch server at their live Redis."""
    return {name: value for name, value in os.environ.items() if not name.startswith("HEADSTART_")}


@contextmanager
def local_server(arguments: Sequence[object], port: int | None = None) -> Iterator[LocalServer]:
    """`arguments` start with `serve`, `worker` or `gateway`. Yields once the server is ready."""
    port = port or free_port()
    with tempfile.NamedTemporaryFile("ab", suffix=".log") as log:
        process = subprocess.Popen(command(*arguments, "--port", port), stdout=log, stderr=log, env=environment())
        server = LocalServer(f"http://{DEFAULT_HOST}:{port}", process, Path(log.name))
        try:
            # Its own word first, because another server may hold the port.
            while b"ready at" not in server.log.read_bytes() or not _ready(server.url):
                if process.poll() is not None:
                    raise Unavailable(f"the server did not start:\n{server.log.read_text().strip()}")
                time.sleep(POLL_SECONDS)
            yield server
        finally:
            process.terminate()
            try:
                process.wait(STOP_SECONDS)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()


def _ready(url: str) -> bool:
    with suppress(httpx2.TransportError):
        return httpx2.get(f"{url}/readyz", trust_env=False).is_success
    return False
