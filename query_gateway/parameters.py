"""Path and header parameters that several routes share."""

from typing import Annotated
from urllib.parse import unquote_to_bytes

from fastapi import Header, Path, Request
from pydantic import AfterValidator

from headstart.schemas.base import check_name
from headstart.schemas.errors import InvalidInput


def _decoded(segment: str) -> str:
    return check_name(unquote_to_bytes(segment.encode("latin-1")).decode())


def listed_sessions(request: Request) -> list[str] | None:
    """Splits before it decodes, so that an id may hold a comma."""
    pairs = (pair.partition("=") for pair in request.scope["query_string"].decode("latin-1").split("&"))
    listed = [part for name, _, value in pairs if name == "sessions" for part in value.split(",") if part]
    try:
        return list(dict.fromkeys(_decoded(part.replace("+", " ")) for part in listed)) or None
    except ValueError as error:
        raise InvalidInput(f"sessions: {error}") from None


PathName = Annotated[str, Path(description="Percent-encoded."), AfterValidator(_decoded)]
IdempotencyKey = Annotated[str | None, Header(alias="Idempotency-Key", min_length=1, max_length=256)]
