import pytest

from headstart.infra.store.embedded import EmbeddedStore
from headstart.infra.store.redis.store import RedisStore
from tests.support.receiver import receiving


@pytest.fixture
async def receiver():
    async with receiving() as receiver:
        yield receiver


@pytest.fixture
async def other_receiver():
    async with receiving() as receiver:
        yield receiver


@pytest.fixture(params=["embedded", "redis_url", "cluster_url"])
def store_settings(request):
    return {} if request.param == "embedded" else {"redis": request.getfixturevalue(request.param)}


@pytest.fixture(params=["embedded", "redis"])
async def store(request, tmp_path):
    on_redis = request.param == "redis"
    store = await RedisStore.open(request.getfixturevalue("redis_url")) if on_redis else EmbeddedStore(tmp_path)
    yield store
    await store.close()
