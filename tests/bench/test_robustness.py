"""That `bench robustness` measures what it names. No test here looks at how fast anything is."""

from unittest.mock import Mock

from headstart.bench.robustness import pauses
from tests.bench.running import tables
from tests.support.servers import require


def test_the_pause_is_the_slowest_health_check(monkeypatch):
    monkeypatch.setattr(pauses, "milliseconds_since", Mock(side_effect=[3, 8, 1]))
    monkeypatch.setattr(pauses, "HTTPConnection", Mock())
    assert pauses.longest_pause("http://127.0.0.1", Mock(wait=Mock(side_effect=[False, False, True]))) == 8


def test_only_the_wrong_inputs_are_refused(kafka):
    require("redis-server", "redis-server")
    (rows,) = tables("robustness", "--kafka", kafka, "--scale", 0.002)
    refused = {row["input"]: row["status"] for row in rows if row["status"] != 200}
    assert refused == {"records that are all wrong": 422, "too many records": 422}
