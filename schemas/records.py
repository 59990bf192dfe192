"""Market data, as it travels over Kafka and HTTP."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, ClassVar

from pydantic import BeforeValidator, ConfigDict, Discriminator, Field, StringConstraints, Tag

from headstart.schemas.base import Count, Name, Number, Schema, Time, absent, digest

EVERY_SYMBOL = "*"
MAX_HEADLINE_LENGTH, MAX_ID_LENGTH = 2000, 128
MAX_BATCH = 50_000
# Enough for a clock that drifts, and too little for one in the wrong time zone.
MAX_FUTURE_SECONDS = 300
_UNITS = {
    "s|sec(ond)?s?": 1,
    "m|min(ute)?s?": 60,
    "h|hours?": 3600,
    "d|days?|daily": 86_400,
    "w|wk|weeks?|weekly": 7 * 86_400,
    "mon?|months?|monthly": 30 * 86_400,
}


class _Record(Schema):
    # Vendors add fields of their own, such as `vwap`.
    model_config = ConfigDict(extra="ignore")


@lru_cache(256)
def seconds_in(interval: str) -> int | None:
    """Reads a bar's length as exchanges write it, such as 5m, 1H or 1day. A capital M is a month."""
    if not (found := re.fullmatch(r"([1-9][0-9]{0,4})? ?([A-Za-z]+)", interval)):
        return None
    unit = "mo" if found[2] == "M" else found[2].lower()
    return next((int(found[1] or 1) * seconds for name, seconds in _UNITS.items() if re.fullmatch(name, unit)), None)


def _known_interval(value: object) -> str | None:
    """A bare number may be seconds or minutes, and so says nothing."""
    return value if isinstance(value, str) and len(value) < 20 and seconds_in(value) else None


class Bar(_Record):
    """One interval's prices. `time` is its opening."""

    symbol: Name | None = None
    time: Time
    open: Number | None = None
    high: Number | None = None
    low: Number | None = None
    close: Number
    volume: Number | None = None
    interval: Annotated[str | None, BeforeValidator(_known_interval)] = Field(
        None, exclude_if=absent, description="Its length, such as `5m` or `1d`, where a feed sends several."
    )

    @property
    def interval_s(self) -> int | None:
        return seconds_in(self.interval) if self.interval else None


def _number_as_text(value: object) -> object:
    return str(value) if type(value) is int else value


class Trade(_Record):
    """Equal trades are distinct, unless they share an `id`."""

    symbol: Name | None = None
    time: Time
    price: Number
    size: Number | None = None
    id: Annotated[str, Field(min_length=1, max_length=MAX_ID_LENGTH), BeforeValidator(_number_as_text)] | None = None


class Quote(_Record):
    """The best bid and ask. It counts as a trade at their mid, with no size."""

    symbol: Name | None = None
    time: Time
    bid: Number
    ask: Number

    def as_trade(self) -> Trade:
        return Trade(symbol=self.symbol, time=self.time, price=self.bid / 2 + self.ask / 2)


def _story_id(value: object) -> str | None:
    """Makes a usable id, or none, of what a feed gives: a headline is worth more than its id."""
    text = str(value).strip() if type(value) in (str, int) else ""
    return (text or None) if len(text) <= MAX_ID_LENGTH and text.isprintable() else digest(ascii(text))


class Headline(_Record):
    # Without `fail_fast`, a million wrong symbols make a million errors.
    symbols: Annotated[tuple[Name, ...], Field(max_length=1000, fail_fast=True)] | None = Field(
        None, description="`*` is all of them."
    )
    time: Time
    text: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_HEADLINE_LENGTH)]
    id: Annotated[str | None, BeforeValidator(_story_id)] = Field(
        None, exclude_if=absent, description="Its story's, which its repeats and revisions share."
    )


def kind_of(record: object) -> type[Bar | Trade | Quote | Headline]:
    """Tells a record's kind by its fields. What has none of them is taken for a bar that lacks its close."""
    if not isinstance(record, dict):
        return type(record) if isinstance(record, Trade | Quote | Headline) else Bar
    if "close" in record:
        return Bar
    if "price" in record or "text" in record:
        return Trade if "price" in record else Headline
    return Quote if "bid" in record or "ask" in record else Bar


Record = Annotated[
    Annotated[Bar, Tag("<Bar>")]
    | Annotated[Trade, Tag("<Trade>")]
    | Annotated[Quote, Tag("<Quote>")]
    | Annotated[Headline, Tag("<Headline>")],
    Discriminator(lambda record: f"<{kind_of(record).__name__}>"),
]


class RecordBatch(Schema):
    records: list[Record] = Field(max_length=MAX_BATCH)


class Split(Schema):
    time: Time = Field(description="The records before it are in old shares.")
    ratio: Number = Field(ge=1e-6, le=1e6, description="New shares for each old one: 4 for 4-for-1, 0.1 for 1-for-10.")


class Notice(Schema):
    """What a connector tells a session over Kafka, in a message's header."""

    HEADER: ClassVar[str] = "headstart.source"
    calendar: str | None = Field(None, min_length=1, max_length=32)
    interval_s: Number | None = Field(None, ge=1, le=86_400)
    split: Split | None = None


@dataclass(slots=True)
class Delivery:
    """The records that one Kafka message holds for one session, and where that message stands in the log.

    There is one for nearly every message, so it is validated only when it comes from another worker.
    """

    topic: str
    partition: Count
    offset: Count
    records: list[Record]
    notice: Notice | None = None
