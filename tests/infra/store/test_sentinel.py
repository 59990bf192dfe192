from urllib.parse import urlsplit

import pytest
import redis.asyncio

from headstart.infra.store.redis.sentinel import passwords
from headstart.infra.store.redis.store import RedisStore
from headstart.local.processes import free_port
from headstart.schemas.errors import InvalidInput, Unavailable
from tests.infra.store.test_contract import LONG, at, header, owned
from tests.support.api import eventually
from tests.support.stores import commit, publish


async def test_the_store_follows_a_failover_and_takes_it_for_a_loss(sentinel_url):
    port = urlsplit(sentinel_url).port
    with pytest.raises(InvalidInput, match="names a Sentinel"):
        await RedisStore.open(f"redis://127.0.0.1:{port}")
    with pytest.raises(Unavailable, match="misspelt"):
        await RedisStore.open(sentinel_url.replace("main", "misspelt"))
    store = await RedisStore.open(sentinel_url.replace("//", f"//127.0.0.1:{free_port()},"))
    await owned(store)
    assert (await header(store), store.generation) == ("one", 0)
    sentinel = redis.asyncio.Redis(host="127.0.0.1", port=port, decode_responses=True)

    async def failing_over():
        try:
            return await sentinel.execute_command("SENTINEL", "FAILOVER", "main")
        except redis.ResponseError:
            return False  # it has yet to hear from the replica

    async def noticed():
        try:
            await store.check_generation()
        except Unavailable:
            return False
        return store.generation

    await eventually(failing_over)
    await eventually(noticed)
    lease = await store.acquire("SPY", "a", LONG)
    await commit(store, lease, at(2))
    await publish(store, lease, 2, {"header": "two"}, complete=True)
    assert (lease.epoch > store.generation, await header(store)) == (True, "two")
    host, primary = await sentinel.execute_command("SENTINEL", "GET-MASTER-ADDR-BY-NAME", "main")
    async with redis.asyncio.Redis(host=host, port=int(primary)) as promoted:
        assert await promoted.hget(store.key("SPY", "ready"), "header") == b"two"
    await sentinel.aclose()
    await store.close()


@pytest.mark.parametrize("rest", ["127.0.0.1:1", "/main", "127.0.0.1:port/main", "127.0.0.1:1/main/first"])
async def test_a_malformed_url_is_refused_with_the_form(rest):
    with pytest.raises(InvalidInput, match="SERVICE"):
        await RedisStore.open(f"redis+sentinel://{rest}")


def test_both_passwords_are_known_to_the_log():
    assert set(passwords("redis+sentinel://:p%40ss@a:1,b:2/main?sentinel_password=other")) == {
        "p%40ss",
        "p@ss",
        "other",
    }
