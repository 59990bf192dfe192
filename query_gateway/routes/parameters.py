"""Path and header parameters that several routes share."""

from typing import Annotated
from urllib.parse import unquote_plus, unquote_to_bytes

from fastapi import Header, Path, Query, Request
from pydantic import AfterValidator

from headstart.infra.store.base import Store
from headstart.schemas.base import check_name
from headstart.schemas.errors import InvalidInput


def _decoded(segment: str) -> str:
    return check_name(unquote_to_bytes(segment.encode("latin-1")).decode())


async def listed_sessions(request: Request, store: Store) -> tuple[str, ...] | None:
    """Clients encode the commas between ids, or don't. An encoded one is part of an id only if that session exists."""
    pairs = (pair.partition("=") for pair in request.scope["query_string"].decode("latin-1").split("&"))
    listed = []
    try:
        for part in (part for name, _, value in pairs if name == "sessions" for part in value.split(",")):
            text = unquote_plus(part, errors="strict")
            whole = "," in text and (await store.snapshot(text)).exists
            listed += [check_name(each) for each in ([text] if whole else text.split(",")) if each]
    except ValueError as error:
        raise InvalidInput(f"sessions: {error}") from None
    return tuple(dict.fromkeys(listed)) or None


PathName = Annotated[str, Path(description="Percent-encoded."), AfterValidator(_decoded)]
IdempotencyKey = Annotated[str | None, Header(alias="Idempotency-Key", min_length=1, max_length=256)]
Sessions = Annotated[str | None, Query(description="Percent-encoded ids, with commas between. All by default.")]
