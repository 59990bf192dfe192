"""A session as it is stored, and as the API shows it."""

import operator
from datetime import datetime
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field
from pydantic.json_schema import SkipJsonSchema

from headstart.schemas.answers import Answer, Basis, GateState, Warnings
from headstart.schemas.base import Count, Name, Schema, absent
from headstart.schemas.errors import ErrorDetail
from headstart.schemas.profile import Profile
from headstart.schemas.progress import Progress
from headstart.schemas.queries import StandingQuery
from headstart.schemas.records import Bar, Headline
from headstart.schemas.usage import Usage

FORMAT = 2
MAX_STANDING = 64
# Open, high, low, close, volume and time, each a 64-bit float.
PACKED_BAR_BYTES = 48

StandingQueries = Annotated[dict[Name, StandingQuery], Field(max_length=MAX_STANDING)]


class SessionDefaults(Schema):
    """What a subscription gives to the sessions that it feeds."""

    profile: Profile | None = None
    standing: StandingQueries = Field(default_factory=dict)


class Own(Schema):
    """What was set on a session itself, and so is left alone by its subscriptions."""

    standing: frozenset[str] = frozenset()
    profile: frozenset[str] = Field(frozenset(), description="Fields, as in `gate.threshold`.")


class OpenBar(BaseModel):
    """A bar that is still taking trades."""

    time: datetime
    end: datetime
    first_at: datetime
    last_at: datetime
    open: float
    high: float
    low: float
    close: float
    volume: float | None = None
    first_id: str | None = Field(None, exclude_if=absent)
    last_id: str | None = Field(None, exclude_if=absent)


class Trading(Schema):
    open_bars: tuple[OpenBar, ...] = ()
    backfill: OpenBar | None = Field(None, description="The last bar that trades began behind the watermark.")
    watermark: datetime | None = Field(None, description="Bars that end by this time are closed.")
    ids: tuple[str, ...] = Field((), description="Those of the newest trades.")
    source: str | None = Field(None, description="subscription/topic:partition, if the last trade came from Kafka.")


def _whole_bars(history: bytes) -> bytes:
    if len(history) % PACKED_BAR_BYTES:
        raise ValueError("ends in the middle of a bar")
    return history


class Checkpoint(Schema):
    """All that a session is. KV cells and answers are caches of it."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    format: Annotated[Literal[1, 2], AfterValidator(lambda _: FORMAT)] = 2
    id: str
    version: int = 0
    exists: bool = False
    profile: Profile = Field(default_factory=Profile)
    bars: tuple[Bar, ...] = ()
    history: Annotated[bytes, AfterValidator(_whole_bars)] = Field(
        b"", exclude_if=operator.not_, description="Older bars that expressions read, as a packed series."
    )
    alert_bars: int = Field(0, exclude_if=operator.not_, description="How many bars the alerts on it read.")
    records: int = Field(0, description="Bars accepted, less those rolled back.")
    settled: int = Field(0, description="Bars that can no longer be rolled back.")
    headlines: tuple[Headline, ...] = ()
    headline_count: int = 0
    trading: Trading | None = None
    standing: dict[str, StandingQuery] = Field(default_factory=dict)
    offsets: dict[str, int] = Field(default_factory=dict, description="The last one taken, by topic:partition.")
    logs: dict[str, str] = Field(default_factory=dict, description="The log in which each of those counts.")
    progress: dict[str, Progress] = Field(default_factory=dict, description="By subscription. Format 1 has none.")
    home: str | None = Field(None, description="The subscription/topic:partition whose consumer should own it.")
    strays: int = Field(0, description="Messages with prices that have come from elsewhere since home's last.")
    templates: dict[str, SessionDefaults] = Field(default_factory=dict, description="As last applied, by subscription.")
    own: Own | None = None

    @property
    def as_of(self) -> datetime | None:
        return self.bars[-1].time if self.bars else None


class Rollback(Schema):
    records: Count = Field(ge=1)


class Committed(BaseModel):
    version: int


class Outcome(Committed):
    accepted: int = 0
    corrected: int = 0
    duplicates: int = 0
    late: int = 0
    skipped: int = Field(
        0, exclude_if=operator.not_, description="Zeros that stand for no price, and control messages."
    )
    refused: int = Field(0, exclude_if=operator.not_, description="Records dated too far ahead. The others were taken.")
    reasons: list[str] = Field(default_factory=list, exclude_if=operator.not_, description="Names the first of those.")
    removed: int | None = Field(None, exclude_if=absent, description="Bars, open bars and headlines that were removed.")
    uncovered: str | None = Field(None, exclude_if=absent, description="Why no certificate covers a new question.")
    computed: bool = Field(False, exclude_if=operator.not_, description="Whether a new standing query needs no model.")
    by_source: SkipJsonSchema[dict[str, dict[str, int]]] = Field(default_factory=dict, exclude_if=operator.not_)
    """A feed's counts, by topic:partition."""

    @property
    def tally(self) -> dict[str, int]:
        return self.model_dump(exclude={"version", "uncovered", "computed", "reasons", "removed", "by_source"})


class SessionInfo(BaseModel):
    id: str
    version: int
    ready_version: int | None
    records: int
    as_of: datetime | None
    calibrated: bool | None = Field(description="Null until a pre-position has been published.")
    shut: str | None = Field(description="Why the gate cannot fire at any gap.")
    gate: GateState | None = Field(description="At the last pre-position, which may be behind.")
    usage: Usage | None
    open_bar: OpenBar | None = Field(description="The newest bar that trades have begun.")
    offsets: dict[str, int] = Field(description="The last Kafka offset taken, by topic:partition.")
    standing: list[str]
    profile: Profile
    error: ErrorDetail | None = Field(None, exclude_if=absent, description="Why it cannot be loaded or computed.")
    warnings: Warnings = ()


class SessionWindow(BaseModel):
    version: int
    bars: tuple[Bar, ...]
    headlines: tuple[Headline, ...]


class SessionList(BaseModel):
    sessions: list[SessionInfo]


class StandingInfo(StandingQuery):
    name: str
    version: int = Field(description="The session's version.")
    answer: Answer | None = Field(None, description="Null while the current version's is being computed.")
    basis: Basis | None = Field(None, description="On registering: the best that its answers can be.")
    reason: str | None = Field(None, description="On registering: why none can be certified.")


class StandingList(BaseModel):
    standing: list[StandingInfo]
