from pathlib import Path

import pytest

from tests.compatibility import RELEASES
from tests.compatibility.recording import Recording
from tests.compatibility.scenario import STORES
from tests.compatibility.tiny_model import EMBEDDER, save_embedder, save_model
from tests.support.receiver import receiving


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    return request.param


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("compatibility")
    save_embedder(folder / EMBEDDER)
    return save_model(folder / "tiny")


@pytest.fixture
async def receiver():
    """It refuses every firing, so that those which were pending stay so."""
    async with receiving() as receiver:
        receiver.status_of = lambda _: 503
        yield receiver


@pytest.fixture(params=STORES)
def recording(request, release, tmp_path, model, receiver, monkeypatch):
    # Stored embeddings are labelled with the model's name, which was relative.
    monkeypatch.chdir(Path(model).parent)
    redis_url = request.getfixturevalue("redis_url") if request.param == "redis" else None
    return Recording(release, request.param, tmp_path, model, redis_url, receiver)


@pytest.fixture
async def reopened(recording):
    """Callers for the default tenant and for the other."""
    recording.restore()
    async with recording.served() as callers:
        yield callers
