"""What a release stored opens whole, on either store."""

from tests.compatibility.comparison import as_recorded
from tests.compatibility.observation import history, observe
from tests.compatibility.scenario import bars, produce, send_keyed, topic_id, trade
from tests.support.api import eventually, path
from tests.support.servers import create_topics

FIGURES = "open", "high", "low", "close", "volume"


async def test_each_tenant_sees_what_it_saw_at_the_first_start_and_at_the_next(recording):
    recording.restore()
    for _ in range(2):
        async with recording.served() as (api, tenant):
            seen = {"default": await observe(api), "tenant": await observe(tenant)}
        for name, items in seen.items():
            for item, recorded in recording.seen[name].items():
                assert as_recorded(items[item], recorded) == recorded, (name, item)
        assert seen["default"]["SPY info"]["calibrated"]
        assert [seen["default"][f"SPY {asked}"]["risk_bound"] for asked in ("trend", "choice")] == [0.1, 0.1]
        assert "audit" in seen["tenant"]["SPY info"]["shut"]


async def test_a_change_that_is_sent_again_under_its_key_changes_nothing(reopened, recording):
    (api, _), seen = reopened, recording.seen["default"]
    changes, replies = recording.setup["changes"], recording.setup["replies"]
    assert as_recorded(await send_keyed(api, changes), replies) == replies
    for session in seen["sessions"]:
        before = {field: seen[f"{session} info"][field] for field in ("version", "records", "open_bar")}
        assert as_recorded(await api.session(session), before) == before


async def test_sessions_carry_on_from_their_versions_and_records(reopened, recording):
    api, _ = reopened
    spy, btc = (recording.seen["default"][f"{session} info"] for session in ("SPY", "BTC/USD"))
    # This reaches back past the window, to bars that only the checkpoint shows.
    assert (await api.ok("POST", path("SPY", "rollback"), {"records": 3}))["version"] == spy["version"] + 1
    window = await api.ok("GET", path("SPY", "window"))
    assert [bar["close"] for bar in window["bars"]] == [41.5, 41, 42.25, 43, 44.5]

    outcome = await api.push("BTC/USD", [trade(5, 1, 39), trade(6, 1, 45)])
    assert (outcome["version"], outcome["duplicates"]) == (btc["version"] + 1, 1)
    closed = (await api.ok("GET", path("BTC/USD", "window")))["bars"][-1]
    assert [closed[field] for field in ("time", *FIGURES)] == [btc["open_bar"][field] for field in ("time", *FIGURES)]

    # It was made, fed and deleted, in three versions.
    remade = await api.ok("PUT", path("GONE"), {})
    assert (remade["version"], remade["records"]) == (4, 0)


async def test_a_subscription_resumes_from_its_offset(recording, kafka, tmp_path_factory):
    seen, topic = recording.seen["default"], recording.setup["topic"]
    before, source = seen["QQQ@1d info"], f"{topic}:0"
    read = before["offsets"][source] + 1
    await create_topics(kafka, {topic: 1})
    # Decoys stand at the offsets that the release had read. Reading one would make a session.
    await produce(kafka, topic, [*bars([1] * read, symbol="DECOY"), *bars([84], first=read, symbol="QQQ")])
    recording.restore(await topic_id(tmp_path_factory.getbasetemp(), topic))
    async with recording.served(kafka=kafka) as (api, _):
        after = await api.until("QQQ@1d", lambda info: info["offsets"] == {source: read})
        assert (after["version"], after["records"]) == (before["version"] + 1, before["records"] + 1)
        await produce(kafka, topic, bars([7], symbol="NEW"))
        assert (await api.until("NEW@1d", bool))["standing"] == before["standing"]
        assert (await api.send("GET", path("DECOY@1d"))).status_code == 404

        # A headline for every symbol also reaches a session that is made after the upgrade.
        headlines = seen["QQQ@1d window"]["headlines"]
        assert as_recorded((await api.ok("GET", path("NEW@1d", "bars")))["headlines"], headlines) == headlines
        # The subscription's alert was true at 85, and is at 84.
        firings = [entry for entry in seen.get("QQQ@1d history", ()) if entry["kind"] == "alert"]
        assert as_recorded(await history(api, "QQQ@1d", kind="alert"), firings) == firings

        async def counted():
            counts = await api.ok("GET", f"/v1/subscriptions/{topic}/counts")
            return counts["applied"] == seen.get(f"{topic} counts", {"applied": 0})["applied"] + 2

        await eventually(counted)
