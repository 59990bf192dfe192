"""Runs every command of the README and the tutorial, and the guides' way to Kafka and Redis, on the real model."""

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
READY = {
    "redis-server": "Ready to accept",
    "local_kafka.py": "Starting Kafka",
    "receiver.py": "Listening at",
    "headstart": "ready at",
}
pytestmark = pytest.mark.timeout(3600)


def commands_in(page, heading="", *, installing=False):
    """A block of Python is one command, and so is a block of TOML, which writes the file named in its first line."""
    commands, prose = [], (ROOT / page).read_text()
    if heading:
        prose = prose.split(f"# {heading}\n")[1].partition("\n## ")[0]
    for kind, text in re.findall(r"```(sh|python|toml)\n(.*?)```", prose, re.DOTALL):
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


class Reader:
    """Types a page's commands into a shell, with free ports in place of the page's."""

    def __init__(self, shell):
        self.shell, self.servers = shell, {}
        self.ports = {port: str(free_port()) for port in ("6379", "9000", "9092")}
        shell.use(Path(sys.executable).parent, shell.folder / "data")
        shutil.copytree(ROOT / "examples", shell.folder / "examples")
        config = shell.folder / "examples" / "desk" / "headstart.toml"
        config.write_text(config.read_text().replace("9000", self.ports["9000"]))
        arch.data.sp500.load().to_csv(shell.folder / "SPY.csv")

    def type(self, written):
        command = re.sub("|".join(self.ports), lambda port: self.ports[port[0]], written)
        command = re.sub(" (infra|headstart)/", rf" {ROOT}/\1/", command)
        if command.startswith("export "):
            self.shell.variables |= dict(each.split("=") for each in command.split()[1:])
        if "# stays up" not in command:
            return self.shell.run(command)
        program = next(name for name in READY if name in command)
        self.servers[program] = self.shell.start(command, READY[program])
        if program == "local_kafka.py":
            wait_for_broker(f"127.0.0.1:{self.ports['9092']}")
        return ""

    def follow(self, page, heading=""):
        output = ""
        for command in commands_in(page, heading):
            output += self.type(command)
            if command.startswith("headstart replay SPY.csv"):
                self.wait_for_spy()
            if "client.push" in command:
                self.webhooks(1)
        return output

    def wait_for_spy(self):
        """A person is slower than the subscription."""
        with Client(self.shell.url) as client:
            while [session.records for session in client.sessions()] != [5031]:
                time.sleep(0.2)
            client.wait_until_ready("SPY", client.session("SPY").version)

    def webhooks(self, count):
        """Waits until the receiver has printed so many."""
        while True:
            printed = "".join(log.read_text() for log in self.shell.folder.glob("*.log"))
            if len(found := re.findall(r"^Verified: (\{.*?^\})", printed, re.DOTALL | re.MULTILINE)) >= count:
                return [json.loads(each) for each in found]
            time.sleep(0.2)


def test_the_readmes_commands(shell):
    output = (reader := Reader(shell)).follow("README.md")
    answer = json.loads(reader.type("headstart ask SPY --json"))
    assert (answer["path"], answer["basis"], answer["risk_bound"]) == ("fast", "certified", 0.05)
    assert all(part in output for part in ("SPY: 5031 accepted", "\ndown\n", "\nno\n")), output


def test_the_tutorial_ends_in_a_webhook_and_its_config_does_the_same_from_kafka(shell):
    reader = Reader(shell)
    output = reader.follow("docs/tutorial.md")
    (alert,) = reader.webhooks(1)
    assert (alert["symbol"], alert["basis"], round(alert["inputs"]["roc(close, 5)"])) == ("ORBIT", "unverified", -3)
    assert re.search(r"\nACME .*\nZENITH .*\n.*\nnews .* bad +unverified", output, re.DOTALL), output
    assert "Nothing is certified yet" in output
    (firing,) = (shell.folder / "backtest" / "alerts.csv").read_text().splitlines()[1:]
    assert firing.startswith("bad-drop,ACME,2024-03-01T14:37:00Z")

    reader.type("for each in ACME ORBIT ZENITH; do headstart delete $each; done; headstart alert remove bad-drop")
    shell.stop(reader.servers["headstart"])
    shell.variables["HEADSTART_SECRET"], kafka = (shell.folder / "webhook.secret").read_text().strip(), "127.0.0.1:9092"
    reader.type("python3 infra/deploy/local_kafka.py --port 9092 --data-dir kafka-data  # stays up")
    flags = "--config examples/desk/headstart.toml --allow-webhook 127.0.0.1:9000"
    reader.type(f"headstart serve --kafka {kafka} {flags}  # stays up")
    reader.type(f"headstart replay examples/desk/news.csv --kafka {kafka} --topic news")
    with Client(shell.url) as client:
        while len(client.sessions()) < 3:
            time.sleep(0.2)
    reader.type(f"headstart replay examples/desk/bars.csv --kafka {kafka} --topic bars")
    _, alert = reader.webhooks(2)
    assert (alert["symbol"], alert["time"], alert["basis"]) == ("ACME", "2024-03-01T14:37:00Z", "unverified")


def test_the_guides_lead_to_a_calibrated_question_on_kafka_and_redis(shell):
    reader = Reader(shell)
    assert re.search(r"\n(up|down)\n", reader.follow("docs/guides/kafka.md", "Read a Kafka topic"))
    shell.stop(reader.servers["headstart"])
    reader.follow("docs/guides/kafka.md", "Give every symbol the same questions")
    assert "Calibration: " in reader.follow("docs/guides/calibrate.md", "Calibrate a standing query")
    reader.follow("docs/guides/deploy.md", "Run on Redis and Kafka")
    reader.wait_for_spy()
    answer = json.loads(reader.type("headstart standing list SPY --json"))["answer"]
    assert (answer["as_of"], answer["basis"]) == ("2018-12-31T00:00:00Z", "unverified")
    assert "was calibrated without a certificate" in answer["reason"]
