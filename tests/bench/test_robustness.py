"""That each part of `bench robustness` measures what it names. No test here looks at how fast anything is."""

import itertools
import threading
import time
from contextlib import nullcontext
from http.server import BaseHTTPRequestHandler, HTTPServer
from unittest.mock import Mock

import pytest

from headstart.bench.robustness import churn, growth, idle, pauses, tenants
from headstart.bench.robustness.scratch_server import scratch_server
from headstart.bench.robustness.tiny_model import save_tiny_model
from tests.support.servers import require

SCALE = 0.002


@pytest.fixture(scope="module")
def _server(tmp_path_factory, kafka):
    require("redis-server", "redis-server")
    with scratch_server(save_tiny_model(tmp_path_factory.mktemp("model")), kafka) as server:
        yield server


@pytest.fixture
def server(_server):
    yield _server
    for kind, field in (("subscriptions", "name"), ("sessions", "id")):
        for each in _server.call("GET", f"/v1/{kind}")[kind]:
            _server.call("DELETE", f"/v1/{kind}/{each[field]}")


def rows_of(tables):
    (rows,) = tables.values()
    return rows


def test_a_pause_is_seen_and_only_time_on_a_cpu_is_counted_as_such():
    class Slow(BaseHTTPRequestHandler):
        def do_GET(self):
            end = time.perf_counter() + 0.05
            while time.perf_counter() < end:
                pass
            self.send_response(200)
            self.end_headers()

    (done := threading.Event()).set()
    with HTTPServer(("127.0.0.1", 0), Slow) as slow:
        threading.Thread(target=slow.handle_request).start()
        longest, busiest = pauses.longest_pause(f"http://127.0.0.1:{slow.server_port}", iter([1, 1.02]).__next__, done)
    assert longest >= 0.05
    assert busiest == pytest.approx(0.02)


def test_time_on_a_cpu_counts_only_as_far_as_the_wait_that_it_fell_in(monkeypatch):
    # Waits of 3, 8 and 1 seconds, in which the server's threads together spend 7, 2 and 0 seconds on CPUs.
    monkeypatch.setattr(pauses, "time", Mock(perf_counter=iter([0, 3, 10, 18, 20, 21]).__next__))
    monkeypatch.setattr(pauses, "HTTPConnection", Mock())
    done = Mock(wait=Mock(side_effect=[False, False, True]))
    assert pauses.longest_pause("http://127.0.0.1", iter([0, 7, 7, 9, 9, 9]).__next__, done) == (8, 3)


def test_only_the_wrong_inputs_are_refused(server, monkeypatch):
    read, nanoseconds, real = server.cpu_seconds, itertools.count(), []
    monkeypatch.setattr(server, "cpu_seconds", lambda: real.append(read()) or next(nanoseconds) / 1e9)
    rows = rows_of(pauses.measure(server, SCALE))
    refused = {row["input"]: row["status"] for row in rows if row["status"] != 200}
    assert refused == {"records that are all wrong": 422, "too many records": 422}
    assert [row["longest on a CPU ms"] for row in rows] == pytest.approx([1e-6] * len(rows))
    assert real[0] < real[-1], "the server's own clock counts its work"


def test_the_idle_worker_holds_its_sessions(server):
    assert rows_of(idle.measure(server, SCALE))[0]["sessions held"] == 20


def test_a_quiet_tenant_is_timed_beside_each_flood(server):
    rows = rows_of(tenants.measure(server, SCALE))
    assert [row["flood"] for row in rows] == [
        "1 chats",
        "8 event streams",
        "1 slow uploads",
        "1 large uploads",
        "1 ready queries",
    ]
    assert rows[-1]["its successes"] > 1, "one client asks again and again"
    assert all(row["quiet requests"] > 3 * tenants.ROUNDS and not row["quiet refusals"] for row in rows)


def test_growth_makes_ten_times_as_many(server):
    before = server.metric("headstart_records_total", outcome="accepted")
    rows = rows_of(growth.measure(lambda: nullcontext(server), SCALE))
    assert [(row["of"], row["from"]) for row in rows] == [("sessions", 1), ("records", 80), ("listeners", 1)]
    assert server.metric("headstart_records_total", outcome="accepted") - before > 10 * 80 + 10 * 4


def test_churn_commits_every_record_and_deletes_what_it_made(server):
    before = server.metric("headstart_records_total", outcome="accepted")
    last = rows_of(churn.measure(server, SCALE))[-1]
    assert (last["records"], last["sessions deleted"]) == (2080, 20)
    assert 0 < last["history KB"] + last["events KB"] < last["Redis KB"]
    assert server.metric("headstart_records_total", outcome="accepted") - before == 2080 + 4
    assert len(server.call("GET", "/v1/sessions")["sessions"]) == 2
