"""Turns the HTTP responses that `responses.py` writes back into errors and answers."""

from httpx2 import Response, ServerSentEvent
from pydantic import ValidationError

from headstart.schemas.answers import Answer, TextPiece
from headstart.schemas.errors import ErrorReply, HeadstartError
from headstart.schemas.events import EVENT, Event
from headstart.schemas.mutations import OnText


def checked(response: Response) -> bytes:
    if response.is_success:
        return response.content
    try:
        raise HeadstartError.from_reply(ErrorReply.model_validate_json(response.content))
    except ValidationError:
        raise HeadstartError(f"{response.url} replied {response.status_code}: is that a headstart server?") from None


def raise_if_error(event: ServerSentEvent) -> None:
    if event.event == "error":
        raise HeadstartError.from_reply(ErrorReply.model_validate_json(event.data))


def known_event(event: ServerSentEvent) -> Event | None:
    """Passes over a sign of life, and the kinds and fields that a later server may add."""
    try:
        return EVENT.validate_json(event.data, extra="ignore") if event.data else None
    except ValidationError as error:
        if error.errors()[0]["type"] == "union_tag_invalid":
            return None
        raise


def take_event(event: ServerSentEvent, on_text: OnText) -> Answer | None:
    """The answer, if this is the stream's last event."""
    raise_if_error(event)
    if event.event == "text":
        on_text(TextPiece.model_validate_json(event.data).text)
    return Answer.model_validate_json(event.data, extra="ignore") if event.event == "answer" else None
