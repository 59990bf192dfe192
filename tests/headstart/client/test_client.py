import asyncio
import inspect
import subprocess
import sys
from contextlib import aclosing
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from headstart.client import AsyncClient, Client, HeadstartError, Query
from headstart.infra.store.embedded import EmbeddedStore
from headstart.local.processes import free_port
from headstart.schemas.errors import Unavailable
from headstart.schemas.queries import QueryOptions
from tests.support.api import FIRES, PATIENCE_SECONDS, serving
from tests.support.data import record, records

DAYS = pd.date_range("2024-03-01 09:30", periods=3, tz="America/New_York")
CLOSES = [1.5, 2.5, 3.25]
TICKERS = pd.MultiIndex.from_product([["Close", "Volume"], ["QQQ", "SPY"]], names=["Price", "Ticker"])
FRAMES = {
    "an unnamed index": pd.DataFrame({"close": CLOSES}, DAYS),
    "newest first": pd.DataFrame({"Date": DAYS, "Close": CLOSES, "Note": "x"}).iloc[[2, 1, 0]],
    "several symbols": pd.DataFrame(
        {"time": DAYS.repeat(2), "symbol": ["QQQ", "SPY"] * 3, "close": [9, 1.5, 9, 2.5, 9, 3.25]}
    ),
    "yfinance": pd.DataFrame([[9, close, 1, 2] for close in CLOSES], DAYS.rename("Date"), TICKERS),
    "arrow": pa.table({"timestamp": [int(day.timestamp()) for day in DAYS], "c": CLOSES}),
}


@pytest.fixture
async def client(api):
    async with AsyncClient(api.url) as client:
        await client.put_session("SPY", FIRES)
        yield client


async def test_the_blocking_client_does_the_main_job(api):
    def use():
        with Client(api.url) as client:
            client.put_session("BTC/USD", FIRES)
            outcome = client.push("BTC/USD", (record(np.int64(minute % 2400)) for minute in range(2401)))
            assert (outcome.accepted, outcome.late) == (2400, 1)
            added = client.put_standing("BTC/USD", "high", "Is it high?", choices=["yes", "no"])
            client.wait_until_ready("BTC/USD", added.version)
            assert client.ask("BTC/USD").path == "fast"
            assert client.ask("BTC/USD", "Is it high?", choices=["yes", "no"]) == client.standing("BTC/USD")[0].answer
            assert [each.name for each in client.answers("BTC/USD").answers] == [None, "high"]
            assert client.feedback("BTC/USD", "high", added.version, "no").version == added.version
            pieces = []
            assert client.ask("BTC/USD", "Why?", max_tokens=5, on_text=pieces.append).answer == "".join(pieces)
            events = client.events("BTC/USD")
            assert [next(events).name, next(events).name] == [None, "high"]
            assert client.rollback("BTC/USD", 1).version == next(events).version
            with pytest.raises(HeadstartError, match="no session 'TYPO'") as refusal:
                client.ask("TYPO")
            assert (refusal.value.code, refusal.value.status) == ("not_found", 404)

    await asyncio.to_thread(use)


def test_the_two_clients_have_the_same_calls_and_ask_takes_every_field():
    def calls(kind):
        return {
            name: list(inspect.signature(call).parameters) for name, call in inspect.getmembers(kind) if name[0] != "_"
        }

    assert calls(Client) == calls(AsyncClient)
    assert {*QueryOptions.__annotations__, "question", "stream"} == Query.model_fields.keys()


@pytest.mark.parametrize("name", FRAMES)
@pytest.mark.shared_server
async def test_a_dataframe_is_pushed_as_it_is(client, name):
    assert (await client.push("SPY", FRAMES[name])).accepted == 3
    bars = (await client.window("SPY")).bars
    assert ([bar.close for bar in bars], bars[0].time) == (CLOSES, datetime(2024, 3, 1, 14, 30, tzinfo=UTC))


@pytest.mark.shared_server
async def test_a_notebook_pushes_a_frame_and_gets_frames(client, monkeypatch):
    monkeypatch.setattr("headstart.client.records.MAX_PAGE", 2)
    monkeypatch.setattr("headstart.client.asking.MAX_PAGE", 2)
    await client.push("NEW", pd.Series(CLOSES, DAYS))
    assert (await client.ask("NEW", expression="close")).value == 3.25
    for name in ("a", "b", "c"):
        await client.put_standing("NEW", name, expression="close * 2")
    answers = (await client.answers_frame("NEW")).set_index("name")
    assert (answers.value["a"], answers.as_of["a"]) == (6.5, DAYS[-1])
    assert list((await client.history_frame("NEW", kind="answer")).query("name != 'trend'").name) == [*"aababc"]
    assert list((await client.stories_frame("NEW")).columns) == ["time", "id", "text"]
    texts = ["Acme wins an order", "Profits fall by a third", "The chief executive resigns"]
    await client.push("NEW", pd.DataFrame({"headline": texts}, DAYS))
    stories = await client.stories_frame("NEW")
    assert (list(stories.text), list(stories.time)) == (texts, list(DAYS))
    with pytest.raises(HeadstartError, match="no session 'TYPO'"):
        await client.push("TYPO", records(1))


@pytest.mark.shared_server
async def test_a_dataframes_gaps_are_said_and_what_is_no_records_is_refused(client):
    with pytest.warns(UserWarning, match="skipped 1 .* row 2"):
        assert (await client.push("SPY", pd.DataFrame({"close": [1, np.nan, 1.1]}, DAYS))).accepted == 2
    assert (await client.push("SPY", pd.DataFrame())).accepted == 0
    for wrong, message in [
        (pd.DataFrame({"close": CLOSES}), "DataFrame"),
        (record(0), "a list of records"),
        ([{"time": 0, "close": object()}], "JSON"),
        ([{"time": 0}], "records.0.close"),
    ]:
        with pytest.raises(HeadstartError, match=message):
            await client.push("SPY", wrong)


@pytest.mark.shared_server
async def test_records_from_the_future_are_counted_over_all_batches_and_logged(client, caplog):
    wild = record(0, time="2099-01-01")
    outcome = await client.push("SPY", [wild, *records(1500), wild])
    assert (outcome.accepted, outcome.refused, len(outcome.reasons)) == (1500, 2, 2)
    assert "'SPY' refused 1 records: records.0.time: 2099" in caplog.text


async def test_a_push_whose_reply_was_lost_is_sent_again_and_counts_once(client, monkeypatch):
    commit = EmbeddedStore.commit

    async def landing_unheard(*arguments, **options):
        monkeypatch.setattr(EmbeddedStore, "commit", commit)
        await commit(*arguments, **options)
        raise Unavailable("the connection broke")

    monkeypatch.setattr(EmbeddedStore, "commit", landing_unheard)
    await client.push("SPY", [{"time": 0, "price": 1, "size": 5}])
    assert (await client.session("SPY")).open_bar.volume == 5


async def test_events_go_on_across_a_restart_but_a_wrong_url_or_key_is_an_error(tmp_path, tiny):
    port = free_port()
    async with AsyncClient(f"127.0.0.1:{port}", "root") as client, aclosing(client.events("SPY")) as events:
        with pytest.raises(HeadstartError, match="cannot reach"):
            await anext(client.events())
        async with serving(tmp_path, tiny, port=port, api_key="root") as api, AsyncClient(api.url, "wrong") as stranger:
            with pytest.raises(HeadstartError, match="API key"):
                await anext(stranger.events())
            await api.create()
            assert (await anext(events)).version == 2
        waiting = asyncio.ensure_future(anext(events))
        async with serving(tmp_path, tiny, port=port, api_key="root") as api, asyncio.timeout(PATIENCE_SECONDS):
            await api.push("SPY", records(6, 7))
            event = await waiting
            while getattr(event, "version", 0) < 3:
                event = await anext(events)


@pytest.mark.parametrize(
    ("module", "heavy"),
    [("headstart.client", "torch pyarrow fastapi numpy"), ("headstart.cli.main", "torch httpx2 fastapi numpy")],
)
def test_what_users_wait_for_imports_nothing_heavy(module, heavy):
    code = f"import sys, {module}; print([name for name in {heavy.split()} if name in sys.modules])"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"
