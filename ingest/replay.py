"""Sends recorded records on as a feed would: flat out, or paced by the times at which they became known."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import Any

import numpy as np

from headstart.ingest.files.table import BAR, QUOTE, TRADE, Table
from headstart.ingest.files.zones import Times
from headstart.ingest.recognition.vendors import Fields
from headstart.schemas.base import check_name
from headstart.schemas.errors import InvalidInput
from headstart.schemas.records import EVERY_SYMBOL

BATCH = 5000

Addressed = tuple[str, Fields]
"""A symbol, and a record for it."""


class Replay:
    def __init__(self, table: Table, known: Times, prefix: str = "", interval: str | None = None) -> None:
        """Each bar says that it is of the `interval`, if one is given."""
        self._table = table
        self._known = known
        self._prefix = prefix
        self._interval = interval
        self.priced = [self._prefixed(symbol) for symbol in table.symbols_of(BAR, TRADE, QUOTE)]
        """The symbols that have prices here."""
        self.everyone: Sequence[str] = self.priced or [EVERY_SYMBOL]
        """Whom a headline for `*` is sent to. With prices in the replay, it reaches no session outside it."""
        self.handed_out = self.sent = 0

    def __len__(self) -> int:
        return len(self._table)

    async def batches(self, speed: float | None, *, by_moment: bool = False) -> AsyncIterator[list[Addressed]]:
        """Yields each batch when it is due at `speed` times real time, or at once with no speed."""
        started = time.monotonic()
        while (start := self.sent) < len(self):
            stop = min(start + BATCH, len(self))
            if speed is not None:
                await asyncio.sleep(started + self._seconds_to(start) / speed - time.monotonic())
            if by_moment or speed is not None:
                # A replay that has fallen behind catches up in larger batches.
                elapsed = 0 if by_moment or speed is None else (time.monotonic() - started) * speed
                reached = max(float(self._known[start]), float(self._known[0]) + elapsed * 1e6)
                stop = start + int(np.searchsorted(self._known[start:stop], reached, side="right"))
            self.handed_out = stop
            yield self.records(start, stop)
            self.sent = stop

    def records(self, start: int, stop: int) -> list[Addressed]:
        return [each for record in self._table.records(start, stop) for each in self._addressed(record)]

    def _seconds_to(self, row: int) -> float:
        return float(self._known[row] - self._known[0]) / 1e6

    def _addressed(self, record: dict[str, Any]) -> Iterator[Addressed]:
        """Gives a record its symbol. A headline goes to each of its own apart, to keep its place among the prices."""
        if "symbols" not in record:
            record["symbol"] = self._prefix + record["symbol"]
            yield record["symbol"], record | {"interval": self._interval} if self._interval else record
            return
        named = [self._prefixed(symbol) for symbol in record["symbols"] if symbol != EVERY_SYMBOL]
        for symbol in dict.fromkeys([*named, *(self.everyone if EVERY_SYMBOL in record["symbols"] else ())]):
            yield symbol, record | {"symbols": [symbol]}

    def _prefixed(self, symbol: str) -> str:
        try:
            return check_name(self._prefix + symbol)
        except ValueError as error:
            raise InvalidInput(f"--prefix: with it, a symbol {error}") from None
