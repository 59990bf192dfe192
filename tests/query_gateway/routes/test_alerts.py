import pytest
import redis

from headstart.alerts import definitions as alerts
from headstart.client import AsyncClient, PreconditionFailed
from headstart.schemas.config import Config
from headstart.schemas.errors import Forbidden, InvalidInput, NotFound
from tests.support.api import CONFIG, calling, path, serving
from tests.support.data import record
from tests.support.receiver import SECRET, receiving

UP = {"when": "close > 200"}


async def test_only_listeners_that_ask_get_alerts_and_one_that_reconnects_misses_none(split_api):
    api = split_api
    await api.create()
    await api.ok("PUT", "/v1/alerts/up", UP)
    await api.ready()
    async with api.listen() as plain, api.listen("alerts=only") as only, api.listen("alerts=true") as both:
        await api.push("SPY", [record(6, 201), record(7, 100)])
        first = await only()
        assert (first["kind"], first["name"], first["inputs"]) == ("alert", "up", {"close": 201})
        assert (await both())["kind"] == "answer"
        while (await both())["kind"] != "alert":
            pass
        version = (await api.push("SPY", [record(8, 202)]))["version"]
        while (event := await plain())["version"] < version:
            assert event["kind"] == "answer"
    async with api.listen("alerts=only", headers={"Last-Event-ID": first["id"]}) as resumed:
        assert (await resumed())["inputs"] == {"close": 202}


async def test_the_client_manages_alerts(api):
    await api.create()
    async with AsyncClient(api.url) as client:
        made = await client.put_alert("a/b", "close > 200", sessions=["SPY"], cooldown_s=60)
        assert (made.sessions, made.secret, list(made.deliveries)) == (("SPY",), None, ["stream"])
        assert await client.alerts() == [await client.alert("a/b")]
        events = client.events("SPY", alerts=True)
        await anext(events)
        await api.push("SPY", [record(6, 201)])
        alert = await anext(event async for event in events if event.kind == "alert")
        await events.aclose()
        await client.delete_alert("a/b")
        await api.push("SPY", [record(7, 100), record(20, 201)])
        assert [each.id for each in (await client.history("SPY", "a/b")).answers] == [alert.id]
        with pytest.raises(NotFound):
            await client.delete_alert("a/b")


async def test_a_conditional_change_never_undoes_someone_elses(api):
    async with AsyncClient(api.url) as client:
        mine = await client.put_alert("up", "close > 1", if_none_match="*")
        assert (await api.send("GET", "/v1/alerts/up")).headers["ETag"] == mine.etag
        with pytest.raises(PreconditionFailed, match="there is an alert 'up' already"):
            await client.put_alert("up", "close > 2", if_none_match="*")
        theirs = await client.put_alert("up", "close > 1", paused=True, if_match=mine.etag)
        stale = {"If-Match": mine.etag}
        for method, body in (("PUT", UP), ("DELETE", None)):
            status, code, message = await api.error(method, "/v1/alerts/up", body, headers=stale)
            assert (status, code) == (412, "precondition_failed")
            assert "has been changed since you read it, and is paused" in message
        assert await client.alerts() == [theirs]
        await client.delete_alert("up", if_match=theirs.etag)
        with pytest.raises(PreconditionFailed, match="has been removed"):
            await client.put_alert("up", "close > 2", if_match=theirs.etag)
        with pytest.raises(PreconditionFailed, match="has been removed"):
            await client.delete_alert("up", if_match=theirs.etag)
        assert await client.alerts() == []


async def test_mistakes_are_refused_with_their_cause(api, monkeypatch):
    warned = await api.ok("PUT", "/v1/alerts/early", {"when": 'answer("news") == "bad"'})
    assert "'news'" in warned["warning"]
    await api.create()
    warned = await api.ok("PUT", "/v1/alerts/early", UP | {"sessions": ["SPY", "SPX"]})
    assert warned["warning"] == "These sessions do not exist yet: 'SPX'."
    for body, status, cause in [
        ({"when": "clsoe > 1"}, 422, "clsoe"),
        ({"when": "close"}, 422, "when: "),
        ({"when": 'answer("nwes") == "bad"'}, 422, "nwes"),
        (UP | {"sessions": []}, 422, "sessions"),
        (UP | {"cooldown_s": -1}, 422, "cooldown_s"),
        (UP | {"webhook": api.url.replace("http", "ftp")}, 422, "webhook"),
        (UP | {"secret": SECRET}, 422, "needs a webhook"),
        (UP | {"topic": "alerts"}, None, "--kafka"),
    ]:
        got, _, message = await api.error("PUT", "/v1/alerts/a", body)
        assert (got, cause in message) == (status or got, True), message
    monkeypatch.setattr(alerts, "MAX_ALERTS", 1)
    assert (await api.error("PUT", "/v1/alerts/a", UP))[:2] == (409, "limit_reached")
    assert [each["name"] for each in (await api.ok("GET", "/v1/alerts"))["alerts"]] == ["early"]


async def test_tenants_and_scopes(tmp_path, tiny, redis_url):
    async with (
        serving(tmp_path, tiny, redis=redis_url, config=CONFIG) as api,
        calling(api.url, "acme") as acme,
        calling(api.url, "zenith") as zenith,
        calling(api.url, "reader") as reader,
        calling(api.url, "writer") as writer,
    ):
        await acme.ok("PUT", "/v1/alerts/up", {"when": "close > 102"})
        for tenant in (acme, zenith):
            await tenant.create()
        fired = [(await each.ok("GET", path("SPY", "history?kind=alert")))["answers"] for each in (acme, zenith)]
        assert list(map(len, fired)) == [1, 0]
        assert (await zenith.ok("GET", "/v1/alerts"))["alerts"] == []
        await writer.ok("PUT", "/v1/alerts/own", UP)
        await reader.ok("GET", "/v1/alerts/own")
        for caller, method, route, body, status in [
            (zenith, "DELETE", "/v1/alerts/up", None, 404),
            (reader, "GET", path("SPY", "history"), None, 404),
            (reader, "PUT", "/v1/alerts/own", UP, 403),
            (reader, "DELETE", "/v1/alerts/own", None, 403),
            (writer, "GET", "/v1/alerts", None, 403),
            (writer, "PUT", "/v1/alerts/own", UP | {"topic": "alerts"}, 403),
            (acme, "PUT", "/v1/alerts/up", UP | {"topic": "zenith.alerts"}, 403),
        ]:
            assert (await caller.error(method, route, body))[0] == status


async def test_the_config_file_declares_alerts(tmp_path, tiny, monkeypatch):
    async with receiving() as receiver:
        declared = UP | {"webhook": receiver.url, "secret_env": "HOOK", "deliver_past": True}
        config = Config(alerts={"up": declared}, sessions={"SPY": {}})

        async def serve(*allowed):
            async with serving(tmp_path, tiny, config=config, allow_webhook=allowed) as api:
                await api.push("SPY", [record(0, 201)], wait=False)
                await receiver.until_taken(1)

        with pytest.raises(InvalidInput, match=r"alerts\.up: .* HOOK is not set"):
            await serve(receiver.host)
        monkeypatch.setenv("HOOK", SECRET)
        with pytest.raises(Forbidden, match=f"--allow-webhook {receiver.host}"):
            await serve()
        await serve(receiver.host)
        assert receiver.received[0].verify()["name"] == "up"


async def test_a_damaged_alert_is_named_and_stops_no_other(tmp_path, tiny, redis_url):
    with redis.Redis.from_url(redis_url) as client:
        client.hset("headstart:v1:alerts", "bad", "{")
    async with serving(tmp_path, tiny, redis=redis_url) as api:
        await api.ok("PUT", "/v1/alerts/up", {"when": "close > 102"})
        await api.create()
        assert len((await api.ok("GET", path("SPY", "history?name=up")))["answers"]) == 1
        assert list((await api.ok("GET", "/v1/alerts"))["damaged"]) == ["bad"]
        await api.ok("DELETE", "/v1/alerts/bad")
        assert "damaged" not in await api.ok("GET", "/v1/alerts")
