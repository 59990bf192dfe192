from unittest.mock import Mock

import pytest

from headstart.ingest.recognition import pushed
from tests.support.api import FIRES, path
from tests.support.data import record, records

pytestmark = pytest.mark.shared_server

RECORDS = path("SPY", "records")


async def test_records_under_other_names_are_read_and_what_is_no_price_is_counted(either_api):
    await either_api.ok("PUT", path("SPY"), FIRES)
    sent = [
        {"event": "subscribed", "feed": "candles"},
        {"Date": "2024-03-13", "Close": 5},
        {"time": "2024-03-14", "open": 0, "high": 0, "low": 0, "close": 0},
        {"data": {"ts": 1710460800, "c": 6, "h": 7, "l": 5}},
    ]
    before = await either_api.metric("headstart_records_total", outcome="skipped")
    outcome = await either_api.push("SPY", sent)
    assert await either_api.metric("headstart_records_total", outcome="skipped") - before == 2
    assert (outcome["accepted"], outcome["skipped"]) == (2, 2)
    assert (await either_api.ask(expression="close - close[1]"))["value"] == 1


async def test_a_doubt_or_an_order_book_refuses_the_request(api):
    await api.ok("PUT", path("SPY"), FIRES)
    for item, cause in (
        ({"at": 1710288000, "price_a": 1, "price_b": 2}, "two columns"),
        ({"bids": [[1, 2]]}, "order book"),
    ):
        status, _, message = await api.error("POST", RECORDS, {"records": [record(1), item]})
        assert (status, "records.1" in message, cause in message) == (422, True, True)


async def test_a_jump_warns_in_the_status_and_in_every_answer_while_it_is_held(either_api):
    api = either_api
    await api.ok("PUT", path("SPY"), FIRES | {"max_rollback": 0})
    await api.ok("PUT", path("SPY", "standing", "last"), {"expression": "close"})
    await api.push("SPY", [record(minute, close) for minute, close in enumerate((400, 401, 402, 100))])
    asked = (
        {},
        {"mode": "exact"},
        {"expression": "close"},
        {"expression": "close + 1"},
        {"question": "What was the high?"},
    )
    replies = [await api.session(), *(await api.ok("GET", "/v1/sessions"))["sessions"]]
    for reply in replies + [await api.ask(**query) for query in asked]:
        assert "4-for-1 split" in reply["warnings"][0]
    await api.push("SPY", [record(minute, 100) for minute in range(4, 1002)])
    assert "warnings" in await api.session()
    await api.push("SPY", [record(1002, 100)])
    assert "warnings" not in await api.session() | await api.ask()


async def test_a_large_batch_is_recognized_only_once(api, monkeypatch):
    await api.ok("PUT", path("SPY"), {})
    monkeypatch.setattr(pushed, "records_of", spy := Mock(wraps=pushed.records_of))
    outcome = await api.push("SPY", records(500), wait=False)
    assert (outcome["accepted"], spy.call_count) == (500, 500)
