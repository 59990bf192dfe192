"""Runs the sources that the config file declares, each on one worker at a time."""

import asyncio
import logging
import uuid
from collections.abc import Sequence
from contextlib import suppress

from headstart.cluster.router import Router
from headstart.infra.process.logs import warn_once
from headstart.infra.store.base import Store
from headstart.infra.tasks import clock
from headstart.infra.tasks.background import in_background, repeat
from headstart.ingest.connectors.bars import History
from headstart.ingest.connectors.base import Connector, Held, Page
from headstart.ingest.connectors.follower import Follower
from headstart.ingest.connectors.kinds import connector_for
from headstart.schemas.config import Config
from headstart.schemas.errors import HeadstartError, InvalidInput, LimitReached, SessionDamaged
from headstart.schemas.mutations import Append, ApplySplit, PutProfile, PutStanding
from headstart.sessions.expressions.checks import readers_last

log = logging.getLogger(__name__)

CLAIMS_TABLE = "source-claims"
RENEW_SECONDS = 2
# A holder that cannot renew its claim stops well before another takes it.
GIVE_UP_SECONDS, TAKE_OVER_SECONDS = 4, 10


def connectors_of(config: Config) -> dict[str, Connector]:
    connectors = {}
    for name, source in config.sources.items():
        try:
            connectors[name] = connector_for(source, History.of(source, config.expressions))
        except InvalidInput as error:
            raise InvalidInput(f"sources.{name}: {error}") from None
    return connectors


class Claim:
    """A row that its holder keeps rewriting. Others go by how long it stays the same, so no two clocks must agree."""

    def __init__(self, store: Store, name: str, address: str) -> None:
        self._store = store
        self._name = name
        self._holder = f"{address} "
        self._seen: str | None = None
        self._since = clock.now()

    async def take(self) -> bool:
        """Takes or renews it. A worker that has restarted takes its own at once."""
        with suppress(HeadstartError, TimeoutError):
            async with asyncio.timeout(GIVE_UP_SECONDS):
                if (row := await self._store.row(CLAIMS_TABLE, self._name)) != self._seen:
                    self._seen = row
                    self._since = clock.now()
                if not row or row.startswith(self._holder) or clock.now() >= self._since + TAKE_OVER_SECONDS:
                    mine = self._holder + uuid.uuid4().hex
                    return await self._store.swap(CLAIMS_TABLE, self._name, row, mine, even_if_full=True)
        return False

    async def release(self) -> None:
        with suppress(HeadstartError, TimeoutError):
            async with asyncio.timeout(RENEW_SECONDS):
                if (row := await self._store.row(CLAIMS_TABLE, self._name)) and row.startswith(self._holder):
                    await self._store.delete_unchanged(CLAIMS_TABLE, self._name, row)


class DeclaredSessions:
    """The destination of a declared source."""

    def __init__(self, config: Config, name: str, router: Router) -> None:
        self._config = config
        self._source = config.sources[name]
        self._router = router

    async def prepare(self, symbols: Sequence[str]) -> dict[str, Held]:
        held, problems = {}, []
        for symbol in symbols:
            try:
                held[symbol] = await self._prepare(self._source.session_for(symbol))
            except (InvalidInput, SessionDamaged, LimitReached) as error:
                problems.append(f"{symbol} is not read: {error}")
        if not held:
            raise InvalidInput(problems[0])
        for problem in problems:
            warn_once(problem)
        return held

    async def send(self, page: Page) -> None:
        session_id = self._source.session_for(page.symbol)
        if page.split:
            # It is refused if the session's bars are adjusted already.
            with suppress(InvalidInput):
                await self._router.mutate(session_id, ApplySplit(**dict(page.split)))
        await self._router.mutate(session_id, Append.model_construct(records=page.records, daily=page.daily))

    async def _prepare(self, session_id: str) -> Held:
        source, state = self._source, (await self._router.store.snapshot(session_id)).checkpoint
        source.check_interval(session_id, state.profile.interval_s if len(state.bars) else None)
        profile = self._config.profile_of(source.tenant, session_id, state.profile)
        if not state.exists or profile != state.profile:
            await self._router.mutate(session_id, PutProfile(profile=profile))
        standing = self._config.defaults(source).standing
        for name in readers_last(standing):
            if state.standing.get(name) != standing[name]:
                await self._router.mutate(session_id, PutStanding(name=name, query=standing[name]))
        open_bars = state.trading.open_bars if state.trading else ()
        return Held.of(state.bars, open_bars[-1] if open_bars else None)


async def run_declared(config: Config, name: str, connector: Connector, router: Router, address: str) -> None:
    """Runs until it is cancelled."""
    claim, store = Claim(router.store, name, address), router.store
    follower = Follower(
        f"source {name!r}", connector, config.sources[name].symbols, DeclaredSessions(config, name, router)
    )

    async def while_claimed() -> None:
        if await claim.take():
            log.info("source %r is read by this worker", name)
            # Another worker may have gone on meanwhile, or the store have lost records.
            follower.in_step = False
            generation = store.generation
            async with in_background(follower.run()):
                while await claim.take() and store.generation == generation:  # noqa: ASYNC110
                    await asyncio.sleep(RENEW_SECONDS)

    try:
        await repeat(f"claiming source {name!r}", while_claimed, RENEW_SECONDS)
    finally:
        await claim.release()
