import os
import socket
from collections import Counter, defaultdict
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from headstart.ingest.connectors.bars import History
from headstart.ingest.connectors.base import Held
from headstart.ingest.connectors.follower import Follower
from headstart.ingest.connectors.kinds import ALPACA_KEYS, connector_for
from headstart.schemas.errors import Unavailable
from headstart.schemas.mutations import Append, ApplySplit
from headstart.schemas.profile import Profile
from headstart.schemas.sources import LiveSource
from headstart.sessions.state import mutations
from headstart.sessions.state.checkpoint import Checkpoint
from tests.support import markets


@pytest.fixture(autouse=True)
def _only_loopback(monkeypatch):
    """The libraries have real addresses built in. An attempt on one is stopped, and fails the test even if caught."""
    attempts = []

    def guard(owner, name, host_of):
        call = getattr(owner, name)

        def guarded(*given, **options):
            if (host := host_of(*given)) not in ("127.0.0.1", b"127.0.0.1"):
                attempts.append(host)
                raise OSError(f"a test tried to reach {host}")
            return call(*given, **options)

        monkeypatch.setattr(owner, name, guarded)

    for name in ("getaddrinfo", "gethostbyname"):
        guard(socket, name, lambda host, *_: host)
    for name in ("connect", "connect_ex"):
        guard(socket.socket, name, lambda _, address: address[0])
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    for name, value in zip(ALPACA_KEYS, (markets.KEY, markets.SECRET), strict=True):
        monkeypatch.setenv(name, value)
    yield
    assert attempts == []


@pytest.fixture
def market_clock(monkeypatch):
    clock = SimpleNamespace(seconds=markets.START + 3)
    monkeypatch.setattr("headstart.ingest.connectors.base.now", lambda: clock.seconds)
    return clock


@pytest.fixture
def site(market_clock):
    """Starts a stand-in of that class."""
    with ExitStack() as stack:
        yield lambda kind: stack.enter_context(kind(market_clock).running())


@pytest.fixture
def paced(monkeypatch):
    """Lists the calls of ccxt's rate limiter, which then does not wait."""
    calls = []
    monkeypatch.setattr("ccxt.Exchange.throttle", lambda _, cost=None: calls.append(cost))
    return calls


class Desk:
    """Real sessions with no server, and a source that feeds them."""

    def __init__(self, clock, **settings):
        self.clock = clock
        self.source = LiveSource(**settings)
        profile = self.source.shaped(Profile())
        self.sessions = {each: Checkpoint(each, exists=True, profile=profile) for each in self.source.symbols}
        self.outcomes = Counter()
        self.received = defaultdict(list)
        self.down = False
        self.restart()

    def restart(self, *, strict=False):
        connector = connector_for(self.source, History.of(self.source, ()))
        self.follower = Follower("test", connector, self.source.symbols, self, strict=strict)
        self._wakes = 0
        return self.follower

    async def run(self, seconds, least=0):
        """Waits as long as the follower asks, and at `least` so long."""
        until = self.clock.seconds + seconds
        while True:
            self.clock.seconds = max(self.clock.seconds, self._wakes)
            self._wakes = max(await self.follower.step(), least) + self.clock.seconds
            if self.clock.seconds >= until:
                return

    async def prepare(self, symbols):
        def held(state):
            open_bars = state.trading.open_bars if state.trading else ()
            return Held.of(state.bars, open_bars[-1] if open_bars else None)

        return {symbol: held(self.sessions[symbol]) for symbol in symbols}

    async def send(self, page):
        if self.down:
            raise Unavailable("the server is down")
        if page.split:
            self.sessions[page.symbol] = mutations.apply(self.sessions[page.symbol], ApplySplit(**dict(page.split)))[0]
        append = Append(records=page.records, daily=page.daily)
        self.sessions[page.symbol], outcome, *_ = mutations.apply(self.sessions[page.symbol], append)
        self.outcomes.update(outcome.tally)
        self.received[page.symbol] += [] if page.daily else page.records

    def bars(self, symbol):
        return self.sessions[symbol].bars.rows.tolist()

    def stories(self, symbol):
        return [story.headline.text for story in self.sessions[symbol].stories]


@pytest.fixture
def desk(market_clock):
    return lambda **settings: Desk(market_clock, **settings)
