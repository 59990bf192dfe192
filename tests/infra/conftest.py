import pytest

from headstart.infra.store.embedded import EmbeddedStore
from headstart.infra.store.redis import RedisStore


@pytest.fixture(params=["embedded", "redis"])
def open_store(request, tmp_path):
    url = request.getfixturevalue("redis_url") if request.param == "redis" else None

    async def opened():
        return await RedisStore.open(url) if url else EmbeddedStore(tmp_path)

    return opened


@pytest.fixture
async def store(open_store):
    store = await open_store()
    yield store
    await store.close()
