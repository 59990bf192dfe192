"""A session as the API shows it, and the parts of one that travel between processes."""

import operator
from datetime import datetime
from typing import Annotated

from pydantic import BaseModel, Field
from pydantic.json_schema import SkipJsonSchema

from headstart.schemas.answers import Answer, Basis, GateState, Timely, Warnings
from headstart.schemas.base import Count, Name, Schema, Time, absent
from headstart.schemas.errors import ErrorDetail
from headstart.schemas.profile import Profile
from headstart.schemas.queries import Choice, StandingQuery
from headstart.schemas.records import Bar, Headline
from headstart.schemas.workers import Usage

FORMAT = 3
MAX_STANDING = 64
DEFAULT_PAGE, MAX_PAGE = 1000, 5000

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
    watermark: datetime | None = Field(None, description="Bars that end by this time are closed.")
    forgotten: tuple[float, float] | None = Field(None, description="The span of the trades whose keys were dropped.")
    source: str | None = Field(None, description="subscription/topic:partition, if the last trade came from Kafka.")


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
        0,
        exclude_if=operator.not_,
        description="Zeros that stand for no price, bars of another length, and control messages.",
    )
    refused: int = Field(0, exclude_if=operator.not_, description="Records dated too far ahead. The others were taken.")
    reasons: list[str] = Field(
        default_factory=list,
        exclude_if=operator.not_,
        description="Names the first of those, and the lengths that were skipped.",
    )
    removed: int | None = Field(None, exclude_if=absent, description="Bars, open bars and headlines that were removed.")
    uncovered: str | None = Field(None, exclude_if=absent, description="Why no certificate covers a new question.")
    computed: bool = Field(False, exclude_if=operator.not_, description="Whether a new standing query needs no model.")
    warning: str | None = Field(None, exclude_if=absent, description="Set while not all the worker's symbols fit.")
    by_source: SkipJsonSchema[dict[str, dict[str, int]]] = Field(default_factory=dict, exclude_if=operator.not_)
    """A feed's counts, by topic:partition."""
    needs_broadcasts: SkipJsonSchema[bool] = Field(False, exclude_if=operator.not_)
    """Whether it took nothing of a feed, because that is its subscription's first and the broadcasts were withheld."""

    @property
    def tally(self) -> dict[str, int]:
        return self.model_dump(include={"accepted", "corrected", "duplicates", "late", "skipped", "refused"})


class SessionInfo(Timely):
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


class Judged(BaseModel):
    """The model's answer about a story, as it was when the story was judged."""

    answer: str
    basis: Basis
    reason: str | None
    gap: float
    probabilities: dict[str, float] | None
    risk_bound: float | None


class StoryInfo(BaseModel):
    id: str
    time: datetime = Field(description="Its earliest headline's.")
    text: str = Field(description="Its latest headline's.")
    answers: dict[str, Judged] = Field(description="By standing query, as far as the story has been judged.")


class StoryFilter(Schema):
    since: Time | None = Field(None, alias="from", description="Included.")
    until: Time | None = Field(None, alias="to", description="Included.")
    next: str | None = Field(
        None, pattern=r"^-?[0-9]{1,12}\.[0-9]{6}_[0-9]{1,18}$", description="From the page before."
    )
    limit: int = Field(DEFAULT_PAGE, ge=1, le=MAX_PAGE)


class StoryPage(BaseModel):
    stories: list[StoryInfo] = Field(description="Oldest first.")
    next: str | None = Field(description="Send it as `next` for the following page. Null on the last.")


class SessionStory(StoryInfo):
    session: str
    waiting: bool = Field(description="Whether the model has yet to come to it.")
    outdated: list[str] = Field(description="The standing queries whose lesson or certificates have changed since.")
    labels: dict[str, str] = Field(default_factory=dict, description="By standing query, the label that it was given.")
    label_id: str = Field(description="The id of those labels.")


class NewsFilter(Schema):
    """`name`, `answer` and `basis` must all be true of one judgement."""

    session: Name | None = None
    name: Name | None = Field(None, description="A standing query's.")
    answer: Choice | None = None
    basis: Basis | None = None
    text: str = Field("", max_length=200, description="A part of the story's text, whatever the case.")
    since: Time | None = Field(None, alias="from", description="Included.")
    until: Time | None = Field(None, alias="to", description="Included.")
    next: str | None = Field(
        None, pattern=r"^-?[0-9]{1,12}\.[0-9]{6}_[0-9]{1,18}_[0-9a-f]{16}$", description="From the page before."
    )
    limit: int = Field(50, ge=1, le=1000)


class NewsPage(BaseModel):
    stories: list[SessionStory] = Field(description="Newest first.")
    next: str | None = Field(description="Send it as `next` for the following page. Null on the last.")
