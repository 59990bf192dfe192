import pytest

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
