"""Follows one source: polls its connector, delivers each page, and tries again after a failure."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol, TypeVar

from headstart.ingest.connectors import base
from headstart.ingest.connectors.bars import SETTLE_SECONDS
from headstart.ingest.connectors.base import Connector, Held, Page, Throttled
from headstart.schemas.errors import Forbidden, HeadstartError, InvalidInput, Unauthorized

log = logging.getLogger(__name__)

T = TypeVar("T")

LONGEST_RETRY_SECONDS = 60
# A failure that goes on is logged again after this long.
REMIND_SECONDS = 600
RECORDS_AT_ONCE = 1000


class Destination(Protocol):
    async def prepare(self, symbols: Sequence[str]) -> dict[str, Held]:
        """Makes ready for those symbols, and says how far each has got. One that it leaves out is not read."""

    async def send(self, page: Page) -> None:
        """Applies any split, and then returns once the records are durable."""


class Follower:
    def __init__(
        self, name: str, connector: Connector, symbols: Sequence[str], destination: Destination, *, strict: bool = False
    ) -> None:
        """If `strict`, a user's mistake ends it, up to the end of the first poll. Otherwise that is logged."""
        self._name = name
        self._connector = connector
        self._symbols = symbols
        self._destination = destination
        self._strict = strict
        # A source that hangs must not take up a thread that commits need.
        self._thread = ThreadPoolExecutor(1, "connector")
        self._known: list[str] = []
        self._failures = 0
        self._logged: dict[object, float] = {}
        self.in_step = False
        """Whether the connector knows how far the destination has got."""
        self.sent = Counter[str]()

    async def run(self) -> None:
        while True:
            seconds = await self.step()
            await asyncio.sleep(seconds)

    async def step(self) -> float:
        """Polls once, and gives the seconds to wait."""
        sent = self.sent.total()
        try:
            await self._poll()
        except Exception as error:
            if self._strict and isinstance(error, InvalidInput | Unauthorized | Forbidden):
                raise
            self._log(error)
            self._failures = 0 if self.sent.total() > sent else self._failures + 1
            backoff = min(2.0 ** min(self._failures, 10), LONGEST_RETRY_SECONDS)
            return max(backoff, error.seconds if isinstance(error, Throttled) else 0)
        self._strict = False
        self._failures = 0
        # So that a poll falls just after each bar has settled.
        return self._connector.poll_s - (base.now() - SETTLE_SECONDS - 0.1) % self._connector.poll_s

    async def _poll(self) -> None:
        if not self._known:
            unknown = await self._call(self._connector.unknown)
            if unknown and (self._strict or len(unknown) == len(self._symbols)):
                raise InvalidInput("; ".join(list(unknown.values())[:5]))
            for problem in unknown.values():
                log.error("%s goes on without a symbol. %s", self._name, problem)
            self._known = [symbol for symbol in self._symbols if symbol not in unknown]
        if not self.in_step:
            held = await self._destination.prepare(self._known)
            await self._call(lambda: self._connector.resume(held))
            self.in_step = True
        pages = self._connector.read()
        while self.in_step and (page := await self._call(lambda: next(pages, None))):
            try:
                for start in range(0, len(page.records), RECORDS_AT_ONCE):
                    records = page.records[start : start + RECORDS_AT_ONCE]
                    await self._destination.send(page._replace(records=records, split=None if start else page.split))
            except BaseException:
                self.in_step = False
                raise
            self.sent[page.symbol] += len(page.records)
            if page.split:
                log.info("%s: %s has split, with the ratio %g", self._name, page.symbol, page.split.ratio)
                # So that the daily bars are loaded again, in new shares.
                self.in_step = False

    def _log(self, error: Exception) -> None:
        """Each of the user's mistakes counts apart, and other failures by their kind."""
        self._logged = {key: at for key, at in self._logged.items() if base.now() < at + REMIND_SECONDS}
        if (key := str(error) if isinstance(error, InvalidInput) else type(error)) not in self._logged:
            self._logged[key] = base.now()
            unforeseen = not isinstance(error, HeadstartError)
            log.warning("%s failed, and will be tried again: %s", self._name, error, exc_info=unforeseen)

    async def _call(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work)
