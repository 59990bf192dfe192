"""Decodes Avro by the schema that it was written with."""

from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from io import BytesIO
from itertools import count
from typing import Any

import fastavro
import orjson
from fastavro.read import LOGICAL_READERS

from headstart.ingest.kafka.registry.documents import Document, from_decimal, from_float32
from headstart.ingest.kafka.registry.framing import Decoder
from headstart.schemas.base import EPOCH

MAX_DEPTH, MAX_TYPES = 64, 100_000
OURS = "headstart."

Reader = Callable[[Any, Any, Any], object]
"""Takes a value, its schema, and a reader's schema, of which we have none."""


def _time_reader(per_second: int, *, local: bool) -> Reader:
    epoch = EPOCH.replace(tzinfo=None) if local else EPOCH
    return lambda ticks, _schema, _: (epoch + timedelta(microseconds=ticks * 10**6 // per_second)).isoformat()


# By type and logical type. fastavro's own give Python's objects, and it has none for nanoseconds.
_READERS: dict[tuple[str, str], Reader] = {
    ("float", ""): lambda number, _schema, _: from_float32(number),
    ("int", "date"): lambda days, _schema, _: (EPOCH + timedelta(days)).date().isoformat(),
}
for _kind in ("bytes", "fixed"):
    _READERS[_kind, ""] = lambda data, _schema, _: data.hex()
    _READERS[_kind, "decimal"] = lambda data, schema, _: from_decimal(data, schema.get("scale", 0))
for _unit, _per_second in {"millis": 10**3, "micros": 10**6, "nanos": 10**9}.items():
    _READERS["long", f"timestamp-{_unit}"] = _time_reader(_per_second, local=False)
    _READERS["long", f"local-timestamp-{_unit}"] = _time_reader(_per_second, local=True)
LOGICAL_READERS.update({f"{kind}-{OURS}{logical}": reader for (kind, logical), reader in _READERS.items()})


def decoder(documents: Sequence[Document]) -> Decoder:
    named: dict[str, Any] = {}
    for number, document in enumerate(documents):
        # Only a record carries the types that it refers to, and one around a value adds no byte.
        fields = [{"name": "value", "type": _with_our_readers(orjson.loads(document.text))}]
        schema = fastavro.parse_schema({"type": "record", "name": f"headstart_{number}", "fields": fields}, named)
    _takes_bytes(schema, named, 0, count())

    def decode(encoded: bytes) -> Any:
        record: Any = fastavro.schemaless_reader(stream := BytesIO(encoded), schema)
        if left := len(encoded) - stream.tell():
            raise ValueError(f"{left} byte(s) are left over")
        return record["value"]

    return decode


def _with_our_readers(schema: Any) -> Any:
    if isinstance(schema, list):
        return list(map(_with_our_readers, schema))
    if isinstance(schema, str):
        return _with_our_readers({"type": schema}) if (schema, "") in _READERS else schema
    kind, logical = schema["type"], schema.pop("logicalType", "")
    if "fields" in schema:
        fields = [{"name": each["name"], "type": _with_our_readers(each["type"])} for each in schema["fields"]]
        return schema | {"fields": fields}
    if inner := {"array": "items", "map": "values"}.get(kind):
        return schema | {inner: _with_our_readers(schema[inner])}
    if found := [each for each in (logical, "") if (kind, each) in _READERS]:
        return schema | {"logicalType": OURS + found[0]}
    return schema if kind == "enum" else kind


def _takes_bytes(schema: Any, named: dict[str, Any], depth: int, types: Iterator[int]) -> bool:
    """Refuses a schema under which a few bytes could overflow fastavro's stack, or keep it reading for ever."""
    if depth > MAX_DEPTH or next(types) > MAX_TYPES:
        raise ValueError(f"it is recursive, nested over {MAX_DEPTH} deep, or has over {MAX_TYPES} types")

    def each_takes_bytes(parts: Sequence[Any]) -> list[bool]:
        return [_takes_bytes(part, named, depth + 1, types) for part in parts]

    schema = named.get(schema, schema) if isinstance(schema, str) else schema
    if isinstance(schema, str):
        return schema != "null"
    if isinstance(schema, list) or schema["type"] == "map":
        each_takes_bytes(schema if isinstance(schema, list) else [schema["values"]])
        return True
    if schema["type"] == "array" and not all(each_takes_bytes([schema["items"]])):
        raise ValueError("it has an array whose items take no bytes")
    if "fields" in schema:
        return any(each_takes_bytes([field["type"] for field in schema["fields"]]))
    return bool(schema.get("size") != 0)
