"""Changes to a session, as messages to the worker that owns it."""

from collections.abc import Callable
from typing import Annotated, Literal, Protocol

from pydantic import Field

from headstart.schemas.answers import Answer
from headstart.schemas.base import Name, Schema, Time
from headstart.schemas.chat import ChatCall, ChatResult, Delta
from headstart.schemas.lessons import Feedback
from headstart.schemas.profile import Profile
from headstart.schemas.queries import Query, StandingQuery
from headstart.schemas.records import Delivery, RecordBatch
from headstart.schemas.sessions import Outcome, Rollback, SessionDefaults


class PutProfile(Schema):
    kind: Literal["put_profile"] = "put_profile"
    profile: Profile


class Append(RecordBatch):
    kind: Literal["append"] = "append"


class Feed(Schema):
    """What one poll of a subscription brought for one session."""

    kind: Literal["feed"] = "feed"
    subscription: str
    defaults: SessionDefaults
    deliveries: list[Delivery]
    logs: dict[str, str] = Field(default_factory=dict, description="By topic:partition, the log that offsets count in.")
    generation: int = Field(0, description="The store's, when the consumer last read its resume offsets.")


class CloseBars(Schema):
    """The timer's: no more trades are coming for the bars that end by then."""

    kind: Literal["close_bars"] = "close_bars"
    until: Time


class RollBack(Rollback):
    kind: Literal["roll_back"] = "roll_back"


class PutStanding(Schema):
    kind: Literal["put_standing"] = "put_standing"
    name: Name
    query: StandingQuery


class DeleteStanding(Schema):
    kind: Literal["delete_standing"] = "delete_standing"
    name: Name


class DeleteSession(Schema):
    kind: Literal["delete_session"] = "delete_session"


class GiveFeedback(Feedback):
    """It goes to the owner as a change does, and leaves the session as it is."""

    kind: Literal["give_feedback"] = "give_feedback"


Mutation = Annotated[
    PutProfile | Append | Feed | CloseBars | RollBack | PutStanding | DeleteStanding | DeleteSession | GiveFeedback,
    Field(discriminator="kind"),
]
OnText = Callable[[str], object]
OnDelta = Callable[[Delta], object]


class Owner(Protocol):
    """A worker, or something that leads to one."""

    async def mutate(self, session_id: str, mutation: Mutation, key: str | None = None) -> Outcome:
        """Returns once the change is durable. Under one idempotency key it is made only once."""

    async def query(self, session_id: str, query: Query, on_text: OnText | None = None) -> Answer:
        """`on_text` gets a free-text answer piece by piece, as it is generated."""

    async def chat(self, call: ChatCall, on_delta: OnDelta | None = None) -> ChatResult: ...
