"""Parses the JSON of feeds and files."""

from typing import Any

import orjson
from pydantic_core import from_json

MAX_NESTING = 200
_LONG_NUMBER = b"0" * 20
_DIGITS_AS_ZERO = bytes.maketrans(b"123456789", b"0" * 9)


def parse_json(content: bytes) -> Any:
    """Leaves to pydantic what orjson would get wrong.

    orjson refuses the NaN that Python's producers write, rounds ids of 20 digits, and allows nesting too deep to print.
    """
    shallow = len(content) <= 2 * MAX_NESTING or content.count(b"[") + content.count(b"{") <= MAX_NESTING
    if shallow and content.translate(_DIGITS_AS_ZERO).find(_LONG_NUMBER) < 0:
        try:
            return orjson.loads(content)
        except orjson.JSONDecodeError:
            pass
    return from_json(content)
