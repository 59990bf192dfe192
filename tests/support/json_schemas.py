"""Seeded JSON schemas, of the keywords that pydantic and zod write, and a validator that is not the server's own."""

import json
from decimal import Decimal
from random import Random
from typing import Any

import jsonschema_rs

Schema = dict[str, Any]
KEYS = "symbol", "side", "price", "size", "note", "filled at", "größe", "tags", "legs", "risk", 'a"b', "type"
FORMATS = "date", "date-time", "time", "uuid", "ipv4"
PATTERNS = "^[A-Z]{1,5}$", r"^\d{3}-\d{2}$", "^(buy|sell) [0-9]{1,3}$"
DEEPEST = 3


def is_valid(text: str, schema: Schema) -> bool:
    """JSON's numbers have no bounds, so they are not read as floats."""
    try:
        return jsonschema_rs.validator_for(schema, validate_formats=True).is_valid(
            json.loads(text, parse_float=Decimal)
        )
    except ValueError:
        return False


def varied_schemas(count: int) -> list[Schema]:
    return [_whole(Random(seed)) for seed in range(count)]


def _whole(random: Random) -> Schema:
    child = {"anyOf": [{"type": "null"}, {"$ref": "#/$defs/tree"}]}
    tree = {"type": "object", "properties": {"leaf": _scalar(random), "child": child}, "required": ["leaf", "child"]}
    return (_object if random.random() < 0.8 else _array)(random, 1) | {"$defs": {"tree": tree}}


def _any(random: Random, depth: int) -> Schema:
    kind = random.choice(["scalar"] * 5 + ["object", "array", "union", "tuple", "reference"] * (depth < DEEPEST))
    match kind:
        case "object":
            return _object(random, depth + 1)
        case "array":
            return _array(random, depth + 1)
        case "union":
            return {"anyOf": [_any(random, depth + 1), random.choice([{"type": "null"}, _scalar(random)])]}
        case "tuple":
            return {"type": "array", "prefixItems": [_scalar(random), _scalar(random)], "minItems": 2, "maxItems": 2}
        case "reference":
            return {"$ref": "#/$defs/tree"}
    return _scalar(random)


def _object(random: Random, depth: int) -> Schema:
    keys = random.sample(KEYS, random.randint(1, 4))
    required = [key for key in keys if random.random() < 0.8]
    others = random.choice([{}, {"additionalProperties": False}])
    return {"type": "object", "properties": {key: _any(random, depth) for key in keys}, "required": required, **others}


def _array(random: Random, depth: int) -> Schema:
    least = random.randint(0, 2)
    return {"type": "array", "items": _any(random, depth), "minItems": least, "maxItems": least + random.randint(1, 2)}


def _scalar(random: Random) -> Schema:
    low = random.randint(-50, 50)
    scalars: list[Schema] = [
        {"type": "string"},
        {"type": "string", "minLength": random.randint(0, 4), "maxLength": random.randint(4, 30)},
        {"type": "string", "format": random.choice(FORMATS)},
        {"type": "string", "pattern": random.choice(PATTERNS)},
        {"type": "integer"},
        {
            "type": "integer",
            "minimum": low,
            "maximum": low + random.randint(5, 500),
            "multipleOf": random.choice([1, 5]),
        },
        {"type": "number"},
        {"type": "number", "exclusiveMinimum": low, "maximum": low + 1.5},
        {"type": "boolean"},
        {"type": ["integer", "null"]},
        {"enum": random.sample(["up", "down", "flat", "née", "a\nb", 3, None, True], 3)},
        {"const": random.choice(["order", 7, False])},
    ]
    return random.choice(scalars)
