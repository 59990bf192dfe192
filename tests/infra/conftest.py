import pytest

from headstart.infra.store.embedded import EmbeddedStore
from headstart.infra.store.redis.store import RedisStore
from tests.support.servers import FOR_A_CLUSTER, SMALLEST_ACL, restricted


@pytest.fixture(params=["embedded", "redis", "cluster"])
def open_store(request, tmp_path):
    """Redis allows it only the ACL in the docs."""
    url = None
    if request.param != "embedded":
        rules = SMALLEST_ACL + (FOR_A_CLUSTER if request.param == "cluster" else [])
        url = restricted(request.getfixturevalue(f"{request.param}_url"), rules)

    async def opened():
        return await RedisStore.open(url) if url else EmbeddedStore(tmp_path)

    return opened


@pytest.fixture
async def store(open_store):
    store = await open_store()
    yield store
    await store.close()
