"""A session's past answers and alerts, as the API shows them."""

import csv
import io
from collections.abc import Iterable
from datetime import datetime
from typing import Literal, Self

from pydantic import BaseModel, Field, model_validator

from headstart.schemas.alerts import Channel, Delivery
from headstart.schemas.answers import Basis
from headstart.schemas.base import Name, Schema, Time, absent
from headstart.schemas.csv_cells import cell
from headstart.schemas.events import AlertEvent, Cause, Input
from headstart.schemas.records import Headline
from headstart.schemas.sessions import DEFAULT_PAGE, MAX_PAGE

Kind = Literal["answer", "alert"]


class HistoryEntry(BaseModel):
    kind: Kind
    name: str | None = Field(description="The standing query's or the alert's. Null for the trend.")
    version: int
    time: datetime | None = Field(description="In the market: the bar's time, or the headline's.")
    as_of: datetime | None = Field(description="The time of the newest bar that it saw.")
    published: datetime = Field(description="By the worker's clock.")
    answer: str
    value: bool | float | None = None
    basis: Basis
    reason: str | None = Field(None, exclude_if=absent, description="Kept for `no_data` and for alerts.")
    gap: float | None = Field(None, exclude_if=absent, description="Of a model's answer.")
    cause: Cause | None = Field(None, exclude_if=absent)
    headline: Headline | None = Field(None, exclude_if=absent)
    id: str | None = Field(None, exclude_if=absent, description="An alert's `webhook-id`.")
    inputs: dict[str, Input] | None = Field(None, exclude_if=absent)
    past: bool | None = Field(None, exclude_if=absent, description="Whether a firing is about a time before its alert.")
    text: str | None = Field(None, exclude_if=absent, description="A firing, as one line for a person.")


class HistoryPage(BaseModel):
    answers: list[HistoryEntry] = Field(description="Oldest first, in the order of their publication.")
    next: str | None = Field(description="Send it as `next` for the following page. Null on the last.")


class LoggedFiring(AlertEvent):
    published: datetime = Field(description="By the worker's clock.")
    outcomes: dict[Channel, Delivery]
    waiting: list[Channel] = Field(description="The channels to which it is still to be delivered.")
    delivered: bool = Field(description="Whether every one of its channels has taken it.")


class FiringList(BaseModel):
    firings: list[LoggedFiring] = Field(description="Newest first.")
    next: str | None = Field(None, description="Send it as `next` for older ones. Null on the last page.")


class FiringFilter(Schema):
    name: Name | None = Field(None, description="The alert's.")
    session: Name | None = None
    past: bool | None = None
    next: str | None = Field(None, pattern=r"^[0-9]{17}:", max_length=256, description="From the page before.")


class AlertPreview(BaseModel):
    """What an alert would have done on the bars and stories that its sessions hold."""

    fired: int = 0
    firings: list[AlertEvent] = Field([], description="The newest 10, newest first.")
    sessions: int = Field(0, description="Those that were tried: at most 100.")
    sessions_fired: int = 0
    first: datetime | None = Field(None, description="The time of the oldest record. Null if it could not be tried.")
    last: datetime | None = None
    notes: list[str] = Field([], description="What could not be tried, and why it may not fire now.")


class HistoryFilter(Schema):
    name: Name | None = Field(None, description="A standing query's or an alert's, or `trend`.")
    kind: Kind | None = None
    since: Time | None = Field(None, alias="from", description="Included.")
    until: Time | None = Field(None, alias="to", description="Included.")
    by: Literal["time", "published"] = Field("time", description="The field that `from` and `to` refer to.")
    next: str | None = Field(None, pattern=r"^[0-9]{1,17}\.[0-9]{1,6}$", description="From the page before.")
    limit: int | None = Field(
        None, ge=1, le=MAX_PAGE, description=f"By default {DEFAULT_PAGE:,} for JSON, and everything for CSV."
    )
    format: Literal["json", "csv"] = "json"

    @model_validator(mode="after")
    def _a_span(self) -> Self:
        if self.since and self.until and self.since > self.until:
            raise ValueError("from is later than to")
        return self


def csv_lines(entries: Iterable[HistoryEntry], *, header: bool) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\r\n")
    if header:
        writer.writerow(HistoryEntry.model_fields)
    for entry in entries:
        fields = entry.model_dump(mode="json")
        fields |= {"name": entry.name or "trend", "headline": entry.headline and entry.headline.text}
        writer.writerow(cell(fields.get(column)) for column in HistoryEntry.model_fields)
    return text.getvalue()
