"""Decodes Protobuf by the schema that it was written with."""

import binascii
import pkgutil
import subprocess
import sys
import tempfile
from base64 import b64decode
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import date, timedelta
from functools import cache, lru_cache
from importlib import import_module
from pathlib import Path
from typing import Any

from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass
from google.protobuf.unknown_fields import UnknownFieldSet

from headstart.ingest.kafka.registry.documents import Document, from_decimal, from_float32
from headstart.ingest.kafka.registry.framing import Decoder
from headstart.schemas.base import EPOCH

PROTOC_SECONDS = 30
# Schemas import these packages' files, and a registry lists them among no schema's references.
_CONFLUENT = "confluent_kafka.schema_registry.confluent"
BUILT_IN = "google.protobuf", "google.type", _CONFLUENT, f"{_CONFLUENT}.type", f"{_CONFLUENT}.types"

_AS_ONE_VALUE: dict[str, Callable[[Any], object]] = {
    "google.protobuf.Timestamp": lambda it: (EPOCH + timedelta(0, it.seconds, it.nanos // 1000)).isoformat(),
    "google.type.Date": lambda it: date(it.year, it.month, it.day).isoformat(),
    "google.type.Decimal": lambda it: float(it.value or 0),
    "google.type.Money": lambda it: (it.units * 10**9 + it.nanos) / 10**9,
    "confluent.type.Decimal": lambda it: from_decimal(it.value, it.scale),
}


def decoder(documents: Sequence[Document]) -> Decoder:
    files = dict(_built_in())
    for name, text in documents:
        if name not in files:
            files[name] = _described(text, files)
            files[name].name = name
    pool, root = DescriptorPool(), files[documents[-1].name]
    for name in _with_imports(root.name, files, set()):
        pool.Add(files[name])

    @lru_cache(64)
    def class_at(indexes: tuple[int, ...]) -> Any:
        names, declared = [root.package] if root.package else [], root.message_type
        for index in indexes:
            if not 0 <= index < len(declared):
                raise ValueError(f"it has no message at the indexes {list(indexes)}")
            names.append(declared[index].name)
            declared = declared[index].nested_type
        return GetMessageClass(pool.FindMessageTypeByName(".".join(names)))

    def decode(encoded: bytes) -> Any:
        count, start = _varint(encoded, 0)
        indexes = []
        for _ in range(count):
            index, start = _varint(encoded, start)
            indexes.append(index)
        return _plain(class_at(tuple(indexes) or (0,)).FromString(encoded[start:]))

    return decode


@cache
def _built_in() -> Mapping[str, FileDescriptorProto]:
    files = [
        import_module(f"{package}.{module.name}").DESCRIPTOR
        for package in BUILT_IN
        for module in pkgutil.iter_modules(import_module(package).__path__)
        if module.name.endswith("_pb2")
    ]
    return {file.name: FileDescriptorProto.FromString(file.serialized_pb) for file in files}


def _described(text: str, imports: Mapping[str, FileDescriptorProto]) -> FileDescriptorProto:
    """Confluent's registry gives a descriptor, in base64. Others give the source, whatever they are asked for."""
    try:
        return FileDescriptorProto.FromString(b64decode(text, validate=True))
    except (binascii.Error, ValueError):
        pass
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "schema.proto").write_text(text, encoding="utf-8")
        Path(folder, "imports").write_bytes(FileDescriptorSet(file=imports.values()).SerializeToString())
        arguments = "--descriptor_set_in=imports", "--descriptor_set_out=out", "-I.", "schema.proto"
        command = sys.executable, "-m", "grpc_tools.protoc", *arguments
        done = subprocess.run(command, cwd=folder, capture_output=True, timeout=PROTOC_SECONDS)
        if done.returncode:
            raise ValueError(done.stderr.decode(errors="replace").strip())
        return FileDescriptorSet.FromString(Path(folder, "out").read_bytes()).file[0]


def _with_imports(name: str, files: Mapping[str, FileDescriptorProto], seen: set[str]) -> Iterator[str]:
    if name not in files:
        raise ValueError(f"it imports {name}, which is not among its references")
    if name not in seen:
        seen.add(name)
        for imported in files[name].dependency:
            yield from _with_imports(imported, files, seen)
        yield name


def _varint(data: bytes, start: int) -> tuple[int, int]:
    """Reads a signed number of the message indexes, and gives it with the place after it."""
    number = 0
    for place, byte in enumerate(data[start : start + 5]):
        number |= (byte & 0x7F) << 7 * place
        if byte < 0x80 and not number & 1:
            return number >> 1, start + place + 1
        if byte < 0x80:
            break
    raise ValueError("its message indexes are damaged")


def _plain(message: Any) -> Any:
    """Unlike Protobuf's own JSON, this keeps the fields' names, their zeros, and 64-bit numbers as numbers."""
    kind = message.DESCRIPTOR
    for unknown in UnknownFieldSet(message):  # type: ignore[attr-defined]
        # Protobuf passes over such a field, which would then read as 0.
        if field := kind.fields_by_number.get(unknown.field_number):
            raise ValueError(f"{field.name} was written as another type")
    if convert := _AS_ONE_VALUE.get(kind.full_name):
        return convert(message)
    if kind.file.name == "google/protobuf/wrappers.proto":
        return _value(kind.fields[0], message.value)
    fields: dict[str, Any] = {}
    for field in kind.fields:
        if field.has_presence and not message.HasField(field.name) and not field.has_default_value:
            continue
        held = getattr(message, field.name)
        if field.message_type and field.message_type.GetOptions().map_entry:
            fields[field.name] = {str(key): _value(field.message_type.fields[1], held[key]) for key in held}
        elif field.is_repeated:
            fields[field.name] = [_value(field, each) for each in held]
        elif held != "":  # how proto3 leaves out text, such as a symbol that the key has
            fields[field.name] = _value(field, held)
    return fields


def _value(field: Any, held: Any) -> Any:
    if field.message_type:
        return _plain(held)
    if field.enum_type:
        return known.name if (known := field.enum_type.values_by_number.get(held)) else held
    if field.type == field.TYPE_FLOAT:
        return from_float32(held)
    return held.hex() if isinstance(held, bytes) else held
