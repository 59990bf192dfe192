"""What users are told, and what is computed ahead for them."""

from datetime import UTC, datetime
from operator import not_
from typing import Annotated, Literal

from pydantic import BaseModel, Field, WithJsonSchema, computed_field

from headstart.schemas.base import absent
from headstart.schemas.calibration import Claim
from headstart.schemas.queries import About
from headstart.schemas.records import Headline

Basis = Literal["computed", "certified", "unverified", "no_data"]
Path = Literal["fast", "standing", "resume", "cold"]
# Several OpenAPI tools stumble over a tuple's schema.
TokenAndLogit = Annotated[tuple[int, float], WithJsonSchema({"type": "array", "items": {"type": "number"}})]
Warnings = Annotated[
    tuple[str, ...], Field(exclude_if=not_, description="Jumps in the session's prices that may be no real moves.")
]


OVERDUE = "overdue"
"""The whole condition of an alert on overdue data."""


def is_overdue(due: datetime | None) -> bool:
    return due is not None and datetime.now(UTC) > due


class Timely(BaseModel):
    """Only `due` is stored, so that a stored answer turns overdue with no commit, and no worker."""

    due: datetime | None = Field(None, exclude_if=absent, description="With a calendar: when the next bar is overdue.")

    @computed_field(exclude_if=not_, description="Whether `due` has passed.")  # type: ignore[prop-decorator]
    @property
    def overdue(self) -> bool:
        return is_overdue(self.due)


class Span(BaseModel):
    """The bars that an answer is about: how many, and the times of the first and the last."""

    bars: int
    first: datetime
    last: datetime


class Answer(Timely):
    session: str
    answer: str
    path: Path
    version: int
    latest_version: int
    as_of: datetime | None
    gap: float
    probabilities: dict[str, float] | None
    risk_bound: float | None = None
    basis: Basis = "unverified"
    reason: str | None = Field(None, description="Why it is `unverified` or `no_data`, and what would mend that.")
    value: bool | float | None = Field(None, exclude_if=absent, description="What an expression or a fact came to.")
    span: Span | None = Field(
        None, exclude_if=absent, description="For a factual question, and an expression that would read more bars."
    )
    about: About = Field("window", exclude_if=lambda about: about == "window")
    headline: Headline | None = Field(None, exclude_if=absent, description="The one that was judged.")
    notes: list[str] | None = Field(None, exclude_if=absent, description="The ids of those recalled, best first.")
    warnings: Warnings = ()
    fingerprint: str
    prompt: str | None = Field(None, exclude_if=absent)
    prompt_token_ids: list[int] | None = Field(None, exclude_if=absent)
    top_logits: list[TokenAndLogit] | None = Field(None, exclude_if=absent)


class TextPiece(BaseModel):
    """Part of a streamed answer."""

    text: str


class GateState(BaseModel):
    version: int
    top_token: str
    gap: float
    threshold: float
    fired: bool
    risk_bound: float | None
    certificate: Claim | None = Field(description="The profile's, whether or not it covers this answer.")


class PrePosition(GateState):
    """The ready distribution at a session's decision point, reduced to what the gate needs and decided."""

    session: str
    as_of: datetime
    raw_top_token: str
    raw_gap: float
    shut: str | None = Field(description="Why the gate cannot fire at any gap.")
    answer: str
    probabilities: dict[str, float]
    basis: Basis = "unverified"
    reason: str | None = None
    warnings: Warnings = ()
    due: datetime | None = Field(None, exclude_if=absent)
    calibrated: bool
    fingerprint: str
    # A gateway never reads the profile, so it learns here what the gate may answer.
    phrasings: tuple[str, ...]
    any_question: bool
    reserved: tuple[str, ...] = Field(description="Standing queries, which `any_question` leaves to their own answers.")
