import pytest

from headstart.infra.store.embedded import EmbeddedStore
from headstart.infra.store.redis.store import RedisStore


@pytest.fixture(params=["embedded", "redis", "cluster"])
def open_store(request, tmp_path):
    url = None if request.param == "embedded" else request.getfixturevalue(f"{request.param}_url")

    async def opened():
        return await RedisStore.open(url) if url else EmbeddedStore(tmp_path)

    return opened


@pytest.fixture
async def store(open_store):
    store = await open_store()
    yield store
    await store.close()
