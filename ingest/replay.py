"""Sends recorded bars on as a feed would: flat out, or paced by their own times."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from itertools import groupby

from headstart.schemas.records import Bar

BATCH = 500


async def paced(bars: Sequence[Bar], speed: float | None) -> AsyncIterator[Sequence[Bar]]:
    """Batches of bars, each when it is due at `speed` times real time. With no speed, at once."""
    started = time.monotonic()
    for batch in _batches(bars, by_time=speed is not None):
        if speed is not None:
            due = (batch[0].time - bars[0].time).total_seconds() / speed
            await asyncio.sleep(started + due - time.monotonic())
        yield batch


def _batches(bars: Sequence[Bar], by_time: bool) -> Iterator[Sequence[Bar]]:
    for _, group in groupby(bars, key=lambda bar: by_time and bar.time):
        together = list(group)
        yield from (together[start : start + BATCH] for start in range(0, len(together), BATCH))
