"""Runs every command of the README, the tutorial and the guides. test_package.py runs those that install.

The README and the tutorial use the real model for bars, and the guides a tiny one. Outside services are stand-ins.
"""

import asyncio
import csv
import json
import random
import re
import shlex
import shutil
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, suppress
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import arch.data.nasdaq
import arch.data.sp500
import mcp
import pytest
import torch
from aiokafka.errors import KafkaError
from safetensors.torch import load_file, save_file

from headstart.client import Client
from tests.release.conftest import Shell
from tests.release.reader import NOT_RUN, ROOT, Reader, blocks_in, commands_in
from tests.support import markets, services
from tests.support.api import eventually
from tests.support.llama_cpp import need_llama_cpp, write_gguf
from tests.support.models import REAL_MODEL, save_tiny_model, tiny_tokenizer
from tests.support.news import WIRE
from tests.support.servers import kafka_admin, require

pytestmark = pytest.mark.timeout(1200)
PAGES = ["README.md", "docs/tutorial.md", *(f"docs/guides/{each.name}" for each in ROOT.glob("docs/guides/*.md"))]
FOLLOWED = set()
DAYS, ALL_DAYS = 500, 5031
LARGE_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
EVENTS = {
    "good": ("soars on record demand", "rallies after a strong upgrade", "jumps to a new high"),
    "bad": ("plunges after a hack", "slumps as buyers flee", "crashes on a fraud probe"),
    "neutral": ("is on the agenda of a meeting", "is the topic of a panel", "is listed in a calendar"),
}
# A tiny model of these sizes can learn one word, and no more.
LEARNER = {"num_hidden_layers": 4, "initializer_range": 0.05}
WORDS = {"good": ("rising rising rising",), "bad": ("falling falling falling",), "neutral": ("flat flat flat",)}


def follows(page):
    FOLLOWED.add(page)
    return pytest.mark.parametrize("page", [page], ids=[""])


def until(condition):
    """A person is slower than a feed. The test's timeout ends the wait."""
    while not (found := condition()):
        time.sleep(0.2)
    return found


def records_in(reader, session):
    with Client(reader.shell.url) as client:
        return sum(each.records for each in client.sessions() if each.id == session)


def stories(count, endings, seed=0):
    """Gives invented headlines, whose ending decides their label."""
    draws = random.Random(seed)
    texts = set()
    while len(texts) < count:
        texts.add(f"Bitcoin {' '.join(draws.sample(WIRE, 3))} {draws.choice(draws.choice([*endings.values()]))}")
    return draws.sample(sorted(texts), count)


def label_of(text, endings):
    """The tutorial's own headline has none of the endings, and is bad."""
    return next((label for label, its_own in endings.items() if text.endswith(its_own)), "bad")


def write_csv(reader, name, header, rows):
    with (reader.shell.folder / name).open("w", newline="") as file:
        csv.writer(file).writerows([header.split(","), *rows])


def write_archive(reader, symbol, texts):
    start = datetime.now(UTC) - timedelta(days=10)
    rows = [((start + timedelta(minutes=5 * number)).isoformat(), symbol, text) for number, text in enumerate(texts)]
    write_csv(reader, "archive.csv", "time,symbol,headline", rows)


def write_prices(shell, days):
    arch.data.sp500.load().tail(days).to_csv(shell.folder / "SPY.csv")
    arch.data.nasdaq.load().tail(days).to_csv(shell.folder / "QQQ.csv")


def prepare(shell, model):
    shell.use(Path(sys.executable).parent, shell.folder / "data")
    shell.variables |= {"HEADSTART_MODEL": model, "HEADSTART_POOL_MB": "64"}
    shutil.copytree(ROOT / "examples", shell.folder / "examples")
    write_prices(shell, DAYS)


class WallClock:
    seconds = property(lambda _: time.time())


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("model"), **LEARNER)


@pytest.fixture
def reader(shell, page, model, request):
    prepare(shell, model)
    failed = request.session.testsfailed
    yield (reader := Reader(shell, page))
    assert reader.left == [] or request.session.testsfailed > failed
    assert [name for name, process in reader.running.items() if process.poll() is not None] == [], reader.logs()


@pytest.fixture(scope="module")
def server(tmp_path_factory, model):
    with ExitStack() as stack:
        prepare(shell := Shell(tmp_path_factory.mktemp("server"), stack), model)
        shell.start("headstart serve", "ready at")
        shell.run("headstart replay SPY.csv QQQ.csv")
        yield shell


@pytest.fixture
def visitor(reader, server):
    """The reader of a page that begins with a running server. Such pages share one."""
    reader.shell.variables["HEADSTART_URL"] = server.url
    reader.swaps["8000"] = server.variables["HEADSTART_PORT"]
    return reader


@pytest.fixture
def site():
    with ExitStack() as stack:
        yield lambda kind: stack.enter_context(kind(WallClock()).running())


@pytest.fixture
def phone(reader, monkeypatch):
    """The messages that ntfy has been sent."""
    with services.mocked(monkeypatch) as mocks:
        host = mocks.hosts[0]
        reader.swaps["ntfy://"] = f"ntfy://{host}/"
        reader.swaps["--allow-notify ntfy"] = f"--allow-notify ntfy --allow-webhook {host}"
        yield mocks.read["ntfy"]


@follows("README.md")
def test_readme(reader):
    write_prices(reader.shell, ALL_DAYS)
    del reader.shell.variables["HEADSTART_MODEL"], reader.shell.variables["HEADSTART_POOL_MB"]
    output = reader.follow()
    answer = json.loads(reader.type("headstart ask SPY --json"))
    assert (answer["path"], answer["basis"], answer["risk_bound"]) == ("fast", "certified", 0.05)
    assert all(part in output for part in ("SPY: 5031 accepted", "\ndown\n", "\nno\n")), output


def label_until_certified(reader):
    """Answers the next command's prompts."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    output = ""
    with subprocess.Popen(shlex.split(reader.left.pop(0)), env=reader.shell.variables, **pipes) as labelling:
        for line in labelling.stdout:
            output += line
            if re.match(r"\S+  \d{4}-", line):
                print(
                    "." if "Certified" in output else label_of(line.strip(), EVENTS), file=labelling.stdin, flush=True
                )
    assert labelling.returncode == 0, output
    return output


@follows("docs/tutorial.md")
def test_tutorial(reader, site, phone):
    """The model for bars reads the news too. test_package.py runs the default model for news."""
    reader.shell.variables |= {"HEADSTART_MODEL": REAL_MODEL, "HEADSTART_POOL_MB": "512"}
    exchange = site(markets.Coinbase)
    exchange.symbols = "BTC/USD", "ETH/USD"
    feed = site(markets.Feed)
    texts = stories(1200, EVENTS)
    feed.publish(texts.pop(), age=60)
    write_archive(reader, "BTC/USD", texts)
    reader.swaps["https://news.example.com"] = feed.url
    reader.swaps['coinbaseexchange"'] = f'coinbaseexchange"\naddress = "{exchange.url}"'

    reader.follow(until="headstart ask")
    until(lambda: records_in(reader, "BTC/USD") > 1000)
    assert re.match(r"-?[\d.]+\n(up|down)\n", reader.follow(until="headstart standing list"))
    until(lambda: re.search(r"ORBIT: bad-drop fired at .* \(unverified\)", "\n".join(phone)))
    assert any(each.startswith("This is a test") for each in phone)
    assert re.search(r"\nnews .* bad +unverified", reader.follow(until="headstart label"))
    assert "Certified: 'bad' at 10%." in label_until_certified(reader)
    reader.follow()

    with Client(reader.shell.url) as client:
        now = datetime.now(UTC)
        closes = enumerate([100] * 5 + [97], -5)
        bars = [{"time": now + timedelta(minutes=minute), "close": close} for minute, close in closes]
        # Only the surest answers are certified, so it takes several bad stories.
        news = [{"time": now, "text": text} for text in stories(90, EVENTS, seed=1)]
        client.put_session("ZENITH")
        client.push("ZENITH", news + bars)
    until(lambda: re.search(r"ZENITH: bad-drop fired at .* \(certified\)", "\n".join(phone)))


@follows("docs/guides/agents.md")
async def test_agents(visitor):
    visitor.follow()
    given = json.loads((visitor.shell.folder / "mcp.json").read_text())["mcpServers"]["headstart"]
    async with mcp.Client(mcp.StdioServerParameters(**given, env=visitor.shell.variables)) as assistant:
        listed = (await assistant.call_tool("list_sessions", {})).structured_content["sessions"]
    assert {each["id"] for each in listed} >= {"SPY", "QQQ"}


@follows("docs/guides/alerts.md")
def test_alerts(reader, phone):
    assert re.search(r"alert +hook +fired \(past\)", reader.follow())
    until(lambda: sorted(re.findall(r'^  "symbol": "(\w+)"', reader.logs(), re.MULTILINE)) == ["ACME", "ZENITH"])
    # The sample's firings are past, so only the test reached the phone.
    assert [each.partition(" alert ")[0] for each in phone] == ["This is a test of the"]


@follows("docs/guides/ask.md")
def test_ask(visitor):
    output = visitor.follow()
    assert "\nup 0.85%\n" in output
    assert re.search(r"\nabove +close > sma\(close, 50\) +- +no +computed", output)
    assert '"answer":"yes"' in output.splitlines()[-1]


@follows("docs/guides/backtest.md")
def test_backtest(reader):
    output = reader.follow()
    assert all(f"{signal} " in output for signal in ("alert drop", "above turns yes", "alert bad-drop", "\nscreen"))
    assert len((reader.shell.folder / "backtest" / "screens.csv").read_text().splitlines()) > DAYS - 30


@follows("docs/guides/calibrate.md")
def test_calibrate(reader):
    write_prices(reader.shell, ALL_DAYS)
    output = reader.follow()
    assert output.count("\nCalibration: ") == 2
    assert output.rpartition("\nReport: ")[2].count("  calibration  ") == 2


@follows("docs/guides/connect.md")
def test_connect(reader, site):
    exchange, alpaca, feed = map(site, (markets.Binance, markets.Alpaca, markets.Feed))
    feed.publish("Apple will take bitcoin", age=60)
    reader.swaps |= {"https://news.example.com": feed.url, "your-key": markets.KEY, "your-secret": markets.SECRET}
    reader.swaps['binance"'] = f'binance"\naddress = "{exchange.url}"'
    reader.swaps["connect alpaca"] = f"connect alpaca --address {alpaca.url}"
    reader.follow()
    until(lambda: records_in(reader, "BTC/USDT") > 1000 and records_in(reader, "MSFT") > 500)
    with Client(reader.shell.url) as client:
        for symbol in ("AAPL", "BTC/USDT"):
            until(lambda symbol=symbol: any("news" in each.answers for each in client.stories(symbol).stories))


@follows("docs/guides/deploy.md")
def test_deploy(reader):
    require("redis-server", "redis-server")
    reader.follow()
    reader.type("headstart replay SPY.csv")
    assert reader.type("headstart ask SPY --expression 'close > 2500'") == "yes\n"


def save_terse_model(folder, down, **sizes):
    """It replies " up" or " down", and then stops. At a `down` of 2.85, about one prompt in three gets " down"."""
    save_tiny_model(folder, **sizes)
    weights = load_file(folder / "model.safetensors")
    tokenizer = tiny_tokenizer()
    said = tokenizer.encode(" up down")
    weights["model.embed_tokens.weight"][tokenizer.encode("\n"), 1] = 100
    weights["lm_head.weight"][said, 1] = torch.tensor([3, down], dtype=torch.bfloat16)
    weights["model.embed_tokens.weight"][said, 2] = 100
    weights["lm_head.weight"][tokenizer.eos_token_id, 2] = 3
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return str(folder)


@follows("docs/guides/drafts.md")
def test_drafts(reader):
    reader.swaps[LARGE_MODEL] = save_terse_model(reader.shell.folder / "large", down=0, **LEARNER)
    reader.swaps[REAL_MODEL] = save_terse_model(reader.shell.folder / "small", down=2.85)
    reader.swaps["teach-judge"] = "teach-judge --risk 0.5"
    prompts = (json.dumps({"prompt": each}) for each in stories(400, WORDS))
    (reader.shell.folder / "prompts.jsonl").write_text("\n".join(prompts))
    output = reader.follow()
    assert "\nLesson: " in output
    assert "'kept_tokens'" in output


@follows("docs/guides/engines.md")
def test_engines(reader, model):
    need_llama_cpp()
    write_prices(reader.shell, ALL_DAYS)
    weights = write_gguf(model, reader.shell.folder / "tiny.gguf")
    reader.swaps |= {LARGE_MODEL: model, "SmolLM2-1.7B-Instruct-Q8_0.gguf": f"{weights} --threads 1"}
    assert "\nCalibration: " in reader.follow()
    reader.type("headstart replay SPY.csv")
    assert reader.type("headstart ask SPY") in ("up\n", "down\n")


@follows("docs/guides/files.md")
def test_files(visitor):
    folder = visitor.shell.folder
    (folder / "DAX.csv").write_text("Datum;Schluss\n12.03.2024;17.965,11\n13.03.2024;\n14.03.2024;17.942,04\n")
    assert re.search(rf"\nQQQ +{DAYS} ", visitor.follow())
    assert [json.loads(line)["close"] for line in (folder / "DAX.jsonl").open()] == [17965.11, 17942.04]
    assert {row["session"] for row in csv.DictReader((folder / "answers.csv").open())} >= {"test/ACME", "test/ORBIT"}


@follows("docs/guides/kafka.md")
def test_kafka(reader):
    async def has_a_broker():
        """It prints nothing once it is ready."""
        with suppress(KafkaError):
            async with kafka_admin(f"127.0.0.1:{reader.swaps['9092']}") as admin:
                return (await admin.describe_cluster())["brokers"]
        return await asyncio.sleep(0.5)

    require("java", "default-jre-headless")
    require("mvn", "maven")
    reader.follow(until="headstart serve")
    asyncio.run(eventually(has_a_broker))
    reader.follow(until="headstart subscriptions")
    until(lambda: records_in(reader, "SPY") == DAYS)
    assert re.search(r"\n(up|down)\n", reader.follow(until="headstart standing list"))
    until(lambda: re.search(r"\nabove .* no +computed", reader.type(reader.left[0])))
    reader.follow()


@follows("docs/guides/monitoring.md")
def test_monitoring(visitor):
    assert "headstart_sessions_behind" in visitor.follow()


@follows("docs/guides/notes.md")
def test_notes(visitor):
    write_csv(visitor, "notes.csv", "text,symbols", [("We hold 200 shares.", "SPY")])
    output = visitor.follow()
    assert ("Results are due" in output, "We hold 200 shares." in output) == (True, True)


@follows("docs/guides/security.md")
def test_security(reader):
    assert '"tenant":"acme"' in reader.follow()


class Teacher(BaseHTTPRequestHandler):
    def do_POST(self):
        asked = self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.end_headers()
        said = {"content": "yes" if b"rising" in asked else "no"}
        self.wfile.write(json.dumps({"choices": [{"message": said}]}).encode())

    def log_message(self, *_):
        pass


@follows("docs/guides/teaching.md")
def test_teaching(reader):
    # The numbers keep the texts from counting as near-duplicates.
    texts = [f"{number} {number + 5000} {text}" for number, text in enumerate(stories(2400, WORDS), 1000)]
    for name, some in {"labelled.csv": texts[:900], "sample.csv": texts[900:1800]}.items():
        write_csv(reader, name, "text,symbol,label", [(text, "ACME", label_of(text, WORDS)) for text in some])
    write_prices(reader.shell, ALL_DAYS)
    write_archive(reader, "ACME", texts[1800:])
    (reader.shell.folder / "two.json").write_text('{"window": 2}')
    reader.swaps["--when"] = "--profile two.json --windows 400 --risk 0.2 --when"
    reader.swaps["python -c"] = "yes no | python -c"
    reader.type("headstart serve  # stays up")
    reader.type("headstart replay archive.csv")
    output = reader.follow(until="headstart certify")
    with Client(reader.shell.url) as client:
        until(lambda: (status := client.question("news").status).stories == 600 and str(status.lesson) in output)
    with ThreadingHTTPServer(("127.0.0.1", int(reader.swaps["8080"])), Teacher) as teacher:
        threading.Thread(target=teacher.serve_forever, daemon=True).start()
        output += reader.follow()
        teacher.shutdown()
    assert output.count("\nLesson: ") == 3
    assert all(part in output for part in ("Certified: ", "The labels are those of big-model"))
    assert len((reader.shell.folder / "merger.csv").read_text().splitlines()) == 2


def test_every_command_is_run_or_has_a_reason():
    commands = {page: commands_in(page) for page in PAGES}
    assert {page for page in PAGES if commands[page]} == FOLLOWED
    assert [
        start for start in NOT_RUN if not any(each.startswith(start) for some in commands.values() for each in some)
    ] == []
    # test_package.py takes these from the first two pages alone.
    assert [page for page in PAGES[2:] if commands_in(page, installing=True)] == []
    shown = [text for page in PAGES for _, language, text in blocks_in(page) if language == "text"]
    assert [text for text in shown if re.search(r"^(\$|headstart|curl|python\d?) ", text, re.MULTILINE)] == []
