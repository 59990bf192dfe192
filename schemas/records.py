"""Market data, as it travels over Kafka and HTTP."""

from pydantic import ConfigDict

from headstart.schemas.base import Count, Name, Number, Schema, Time


class Bar(Schema):
    """One interval's prices. `time` is its opening."""

    # Vendors add fields of their own, such as `vwap`.
    model_config = ConfigDict(extra="ignore")

    symbol: Name | None = None
    time: Time
    open: Number | None = None
    high: Number | None = None
    low: Number | None = None
    close: Number
    volume: Number | None = None


class RecordBatch(Schema):
    records: list[Bar]


class Delivery(Schema):
    """The bars that one Kafka message holds for one session, and where that message stands in the log."""

    topic: str
    partition: Count
    offset: Count
    bars: list[Bar]
