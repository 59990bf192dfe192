"""The main job with a real model, real prices, a real bus and separate processes."""

import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import transformers

from headstart.client import Client
from headstart.local import index_history
from headstart.local.processes import command, local_server
from headstart.schemas.queries import Query
from tests.support.api import calling
from tests.support.data import write_bars
from tests.support.models import REAL_MODEL, assert_equals_fresh, reference

# Calibrating the real model takes minutes on a share of one core.
pytestmark = pytest.mark.timeout(3600)
POOL_MB = 256
MODEL = "--model", REAL_MODEL, "--pool-mb", POOL_MB


def headstart(*arguments):
    result = subprocess.run(command(*arguments), capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def peak_memory(pid):
    status = Path(f"/proc/{pid}/status")
    if not status.exists():
        return psutil.Process(pid).memory_info().rss
    return 1024 * next(int(line.split()[1]) for line in status.read_text().splitlines() if line.startswith("VmHWM"))


async def test_real_prices_go_from_replay_through_kafka_and_redis_to_the_gateway(kafka, redis_url, topic, tmp_path):
    earlier, later = index_history.split()
    history = write_bars(tmp_path / "history.jsonl", earlier)
    report = headstart("calibrate", history, "--windows", 125, "--risk", 0.05, "--data-dir", tmp_path, *MODEL)
    assert "Certified on" in report
    series = [bar for bar in later if bar.symbol == "SP500"]
    working = ["worker", "--redis", redis_url, "--kafka", kafka, "--data-dir", tmp_path, *MODEL]
    with (
        local_server(working) as worker,
        local_server(["gateway", "--redis", redis_url]) as gateway,
        Client(gateway.url) as client,
    ):
        headstart("subscribe", topic, "--url", gateway.url)
        sent, answers = 0, []
        async with calling(gateway.url) as api:
            for day in ("2015-08-25", "2016-03-31", "2018-01-26", "2018-02-08", "2018-08-29", "2018-12-24"):
                end = 1 + [str(bar.time.date()) for bar in series].index(day)
                headstart(
                    "replay", write_bars(tmp_path / "more.jsonl", series[sent:end]), "--kafka", kafka, "--topic", topic
                )
                sent = end
                await api.until("SP500", lambda info, end=end: info["records"] == end)
                await api.ready("SP500")
                answer = client.ask("SP500", Query(question="Which way is the price going?"))
                assert (answer.path, answer.risk_bound, answer.as_of) == ("fast", 0.05, series[end - 1].time)
                assert answer.answer == ("up" if series[end - 1].close > series[end - 32].close else "down")
                answers.append(answer.answer)
        assert answers == ["down", "up", "up", "down", "up", "down"]

        pieces = []
        text = client.ask(
            "SP500", Query(question="Describe the prices.", max_tokens=12, explain=True), on_text=pieces.append
        )
        assert (text.path, "".join(pieces), len(pieces) > 3) == ("resume", text.answer, True)
        assert text.prompt == transformers.AutoTokenizer.from_pretrained(REAL_MODEL).decode(text.prompt_token_ids)

        if "on cpu" in worker.log.read_text():
            assert_equals_fresh(REAL_MODEL, text.prompt_token_ids, text.top_logits, tolerance=0.1)
            weights = sum(each.nbytes for each in reference(REAL_MODEL).parameters())
            assert peak_memory(worker.process.pid) < weights + POOL_MB * 2**20 + 10**9
        if sys.platform == "linux":
            libraries = {
                name: " ".join(each.path for each in psutil.Process(server.process.pid).memory_maps())
                for name, server in {"worker": worker, "gateway": gateway}.items()
            }
            assert ("libtorch" in libraries["worker"], "libtorch" in libraries["gateway"]) == (True, False)
