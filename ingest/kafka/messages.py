"""Turns a Kafka message into records."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from headstart.ingest.json_text import parse_json
from headstart.ingest.kafka.plain_bars import plain_bars
from headstart.ingest.recognition.candles import is_unfinished
from headstart.ingest.recognition.columns import Unsure
from headstart.ingest.recognition.messages import records_of
from headstart.ingest.recognition.rows import messages_in
from headstart.ingest.recognition.stories import tidied
from headstart.ingest.recognition.vendors import CONTROL, UNFINISHED, Passed
from headstart.schemas.base import check_name, validated
from headstart.schemas.errors import InvalidInput
from headstart.schemas.records import Headline, Record, kind_of
from headstart.schemas.subscriptions import FieldMapping

Addressed = tuple[Sequence[str], Record]
"""A record, and the symbols that it is for."""


# Parsing cannot be cut into slices. This is four times what a broker takes by default.
MAX_MESSAGE_MIB = 4
TOO_LARGE = f"a message can be at most {MAX_MESSAGE_MIB} MiB once it is decompressed"


def entries(key: bytes | None, value: bytes, mapping: FieldMapping | None = None) -> Iterable[Addressed | Passed | str]:
    """Gives for each thing in a message its record, or what is wrong with it. One bad record spoils no other."""
    if not mapping and (bars := plain_bars(value)):
        try:
            return [(_named(symbol, key), bar) for symbol, bar in bars]
        except InvalidInput:
            pass
    if len(value) > MAX_MESSAGE_MIB * 2**20:
        return [TOO_LARGE]
    try:
        parsed = parse_json(value)
    except ValueError as error:
        return [f"not valid JSON: {error}"]
    return decoded_entries(key, parsed, mapping)


def decoded_entries(key: bytes | None, parsed: Any, mapping: FieldMapping | None) -> Iterator[Addressed | Passed | str]:
    """Takes a message's value as JSON would give it."""
    for fields in _mapped(parsed, mapping) if mapping else _recognized(parsed, key):
        try:
            if isinstance(fields, Unsure):
                yield fields.reason
            else:
                yield fields if isinstance(fields, Passed) else _addressed(tidied(fields), key)
        except InvalidInput as error:
            yield str(error)


def _listed(parsed: Any) -> list[Any]:
    return parsed if isinstance(parsed, list) else [parsed]


def _recognized(parsed: Any, key: bytes | None) -> Iterator[Any]:
    for message in messages_in(parsed):
        yield from records_of(message, keyed=bool(key))


def _mapped(parsed: Any, mapping: FieldMapping) -> Iterator[Any]:
    """A path is looked up in the record, and then in the message around it."""
    for message in _listed(parsed) if not mapping.records else [parsed]:
        inner = _at(message, mapping.records) if mapping.records else message
        for record in _listed(inner) if mapping.records else [inner]:

            def find(path: str, record: Any = record, message: Any = message) -> Any:
                return _at(message, path) if (found := _at(record, path)) is None else found

            close = mapping.fields.get("close")
            if not all(find(path) == wanted for path, wanted in mapping.where.items()):
                yield CONTROL
            elif close and (is_unfinished(record) or is_unfinished(_at(record, close.rpartition(".")[0]))):
                yield UNFINISHED
            else:
                yield {field: find(path) for field, path in mapping.fields.items()}


def _at(value: Any, path: str) -> Any:
    with suppress(LookupError, ValueError):
        for step in path.split("."):
            value = value[int(step)] if isinstance(value, list) else value[step] if isinstance(value, dict) else None
        return value
    return None


def _addressed(fields: Any, key: bytes | None) -> Addressed:
    """A session's records carry no symbol, so it is taken out here, which spares a copy of each."""
    symbol = fields.pop("symbol", None) if isinstance(fields, dict) else None
    record: Any = validated(kind_of(fields), fields)
    if isinstance(record, Headline) and record.symbols:
        return record.symbols, record
    if not isinstance(symbol, str | None):
        raise InvalidInput("symbol: must be text")
    return _named(symbol, key), record


def _named(symbol: str | None, key: bytes | None) -> tuple[str]:
    """Gives a record's own symbol, or else its message's key."""
    if symbol is None and key:
        symbol = key.decode(errors="surrogateescape")
        if symbol.startswith('"'):
            with suppress(ValueError):  # a producer's JSON serializer has quoted it
                symbol = parse_json(key)
    if symbol is None:
        raise InvalidInput("symbol: missing, and the message has no key")
    try:
        if not isinstance(symbol, str):
            raise ValueError("must be text")
        return (check_name(symbol),)
    except ValueError as error:
        raise InvalidInput(f"symbol: {error}") from None
