"""Confluent's framing: a schema's id, before a key or a value or in a header, and then the encoded bytes."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

from aiokafka import ConsumerRecord

from headstart.infra.kafka.broker import INSTALL_REGISTRY
from headstart.ingest.kafka.messages import MAX_MESSAGE_MIB, TOO_LARGE, Addressed, decoded_entries
from headstart.ingest.recognition.vendors import Passed
from headstart.schemas.subscriptions import FieldMapping

SchemaId = tuple[int | bytes, str]
"""A number or the 16 bytes of a GUID, and its topic's subject. Each context of a registry has numbers of its own."""
Framed = tuple[SchemaId, bytes]
Decoder = Callable[[bytes], Any]
"""Gives a value as JSON would, and raises if the bytes do not match the schema."""
Decoders = Mapping[SchemaId, Decoder | str]
"""For each schema its decoder, or why it has none."""

NO_REGISTRY = (
    "Avro, Protobuf or JSON Schema in Confluent's framing: start the workers with --schema-registry URL "
    f"({INSTALL_REGISTRY}), and then rebuild the sessions"
)


def framed_value(message: ConsumerRecord) -> Framed | None:
    return _framed(message, message.value, "value")


def schema_ids(message: ConsumerRecord) -> tuple[SchemaId, ...]:
    """Only a framed value's key is taken for framed: a key that is a number starts with a zero byte as well."""
    if not (value := framed_value(message)):
        return ()
    return (value[0], key[0]) if (key := _framed(message, message.key, "key")) else (value[0],)


def name_of(schema_id: SchemaId) -> str:
    return f"schema {number.hex() if isinstance(number := schema_id[0], bytes) else number}"


def entries(
    message: ConsumerRecord, value: Framed, decoders: Decoders, mapping: FieldMapping | None
) -> Iterable[Addressed | Passed | str]:
    try:
        decoded = _decoded(value, decoders)
    except ValueError as error:
        return [str(error)]
    return decoded_entries(_symbol_in_key(message, decoders), decoded, mapping)


def _framed(message: ConsumerRecord, data: bytes | None, part: str) -> Framed | None:
    if data is None:
        return None
    # A header holds what would otherwise come first, and only there can the id be a GUID.
    if message.headers and (start := dict(message.headers).get(f"__{part}_schema_id")):
        data = start + data
        if start[0] == 1 and len(start) >= 17:
            return (start[1:17], ""), data[17:]
    if len(data) < 5 or data[0]:
        return None
    return (int.from_bytes(data[1:5], signed=True), f"{message.topic}-{part}"), data[5:]


def _decoded(framed: Framed, decoders: Decoders) -> Any:
    schema_id, encoded = framed
    if isinstance(decode := decoders.get(schema_id, NO_REGISTRY), str):
        raise ValueError(decode)
    if len(encoded) > MAX_MESSAGE_MIB * 2**20:
        raise ValueError(TOO_LARGE)
    try:
        return decode(encoded)
    except Exception as error:  # each library has several kinds, down to IndexError
        raise ValueError(f"does not match {name_of(schema_id)}: {str(error)[:200] or 'it ends too soon'}") from None


def _symbol_in_key(message: ConsumerRecord, decoders: Decoders) -> bytes | None:
    """A framed key is text, or a record with one field or with `symbol`. Any other is left for the record to refuse."""
    key: bytes | None = message.key
    if framed := _framed(message, key, "key"):
        with suppress(ValueError):
            held = _decoded(framed, decoders)
            if isinstance(held, dict):
                held = next(iter(held.values())) if len(held) == 1 else held.get("symbol")
            if isinstance(held, str):
                return held.encode()
        return b"\0"
    return key
