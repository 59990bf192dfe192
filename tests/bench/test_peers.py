"""That headstart and its peers get the same work. No test here looks at how fast anything is."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest.mock import MagicMock

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from headstart.bench.peers import arithmetic, comparison, llama_cpp, trials
from headstart.bench.peers.engines import ServerPeer, TransformersPeer
from headstart.local.stopwatch import Samples
from tests.headstart.cli.test_commands import run
from tests.support.models import SIZES, reference
from tests.support.tables import column, nothing


@pytest.fixture
def completions_url(tiny):
    """A server with OpenAI's completions route, in front of plain transformers."""
    peer, lock = TransformersPeer(tiny), threading.Lock()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.reply({"data": [{"id": "tiny"}]})

        def do_POST(self):
            asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            assert (self.path, asked["model"], asked["temperature"]) == ("/v1/completions", "tiny", 0)
            with lock:
                done = peer.complete(asked["prompt"], asked["max_tokens"])
            self.reply({"choices": [{"text": done.text}], "usage": {"completion_tokens": done.tokens}})

        def reply(self, content):
            self.send_response(200)
            self.send_header("Content-Length", str(len(body := json.dumps(content).encode())))
            self.end_headers()
            self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}/v1"
        server.shutdown()


def test_peers_get_the_same_prompts_and_so_give_the_same_tokens(rig, completions_url, monkeypatch):
    monkeypatch.setattr(comparison, "PAUSE_SECONDS", 0)
    comparison.prepare(rig, 200)
    times, agreement = comparison.measure(rig, {"other": ServerPeer(completions_url)}, None, 2, nothing).values()
    assert agreement == [{"peer": "other", "same first token": 8, "of": 8}]
    assert column(times, "engine") == ["headstart", "other"] * 4


def test_a_peers_median_by_its_better_way_is_given_as_a_multiple_of_ours(monkeypatch):
    us, refresh, new = comparison.US, comparison.REFRESH, comparison.NEW
    timed = {
        us: {refresh: [10, 20, 90], new: [4]},
        "slower": {refresh: [100], comparison.TOGETHER: [50, 60, 400], new: [10]},
        "faster": {refresh: [5], comparison.TOGETHER: [80]},
    }
    race = MagicMock(samples={name: Samples() for name in timed})
    for name, works in timed.items():
        for work, times in works.items():
            for milliseconds in times:
                race.samples[name].record(work, milliseconds)
    monkeypatch.setattr(comparison, "Race", lambda *_: race)
    rows, _ = comparison.measure(MagicMock(), {}, None, 1, nothing).values()
    assert [tuple(row.values()) for row in rows] == [
        (refresh, us, 20, 1),
        (refresh, "slower", 60, 3),
        (refresh, "faster", 5, 0.25),
        (new, us, 4, 1),
        (new, "slower", 10, 2.5),
    ]


def test_the_arithmetic_limit_counts_what_torch_counts(tiny):
    with FlopCounterMode(display=False) as counter:
        reference(tiny)(torch.tensor([[5] * 7]))
    limit = arithmetic.limit_for(tiny, "int16")
    # torch also counts the positions' angles, as a product.
    assert limit.operations(7, 7, 7) == pytest.approx(counter.get_total_flops(), abs=7 * SIZES["head_dim"])
    assert limit.operations(7, 1, 7) < 0.6 * limit.operations(7, 7, 7)


@pytest.mark.parametrize(("name", "option"), [("llama.cpp", "--no-repack"), ("ik_llama.cpp", "--run-time-repack")])
def test_the_fork_is_told_by_its_options(tmp_path, name, option):
    (program := tmp_path / "llama-server").write_text(f"#!/bin/sh\necho {option}")
    program.chmod(0o700)
    assert llama_cpp.name_of(str(program)) == name


def test_a_peer_races_at_its_best_settings_for_each_work(monkeypatch):
    @contextlib.contextmanager
    def start(settings):
        running.append(settings)
        yield settings
        running.remove(settings)

    def trial(settings, prompts):
        return {"questions ms": abs(tried.index(settings) - 1), "decode ms": abs(tried.index(settings) - 3)}

    running, tried = [], list("abcde")
    monkeypatch.setattr(trials, "trial", trial)
    with contextlib.ExitStack() as stack:
        peers, rows = trials.at_its_best(start, tried, [[1, 2]], stack)
        assert list(peers.values()) == running == ["b", "d"]
    assert column(rows, "settings") == tried


def test_the_transformers_peer_keeps_its_cache_and_stays_right(tiny):
    peer, computed = TransformersPeer(tiny), []
    peer._network.register_forward_pre_hook(lambda _, given: computed.append(given[0].shape[1]))
    for prompt in ([*range(10, 40), 5], [*range(10, 40), 6, 7], [*range(10, 40), 6, 7]):
        expected = reference(tiny).generate(torch.tensor([prompt]), max_new_tokens=2, do_sample=False)[0, -2:]
        assert peer.complete(prompt, 2).text == peer._tokenizer.decode(expected)
    assert computed == [31, 1, 2, 1, 1, 1]


def test_the_loop_that_gives_the_arithmetic_limit_does_every_step(tiny):
    floats, integers = (arithmetic.limit_for(tiny, each)._library.multiply_adds for each in ("float32", "int16"))
    assert integers(1000) == 2 * floats(1000) == 2000 * floats(1) > 0


@pytest.mark.slow
def test_a_command_prints_its_tables(tiny):
    shown = run("bench", "peers", "--model", tiny, "--pool-mb", 2, "--context", 100, "--rounds", 1).stdout
    assert ["transformers", "4", "4"] in map(str.split, shown.splitlines())
    assert "beside one busy core" in shown
    assert "the decoder's instructions" in shown.lower()
    assert shown.count("the limit of arithmetic") == 2
