"""A real Redis at its `maxmemory`, with `noeviction`."""

from contextlib import contextmanager

import pytest
import redis

from headstart.infra.kafka.subscriptions import Subscriptions
from headstart.infra.settings import ServerSettings
from headstart.infra.store.journal import KINDS, Room, now_as_number, size_of
from headstart.infra.store.redis.connection import FULL
from headstart.infra.store.redis.store import RedisStore
from headstart.schemas.base import validated
from headstart.schemas.config import Config
from headstart.schemas.errors import InvalidInput, StoreFull
from headstart.schemas.subscriptions import SubscriptionInfo
from headstart.sessions.state.parts import HEAD
from headstart.sessions.write_set import WriteSet
from headstart.worker import history_budget
from tests.compatibility.scenario import bars, produce
from tests.infra.store.test_contract import at, owned
from tests.support.api import calling, eventually, path, serving
from tests.support.calls import count_calls
from tests.support.data import bar
from tests.support.receiver import receiving
from tests.support.servers import FOR_A_CLUSTER, SMALLEST_ACL, create_topics, restricted
from tests.support.stores import commit

MB = 2**20


class Servers:
    """One Redis or a cluster, as its administrator sees it. `url` has only the ACL in the docs."""

    def __init__(self, url, clustered):
        self.open_url = url
        self.url = restricted(url, SMALLEST_ACL + (FOR_A_CLUSTER if clustered else []))
        with redis.Redis.from_url(url) as client:
            urls = [f"redis://{each}" for each in client.execute_command("CLUSTER NODES")] if clustered else [url]
        self.nodes = list(map(redis.Redis.from_url, urls))

    def limit(self, size):
        for node in self.nodes:
            node.config_set("maxmemory", size)

    @contextmanager
    def full(self):
        """Nothing that is deleted makes room here."""
        self.limit(1)
        yield
        self.limit(0)

    def used(self):
        return sum(node.info("memory")["used_memory"] for node in self.nodes)


@pytest.fixture(params=["redis", "cluster"])
def servers(request):
    servers = Servers(request.getfixturevalue(f"{request.param}_url"), request.param == "cluster")
    yield servers
    servers.limit(0)
    for node in servers.nodes:
        node.close()


one_redis = pytest.mark.parametrize("servers", ["redis"], indirect=True)


async def readiness(api):
    reply = await api.send("GET", "/readyz")
    return "ready" if reply.is_success else reply.json()["error"]["message"]


async def until_ready(api):
    async def ready():
        return await readiness(api) == "ready"

    await eventually(ready)


async def add_history(url, session, count):
    """Gives a session that no worker holds some answers of a kilobyte."""
    store = await RedisStore.open(url)
    lease, start = await store.acquire(session, "a", 600), now_as_number()
    rows = [(start + each, "x" * 1000) for each in range(count)]
    await commit(store, lease, at(1, session), rows={"answer": rows})
    await store.release(lease)
    await store.close()


async def until_history(url, session, condition):
    store = await RedisStore.open(url)

    async def reached():
        return condition((await store.history(session, KINDS, 0, 10**5))["answer"])

    await eventually(reached)
    await store.close()


async def test_the_store_refuses_what_adds_whole_and_keeps_its_leases(servers):
    store = await RedisStore.open(servers.url)
    lease, rows = await owned(store), {"answer": [(now_as_number(), "row")]}
    assert await store.room() == Room()
    with servers.full():
        assert await store.room() == Room(crowded=True)
        for refused in (
            store.check_writable(),
            store.commit(lease, WriteSet(2, parts={"bars": None, HEAD: "lost"}, rows=rows)),
            store.acquire("NEW", "a", 600),
            store.put("notes", {"new": ""}),
            store.swap("notes", "new", None, ""),
        ):
            with pytest.raises(StoreFull, match="maxmemory"):
                await refused
        assert ((await store.snapshot("SPY")).checkpoint.version, await store.lease("NEW")) == (1, None)
        assert await store.renew([lease], 600) == [True]
        await store.remember(lease, 1, "asked", "answer")
        await store.report_usage(lease, "usage")
        await store.publish(lease, WriteSet(1, rows=rows))
        assert await store.history("SPY", ["answer"], 0, 9) == rows
    await store.check_writable()
    await store.close()


async def test_one_full_node_of_a_cluster_is_enough_to_be_unready(cluster_url):
    servers, store = Servers(cluster_url, True), await RedisStore.open(cluster_url)
    for node in servers.nodes:
        node.config_set("maxmemory", 1)
        try:
            with pytest.raises(StoreFull):
                await store.check_writable()
        finally:
            node.config_set("maxmemory", 0)
            node.close()
    await store.close()


async def test_a_worker_starts_answers_delivers_and_deletes_and_ingest_then_recovers(tmp_path, tiny, servers):
    declared = {"sessions": {"KEPT": {}}, "alerts": {"low": {"when": "close < 1"}}}
    config = Config(keys=[{"key": "acme", "tenant": "acme", "scopes": ["admin"]}], **declared)
    keyed = {"headers": {"Idempotency-Key": "once"}}
    async with receiving() as receiver:
        settings = {"redis": servers.url, "api_key": "root", "allow_webhook": (receiver.host,)}
        receiver.status_of = lambda _: 503
        async with serving(tmp_path, tiny, config=config, **settings) as api, calling(api.url, "acme") as acme:
            for caller, session in ((api, "SPY"), (api, "GONE"), (acme, "GONE")):
                await caller.create(session)
            alert = {"when": "close > 500", "webhook": receiver.url, "deliver_past": True}
            for name, sessions in (("high", ["SPY"]), ("spare", ["GONE"])):
                await api.ok("PUT", f"/v1/alerts/{name}", alert | {"sessions": sessions})
            await api.push("SPY", [bar(6, 501).model_dump(mode="json")])
        receiver.status_of = lambda _: 204
        more = {"records": [bar(7, 100).model_dump(mode="json")]}
        config = config.model_copy(update={"sessions": config.sessions | {"LATER": config.sessions["KEPT"]}})
        servers.limit(1)
        async with serving(tmp_path, tiny, config=config, **settings) as api, calling(api.url, "acme") as acme:
            assert ("maxmemory" in await readiness(api), await api.ok("GET", "/healthz")) == (True, {"status": "ok"})
            version = (await api.ready("SPY"))["version"]
            status, code, message = await api.error("POST", path("SPY", "records"), more)
            assert (status, code, "maxmemory" in message) == (503, "unavailable", True)
            assert (await api.ask("SPY", mode="ready"))["version"] == version
            assert (await api.ask("SPY", question="Is it high?", choices=["yes", "no"]))["version"] == version
            store = await RedisStore.open(servers.url)

            async def delivered():
                return not (await store.journaled("SPY")).outbox

            await eventually(delivered)
            await store.close()
            for _ in range(2):
                await api.ok("DELETE", path("GONE"), **keyed)
                await acme.ok("DELETE", path("GONE"), **keyed)
                await api.ok("DELETE", "/v1/alerts/spare", **keyed)
            assert (await api.error("GET", path("GONE")))[0] == (await api.error("GET", "/v1/alerts/spare"))[0] == 404

            servers.limit(0)
            assert await readiness(api) == "ready"
            assert (await api.push("SPY", more["records"]))["accepted"] == 1
            assert ((await api.session("SPY"))["records"], len(receiver.taken)) == (8, 1)
            await api.until("LATER", bool)


@one_redis
async def test_a_tenant_unsubscribes(tmp_path, servers):
    config = Config(keys=[{"key": "acme", "tenant": "acme", "scopes": ["admin"]}])
    async with (
        serving(tmp_path, None, redis=servers.url, config=config) as gateway,
        calling(gateway.url, "acme") as api,
    ):
        store = await RedisStore.open(servers.url)
        await Subscriptions(store.of_tenant("acme")).put(SubscriptionInfo(name="bars", topics=["acme.bars"]))
        await store.close()
        with servers.full():
            for _ in range(2):
                await api.ok("DELETE", "/v1/subscriptions/bars", headers={"Idempotency-Key": "once"})
            assert (await api.error("GET", "/v1/subscriptions/bars"))[0] == 404


@one_redis
async def test_deleting_a_session_makes_room(tmp_path, tiny, servers, monkeypatch):
    monkeypatch.setattr(history_budget, "LEAST_BYTES", 100 * MB)
    await add_history(servers.url, "BIG", 8000)
    async with serving(tmp_path, tiny, redis=servers.url) as api:
        servers.limit(servers.used() - 4 * MB)
        assert "maxmemory" in await readiness(api)
        await api.ok("DELETE", path("BIG"))
        await until_ready(api)
        assert (await api.create())["accepted"] == 6


@one_redis
async def test_a_restart_with_fewer_rows_makes_room(tmp_path, tiny, servers):
    await add_history(servers.url, "IDLE", 8000)
    servers.limit(servers.used() - 4 * MB)
    async with serving(tmp_path, tiny, redis=servers.url, history_rows=10) as api:
        await until_history(servers.url, "IDLE", lambda rows: len(rows) == 10)
        await until_ready(api)
        assert (await api.create())["accepted"] == 6


@one_redis
@pytest.mark.parametrize("shows_its_memory", [True, False])
async def test_history_gives_way_unasked(tmp_path, tiny, servers, shows_its_memory):
    await add_history(servers.url, "IDLE", 8000)
    servers.limit(servers.used() - 2 * MB)
    async with serving(tmp_path, tiny, redis=servers.open_url if shows_its_memory else servers.url) as api:
        await until_ready(api)
        assert (await api.create())["accepted"] == 6
        await until_history(servers.url, "IDLE", lambda rows: 500 < len(rows) < 4000)


@one_redis
async def test_a_limit_that_no_cut_could_meet_costs_no_history(tmp_path, tiny, servers, monkeypatch):
    looks = count_calls(monkeypatch, history_budget.HistoryBudget, "_allowed")
    await add_history(servers.url, "IDLE", 3000)
    with servers.full():
        async with serving(tmp_path, tiny, redis=servers.open_url):
            await eventually(lambda: len(looks) > history_budget.CROWDED_LOOKS)
    store = await RedisStore.open(servers.url)
    assert len((await store.history("IDLE", KINDS, 0, 10**5))["answer"]) == 3000
    await store.close()


@one_redis
async def test_history_stays_under_half_of_maxmemory_with_no_write_refused(tmp_path, tiny, servers):
    await add_history(servers.url, "IDLE", 10_000)
    await add_history(servers.url, "TOO", 10_000)
    servers.limit(36 * MB)
    async with serving(tmp_path, tiny, redis=servers.open_url) as api:
        assert await readiness(api) == "ready"
        store, sessions = await RedisStore.open(servers.url), ("IDLE", "TOO")

        async def cut():
            """It reads no rows, since a steady stream of 10 MB replies would crowd this Redis."""
            return max([await store.measure_history(each, "answer") for each in sessions]) < 9 * MB

        await eventually(cut)
        for session in sessions:
            await until_history(servers.url, session, lambda rows: 7 * MB < size_of(rows) < 9 * MB)
        await store.close()


@pytest.mark.parametrize("on_redis", [False, True])
async def test_a_server_holds_what_it_writes_to_its_budget(tmp_path, tiny, redis_url, on_redis):
    async with serving(tmp_path, tiny, redis=redis_url if on_redis else None, history_mb=0.002) as api:
        await api.create()
        await api.ok("PUT", path("SPY", "standing", "last"), {"expression": "close"})
        for number in range(6, 46):
            await api.push("SPY", [bar(number, number).model_dump(mode="json")], wait=False)

        async def cut():
            values = [each["value"] for each in (await api.ok("GET", path("SPY", "history?name=last")))["answers"]]
            return len(values) < 20 and values

        values = await eventually(cut)
        assert values == list(range(46 - len(values), 46))


def test_the_flag_goes_before_the_config_file_and_that_before_the_default():
    config = Config(history_mb=64)
    given = ServerSettings(history_mb=8, config=config), ServerSettings(config=config), ServerSettings(config=Config())
    assert [each.history_bytes / MB for each in given] == [8, 64, 512]
    with pytest.raises(InvalidInput, match="history_mb"):
        validated(Config, {"history_mb": 0})


@pytest.mark.slow
@one_redis
async def test_a_worker_that_reads_kafka_starts_waits_and_skips_nothing(tmp_path, tiny, servers, kafka, caplog):
    topic = "while-redis-is-full"
    await create_topics(kafka, {topic: 1})
    await produce(kafka, topic, bars([1, 2, 3], symbol="SPY"))
    config = Config(subscriptions={"bars": {"topics": [topic], "start": "earliest"}})
    async with serving(tmp_path, tiny, redis=servers.url, kafka=kafka, config=config) as api:
        await api.until("SPY", lambda info: info["records"] == 3)
    servers.limit(1)
    await produce(kafka, topic, [*bars([4, 5], first=3, symbol="SPY"), *bars([6], symbol="NEW")])
    async with serving(tmp_path, tiny, redis=servers.url, kafka=kafka, config=config) as api:
        await eventually(lambda: FULL in caplog.text)
        assert (await api.ready("SPY"))["records"] == 3
        servers.limit(0)
        await api.until("SPY", lambda info: info["records"] == 5)
        await api.until("NEW", lambda info: info["records"] == 1)
        assert [each["close"] for each in (await api.ok("GET", path("SPY", "bars")))["bars"]] == [1, 2, 3, 4, 5]
