"""Every failure that a user can meet, with the code and HTTP status under which it is reported."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pydantic import BaseModel

MAX_PROBLEMS_NAMED = 5
# Pydantic puts the kind of a record into the path of its field.
TAGS = "<Bar>", "<Trade>", "<Quote>", "<Headline>"


class ErrorDetail(BaseModel):
    code: str
    message: str


class ErrorReply(BaseModel):
    error: ErrorDetail


class HeadstartError(Exception):
    code = "internal"
    status = 500

    def reply(self) -> ErrorReply:
        return ErrorReply(error=ErrorDetail(code=self.code, message=str(self)))

    @staticmethod
    def from_reply(reply: ErrorReply) -> "HeadstartError":
        """The same error again, on the other side of an HTTP call."""
        kinds = [HeadstartError]
        for kind in kinds:
            if kind.code == reply.error.code:
                return kind(reply.error.message)
            kinds += kind.__subclasses__()
        return HeadstartError(reply.error.message)


class InvalidInput(HeadstartError):
    code = "invalid_input"
    status = 422
    locations: Sequence[tuple[str | int, ...]] = ()
    """The paths of the fields that failed validation. A reply carries only the message."""

    @classmethod
    def naming(cls, problems: Iterable[Mapping[str, Any]], source: str = "", *, unnamed: int = 0) -> "InvalidInput":
        """Turns pydantic's problems into one message that names the first few fields. `unnamed` counts further ones."""
        found = [problem for problem in problems if problem["type"] != "default_factory_not_called"]
        message = "; ".join(map(_name, found[:MAX_PROBLEMS_NAMED]))
        if more := unnamed + len(found[MAX_PROBLEMS_NAMED:]):
            message += f"; and {more} more"
        error = cls(f"{source}: {message}" if source else message)
        error.locations = [tuple(problem["loc"]) for problem in found]
        return error


def _name(problem: Mapping[str, Any]) -> str:
    # A field's name is the sender's text: it may be long, or hold line breaks.
    field = ascii(".".join(step for step in map(str, problem["loc"]) if step not in TAGS)[:200])[1:-1]
    reason: str = problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "extra_forbidden":
        reason = "is unknown, or not supported"
    return f"{field}: {reason}" if field else reason


class TooLong(HeadstartError):
    code = "too_long"
    status = 422


class BodyTooLarge(HeadstartError):
    code = "body_too_large"
    status = 413


class BodyTooSlow(HeadstartError):
    code = "body_too_slow"
    status = 408


class Unauthorized(HeadstartError):
    code = "unauthorized"
    status = 401


class Forbidden(HeadstartError):
    code = "forbidden"
    status = 403


class Overloaded(HeadstartError):
    code = "overloaded"
    status = 429


class LimitReached(HeadstartError):
    code = "limit_reached"
    status = 409


class NotFound(HeadstartError):
    code = "not_found"
    status = 404

    @classmethod
    def session(cls, session_id: str) -> "NotFound":
        return cls(f"there is no session {session_id!r}: create it with PUT, a replay or a subscription")


class WarmingUp(HeadstartError):
    code = "warming_up"
    status = 409


class NotReady(HeadstartError):
    code = "not_ready"
    status = 409


class DataTooOld(HeadstartError):
    code = "data_too_old"
    status = 409


class RollbackTooDeep(HeadstartError):
    code = "rollback_too_deep"
    status = 409


class VersionGone(HeadstartError):
    code = "version_gone"
    status = 409


class KeyReused(HeadstartError):
    code = "idempotency_key_reused"
    status = 409

    def __init__(self, message: str = "this Idempotency-Key was already used for a different request") -> None:
        super().__init__(message)


class KafkaNotConfigured(HeadstartError):
    code = "kafka_not_configured"
    status = 409


class PreconditionFailed(HeadstartError):
    """Someone else has changed what a request was to change."""

    code = "precondition_failed"
    status = 412


class Unavailable(HeadstartError):
    code = "unavailable"
    status = 503


class StoreFull(Unavailable):
    """The store has no room for a write, and has stored none of it."""


class NotOwner(Unavailable):
    """This worker holds no lease on the session. The request can be sent again, under the same key."""

    code = "not_owner"


class TimedOut(HeadstartError):
    code = "timeout"
    status = 504

    @classmethod
    def after(cls, timeout_ms: int) -> "TimedOut":
        return cls(f"there was no answer within timeout_ms ({timeout_ms})")


class UnusableModel(HeadstartError):
    code = "unusable_model"


class UnreadableState(HeadstartError):
    code = "unreadable_state"


class NewerFormat(UnreadableState):
    """A newer release stored it. It is not damaged, and must not be written over."""


class SessionDamaged(UnreadableState):
    """One session's checkpoint cannot be loaded. It can be deleted or rebuilt, and no other session is affected."""

    code = "session_damaged"
    status = 409
