"""Values as cells of a CSV file."""

import re

import orjson

FORMULA_STARTS = "=", "+", "-", "@", "\t", "\r"
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?(e[-+]?[0-9]+)?")


def cell(value: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    if isinstance(value, dict | bool):
        return orjson.dumps(value).decode()
    risky = isinstance(value, str) and value.startswith(FORMULA_STARTS) and not _NEGATIVE_NUMBER.fullmatch(value)
    return f"'{value}" if risky else value
