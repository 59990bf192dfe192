"""Real Redis and Kafka servers on free loopback ports."""

import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from headstart.bench.local_server import free_port, local_redis

LOCAL_KAFKA = Path(__file__).parents[2] / "infra" / "deploy" / "local_kafka.py"


def require(program, package):
    if not shutil.which(program):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(
            f"{program} is not installed; on Debian: apt-get install {package}"
        )


@contextmanager
def _listening(command, port, log):
    with log.open("ab") as output:
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + 300
        while not _accepts(port):
            assert process.poll() is None, log.read_text()
            assert time.monotonic() < deadline, log.read_text()
            time.sleep(0.05)
        yield process
    finally:
        process.kill()
        process.wait()


def _accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def redis_server(folder):
    require("redis-server", "redis-server")
    return local_redis(folder)


@contextmanager
def kafka_broker(folder, port=None, config=None):
    require("java", "default-jre-headless")
    require("mvn", "maven")
    port = port or free_port()
    with _listening(
        [sys.executable, LOCAL_KAFKA, "--port", port, "--data-dir", folder, *(["--config", config] if config else [])],
        port,
        folder / "kafka.log",
    ):
        yield f"127.0.0.1:{port}"
