"""Runs every command of the README and of the walk-through, on the real model and real prices."""

import asyncio
import re
import shlex
import sys
import time
from contextlib import suppress
from pathlib import Path

import arch.data.sp500
import pytest
from aiokafka.errors import KafkaError

from headstart.client import Client
from headstart.local.processes import free_port
from tests.support.api import eventually
from tests.support.servers import kafka_admin

ROOT = Path(__file__).parents[2]
INSTALLING = "make ", "pip ", ". .venv"
READY = {"redis-server": "Ready to accept", "python3": "Starting Kafka", "headstart": "ready at"}
pytestmark = pytest.mark.timeout(3600)


def commands_in(page, *, installing):
    """A block of Python is one command, and so is a block of TOML, which writes the file named in its first line."""
    commands = []
    for kind, text in re.findall(r"```(sh|python|toml)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL):
        if kind == "sh":
            commands += text.splitlines()
        elif kind == "python":
            commands.append(f"python -c {shlex.quote(text)}")
        else:
            commands.append(f"printf %s {shlex.quote(text)} > {text.split()[1]}")
    return [command for command in commands if command and command.startswith(INSTALLING) == installing]


def wait_for_broker(address):
    """It says nothing once it is ready."""

    async def is_listed():
        with suppress(KafkaError):
            async with kafka_admin(address) as admin:
                return (await admin.describe_cluster())["brokers"]
        await asyncio.sleep(0.5)
        return None

    asyncio.run(eventually(is_listed))


@pytest.mark.parametrize(
    ("page", "expected"),
    [
        ("README.md", ["SPY: 5031 accepted", "\ndown\n", "\nno\n"]),
        ("docs/walkthrough.md", ["Certified on", "\ndown\n", "down fast 0.05"]),
    ],
)
def test_every_command_runs(shell, page, expected):
    shell.use(Path(sys.executable).parent, shell.folder / "data")
    arch.data.sp500.load().to_csv(shell.folder / "SPY.csv")
    ports, output = {"6379": str(free_port()), "9092": str(free_port())}, ""
    for written in commands_in(page, installing=False):
        command = re.sub("6379|9092", lambda port: ports[port[0]], written).replace("infra/", f"{ROOT}/infra/")
        if "# stays up" in command:
            shell.start(command, READY[command.split()[0]])
            if "kafka.py" in command:
                wait_for_broker(f"127.0.0.1:{ports['9092']}")
        else:
            output += shell.run(command)
        if command.startswith("headstart replay"):
            # A reader is slower than the subscription.
            with Client(shell.url) as client:
                while [session.records for session in client.sessions()] != [5031]:
                    time.sleep(0.2)
                client.wait_until_ready("SPY", client.session("SPY").version)
    assert all(part in output for part in expected), output
