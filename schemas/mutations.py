"""Changes to a session, as messages to the worker that owns it."""

from collections.abc import Callable
from operator import not_
from typing import Annotated, ClassVar, Literal, Protocol, Self

from pydantic import Field, model_validator

from headstart.schemas.answers import Answer
from headstart.schemas.base import Name, Schema, Time, digest
from headstart.schemas.chat import ChatCall
from headstart.schemas.chat_results import ChatResult, Delta
from headstart.schemas.lessons import Feedback
from headstart.schemas.profile import Profile
from headstart.schemas.progress import Reader
from headstart.schemas.queries import Query, StandingQuery
from headstart.schemas.questions import Consultation, Queue
from headstart.schemas.records import Delivery, Headline, RecordBatch, Split
from headstart.schemas.sessions import Outcome, Rollback, SessionDefaults


class PutProfile(Schema):
    kind: Literal["put_profile"] = "put_profile"
    profile: Profile


class Append(RecordBatch):
    kind: Literal["append"] = "append"
    daily: bool = Field(False, exclude_if=not_, description="The records are daily bars, to keep beside the feed's.")


class Feed(Schema):
    """What one poll of a subscription brought for one session."""

    kind: Literal["feed"] = "feed"
    subscription: str
    defaults: SessionDefaults
    deliveries: list[Delivery]
    logs: dict[str, str] = Field(default_factory=dict, description="By topic:partition, the log that offsets count in.")
    generation: int = Field(0, description="The store's, when the consumer last read its resume offsets.")
    reader: Reader = Reader()
    broadcasts: list[Headline] = Field(
        default_factory=list, description="Earlier headlines for `*`, which a session takes when it is first fed."
    )
    withheld: bool = Field(False, description="The broadcasts were left out. A session that needs them says so.")
    missed: bool = Field(False, description="The broadcasts came while the session was being made, so it takes them.")


class Restore(Schema):
    """Replaces a session's records with those that were read from Kafka again."""

    kind: Literal["restore"] = "restore"
    rebuilt: dict[str, str] = Field(description="The parts of the new checkpoint, as they are stored.")
    read_to: dict[str, int] = Field(description="By subscription/topic:partition, the first offset that was not read.")
    generation: int = 0


class CheckDefaults(Schema):
    """Asks any worker whether a subscription's profile and standing queries fit its model. It changes nothing."""

    ANY_SESSION: ClassVar[str] = "subscription"
    """The id under which it is routed. No such session is read or made."""
    kind: Literal["check_defaults"] = "check_defaults"
    defaults: SessionDefaults


class ReloadAlerts(Schema):
    """Has a worker read its tenant's alerts again. It changes no session."""

    ANY_SESSION: ClassVar[str] = "alerts"
    kind: Literal["reload_alerts"] = "reload_alerts"


class ReloadQuestions(Schema):
    """Has a worker read its tenant's registered questions again, and give them to its sessions."""

    ANY_SESSION: ClassVar[str] = "questions"
    kind: Literal["reload_questions"] = "reload_questions"


class SendSample(Schema):
    """Has a worker send a sample firing on one of an alert's channels. The outcome's `reasons` say why it could not."""

    kind: Literal["send_sample"] = "send_sample"
    name: Name
    channel: str


class CloseBars(Schema):
    """Closes a quiet symbol's open bars that end by then. The bar timer sends it."""

    kind: Literal["close_bars"] = "close_bars"
    until: Time


class Replan(Schema):
    """Has a session take up the newest lessons, calibrations and questions. Only its own worker sends it."""

    kind: Literal["replan"] = "replan"


class RollBack(Rollback):
    kind: Literal["roll_back"] = "roll_back"


class Removal(Schema):
    """Which of a session's records to remove: those at one `time`, or from `since` to `until`, both included."""

    of: Literal["bars", "trades", "headlines"] | None = Field(None, description="All kinds by default.")
    time: Time | None = None
    since: Time | None = None
    until: Time | None = None

    @model_validator(mode="after")
    def _a_time_or_a_span(self) -> Self:
        if (self.time is None) == (self.since is None and self.until is None):
            raise ValueError("give either time, or one or both of since and until")
        if self.since and self.until and self.since > self.until:
            raise ValueError("since is later than until")
        return self


class RemoveRecords(Removal):
    kind: Literal["remove_records"] = "remove_records"


class ApplySplit(Split):
    kind: Literal["apply_split"] = "apply_split"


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
    PutProfile
    | Append
    | Feed
    | Restore
    | CloseBars
    | Replan
    | RollBack
    | RemoveRecords
    | ApplySplit
    | PutStanding
    | DeleteStanding
    | DeleteSession
    | GiveFeedback
    | CheckDefaults
    | ReloadAlerts
    | SendSample
    | ReloadQuestions,
    Field(discriminator="kind"),
]
OnText = Callable[[str], object]
OnDelta = Callable[[Delta], object]


def digest_of(mutation: Mutation) -> str:
    """Receipts store it, so its bytes must not change: fields that came after format 1 are in them only when used."""
    unused: dict[str, set[str]] = {}
    if isinstance(mutation, PutProfile) and mutation.profile.timezone is None:
        unused["profile"] = {"timezone"}
    if isinstance(mutation, PutStanding):
        defaults = {"about": mutation.query.about == "window", "expression": mutation.query.expression is None}
        unused["query"] = {name for name, at_default in defaults.items() if at_default}
    return digest(mutation.model_dump_json(exclude=unused or None))


class Owner(Protocol):
    """A worker, or something that leads to one."""

    async def mutate(self, session_id: str, mutation: Mutation, key: str | None = None) -> Outcome:
        """Returns once the change is durable. Under one idempotency key it is made only once."""

    async def query(self, session_id: str, query: Query, on_text: OnText | None = None) -> Answer:
        """`on_text` gets a free-text answer piece by piece, as it is generated."""

    async def chat(self, call: ChatCall, on_delta: OnDelta | None = None) -> ChatResult: ...

    async def consult(self, call: Consultation) -> Queue: ...
