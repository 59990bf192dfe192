import pytest

from headstart.bench.rig import scratch_rig
from headstart.infra.settings import ModelSettings
from tests.support.servers import require


@pytest.fixture(scope="package")
def _rig(tiny, kafka):
    require("redis-server", "redis-server")
    with scratch_rig(ModelSettings(tiny, pool_mb=8), kafka) as rig:
        yield rig


@pytest.fixture
def rig(_rig):
    yield _rig
    for subscription in _rig.client.subscriptions():
        _rig.client.unsubscribe(subscription.name)
    for session in _rig.client.sessions():
        _rig.client.delete_session(session.id)
