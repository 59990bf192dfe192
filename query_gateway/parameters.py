"""Path and header parameters that several routes share."""

from typing import Annotated
from urllib.parse import unquote_to_bytes

from fastapi import Header, Path
from pydantic import AfterValidator

from headstart.schemas.base import check_name


def _decoded(segment: str) -> str:
    return check_name(unquote_to_bytes(segment.encode("latin-1")).decode())


PathName = Annotated[str, Path(description="Percent-encoded."), AfterValidator(_decoded)]
IdempotencyKey = Annotated[str | None, Header(alias="Idempotency-Key", min_length=1, max_length=256)]
