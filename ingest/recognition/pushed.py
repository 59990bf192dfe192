"""The records of a request over HTTP, each of which is recognized as a Kafka message would be."""

from collections.abc import Callable
from itertools import islice
from typing import Annotated, Any, cast

from pydantic import Field, WrapValidator, model_validator

from headstart.ingest.recognition.books import OrderBook
from headstart.ingest.recognition.columns import Unsure
from headstart.ingest.recognition.messages import records_of
from headstart.ingest.recognition.nested import hold_at_most
from headstart.ingest.recognition.stories import tidied
from headstart.ingest.recognition.vendors import BOOK, Passed
from headstart.schemas.base import Schema
from headstart.schemas.records import MAX_BATCH, Bar, Headline, Quote, Record, Trade

# Recognizing one item cannot be cut into slices.
MAX_VALUES = 2000
_RECOGNIZED = {Bar, Trade, Quote, Headline, Passed}


def _recognized(item: Any, validate: Callable[[Any], Record]) -> Record | Passed:
    # A large batch comes here in slices, and then again all in one turn of the event loop.
    if type(item) in _RECOGNIZED:
        return cast("Record | Passed", item)
    found = list(islice(records_of(item, keyed=True), 2)) if hold_at_most([item], MAX_VALUES) else [item]
    if len(found) != 1:
        raise ValueError("must hold one record: list each of a message's records by itself")
    if isinstance(doubt := OrderBook(OrderBook.REASON) if found[0] is BOOK else found[0], Unsure):
        raise ValueError(doubt.reason)
    return found[0] if isinstance(found[0], Passed) else validate(tidied(found[0]))


PushedRecord = Annotated[Record, WrapValidator(_recognized)]
"""One that holds no price, such as an acknowledgement, becomes a `Passed`."""


class RecordBatch(Schema):
    records: list[PushedRecord] = Field(max_length=MAX_BATCH)

    @model_validator(mode="before")
    @classmethod
    def _may_be_bare(cls, body: Any) -> Any:
        """A webhook such as TradingView's sends one record, with nothing around it."""
        if isinstance(body, dict) and "records" not in body and len(body) > 1:
            return {"records": [body]}
        return {"records": body} if isinstance(body, list) else body
