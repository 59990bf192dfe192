"""Runs every command of the README and of the walk-throughs, on the real model and real prices."""

import asyncio
import json
import re
import shlex
import shutil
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
            commands += text.replace("\\\n", "").splitlines()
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
        ("docs/tutorial.md", ["Certified on", "\ndown\n", "down fast 0.05"]),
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


def test_the_desk_gets_its_webhook(shell):
    shell.use(Path(sys.executable).parent, shell.folder / "data")
    shutil.copytree(ROOT / "examples", shell.folder / "examples")
    ports, output = {"9000": str(free_port()), "9092": str(free_port())}, ""

    def received():
        return "".join(log.read_text() for log in shell.folder.glob("*.log")).partition("Verified:")[2]

    for written in commands_in("docs/tutorial.md", installing=False):
        command = re.sub("9000|9092", lambda port: ports[port[0]], written)
        command = re.sub(" (infra|headstart)/", rf" {ROOT}/\1/", command)
        if "# stays up" in command:
            shell.start(command, "Listening at" if "receiver.py" in command else READY[command.split()[0]])
            if "kafka.py" in command:
                wait_for_broker(f"127.0.0.1:{ports['9092']}")
        else:
            output += shell.run(command)
        if command.endswith("--topic news"):
            # A reader is slower than the subscription.
            with Client(shell.url) as client:
                while len(client.sessions()) < 3:
                    time.sleep(0.2)
        while command.endswith("--topic bars") and "}\n}" not in received():
            time.sleep(0.2)
    alert, _ = json.JSONDecoder().raw_decode(received().strip())
    assert (alert["symbol"], alert["time"], alert["basis"]) == ("ACME", "2024-03-01T14:37:00Z", "certified")
    assert "Verified:" not in received()
    (firing,) = (shell.folder / "backtest" / "alerts.csv").read_text().splitlines()[1:]
    assert firing.startswith("bad-drop,ACME,2024-03-01T14:37:00Z")
    assert "ZENITH" in output
