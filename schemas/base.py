"""Field types and the base class that the other schemas share."""

import hashlib
import json
import math
from datetime import UTC, datetime, timedelta
from typing import Annotated, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from headstart.schemas.errors import InvalidInput, NewerFormat, UnreadableState

M = TypeVar("M", bound=BaseModel)
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MAX_NAME_LENGTH = 128


class Schema(BaseModel):
    """Immutable, and refuses unknown fields, so that a misspelt setting is never silently ignored."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


def validated(kind: type[M], value: object, source: str = "") -> M:
    """Validates a Python value, or JSON given as bytes."""
    try:
        return kind.model_validate_json(value) if isinstance(value, bytes) else kind.model_validate(value)
    except ValidationError as error:
        raise InvalidInput.naming(error.errors(), source) from None


def restored(kind: type[M], stored: str | bytes, what: str) -> M:
    """Reads what we stored ourselves. A newer format is named as such, whatever else has changed in it."""
    try:
        return kind.model_validate_json(stored)
    except ValidationError as error:
        ours = kind.model_fields["format"].default if "format" in kind.model_fields else 0
        for problem in error.errors():
            if problem["loc"] == ("format",) and isinstance(found := problem["input"], int) and found > ours:
                raise NewerFormat(f"{what} has format {found}, from a newer release: upgrade headstart") from None
        raise UnreadableState(f"{what} is damaged: {InvalidInput.naming(error.errors())}") from None


def parsed(kind: type[M], stored: str | None) -> M | None:
    """Reads a row that is only a cache, and that its writer will replace. A damaged one counts as absent."""
    try:
        return kind.model_validate_json(stored) if stored else None
    except ValidationError:
        return None


def digest(*parts: object) -> str:
    """Stored keys are made of these, so the bytes must stay those of the standard library's `json`."""
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]


def check_name(name: str) -> str:
    """Ids are symbols as people write them, so nearly anything printable will do."""
    if not 0 < len(name) <= MAX_NAME_LENGTH or not name.isprintable() or name != name.strip():
        raise ValueError(f"must be 1 to {MAX_NAME_LENGTH} printable characters, with no space at either end")
    if name in (".", ".."):
        raise ValueError("cannot be '.' or '..', which HTTP clients drop from paths")
    return name


def _from_epoch(number: float) -> datetime:
    # 1e11 is the year 5138 in seconds and 1973 in milliseconds, and so on down to nanoseconds.
    for per_second in (1, 10**3, 10**6, 10**9):
        if abs(number) < 1e11 * per_second:
            return EPOCH + timedelta(microseconds=number * 10**6 // per_second)
    raise OverflowError


def _from_text(text: str) -> datetime:
    if ":" not in text and not (text.isdigit() and len(text) == len("20240301")):
        for number in (int, float):
            try:
                return _from_epoch(number(text))
            except ValueError:
                continue
    return datetime.fromisoformat(text.upper())


def parse_time(value: object) -> datetime:
    try:
        if isinstance(value, str):
            value = _from_text(value.strip())
        elif isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value):
            value = _from_epoch(value)
        if isinstance(value, datetime):
            return value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        pass
    raise ValueError(f"{value!r:.40} is not an RFC 3339 time (2024-03-01T14:30:00Z) or an epoch number")


def _refuse_bool(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("must be a number, not true or false")
    return value


Name = Annotated[str, AfterValidator(check_name)]
Time = Annotated[datetime, BeforeValidator(parse_time)]
Number = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_refuse_bool)]
Count = Annotated[int, BeforeValidator(_refuse_bool)]


def absent(value: object) -> bool:
    return value is None
