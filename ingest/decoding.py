"""Turns a Kafka message into bars."""

from pydantic_core import from_json

from headstart.schemas.base import check_name, validated
from headstart.schemas.errors import InvalidInput
from headstart.schemas.records import Bar


def decode(key: bytes | None, value: bytes) -> tuple[list[tuple[str, Bar]], list[str]]:
    """Each bar with its symbol, and what was wrong with the other records. One bad record spoils no other."""
    try:
        parsed = from_json(value)
    except ValueError as error:
        return [], [f"not valid JSON: {error}"]
    bars, problems = [], []
    for record in parsed if isinstance(parsed, list) else [parsed]:
        try:
            bars.append(_bar(record, key))
        except InvalidInput as error:
            problems.append(str(error))
    return bars, problems


def _bar(record: object, key: bytes | None) -> tuple[str, Bar]:
    """A session's bars carry no symbol, so it is taken out here, which spares a copy of each."""
    symbol = record.pop("symbol", None) if isinstance(record, dict) else None
    if symbol is None and key:
        symbol = key.decode(errors="surrogateescape")
    bar = validated(Bar, record)
    if symbol is None:
        raise InvalidInput("symbol: missing, and the message has no key")
    try:
        if not isinstance(symbol, str):
            raise ValueError("must be text")
        return check_name(symbol), bar
    except ValueError as error:
        raise InvalidInput(f"symbol: {error}") from None
