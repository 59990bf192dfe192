"""Narrows a JSON schema to the replies that its author wants. Whatever keeps to the result keeps to the original."""

import json
import re
from typing import Any

from headstart.chat.rules.call_form import JsonSchema

DEFINITIONS = "$defs", "definitions"
_NOTES = {"type", "title", "description", "$schema", "default", "examples", *DEFINITIONS}
_PLAIN_OBJECT = _NOTES | {"properties", "required", "additionalProperties"}
_MAPS = ("properties", "patternProperties", *DEFINITIONS)
_LISTS = ("allOf", "anyOf", "oneOf", "prefixItems")
_COMBINING = re.compile(r'"(?:allOf|oneOf|not|if)": ')

# llguidance's own formats allow the 60th second of any minute, and the 29th of any February.
_DAY = "(?:0[1-9]|1[0-2])-(?:0[1-9]|1[0-9]|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31"
_FOURTH = "[2468][048]|[13579][26]"
_DATE = f"(?:[1-9][0-9]{{3}}-(?:{_DAY})|(?:[1-9][0-9](?:0[48]|{_FOURTH})|(?:{_FOURTH})00)-02-29)"
_MINUTE = "(?:[01][0-9]|2[0-3]):[0-5][0-9]"
_TIME = rf"{_MINUTE}:[0-5][0-9](?:\.[0-9]{{1,9}})?(?:Z|[+-]{_MINUTE})"
PATTERNS = {"date": f"^{_DATE}$", "time": f"^{_TIME}$", "date-time": f"^{_DATE}T{_TIME}$"}


def narrowed(schema: JsonSchema) -> JsonSchema:
    """Leaves out times that never were, and properties that are allowed only by not being forbidden.

    A model would make some of those up. Where schemas are combined, one may need what another leaves open.
    """
    return dict(_narrowed(schema, closing=not _COMBINING.search(json.dumps(schema))))


def is_plain_object(schema: JsonSchema) -> bool:
    """Says whether an object lists its properties, and needs no others."""
    required, properties = schema.get("required", []), schema.get("properties")
    known = (
        isinstance(properties, dict)
        and isinstance(required, list)
        and all(map(list(properties).__contains__, required))
    )
    return known and schema.keys() <= _PLAIN_OBJECT and not schema.get("additionalProperties")


def _narrowed(schema: Any, closing: bool) -> Any:
    if not isinstance(schema, dict):
        return schema
    narrow = schema | {"additionalProperties": False} if closing and is_plain_object(schema) else dict(schema)
    for key, value in schema.items():
        if key in _MAPS and isinstance(value, dict):
            narrow[key] = {name: _narrowed(each, closing) for name, each in value.items()}
        elif key in _LISTS and isinstance(value, list):
            narrow[key] = [_narrowed(each, closing) for each in value]
        elif key in ("items", "additionalProperties") and value:
            narrow[key] = _narrowed(value, closing)
        elif key == "format" and str(value) in PATTERNS:
            narrow.setdefault("pattern", PATTERNS[value])
    return narrow
