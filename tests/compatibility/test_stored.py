"""What a release stored opens whole, on either store."""

import json

import pytest

from tests.compatibility.comparison import as_recorded
from tests.compatibility.scenario import STORES, bars, observe, produce, reopened, send_keyed, topic_id, trade
from tests.support.api import path
from tests.support.servers import create_topics


@pytest.fixture(params=STORES)
def store(request):
    return request.param


@pytest.fixture
def recorded(release, store):
    return json.loads((release / f"seen-{store}.json").read_text())


@pytest.fixture
def reopen(request, release, store, tmp_path, model):
    redis_url = request.getfixturevalue("redis_url") if store == "redis" else None
    return lambda **options: reopened(release, store, tmp_path, model, redis_url, **options)


async def test_each_tenant_sees_what_it_saw_and_gets_the_same_calibrated_answers(reopen, recorded):
    async with reopen() as (api, tenant):
        seen = {"default": await observe(api), "tenant": await observe(tenant)}
    for name, items in seen.items():
        assert as_recorded(items, recorded[name]) == recorded[name]
    assert seen["default"]["SPY info"]["calibrated"]
    assert [seen["default"][f"SPY {asked}"]["risk_bound"] for asked in ("trend", "choice")] == [0.1, 0.1]
    assert "audit" in seen["tenant"]["SPY info"]["shut"]


async def test_a_change_that_is_sent_again_under_its_key_changes_nothing(reopen, recorded):
    changes, replies = recorded["setup"]["changes"], recorded["setup"]["replies"]
    async with reopen() as (api, _):
        assert as_recorded(await send_keyed(api, changes), replies) == replies
        for session in recorded["default"]["sessions"]:
            info, before = await api.session(session), recorded["default"][f"{session} info"]
            before = {field: before[field] for field in ("version", "records", "open_bar")}
            assert as_recorded(info, before) == before


async def test_sessions_carry_on_from_their_versions_and_records(reopen, recorded):
    spy, btc = (recorded["default"][f"{session} info"] for session in ("SPY", "BTC/USD"))
    async with reopen() as (api, _):
        # This reaches back past the window, to bars that only the checkpoint shows.
        assert (await api.ok("POST", path("SPY", "rollback"), {"records": 3}))["version"] == spy["version"] + 1
        window = await api.ok("GET", path("SPY", "window"))
        assert [bar["close"] for bar in window["bars"]] == [41.5, 41, 42.25, 43, 44.5]

        outcome = await api.push("BTC/USD", [trade(5, 1, 39), trade(6, 1, 45)])
        assert (outcome["version"], outcome["duplicates"]) == (btc["version"] + 1, 1)
        closed = (await api.ok("GET", path("BTC/USD", "window")))["bars"][-1]
        fields = "time", "open", "high", "low", "close", "volume"
        assert [closed[field] for field in fields] == [btc["open_bar"][field] for field in fields]

        # It was made, fed and deleted, in three versions.
        remade = await api.ok("PUT", path("GONE"), {})
        assert (remade["version"], remade["records"]) == (4, 0)


async def test_a_subscription_resumes_from_its_offset(reopen, recorded, kafka, tmp_path_factory):
    setup, before = recorded["setup"], recorded["default"]["QQQ@1d info"]
    topic, source = setup["topic"], f"{setup['topic']}:0"
    read = before["offsets"][source] + 1
    await create_topics(kafka, {topic: 1})
    # Decoys stand at the offsets that the release had read. Reading one would make a session.
    await produce(kafka, topic, [*bars([1] * read, symbol="DECOY"), *bars([84], first=read, symbol="QQQ")])
    # Kafka picks a topic's id. With the new one in place of the old, this is the log that the release was reading.
    new_id = await topic_id(tmp_path_factory.getbasetemp(), topic)
    async with reopen(kafka=kafka, edit=lambda text: text.replace(setup["topic_id"], new_id)) as (api, _):
        after = await api.until("QQQ@1d", lambda info: info["offsets"] == {source: read})
        assert (after["version"], after["records"]) == (before["version"] + 1, before["records"] + 1)
        await produce(kafka, topic, bars([7], symbol="NEW"))
        assert (await api.until("NEW@1d", bool))["standing"] == before["standing"]
        assert (await api.send("GET", path("DECOY@1d"))).status_code == 404
