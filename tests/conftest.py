import gc
import os
import threading
import time
import uuid
from contextlib import asynccontextmanager, contextmanager
from functools import cached_property
from types import SimpleNamespace

import hypothesis
import pytest
import redis
import torch
from fastapi._compat import ModelField

from headstart.engine.model.loader import load_model
from headstart.engine.runner import Runner
from headstart.infra.settings import ModelSettings
from tests.support import models, servers, shared, slow
from tests.support.api import calling, serving, serving_split

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")
# The tiny models gain nothing from more. Servers in other processes have their default threads.
torch.set_num_threads(1)
# Or each of hundreds of child processes would compile the source again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in filter(slow.is_slow, items):
        item.add_marker("slow")
    shared.bring_together(items)


@pytest.fixture(autouse=True)
def _no_user_settings(monkeypatch):
    for name in [name for name in os.environ if name.startswith("HEADSTART_")]:
        monkeypatch.delenv(name)


def pytest_runtest_logstart():
    """Loading a model collects garbage, which would walk through every import, and every server that FastAPI caches."""
    gc.collect()
    gc.freeze()


def pytest_sessionfinish():
    # Or Triton reports at exit what was frozen as leaked.
    gc.unfreeze()


@pytest.fixture(scope="session", autouse=True)
def _on_cpu():
    """Logits are compared in float32. The CUDA tests undo this."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("headstart.engine.model.loader.best_device", lambda: torch.device("cpu"))
        patch.setattr("headstart.engine.teaching.network.best_device", lambda: torch.device("cpu"))
        yield


@pytest.fixture(scope="session", autouse=True)
def _validators_on_first_use():
    """FastAPI builds them for every field of every route, which is nearly a third of a server's start."""
    build = ModelField.__post_init__

    def validator(field):
        build(field)
        return vars(field)["_type_adapter"]

    (lazily := cached_property(validator)).__set_name__(ModelField, "_type_adapter")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ModelField, "__post_init__", lambda _: None)
        patch.setattr(ModelField, "_type_adapter", lazily, raising=False)
        yield


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """A tiny model's folder."""
    return models.save_tiny_model(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def tiny_model(tiny):
    """It runs in float32, so that its logits equal plain transformers'."""
    return load_model(ModelSettings(tiny, pool_mb=models.pool_mb(2000), precision="float32"))


@pytest.fixture(scope="session")
def _redis_server(tmp_path_factory):
    with servers.redis_server(tmp_path_factory.mktemp("redis")) as url:
        yield url


@pytest.fixture
def redis_url(_redis_server):
    with redis.Redis.from_url(_redis_server) as client:
        client.flushall()
    return _redis_server


@pytest.fixture(scope="session")
def _redis_cluster(tmp_path_factory):
    with servers.redis_cluster(tmp_path_factory.mktemp("cluster")) as url:
        yield url


@pytest.fixture
def cluster_url(_redis_cluster):
    with redis.RedisCluster.from_url(_redis_cluster) as client:
        client.flushall()
    return _redis_cluster


@pytest.fixture
def sentinel_url(tmp_path_factory):
    with servers.redis_sentinel(tmp_path_factory.mktemp("sentinel")) as url:
        yield url


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    with servers.kafka_broker(tmp_path_factory.mktemp("kafka")) as address:
        yield address


@pytest.fixture
def topic():
    return f"bars-{uuid.uuid4().hex[:8]}"


@pytest.fixture(scope="session")
def _shared_server():
    yield (server := shared.SharedServer())
    server.stop()


@pytest.fixture(autouse=True)
def _shared_only_on_request(request, _shared_server):
    if not shared.kind_for(request.node):
        _shared_server.stop()


@pytest.fixture
async def api(request, tmp_path, tiny):
    """`serve`, on the embedded store."""
    if shared.kind_for(request.node):
        server = _sharing(request, lambda folder: serving(folder, tiny))
    else:
        server = serving(tmp_path, tiny)
    async with server as api:
        yield api


@pytest.fixture
async def split_api(request, tmp_path, tiny):
    """A gateway, which reaches a worker through Redis and HTTP."""

    @asynccontextmanager
    async def with_its_own_redis(folder):
        with servers.redis_server(folder) as url:
            async with serving_split(folder, tiny, url) as api:
                yield api

    if shared.kind_for(request.node):
        server = _sharing(request, with_its_own_redis)
    else:
        server = serving_split(tmp_path, tiny, request.getfixturevalue("redis_url"))
    async with server as api:
        yield api


@asynccontextmanager
async def _sharing(request, start):
    server, folders = map(request.getfixturevalue, ("_shared_server", "tmp_path_factory"))
    async with calling(server.url_of(shared.kind_for(request.node), lambda: start(folders.mktemp("shared")))) as api:
        yield api
        await shared.empty(api)


@pytest.fixture(params=["api", "split_api"])
def either_api(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def stall(monkeypatch):
    """Inside `with stall():`, no pass of any model in this process can start. `after` lets so many through first."""
    released, run, allowed = threading.Event(), Runner.run, []
    released.set()
    monkeypatch.setattr(Runner, "run", lambda *given: (allowed.pop() if allowed else released.wait()) and run(*given))

    @contextmanager
    def stalled(after=0):
        allowed[:] = [True] * after
        released.clear()
        try:
            yield allowed
        finally:
            released.set()

    return stalled


@pytest.fixture
def clock(monkeypatch):
    """Stops the workers' clock. It moves when a test adds to `clock.seconds`."""
    stopped = SimpleNamespace(seconds=time.monotonic())
    monkeypatch.setattr("headstart.infra.tasks.clock.now", lambda: stopped.seconds)
    return stopped


@pytest.fixture
def familiar_feed(monkeypatch):
    """Takes any headline to be like a lesson's examples, for the tests of what follows from a certified answer."""
    for test in ("is_alike", "is_familiar"):
        monkeypatch.setattr(f"headstart.sessions.answers.likeness.{test}", lambda *_: True)
