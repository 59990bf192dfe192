"""What a connector is, and what they all share."""

import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple, Protocol, Self

from headstart.infra.process.logs import warn_once
from headstart.ingest.recognition.stories import plain_text
from headstart.schemas.base import validated
from headstart.schemas.errors import InvalidInput, Unavailable
from headstart.schemas.events import one_line
from headstart.schemas.records import MAX_HEADLINE_LENGTH, Bar, Record, Split, kind_of
from headstart.schemas.sessions import OpenBar

TIMEOUT_SECONDS = 10
# How long to leave a source alone that does not say, and the longest that it can ask for.
THROTTLED_SECONDS, LONGEST_THROTTLED = 60, 3 * 86_400

now = time.time
"""Tests replace it."""


class Page(NamedTuple):
    symbol: str
    records: list[Record]
    daily: bool = False
    """Whether these are daily bars, to keep beside faster ones."""
    split: Split | None = None
    """One that the source has adjusted these bars for, and that the destination's have yet to be."""


class Held(NamedTuple):
    """How far a symbol has got at its destination: the times of its newest bar, and of a trade after that."""

    bar: float | None = None
    trade: float | None = None
    close: float | None = None
    """That bar's."""

    @classmethod
    def of(cls, bars: Sequence[Bar], open_bar: OpenBar | None) -> Self:
        trade = open_bar.last_at.timestamp() if open_bar else None
        return cls(bars[-1].time.timestamp(), trade, bars[-1].close) if len(bars) else cls(trade=trade)


class Connector(Protocol):
    """Reads one source. Its calls block, and run on one thread. A user's mistake raises `InvalidInput`."""

    poll_s: float

    def unknown(self) -> dict[str, str]:
        """Gives the symbols that the source does not have, each with a sentence that says so."""

    def resume(self, held: Mapping[str, Held]) -> None:
        """Goes on from there, for those symbols. It is called again if a page could not be delivered."""

    def read(self) -> Iterator[Page]:
        """Gives what is new. After a failure, the next call goes on from the last page."""


class Throttled(Unavailable):
    def __init__(self, source: str, headers: Mapping[str, str]) -> None:
        """Goes by `Retry-After`, or by the time at which the allowance is reset."""
        after, reset = headers.get("Retry-After", ""), headers.get("X-RateLimit-Reset", "")
        until = float(reset) if reset.isdecimal() else _http_date(after)
        seconds = float(after) if after.isdecimal() else (until or 0) - (date_of(headers) or now())
        self.seconds = min(seconds, LONGEST_THROTTLED) if seconds > 0 else THROTTLED_SECONDS
        super().__init__(f"{source} limits the rate of requests")


def date_of(headers: Mapping[str, str]) -> float | None:
    """Reads the source's own clock."""
    return _http_date(headers.get("Date", ""))


def _http_date(text: str) -> float | None:
    with suppress(ValueError):
        return parsedate_to_datetime(text).timestamp()
    return None


def records_of(symbol: str, found: Iterable[dict[str, Any]]) -> list[Record]:
    """Validates records, and leaves out what is none, since it would fail on every try."""
    records: list[Record] = []
    for fields in found:
        if "text" in fields:
            fields = fields | {"symbols": [symbol], "text": one_line(plain_text(fields["text"]))[:MAX_HEADLINE_LENGTH]}
        try:
            records.append(validated(kind_of(fields), fields | {"symbol": symbol}))
        except InvalidInput as error:
            warn_once(f"a record for {symbol} is left out: {error}")
    return records


def variable(field: str, name: str) -> str:
    if not os.environ.get(name):
        # What is no variable's name may be the secret itself.
        raise InvalidInput(f"{field}: the variable {name if name.isidentifier() else 'that it names'} is not set")
    return os.environ[name]
