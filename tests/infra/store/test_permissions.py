"""Redis's ACL, on real servers."""

import re
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
import redis

from headstart.infra.store.redis import permissions
from headstart.infra.store.redis.store import RedisStore
from headstart.local.processes import free_port, listening
from headstart.schemas.errors import InvalidInput, Unavailable
from tests.infra.store.test_contract import at, owned
from tests.support.api import CONFIG, calling, eventually, serving
from tests.support.servers import FOR_A_CLUSTER, SMALLEST_ACL, require, restricted
from tests.support.stores import commit, publish

NOT_DANGEROUS = ["~*", "&*", "+@all", "-@dangerous"]


@contextmanager
def admin(url):
    with redis.Redis.from_url(url, decode_responses=True) as client:
        yield client


@pytest.mark.parametrize("rules", [NOT_DANGEROUS, SMALLEST_ACL], ids=["not dangerous", "smallest"])
async def test_a_gateway_and_a_worker_run_with_no_more(tmp_path, tiny, redis_url, rules):
    url = restricted(redis_url, rules)
    with admin(redis_url) as client:
        client.acl_log_reset()
        async with (
            serving(tmp_path, tiny, gateway=False, redis=url, config=CONFIG),
            serving(tmp_path, None, redis=url, config=CONFIG) as gateway,
            calling(gateway.url, "acme") as api,
            api.listen() as next_event,
        ):
            await api.create()
            assert ((await api.ask())["path"], (await next_event())["session"]) == ("fast", "SPY")
            await api.ok("DELETE", "/v1/sessions/SPY")
        # The client's own greetings, which it does without, and the two that are optional.
        refused = {entry["object"] for entry in client.acl_log()}
        assert {each for each in refused if not each.startswith("client")} == {"info", "config|get"}


def test_the_list_has_every_command_of_the_scripts():
    scripts = "".join(each.read_text() for each in Path(permissions.__file__).parent.glob("*.lua"))
    called = {f"+{each.lower()}" for each in re.findall(r"redis\.p?call\('(\w+)'", scripts)}
    assert len(called) > 20
    assert called <= set(SMALLEST_ACL)


@pytest.mark.parametrize("rule", SMALLEST_ACL)
async def test_whatever_is_missing_is_found_before_any_write_and_the_message_cures_it(redis_url, rule):
    rules = [each for each in SMALLEST_ACL if each != rule]
    with pytest.raises(InvalidInput, match="lacks permissions") as refusal:
        await RedisStore.open(restricted(redis_url, rules))
    with admin(redis_url) as client:
        assert client.dbsize() == 0
    cure = re.search(r"give it (.*) \(", str(refusal.value))[1].split()
    assert rule in cure or rule.replace("*", "v1:*") in cure
    await (await RedisStore.open(restricted(redis_url, rules + cure))).close()


@pytest.mark.parametrize("rule", FOR_A_CLUSTER)
async def test_what_a_cluster_lacks_is_named(cluster_url, rule):
    rules = SMALLEST_ACL + [each for each in FOR_A_CLUSTER if each != rule]
    with pytest.raises(InvalidInput, match=f"give it .*{re.escape(rule)}"):
        await RedisStore.open(restricted(cluster_url, rules))


async def test_a_tenant_whose_keys_are_not_allowed_is_not_served_and_the_others_are(tmp_path, tiny, redis_url, caplog):
    names = [f"{sign}headstart:v1{tenant}:*" for sign in "~&" for tenant in ("", "@acme")]
    async with (
        serving(tmp_path, tiny, redis=restricted(redis_url, [*names, "+@all"]), config=CONFIG) as server,
        calling(server.url, "acme") as api,
    ):
        assert (
            "tenant zenith is not served: the user in --redis lacks permissions: give it ~headstart:v1@zenith:*"
            in caplog.text
        )
        await api.create()


async def test_answers_still_expire_if_the_channels_are_taken_away_later(redis_url):
    store = await RedisStore.open(restricted(redis_url, SMALLEST_ACL))
    await commit(store, lease := await owned(store), at(2))
    with admin(redis_url) as client:
        client.execute_command("ACL SETUSER", "headstart", "resetchannels")
        with pytest.raises(Unavailable):
            await publish(store, lease, 2, {"header": "two"}, complete=True)
        assert client.pttl(store.key("SPY", "ready")) > 0
    await store.close()


async def test_without_info_processes_agree_on_a_server_and_a_restart_counts_as_a_loss(tmp_path):
    require("redis-server", "redis-server")
    url = f"redis://127.0.0.1:{(port := free_port())}"
    command = ["redis-server", "--bind", "127.0.0.1", "--port", port, "--dir", tmp_path, "--appendonly", "yes"]
    generations = []
    for _ in range(2):
        with listening(command, port):
            for each in (restricted(url, NOT_DANGEROUS), url, restricted(url, NOT_DANGEROUS)):
                store = await RedisStore.open(each)
                generations.append(store.generation)
                await store.close()
    assert generations[-1] > 0
    assert generations == [0] * 3 + generations[-1:] * 3


async def test_without_info_a_failover_counts_as_a_loss(sentinel_url):
    address = sentinel_url.split("/")[2]
    with admin(f"redis://{address}") as sentinel:
        replica = (await eventually(lambda: sentinel.sentinel_slaves("main")))[0]["port"]
        for port in (sentinel.sentinel_get_master_addr_by_name("main")[1], replica):
            restricted(f"redis://127.0.0.1:{port}", SMALLEST_ACL)
        store = await RedisStore.open(sentinel_url.replace("//", "//headstart:secret@"))
        await owned(store)

        def failing_over():
            with suppress(redis.ResponseError):  # until it knows enough of the replica
                return sentinel.sentinel_failover("main")

        await eventually(failing_over)

    async def noticed():
        with suppress(Unavailable):
            await store.check_generation()
        return store.generation

    await eventually(noticed)
    await store.close()
