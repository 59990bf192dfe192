import asyncio
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headstart.cluster import sliced_json
from headstart.infra.tasks import pacing
from headstart.schemas.errors import InvalidInput

TEXTS = st.text(' \\",:[]{}é\ud800', max_size=6)
SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | TEXTS
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=4) | st.dictionaries(TEXTS, inner, max_size=4))


def parse(text, piece=8, max_values=10**9, levels=64):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sliced_json, "PIECE_CHARACTERS", piece)
        return asyncio.run(sliced_json.parse(text.encode(errors="surrogatepass"), pacing.Pacer(), max_values, levels))


def count(value):
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return 1 + sum(map(count, inner))


def depth(value):
    if not isinstance(value, dict | list):
        return 0
    return 1 + max(map(depth, value.values() if isinstance(value, dict) else value), default=0)


@settings(max_examples=100)
@given(VALUES, st.sampled_from([None, 1]), st.integers(1, 60))
def test_any_document_is_read_as_the_standard_parser_reads_it_and_the_limits_are_exact(value, indent, piece):
    text = json.dumps([value], indent=indent, ensure_ascii=False)
    values, levels = count([value]), depth([value])
    assert parse(text, piece, values, levels) == [value]
    with pytest.raises(InvalidInput, match="values: send less"):
        parse(text, piece, values - 1, levels)
    with pytest.raises(InvalidInput, match="nested"):
        parse(text, piece, values, levels - 1)


@settings(max_examples=150)
@given(VALUES, st.integers(0, 10**6), st.sampled_from(["", *',:[]{}" 1']), st.integers(1, 60))
def test_a_damaged_document_is_refused_just_if_the_standard_parser_refuses_it(value, place, replacement, piece):
    text = json.dumps({"a": [value, 1], "b": value})
    place %= len(text)
    text = text[:place] + replacement + text[place + 1 :]
    try:
        expected = json.loads(text)
    except ValueError:
        with pytest.raises(InvalidInput, match="not valid JSON"):
            parse(text, piece)
    else:
        assert parse(text, piece) == expected


def test_an_object_cannot_have_any_number_of_fields():
    fields = dict.fromkeys(map(str, range(sliced_json.MAX_FIELDS)))
    assert parse(json.dumps(fields)) == fields
    with pytest.raises(InvalidInput, match="10000 fields"):
        parse(json.dumps(fields | {"more": 1}))


async def test_other_tasks_run_while_a_body_is_parsed(monkeypatch):
    monkeypatch.setattr(pacing, "SLICE_SECONDS", -1)
    parsing = asyncio.create_task(sliced_json.parse(json.dumps(["x" * 100] * 200).encode(), pacing.Pacer(), 10**9))
    turns = 0
    while not parsing.done():
        turns += 1
        await asyncio.sleep(0)
    assert (turns >= 200, len(parsing.result())) == (True, 200)
