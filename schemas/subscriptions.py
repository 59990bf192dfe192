"""Kafka topics that feed sessions, and requests to read them again."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, field_validator, model_validator

from headstart.schemas.base import EPOCH, Name, Schema, Time, absent, check_name, digest
from headstart.schemas.progress import Reader
from headstart.schemas.sessions import SessionDefaults

DEAD_LETTERS = "headstart.dead-letters"

Topic = Annotated[str, Field(pattern=r"^[a-zA-Z0-9._-]{1,249}$")]


class Output(Schema):
    topic: Topic
    changes: bool = Field(False, description="Only answers that differ from the one before.")


_BarField = Literal["open", "high", "low", "close", "volume", "interval"]
RecordField = Literal["symbol", "symbols", "time", _BarField, "price", "size", "id", "bid", "ask", "text"]
FieldPath = Annotated[str, Field(min_length=1, max_length=200, description="Keys and list positions, joined by dots.")]


class FieldMapping(Schema):
    """Where a feed's own JSON holds the fields of a record."""

    fields: dict[RecordField, FieldPath]
    records: FieldPath | None = Field(None, description="Where a message holds its record, or a list of them.")
    where: dict[FieldPath, bool | int | str] = Field(
        default_factory=dict, description="What lacks these values is passed over, such as an unfinished bar."
    )

    @model_validator(mode="after")
    def _one_kind_of_record(self) -> Self:
        values = self.fields.keys() & {"close", "price", "bid", "ask", "text"}
        if "time" not in self.fields or values not in ({"close"}, {"price"}, {"bid", "ask"}, {"text"}):
            raise ValueError(
                "fields needs time, and one of close (bars), price (trades), bid with ask (quotes) and text (headlines)"
            )
        return self


class Source(Schema):
    """What a subscription reads, and what it writes."""

    topics: list[Topic] = Field(default_factory=list, max_length=1000)
    pattern: str | None = Field(None, max_length=500, description="Also every topic whose whole name this matches.")
    start: Literal["earliest", "latest"] | Time = Field("earliest", description="Where a partition is first read.")
    mapping: FieldMapping | None = None
    dead_letters: Topic | Literal[False] = Field(
        DEAD_LETTERS, description="Where messages that cannot be decoded are written."
    )
    symbols: list[Name] | None = Field(None, min_length=1, description="Only these. All by default.")
    session_id: Name = Field("{symbol}", description="A template, such as `{symbol}@1h`.")
    output: Output | None = Field(None, description="Where its sessions' events are written.")

    @property
    def written_topics(self) -> list[str]:
        return [topic for topic in (self.output and self.output.topic, self.dead_letters) if topic]

    @property
    def read_topics(self) -> str:
        """A regular expression for its named topics and its pattern's, but never for those that it writes."""
        wanted = [*map(re.escape, self.topics), *([f"(?:{self.pattern})"] if self.pattern else [])]
        return "".join(f"(?!{re.escape(topic)}$)" for topic in self.written_topics) + f"(?:{'|'.join(wanted)})$"

    def reads(self, topic: str) -> bool:
        return bool(re.match(self.read_topics, topic))

    @model_validator(mode="after")
    def _reads_something_but_not_itself(self) -> Self:
        if not self.topics and not self.pattern:
            raise ValueError("topics: give at least one, or a pattern")
        if set(self.written_topics) & set(self.topics):
            raise ValueError("output.topic and dead_letters cannot be among the topics that are read")
        return self

    @field_validator("pattern")
    @classmethod
    def _regular_expression(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
            re.compile(f"(?:{pattern})")
        except (re.error, OverflowError) as error:
            raise ValueError(f"is no regular expression, such as prices-.* ({error})") from None
        return pattern

    @field_validator("session_id")
    @classmethod
    def _one_session_per_symbol(cls, template: str) -> str:
        if "{symbol}" not in template:
            raise ValueError("must contain {symbol}")
        return template

    def session_for(self, symbol: str) -> str:
        return check_name(self.session_id.replace("{symbol}", symbol))

    def symbol_of(self, session_id: str) -> str | None:
        before, *rest = map(re.escape, self.session_id.split("{symbol}"))
        found = re.fullmatch(f"{before}(?P<symbol>.+){'(?P=symbol)'.join(rest)}", session_id)
        return found["symbol"] if found else None

    def may_feed(self, session_id: str) -> bool:
        symbol = self.symbol_of(session_id)
        return symbol is not None and (not self.symbols or symbol in self.symbols)


class Subscription(Source, SessionDefaults):
    @property
    def defaults(self) -> SessionDefaults:
        return SessionDefaults(profile=self.profile, standing=self.standing)


class SubscriptionInfo(Subscription):
    name: str


class FieldChange(BaseModel):
    field: str = Field(description="Its path, such as `profile.window`.")
    before: Any
    after: Any


class ChangedSubscription(SubscriptionInfo):
    changes: list[FieldChange] | None = Field(None, description="Null if the subscription is new.")
    warnings: list[str] = Field(default_factory=list, description="What a worker found wrong with its topics.")


class SubscriptionList(BaseModel):
    subscriptions: list[SubscriptionInfo]
    damaged: dict[str, str] | None = Field(None, exclude_if=absent, description="Those that cannot be read, and why.")


class WarningList(BaseModel):
    warnings: list[str]


class RecordCounts(Schema):
    """What became of a subscription's records. One that is for several sessions counts once for each."""

    read: int = Field(0, description="The sum of the others.")
    applied: int = Field(0, description="Accepted, or taken as a correction.")
    duplicate: int = 0
    filtered: int = 0
    late: int = 0
    dead_lettered: int = 0

    def plus(self, more: Mapping[str, int]) -> "RecordCounts":
        return RecordCounts(**{name: count + more.get(name, 0) for name, count in self})


class StoredSubscription(Schema):
    generation: str = Field(description="Names its resume offsets. An update keeps it, and a delete ends it.")
    created: Time = EPOCH
    subscription: SubscriptionInfo
    revision: int = Field(0, description="Rises with each update.")
    own_offsets: bool = Field(False, description="False if format 1 stored it, when subscriptions shared offsets.")

    @property
    def reader(self) -> Reader:
        mapping = self.subscription.mapping
        parts = mapping and [sorted(mapping.fields.items()), mapping.records, sorted(mapping.where.items())]
        decoding = digest(parts, self.subscription.session_id)
        return Reader(id=self.generation if self.own_offsets else "", revision=self.revision, decoding=decoding)


class ResumeOffset(Schema):
    """The offset in a partition below which every session has committed."""

    format: Literal[1, 2] = 2
    offset: int
    log: str = Field(description="Kafka's id of the topic, and after a `+` the offset that a truncation cut off.")
    era: int = Field(description="The store's generation. Sessions may have lost what was read in an earlier one.")
    counts: RecordCounts = Field(RecordCounts(), description="Of the messages below the offset, so each counts once.")


class Rebuild(BaseModel):
    """A request to read a session's records from Kafka again."""

    session: str
    requested: Time
    state: Literal["waiting", "running", "done", "failed"] = "waiting"
    records: int = Field(0, description="Once it is done, how many of the session's records Kafka still had.")
    error: str | None = Field(None, description="Why it failed.")

    @property
    def finished(self) -> bool:
        return self.state in ("done", "failed")
