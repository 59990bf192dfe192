"""A quick way to read the commonest message: bars in our own fields, with nothing to recognize or to complain of."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from pydantic_core import SchemaValidator, ValidationError
from pydantic_core import core_schema as schema

from headstart.schemas.base import parse_time
from headstart.schemas.records import Bar

# A longer message is read in slices.
MOST_BYTES = 20_000

_NUMBER = schema.float_schema(strict=True, allow_inf_nan=False)
_TEXT = schema.str_schema(strict=True)
# Many symbols have bars of one time.
_TIME = schema.no_info_after_validator_function(
    lru_cache(4096)(parse_time), schema.union_schema([schema.int_schema(strict=True), _TEXT], mode="left_to_right")
)


def _optional(kind: schema.CoreSchema) -> schema.TypedDictField:
    return schema.typed_dict_field(schema.with_default_schema(kind, default=None), required=False)


_BAR = schema.typed_dict_schema(
    {
        "symbol": _optional(_TEXT),
        "time": schema.typed_dict_field(_TIME),
        "open": _optional(_NUMBER),
        "high": _optional(_NUMBER),
        "low": _optional(_NUMBER),
        "close": schema.typed_dict_field(_NUMBER),
        "volume": _optional(_NUMBER),
    },
    extra_behavior="forbid",
)
_read_one = SchemaValidator(_BAR).validate_json
_read_list = SchemaValidator(schema.list_schema(_BAR, fail_fast=True)).validate_json
_GIVEN = set(Bar.model_fields) - {"symbol", "interval"}
_set: Callable[[object, str, Any], None] = object.__setattr__


def plain_bars(value: bytes) -> list[tuple[str | None, Bar]]:
    """Gives each bar with its symbol, if it has one. Gives none if the message needs a closer look."""
    if len(value) > MOST_BYTES or value.find(b'"close"') < 0:
        return []
    try:
        rows = _read_list(value) if value.startswith(b"[") else [_read_one(value)]
    except ValidationError:
        return []
    found = []
    for fields in rows:
        symbol = fields["symbol"]
        fields["symbol"] = fields["interval"] = None
        # As `model_construct` does, in a tenth of its time.
        bar = object.__new__(Bar)
        _set(bar, "__dict__", fields)
        _set(bar, "__pydantic_fields_set__", _GIVEN)
        _set(bar, "__pydantic_extra__", None)
        _set(bar, "__pydantic_private__", None)
        found.append((symbol, bar))
    return found
