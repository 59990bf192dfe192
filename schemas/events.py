"""What is pushed to listeners: the same over server-sent events, `headstart watch` and Kafka."""

from operator import not_
from typing import Annotated, Literal

from pydantic import BaseModel, Field, TypeAdapter

from headstart.schemas.answers import Answer
from headstart.schemas.errors import ErrorDetail


class NamedAnswer(Answer):
    name: str | None = Field(description="The standing query's. Null for the trend.")


class AnswerEvent(NamedAnswer):
    kind: Literal["answer"] = "answer"
    changed: bool = Field(True, description="Whether the answer differs from the one before.")
    skipped: int = Field(0, description="Versions since the last event whose answer this listener never got.")
    superseded: bool = Field(False, exclude_if=not_, description="Whether a newer headline than this one had come.")


class GateShut(BaseModel):
    kind: Literal["gate_shut"] = "gate_shut"
    session: str
    version: int
    message: str


class Gap(BaseModel):
    """The listener fell too far behind. The current answers follow."""

    kind: Literal["gap"] = "gap"
    message: str = "some events are no longer held; the current answers follow"


SessionEvent = AnswerEvent | GateShut
Event = Annotated[SessionEvent | Gap, Field(discriminator="kind")]
EVENT: TypeAdapter[Event] = TypeAdapter(Event)


class AnswerList(BaseModel):
    answers: list[NamedAnswer]
    pending: list[str] = Field(description="Sessions that have answers still to come.")
    errors: dict[str, ErrorDetail] = Field(
        default_factory=dict, exclude_if=not_, description="Why a session cannot be loaded or computed."
    )
