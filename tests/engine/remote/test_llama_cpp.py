"""From the command line to the answers, on a real llama.cpp server."""

import asyncio
import json
import signal
import subprocess
import sys

import httpx2
import pandas
import pytest
import torch
from safetensors.torch import load_file, save_file

from headstart.bench.rig import scratch_rig
from headstart.bench.speed import remote
from headstart.engine.engine import Engine
from headstart.engine.jobs import Job, Priority
from headstart.infra.settings import ModelSettings
from headstart.schemas.errors import UnusableModel
from headstart.sessions.prompt.branches import Branch
from tests.engine.remote.conftest import BRANCHES, TRUNK, assert_same_readings, read, serving_on
from tests.headstart.cli.test_commands import run
from tests.support.api import FIRES, eventually, path, serving
from tests.support.chat import user
from tests.support.data import random_walk, record, write_bars
from tests.support.llama_cpp import LlamaServer, need_llama_cpp, write_gguf
from tests.support.models import load, save_tiny_model, tiny_tokenizer
from tests.support.news import label_of, wire
from tests.support.receiver import SECRET, receiving
from tests.support.servers import require
from tests.support.tables import nothing

pytestmark = pytest.mark.slow
CHAT = "/v1/chat/completions"
STANDING = {"question": "Which way?", "choices": ["up", "up a lot", "down", "sideways"]}
EXACT = "-ctk", "f32", "-ctv", "f32", "-fa", "off"


def saved(folder, **settings):
    """A tiny model that writes only ASCII, since llama.cpp refuses to send a text that is not UTF-8."""
    model, tokenizer = save_tiny_model(folder, **settings), tiny_tokenizer()
    weights = load_file(file := folder / "model.safetensors")
    weights["lm_head.weight"][torch.tensor([not tokenizer.decode([n]).isascii() for n in range(len(tokenizer))])] = 0
    save_file(weights, file, {"format": "pt"})
    return model, write_gguf(model, folder / "tiny.gguf")


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    need_llama_cpp()
    return saved(tmp_path_factory.mktemp("gguf"))


@pytest.fixture
def llama(stack, weights):
    return stack.enter_context(LlamaServer()).start(weights[1], *EXACT)


def test_readings_are_those_of_our_own_engine(llama, weights, engine_on, tmp_path):
    branches = *BRANCHES, Branch((16,), max_tokens=6), Branch((17,), tuple((token,) for token in range(40, 60)))
    with Engine(load(weights[0])) as own:
        assert_same_readings(read(engine_on(llama, model=weights[0]), branches), read(own, branches), 0.02)
    with pytest.raises(UnusableModel, match="whose width is 32 and not 64"):
        engine_on(llama, model=save_tiny_model(tmp_path, hidden_size=64))


def test_a_tenant_cannot_tell_what_another_has_sent(llama, weights, engine_on):
    engine, cached = engine_on(llama, model=weights[0]), {}
    for tenant in ("zenith", "acme", "default"):
        job = Job(TRUNK, BRANCHES, Priority.QUERY, tenant=tenant)
        engine.submit(job).done.result(60)
        cached[tenant] = job.cached
    assert cached == {"zenith": 0, "acme": 0, "default": len(TRUNK)}


async def test_a_calibrated_gate_its_audit_questions_and_chats(llama, weights, tmp_path):
    prices, model = write_bars(tmp_path / "prices.jsonl", random_walk(900)), weights[0]
    flags = "--model", model, "--engine", llama.url, "--data-dir", tmp_path
    await asyncio.to_thread(run, "calibrate", prices, "--window", 4, "--windows", 60, *flags)
    refusal = await asyncio.to_thread(
        run, "teach", prices, "--question", "Up?", "--choices", "a,b", "--rule", "trend", *flags, status=2
    )
    assert "needs our own engine" in refusal.output
    # A random model earns no certificate, so it is given one.
    (file,) = tmp_path.glob("calibrations/*.json")
    certificate = {"risk": 0.5, "confidence": 0.95, "windows": 60, "passed": [0], "threshold": 0, "reason": ""}
    file.write_text(json.dumps(json.loads(file.read_text()) | {"certificate": certificate}))
    async with serving_on(tmp_path, model, llama.url) as api, serving(tmp_path / "own", model) as own:
        found = []
        for each in (api, own):
            await each.ok("PUT", path("SPY"), {"window": 4})
            await each.ok("PUT", path("SPY", "standing", "way"), STANDING)
            await each.push("SPY", [record(minute) for minute in range(6)])
            await each.ready()
            asked = STANDING, {"question": "High?", "choices": ["yes", "no"]}, {"question": "Why?", "max_tokens": 5}
            answers = [await each.ask(**query) for query in asked]
            reply = await each.ok("POST", CHAT, {"messages": [user("Hi")], "temperature": 0, "max_tokens": 9})
            found.append([[(one["answer"], one["path"]) for one in answers], reply["choices"]])
        assert found[0] == found[1]
        trend, audits = await api.ask(), await api.metric("headstart_audits_total")
        assert (trend["path"], trend["basis"]) == ("fast", "certified")
        await api.push("SPY", [record(minute) for minute in range(6, 12)])

        async def audited():
            return await api.metric("headstart_audits_total") > audits

        await eventually(audited)
        for more in ({"logprobs": True}, {"response_format": {"type": "json_object"}}):
            status, _, message = await api.error("POST", CHAT, {"messages": [user("Hi")], **more})
            assert (status, "--engine" in message, message.partition(":")[0]) == (400, True, *more)


def test_a_back_test_agrees_with_our_own_engine_and_a_head_is_fitted(llama, weights, tmp_path):
    own = "--model", weights[0], "--data-dir", tmp_path

    def through_the_engine(*arguments):
        """These commands watch the engine until their process ends."""
        whole = sys.executable, "-m", "headstart", *arguments, *own, "--engine", llama.url
        return subprocess.run(list(map(str, whole)), capture_output=True, text=True).stdout

    (standing := tmp_path / "standing.json").write_text(json.dumps({"way": STANDING}))
    backtest = "backtest", write_bars(tmp_path / "prices.jsonl", random_walk(40)), "--standing", standing
    run(*backtest, "--output", tmp_path / "own", *own)
    through_the_engine(*backtest, "--output", tmp_path / "other")
    ours, theirs = (list(pandas.read_csv(tmp_path / each / "answers.csv")["way"]) for each in ("own", "other"))
    assert (ours, len(ours), len(set(ours)) > 1) == (theirs, 40, True)
    rows = (json.dumps({"text": each["text"], "label": label_of(each["text"])}) for each in wire(80))
    (examples := tmp_path / "examples.jsonl").write_text("\n".join(rows))
    report = through_the_engine("teach", examples, "--question", "Good?", "--choices", "good,bad")
    assert f"a head on {weights[0]}\nTrained on 80 examples" in report


async def test_while_it_is_away_or_another_queries_say_so_and_records_and_alerts_go_on(
    llama, weights, tmp_path, monkeypatch
):
    monkeypatch.setattr("headstart.engine.remote.server.LOOK_SECONDS", 2)
    other = saved(tmp_path / "other", seed=1)[1]
    async with (
        receiving() as receiver,
        serving_on(tmp_path, weights[0], llama.url, allow_webhook=(receiver.host,)) as api,
    ):

        async def says(words):
            async def check():
                response = await api.send("POST", path("SPY", "query"), {})
                assert response.status_code == 503, response.text
                return words in response.text

            await eventually(check)

        await api.create(profile=FIRES)
        alert = {"when": "close > 500", "sessions": ["SPY"], "webhook": receiver.url, "secret": SECRET}
        await api.ok("PUT", "/v1/alerts/high", alert | {"deliver_past": True})
        llama.process.send_signal(signal.SIGSTOP)
        await api.push("SPY", [record(6)], wait=False)
        await says("too slow")
        llama.kill()
        version = (await api.push("SPY", [record(7, 600)], wait=False))["version"]
        await says("cannot be reached")
        assert (await api.ask(expression="close"))["value"] == 600
        await eventually(lambda: receiver.taken)
        await asyncio.to_thread(llama.start, other, *EXACT)
        await says("runs another model")
        llama.kill()
        await asyncio.to_thread(llama.start, weights[1], *EXACT)
        await api.ready()
        assert (await api.ask(mode="ready"))["version"] == version


def test_the_benchmark_compares_both_engines(llama, weights):
    require("redis-server", "redis-server")
    own, through = ModelSettings(weights[0], pool_mb=8), [f"--engine={llama.url}"]
    with (
        scratch_rig(own) as ours,
        scratch_rig(own, more=through) as other,
        httpx2.Client(base_url=llama.url, trust_env=False) as server,
    ):
        ((answers,),) = remote.trend(ours, other, random_walk(40), 3, nothing).values()
        ((times,),) = remote.refreshes(other, server, load(weights[0]).tokenizer, 8, 2, nothing).values()
        assert (other.metric("headstart_engine_up"), ours.metric("headstart_engine_up")) == (1, 0)
    assert answers["the same answer"].startswith("100.0%")
    assert float(times["ratio"].split()[0]) > 0
