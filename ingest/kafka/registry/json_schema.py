"""Parses JSON, and checks it against the schema that it was written with."""

from collections.abc import Sequence
from typing import Any
from urllib.parse import unquote

import jsonschema_rs
import orjson

from headstart.ingest.json_text import parse_json
from headstart.ingest.kafka.registry.documents import Document
from headstart.ingest.kafka.registry.framing import Decoder


def decoder(documents: Sequence[Document]) -> Decoder:
    *references, root = documents

    def referenced(uri: str) -> Any:
        """Takes the place of the library's own way, which would fetch any URL or file that a schema names."""
        found = [each for each in references if f"/{unquote(uri)}".endswith(f"/{each.name.lstrip('./')}")]
        if not found:
            raise ValueError("it is not among the schema's references")
        return orjson.loads(max(found, key=lambda each: len(each.name)).text)

    # Draft 7 is what Confluent takes a schema for that names none.
    schema = orjson.loads(root.text)
    names_a_draft = isinstance(schema, dict) and "$schema" in schema
    make = jsonschema_rs.validator_for if names_a_draft else jsonschema_rs.Draft7Validator
    validator = make(schema, retriever=referenced, validate_formats=False, base_uri="registry:///")

    def decode(encoded: bytes) -> Any:
        try:
            validator.validate(parsed := parse_json(encoded))
        except jsonschema_rs.ValidationError as error:
            raise ValueError(f"{'.'.join(map(str, error.instance_path)) or 'the value'}: {error.message}") from None
        return parsed

    return decode
