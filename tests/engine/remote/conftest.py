from contextlib import ExitStack, asynccontextmanager

import pytest

from headstart import server
from headstart.engine.jobs import Job, Priority
from headstart.engine.start import engine_for, load_model
from headstart.infra.settings import ModelSettings, ServerSettings
from headstart.sessions.prompt.branches import Branch
from tests.support.api import calling

TRUNK = tuple(range(40, 110))
# Likely and unlikely tokens, choices of several tokens, one that starts another, and part of a character.
BRANCHES = Branch((5, 6), ((7,), (8, 9), (8, 9, 10), (11, 12))), Branch((13,), ((14,), (140,))), Branch((15,))


@pytest.fixture(autouse=True)
def _quick_looks(monkeypatch):
    monkeypatch.setattr("headstart.engine.remote.engine.LOOK_EVERY_SECONDS", 0.05)
    monkeypatch.setattr("headstart.engine.remote.model.START_SECONDS", 0)


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def engine_on(stack, tiny):
    def start(*servers, model=tiny, **settings):
        loaded = load_model(ModelSettings(model, engine=tuple(each.url for each in servers), **settings))
        return stack.enter_context(engine_for(loaded))

    return start


def read(engine, branches=BRANCHES, trunk=TRUNK, priority=Priority.QUERY, **more):
    return engine.submit(Job(trunk, branches, priority, **more)).done.result(60)


def assert_same_readings(found, expected, tolerance):
    for one, other in zip(found, expected, strict=True):
        assert one.scores == pytest.approx(other.scores, abs=tolerance)
        assert one.raw_gap == pytest.approx(other.raw_gap, abs=tolerance)
        assert (one.top_logits[0][0], one.generated) == (other.top_logits[0][0], other.generated)


@asynccontextmanager
async def serving_on(data_dir, model, engine_url, **settings):
    given = ServerSettings(port=0, data_dir=data_dir, model=ModelSettings(model, engine=(engine_url,)), **settings)
    async with server.running(given, gateway=True) as url, calling(url) as api:
        yield api
