"""Sources in a real server, and the `connect` command."""

import asyncio
import json
import re
import tomllib
from contextlib import AsyncExitStack
from pathlib import Path

import pytest
from click.testing import CliRunner

from headstart.cli.main import main
from headstart.infra.kafka.broker import Broker
from headstart.infra.settings_files import read_config
from headstart.infra.store.embedded import EmbeddedStore
from headstart.ingest.connectors.bars import History
from headstart.ingest.connectors.declared import CLAIMS_TABLE, TAKE_OVER_SECONDS, Claim
from headstart.ingest.connectors.follower import Follower
from headstart.ingest.connectors.kinds import connector_for
from headstart.ingest.connectors.topic import Topic
from headstart.schemas.base import validated
from headstart.schemas.config import Config
from headstart.schemas.errors import InvalidInput
from headstart.schemas.profile import Profile
from headstart.schemas.sources import LiveSource
from tests.ingest.connectors.test_stocks import split
from tests.support.api import eventually, path, serving
from tests.support.markets import START, Alpaca, Binance, Feed, stamp

GUIDE = Path(__file__).parents[3] / "docs/guides/connect.md"
PRICES = {"connect": "alpaca", "symbols": ["AAPL"]}
NEWS = {"connect": "rss", "symbols": ["AAPL"], "urls": ["http://127.0.0.1/news"]}


@pytest.mark.slow
async def test_the_guides_file_gives_a_live_watchlist_with_indicators_and_judged_news(
    site, paced, market_clock, tmp_path, tiny
):
    exchange, feed = site(Binance), site(Feed)
    feed.publish("Bitcoin rises to a record", age=60)
    text = re.search(r"```toml\n(.*?)```", GUIDE.read_text(), re.DOTALL)[1]
    text = text.replace("https://news.example.com", feed.url).replace(
        'binance"', f'binance"\naddress = "{exchange.url}"'
    )
    assert len(text.splitlines()) < 15
    assert tomllib.loads(text)["sources"]["prices"]["address"] == exchange.url
    (file := tmp_path / "live.toml").write_text(text)

    async with serving(tmp_path, tiny, config=read_config(file)) as api:

        async def answers():
            listed = (await api.ok("GET", "/v1/answers"))["answers"]
            found = {each["name"]: each for each in listed if each["session"] == "BTC/USDT"}
            judged = found.get("news", {}).get("headline") and found["news"]["basis"] != "no_data"
            return found if judged and found.get("rsi", {}).get("as_of") == stamp(START - 60) else None

        found = await eventually(answers)
        assert 0 < found["rsi"]["value"] < 100
        assert found["news"]["headline"]["text"] == "Bitcoin rises to a record"
        assert found["news"]["answer"] in ("good", "bad", "neutral")
        market_clock.seconds += 60
        for symbol in exchange.symbols:
            info = await api.until(symbol, lambda info: info["as_of"] == stamp(START))
            assert (info["profile"]["calendar"], info["profile"]["interval_s"]) == ("24/7", 60)


@pytest.mark.slow
async def test_one_of_two_workers_reads_a_source_and_the_other_takes_over(
    site, market_clock, tmp_path, tiny, redis_url, caplog
):
    caplog.set_level("INFO", "headstart.ingest.connectors")
    alpaca = site(Alpaca)
    prices = PRICES | {"address": alpaca.url, "standing": ["mean"], "poll_s": 1}
    config = Config(sources={"stocks": prices}, standing={"mean": {"expression": "sma(close, 5)"}})
    async with AsyncExitStack() as first:
        api = await first.enter_async_context(serving(tmp_path, tiny, redis=redis_url, config=config))
        await api.until("AAPL", lambda info: info["as_of"] == stamp(START - 60))
        async with serving(tmp_path, tiny, redis=redis_url, config=config) as api:
            market_clock.seconds += 60
            await api.until("AAPL", lambda info: info["as_of"] == stamp(START))
            assert caplog.text.count("is read by this worker") == 1
            await first.aclose()
            market_clock.seconds += 600
            info = await api.until("AAPL", lambda info: info["as_of"] == stamp(START + 600))
            assert (info["records"], info["standing"]) == (3 * 390 + 41, ["mean"])
            assert caplog.text.count("is read by this worker") == 2


@pytest.mark.slow
async def test_a_session_of_other_bars_is_left_alone_and_holds_up_no_other(site, tmp_path, tiny, caplog):
    async with serving(tmp_path, tiny) as api:
        await api.create("AAPL", {"interval_s": 300})
    config = Config(sources={"stocks": PRICES | {"symbols": Alpaca.symbols, "address": site(Alpaca).url}})
    async with serving(tmp_path, tiny, config=config) as api:
        await api.until("MSFT", lambda info: info["as_of"] == stamp(START - 60))
        assert (await api.session("AAPL"))["records"] == 6
    assert "AAPL has bars of 300 s, and not of 1m" in caplog.text


async def test_a_claim_passes_on_only_when_its_holder_has_stopped_renewing_it(tmp_path, clock):
    store = EmbeddedStore(tmp_path)
    one, other = Claim(store, "stocks", "one"), Claim(store, "stocks", "other")
    for _ in range(3):
        clock.seconds += TAKE_OVER_SECONDS
        assert (await one.take(), await other.take()) == (True, False)
    clock.seconds += TAKE_OVER_SECONDS
    assert (await other.take(), await one.take()) == (True, False)
    await one.release()
    assert await store.count(CLAIMS_TABLE) == 1
    await other.release()
    assert await one.take()
    await store.close()


@pytest.mark.slow
async def test_the_command_feeds_a_server_and_goes_on_where_it_stopped(api, site, market_clock, monkeypatch, tmp_path):
    alpaca = site(Alpaca)
    alpaca.publish(1, "Apple beats", ["AAPL"])
    (standing := tmp_path / "standing.json").write_text(json.dumps({"eve": {"expression": "prev_close"}}))
    monkeypatch.setattr(Follower, "run", Follower.step)

    async def connect(*flags):
        given = "connect", "alpaca", "--address", alpaca.url, "--url", api.url, "--standing", str(standing), *flags
        return await asyncio.to_thread(CliRunner().invoke, main, given)

    assert "Alpaca has no bars of 'APPL'" in (await connect("--symbols", "AAPL,APPL")).output
    assert (await api.ok("GET", "/v1/sessions"))["sessions"] == []
    for bars in (30, 90):
        assert (await connect("--symbols", "AAPL")).exit_code == 0
        info = await api.ready("AAPL")
        assert (info["records"], info["profile"]["calendar"]) == (3 * 390 + bars + 1, "XNYS")
        market_clock.seconds += 3600
    assert (await api.ok("GET", path("AAPL", "standing", "eve")))["answer"]["basis"] == "computed"
    assert "AAPL has bars of 60 s, and not of 1d" in (await connect("--symbols", "AAPL", "--interval", "1d")).output


async def test_a_topic_gets_each_record_once_across_a_restart(kafka, topic, site, market_clock):
    alpaca = site(Alpaca)
    source = LiveSource(**PRICES, address=alpaca.url)
    for number in range(2):
        alpaca.publish(number, f"Story {number}", ["AAPL"])
        destination = Topic(Broker(kafka), topic, source)
        await Follower("test", connector_for(source, History(1)), source.symbols, destination, strict=True).step()
        await destination.close()
        market_clock.seconds += 3600
    written = list(map(json.loads, await destination._tail()))
    assert [each["text"] for each in written if "text" in each] == ["Story 0", "Story 1"]
    times = alpaca.times(START - 38 * 3600, START + 3540, 60)
    assert [each["time"] for each in written if each.get("interval") == "1m"] == list(map(stamp, times))
    assert len(daily := [each["time"] for each in written if each.get("interval") == "1d"]) == len(set(daily)) >= 400


async def test_over_kafka_a_session_gets_the_calendar_the_daily_bars_and_a_split(
    kafka, topic, site, market_clock, tmp_path, tiny, monkeypatch
):
    alpaca = site(Alpaca)
    monkeypatch.setattr(Follower, "run", Follower.step)
    async with serving(tmp_path, tiny, kafka=kafka) as api:

        async def run(*given):
            result = await asyncio.to_thread(CliRunner().invoke, main, [*given, "--url", api.url])
            assert result.exit_code == 0, result.output

        connect = "connect", "alpaca", "--symbols", "AAPL", "--address", alpaca.url, "--kafka", kafka, "--topic", topic
        await api.ok("PUT", "/v1/alerts/drop", {"when": "roc(close, 1) < -50"})
        await run(*connect)
        await run("subscribe", topic)
        await run("subscribe", topic, "--name", "own", "--calendar", "24/5", "--session-id", "{symbol}@own")
        for session, calendar in [("AAPL", "XNYS"), ("AAPL@own", "24/5")]:
            info = await api.until(session, lambda info: info["as_of"] == stamp(START - 60))
            assert (info["profile"]["calendar"], info["profile"]["interval_s"]) == (calendar, 60)

        async def means():
            return [
                (await api.ask("AAPL", expression=each))["value"] for each in ("daily(sma(close, 200))", "close[9]")
            ]

        before = await means()
        split(alpaca, 4)
        market_clock.seconds += 17 * 60
        await run(*connect)
        await api.until("AAPL", lambda info: info["as_of"] == stamp(START + 16 * 60))
        assert await means() == pytest.approx([each / 4 for each in before])
        assert (await api.ok("GET", path("AAPL", "history?kind=alert")))["answers"] == []


def test_every_source_of_a_session_gives_it_the_same_profile():
    config = Config(profiles={"wide": {"window": 64}}, sources={"news": NEWS | {"profile": "wide"}, "prices": PRICES})
    assert config.profile_of("default", "AAPL", Profile()) == Profile(window=64, calendar="XNYS", interval_s=60)
    assert config.profile_of("acme", "AAPL", Profile()) == Profile()


@pytest.mark.parametrize(
    ("sources", "message"),
    [
        ([PRICES | {"connect": "kraken"}], "give ccxt:EXCHANGE"),
        ([PRICES | {"trades": True}], "trades: does not go with alpaca"),
        ([PRICES | {"interval": "90m"}], "Alpaca has 1m to 59m"),
        ([PRICES | {"interval": "1w"}], "from 1s to 1d"),
        ([PRICES, PRICES], "two sources send prices to 'AAPL'"),
        ([NEWS | {"poll_s": 1}], "at most every 30 seconds"),
        ([NEWS | {"urls": ["news.xml"]}], "must be an http or https URL"),
        ([NEWS | {"names": {"APPL": ["Apple"]}}], "'APPL' is not among the symbols"),
    ],
)
def test_a_wrong_source_is_refused(sources, message):
    with pytest.raises(InvalidInput, match=message):
        validated(Config, {"sources": {f"s{number}": each for number, each in enumerate(sources)}})
