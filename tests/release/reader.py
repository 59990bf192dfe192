"""Finds a page's commands, and types them into a shell as its reader would."""

import re
import shlex
from pathlib import Path

from headstart.local.processes import free_port

ROOT = Path(__file__).parents[2]
INSTALLING = "make ", "pip ", ". .venv"
NOT_RUN = {
    "docker compose ": "needs Docker",
    "vllm serve ": "needs a GPU",
    "python -m sglang.": "needs a GPU",
}
# What a command that stays up prints once it is ready.
READY = {
    "redis-server": "Ready to accept",
    "local_kafka.py": "Starting Kafka",
    "llama-server": "listening on",
    "receiver.py": "Listening at",
    "headstart connect": "Following",
    "headstart watch": "version",
    "headstart": "ready at",
}


def blocks_in(page):
    """Gives each fenced block's language and text, and the prose since the block before."""
    return re.findall(r"(.*?)^ *```(\w*)\n(.*?)^ *```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def commands_in(page, *, installing=False):
    """A block of Python is one command. A block of TOML or JSON writes the file that the prose last named."""
    commands = []
    for prose, language, text in blocks_in(page):
        if language == "sh":
            commands += text.replace("\\\n", "").splitlines()
        elif language == "python":
            commands.append(f"python -c {shlex.quote(text)}")
        elif language != "text":
            *_, name = re.findall(rf"`(\w+\.{language})`", prose)
            commands.append(f"printf %s {shlex.quote(text)} > {name}")
    return [command for command in commands if command and command.startswith(INSTALLING) == installing]


class Reader:
    def __init__(self, shell, page):
        self.shell = shell
        self.left = [each for each in commands_in(page) if not each.startswith(tuple(NOT_RUN))]
        self.swaps = {port: str(free_port()) for port in ("6379", "8001", "8002", "8080", "9000", "9092")}
        """What to type in place of the page's ports, addresses and models."""
        self.swaps |= {"8000": shell.variables["HEADSTART_PORT"], "0.0.0.0": "127.0.0.1", " infra/": f" {ROOT}/infra/"}
        self.running = {}

    def follow(self, until=None):
        """Types the next commands, and stops before the one that starts with `until`. Gives what they printed."""
        output = ""
        while self.left and not (until and self.left[0].startswith(until)):
            output += self.type(self.left.pop(0))
        assert self.left or not until, f"no command starts with {until}"
        return output

    def type(self, written):
        known = "|".join(map(re.escape, sorted(self.swaps, key=len, reverse=True)))
        command = re.sub(known, lambda found: self.swaps[found[0]], written)
        assert set(re.findall(r"://([^/:]+)", command)) <= {"127.0.0.1", "localhost"}, command
        # These libraries have their hosts built in.
        assert "address" in command or not re.search("ccxt:|alpaca", command), command
        if command.startswith("export "):
            values = self.shell.run(f"{command} && env -0")
            self.shell.variables |= dict(each.split("=", 1) for each in values.split("\0") if each)
            return ""
        if "# stays up" not in command:
            return self.shell.run(command)
        # A page that starts its server again has told the reader to stop the first.
        name = "serve" if command.startswith("headstart serve") else command
        if name in self.running:
            assert self.shell.stop(self.running[name]) == 0
        self.running[name] = self.shell.start(command, next(said for each, said in READY.items() if each in command))
        return ""

    def logs(self):
        return "".join(log.read_text() for log in self.shell.folder.glob("*.log"))
