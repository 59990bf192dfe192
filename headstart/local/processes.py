"""Runs servers as child processes, so that what is timed shares no interpreter with the timer."""

import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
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
    """For a minute, a closed connection keeps the system from giving the port out again. A server can still bind it."""
    with socket.create_server((DEFAULT_HOST, 0)) as probe, socket.create_connection(probe.getsockname()):
        probe.accept()[0].close()
        return int(probe.getsockname()[1])


def model_flags(settings: ModelSettings) -> list[str]:
    flags = {"--model": settings.model, "--quantize": settings.quantize, "--pool-mb": settings.pool_mb}
    flags["--precision"] = settings.precision
    return [f"{flag}={value}" for flag, value in flags.items() if value is not None] + ["--general"] * settings.general


def command(*arguments: object) -> list[str]:
    return [sys.executable, "-m", "headstart", *map(str, arguments)]


def environment() -> dict[str, str]:
    """Gives the environment without the user's settings, which could point a scratch server at their live Redis."""
    return {name: value for name, value in os.environ.items() if not name.startswith("HEADSTART_")}


@contextmanager
def local_server(
    arguments: Sequence[object], port: int | None = None, ready_path: str = "/readyz"
) -> Iterator[LocalServer]:
    """`arguments` start with `serve`, `worker` or `gateway`. Yields once the server is ready."""
    port = port or free_port()
    url = f"http://{DEFAULT_HOST}:{port}"
    shown: set[str] = set()

    def ready(log: Path) -> bool:
        said = log.read_text(errors="replace")
        # Nobody sees its log, so a download's progress is passed on.
        for bar in (bar for bar in re.findall(r"downloading .*\|.*\]", said) if bar not in shown):
            shown.add(bar)
            print(bar, end="\r" if sys.stderr.isatty() and "100%" not in bar else "\n", file=sys.stderr, flush=True)
        # Its own word first, because another server may hold the port.
        return "ready at" in said and _answers(url + ready_path)

    with _running(command(*arguments, "--port", port), ready) as (process, log):
        yield LocalServer(url, process, log)


@contextmanager
def local_redis(folder: Path, *more: object) -> Iterator[str]:
    """Runs a Redis with the settings under which it loses no write."""
    if not shutil.which("redis-server"):
        raise Unavailable("this starts a Redis of its own: install redis-server")
    port = free_port()
    durable = ["--appendonly", "yes", "--appendfsync", "always", "--save", "", "--dir", folder]
    with listening(["redis-server", "--bind", DEFAULT_HOST, "--port", port, *durable, *more], port):
        yield f"redis://{DEFAULT_HOST}:{port}"


def listening(arguments: Sequence[object], port: int, *, gently: bool = True) -> AbstractContextManager[object]:
    """Runs any program, and yields once it accepts connections."""

    def accepts(_log: Path) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex((DEFAULT_HOST, port)) == 0

    return _running(list(map(str, arguments)), accepts, STOP_SECONDS if gently else 0)


def answering(arguments: Sequence[object], url: str) -> AbstractContextManager[object]:
    """Runs any program, and yields once a GET of `url` succeeds."""
    return _running(list(map(str, arguments)), lambda _: _answers(url))


@contextmanager
def _running(
    arguments: list[str], ready: Callable[[Path], bool], stop_seconds: float = STOP_SECONDS
) -> Iterator[tuple[subprocess.Popen[bytes], Path]]:
    with tempfile.NamedTemporaryFile("ab", suffix=".log") as output:
        process, log = subprocess.Popen(arguments, stdout=output, stderr=output, env=environment()), Path(output.name)
        try:
            while not ready(log):
                if process.poll() is not None:
                    raise Unavailable(f"the server did not start:\n{log.read_text().strip()}")
                time.sleep(POLL_SECONDS)
            yield process, log
        finally:
            if stop_seconds:
                process.terminate()
                with suppress(subprocess.TimeoutExpired):
                    process.wait(stop_seconds)
            process.kill()
            process.wait()


def _answers(url: str) -> bool:
    with suppress(httpx2.TransportError):
        return httpx2.get(url, trust_env=False).is_success
    return False
