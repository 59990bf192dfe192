"""The quick way to read bars gives what the general way does."""

import json
from unittest.mock import patch

from hypothesis import example, given, settings
from hypothesis import strategies as st

from headstart.ingest.kafka import messages
from headstart.ingest.kafka.plain_bars import plain_bars
from headstart.schemas.records import Bar

odd = st.sampled_from([None, True, "1.5", "", [], 10**400, 2**64 + 1, float("nan"), -0.0])
numbers = st.one_of(st.floats(), st.integers(), st.integers(), odd)
times = st.sampled_from([1710288000, 1710288000123, "2024-03-13T00:00:00+02:00", "20240313", 1710288000.5, "x", True])
optional = dict.fromkeys(("open", "high", "low", "volume"), numbers)
optional["symbol"] = st.sampled_from(["A", "B", " A", "*", 7, None])
bars = st.fixed_dictionaries({"time": times, "close": numbers}, optional=optional)


def shown(key, value):
    found = messages.entries(key, value)
    return [(*each[0], each[1], each[1].model_dump_json()) if isinstance(each, tuple) else each for each in found]


@settings(max_examples=500)
@given(st.sampled_from([None, b"K", b'"K"', b"\xff", b'"\\']), st.one_of(bars, st.lists(bars, max_size=3)))
@example(b"K", {"time": 1710288000, "close": 1, "confirm": False})
def test_any_message_is_read_alike(key, sent):
    value = json.dumps(sent).encode()
    with patch.object(messages, "plain_bars", return_value=[]):
        expected = shown(key, value)
    assert shown(key, value) == expected


def test_an_ordinary_bar_takes_the_quick_way():
    fields = {"time": 1710288000, "open": 1, "high": 4, "low": 0.5, "close": 2, "volume": 9}
    assert plain_bars(json.dumps([fields, fields | {"symbol": "A"}]).encode()) == [
        (None, Bar(**fields)),
        ("A", Bar(**fields)),
    ]
