import json

import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st

from headstart.chat.rules.reply import Detokenizer, Reply
from headstart.chat.rules.tool_calls import CallReader

SPY, QQQ = '{"name": "price", "arguments": {"symbol": "SPY"}}', '{"name": "news", "arguments": {}}'
ONE, TWO = [("price", {"symbol": "SPY"})], [("price", {"symbol": "SPY"}), ("news", {})]


def read(pieces, stops=(), tools=("price", "news")):
    reply = Reply(stops, CallReader({name: {} for name in tools}) if tools else None)
    sent = "".join(map(reply.add, pieces))
    calls = reply.finish()
    assert reply.text.startswith(sent)
    return reply.text, [(call.name, json.loads(call.arguments)) for call in calls]


@pytest.mark.parametrize(
    ("written", "text", "calls"),
    [
        (f"<tool_call>\n{SPY}\n</tool_call>", "", ONE),
        (f"Let me see.\n<tool_call>\n{SPY}\n</tool_call>\n<tool_call>\n{QQQ}\n</tool_call>", "Let me see.", TWO),
        (f"<tool_call>[{SPY}, {QQQ}]</tool_call>", "", TWO),
        (f"<tool_call>{SPY}", "", ONE),
        (f"First <tool_call>{SPY}</tool_call> then <tool_call>{QQQ}</tool_call>", "First then", TWO),
        ('<tool_call>{"name": "price", "arguments": "{\\"symbol\\": \\"SPY\\"}"}</tool_call>', "", ONE),
        ('<tool_call>{"name": "news", "arguments": {"q": "</tool_call>"}}', "", [("news", {"q": "</tool_call>"})]),
        (' {"name": "price", "parameters": {"symbol": "SPY"}}', "", ONE),
        ('<|python_tag|>{"name": "price", "parameters": {"symbol": "SPY"}}; {"name": "news"}', "", TWO),
        ('<function=price>{"symbol": "SPY"}</function>', "", ONE),
    ],
)
def test_calls_are_read_in_every_form_however_the_text_is_cut(written, text, calls):
    assert read([written]) == read(written) == (text, calls)


@pytest.mark.parametrize(
    "written",
    [
        f"<tool_call>{SPY[:-1]}</tool_call>",
        f"Well <tool_call>{SPY}</tool_call><tool_call>{{",
        '<tool_call>{"name": "sell", "arguments": {}}</tool_call>',
        '<tool_call>{"name": "price", "arguments": [1]}</tool_call>',
        '<tool_call>{"name": "price", "symbol": "SPY"}</tool_call>',
        '<tool_call>{"name": "price", "arguments": {"a": NaN}}</tool_call>',
        '<tool_call>{"name": "price", "arguments": {"a": 1e999}}</tool_call>',
        '<tool_call>{"name": "price", "arguments": {"a": "\\ud800"}}</tool_call>',
        '<tool_call>{"name": ["price"]}</tool_call>',
        "<tool_call>[]</tool_call>",
        "<tool_call>" + "[" * 5000,
        f"A call looks like {SPY}",
        f"{SPY} is what a call looks like",
        "1 < 2, and <tool ",
    ],
    ids=lambda written: written[:70],
)
def test_a_malformed_call_comes_back_whole_as_text(written):
    assert read([written]) == read(written) == (written, [])


def test_with_no_tools_on_offer_a_call_is_text():
    assert read(f"<tool_call>{SPY}", tools=()) == (f"<tool_call>{SPY}", [])


@given(st.lists(st.text("ab <{", max_size=3), max_size=8), st.text("ab ", min_size=1, max_size=3), st.booleans())
def test_nothing_of_a_stop_string_is_ever_sent(pieces, stop, with_tools):
    assert read(pieces, [stop], ["price"] * with_tools)[0] == "".join(pieces).split(stop)[0]


def test_a_character_of_several_tokens_comes_out_whole():
    detokenizer = Detokenizer(lambda tokens: bytes(tokens).decode(errors="replace"))
    assert [detokenizer.add(byte) for byte in "a€b".encode() + b"\xe2"] == ["a", "", "", "€", "b", ""]
    assert detokenizer.rest() == "\ufffd"


def test_a_stray_byte_under_byte_fallback_does_not_end_the_reply():
    pieces = ["<0x2F>", "<0xDE>", "a", "b"]
    decoder = tokenizers.decoders.ByteFallback()
    detokenizer = Detokenizer(lambda tokens: decoder.decode([pieces[token] for token in tokens]))
    assert [detokenizer.add(token) for token in range(4)] == ["/", "", "\ufffda", "b"]
