import re
from contextlib import suppress
from datetime import date

from headstart.chat.rules.narrowing import PATTERNS, narrowed


def test_the_dates_are_those_of_the_calendar():
    for year in (1900, 1996, 2000, 2023, 2024, 2100):
        for month, day in ((month, day) for month in range(14) for day in range(33)):
            text, exists = f"{year}-{month:02}-{day:02}", False
            with suppress(ValueError):
                exists = bool(date.fromisoformat(text))
            assert bool(re.match(PATTERNS["date"], text)) == exists, text


def test_objects_are_closed_unless_they_are_combined():
    one, other = ({"properties": {key: {}}, "required": [key]} for key in "ab")
    assert narrowed(one) == one | {"additionalProperties": False}
    assert narrowed({"allOf": [one, other]}) == {"allOf": [one, other]}
