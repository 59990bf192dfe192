"""What is pushed to listeners: the same over server-sent events, `headstart watch` and Kafka."""

from collections.abc import Mapping
from datetime import UTC, datetime
from operator import not_
from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field, TypeAdapter, model_validator

from headstart.schemas.answers import Answer, Basis
from headstart.schemas.errors import ErrorDetail
from headstart.schemas.records import Headline

Cause = Literal["data", "lesson", "definition", "restart"]
Input = bool | float | str | None

LONGEST_PART = 300


class NamedAnswer(Answer):
    name: str | None = Field(description="The standing query's. Null for the trend.")


class AnswerEvent(NamedAnswer):
    kind: Literal["answer"] = "answer"
    changed: bool = Field(True, description="Whether the answer differs from the one before.")
    skipped: int = Field(0, description="Versions since the last event whose answer this listener never got.")
    superseded: bool = Field(False, exclude_if=not_, description="Whether a newer headline than this one had come.")
    previous: str | None = Field(None, description="The last answer that was published before this one.")
    cause: Cause | None = Field(None, description="Why it was computed. Null in a new listener's current answers.")


class AlertEvent(BaseModel):
    """One firing. It is the same on the event stream, in a topic and in a webhook."""

    kind: Literal["alert"] = "alert"
    id: str = Field(description="The same in every delivery of this firing. It is also the `webhook-id`.")
    name: str = Field(description="The alert's.")
    session: str
    symbol: str
    time: datetime = Field(description="The bar's, or the headline's if that is later.")
    as_of: datetime | None = Field(description="The time of the newest bar that it saw.")
    version: int = Field(description="The session's, in the commit or the publication that wrote it.")
    when: str
    inputs: dict[str, Input] = Field(description="The figures and the answers that `when` read, by their text.")
    basis: Basis
    reason: str | None
    headline: Headline | None = Field(description="The newest story that `when` counted or read.")
    stories: tuple[Headline, ...] = Field((), exclude_if=not_, description="The newest 5 that it counted, in order.")
    past: bool = Field(False, description="Whether it is about a moment before its alert was `created`.")
    warnings: tuple[str, ...] = Field((), exclude_if=not_, description="Jumps in the bars that it read, as of a split.")
    test: bool = Field(False, exclude_if=not_, description="Whether it is only a sample, which somebody asked for.")
    text: str = Field("", description="One line for a person. It holds the feed's words, so show it as plain text.")

    @model_validator(mode="after")
    def _has_its_text(self) -> Self:
        self.text = self.text or line_of(self)
        return self


class AlertBlocked(BaseModel):
    """An alert that could fire no longer can. It goes where the alert's firings go."""

    kind: Literal["alert_blocked"] = "alert_blocked"
    id: str = Field(description="The same in every delivery. It is also the `webhook-id`.")
    name: str = Field(description="The alert's.")
    time: datetime
    when: str
    reason: str
    text: str = Field("", description="One line for a person.")


class GateShut(BaseModel):
    kind: Literal["gate_shut"] = "gate_shut"
    session: str
    version: int
    message: str


class SessionFailed(ErrorDetail):
    """Comes with the current answers, for a session that cannot be loaded or computed."""

    kind: Literal["session_failed"] = "session_failed"
    session: str


class Gap(BaseModel):
    """The listener fell too far behind. The current answers follow."""

    kind: Literal["gap"] = "gap"
    message: str = "some events are no longer held; the current answers follow"


SessionEvent = AnswerEvent | GateShut
Event = Annotated[SessionEvent | AlertEvent | AlertBlocked | SessionFailed | Gap, Field(discriminator="kind")]
EVENT: TypeAdapter[Event] = TypeAdapter(Event)


class AnswerList(BaseModel):
    answers: list[NamedAnswer]
    pending: list[str] = Field(description="Sessions that have answers still to come.")
    errors: dict[str, ErrorDetail] = Field(
        default_factory=dict, exclude_if=not_, description="Why a session cannot be loaded or computed."
    )


def line_of(firing: AlertEvent) -> str:
    """Gives the symbol, the alert, the basis, the condition, its figures, any warning, and the headline."""
    figures = describe_inputs({name: value for name, value in firing.inputs.items() if name != firing.when})
    parts = [
        f"{firing.symbol}: {firing.name} fired at {_moment(firing.time)} ({firing.basis}).",
        f"{_clipped(firing.when)}, with {_clipped(figures)}." if figures else f"{_clipped(firing.when)}.",
        *firing.warnings,
    ]
    if firing.headline:
        parts.append(f'Headline of {_moment(firing.headline.time)}: "{_clipped(firing.headline.text)}"')
    return one_line(" ".join(parts))


def describe_inputs(inputs: Mapping[str, object]) -> str:
    return ", ".join(f"{name} = {figure(value)}" for name, value in inputs.items())


def figure(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e6 <= abs(value) < 1e15 else f"{value:.7g}"
    return "none" if value is None else str(value)


def one_line(text: str) -> str:
    """Control characters go too, since they can steer a terminal or reverse what follows them."""
    return " ".join((text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)).split())


def _moment(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC".replace(":00 UTC", " UTC")


def _clipped(text: str) -> str:
    return text if len(text) <= LONGEST_PART else text[: LONGEST_PART - 1] + "…"
