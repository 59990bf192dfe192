#!/usr/bin/env python3
"""Runs one Apache Kafka broker on loopback, in KRaft mode, for trying headstart and for its tests.

It needs Java 17 or later, and Maven the first time, to fetch Kafka's jars. Stop it with Ctrl-C.
"""

import argparse
import base64
import hashlib
import os
import shutil
import socket
import subprocess
import sys
import uuid
from pathlib import Path

POM = Path(__file__).with_name("kafka-pom.xml")
CACHE = Path(__file__).resolve().parents[2] / ".cache" / "kafka"
COPY_JARS = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies"
JAVA_OPTIONS = ["-Xmx512m", "-XX:TieredStopAtLevel=1", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]


def fetch_jars() -> Path:
    jars = CACHE / f"jars-{hashlib.sha256(POM.read_bytes()).hexdigest()[:8]}"
    if not jars.is_dir():
        print(f"Fetching Apache Kafka into {jars}", file=sys.stderr)
        partial = jars.with_suffix(".partial")
        options = ["-DincludeScope=runtime", f"-DoutputDirectory={partial}"]
        _run([_program("mvn", "maven"), "--quiet", "--batch-mode", "--file", str(POM), COPY_JARS, *options])
        partial.rename(jars)
    return jars


def configure(data_dir: Path, port: int, more: Path | None) -> Path:
    # A closed connection keeps the system from giving the port out again while Kafka starts.
    with socket.create_server(("127.0.0.1", 0)) as spare, socket.create_connection(spare.getsockname()):
        spare.accept()[0].close()
        controller = f"127.0.0.1:{spare.getsockname()[1]}"
    settings = {
        "process.roles": "broker,controller",
        "node.id": 1,
        "listeners": f"PLAINTEXT://127.0.0.1:{port},CONTROLLER://{controller}",
        "advertised.listeners": f"PLAINTEXT://127.0.0.1:{port}",
        "controller.listener.names": "CONTROLLER",
        "controller.quorum.voters": f"1@{controller}",
        "log.dirs": (data_dir / "log").as_posix(),
        "num.partitions": 4,
        "group.initial.rebalance.delay.ms": 0,
        "offsets.topic.num.partitions": 1,
        "offsets.topic.replication.factor": 1,
        "transaction.state.log.num.partitions": 1,
        "transaction.state.log.replication.factor": 1,
        "transaction.state.log.min.isr": 1,
    }
    added = more.read_text().replace("{controller}", controller) if more else ""
    data_dir.mkdir(parents=True, exist_ok=True)
    path = data_dir / "server.properties"
    path.write_text("".join(f"{name}={value}\n" for name, value in settings.items()) + added)
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=9092)
    parser.add_argument("--data-dir", type=Path, default=CACHE / "data", help="where topics are kept")
    parser.add_argument("--config", type=Path, help="more properties, in which {controller} is that address")
    parser.add_argument("--fetch-only", action="store_true", help="fetch the jars and stop")
    arguments = parser.parse_args()
    java = [_program("java", "default-jre-headless"), *JAVA_OPTIONS, "-cp", str(fetch_jars() / "*")]
    if arguments.fetch_only:
        return
    data_dir = arguments.data_dir.resolve()
    properties = str(configure(data_dir, arguments.port, arguments.config))
    if not (data_dir / "log" / "meta.properties").exists():
        cluster = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        _run([*java, "kafka.tools.StorageTool", "format", f"--cluster-id={cluster}", "--config", properties])
    print(f"Starting Kafka at 127.0.0.1:{arguments.port}", file=sys.stderr, flush=True)
    # The broker takes this process's place, so that signals reach it.
    os.execv(java[0], [*java, "kafka.Kafka", properties])


def _program(name: str, package: str) -> str:
    return shutil.which(name) or sys.exit(f"{name} is not installed; on Debian: apt-get install {package}")


def _run(command: list[str]) -> None:
    if subprocess.run(command, stdout=sys.stderr).returncode:
        sys.exit(f"{Path(command[0]).name} failed; its output is above")


if __name__ == "__main__":
    main()
