"""During an upgrade new gateways call the first release's workers, which refuse any field that they do not know."""

from headstart.schemas.chat import ChatRequest
from headstart.schemas.queries import Query
from tests.support.chat import user


def test_a_chat_that_uses_nothing_new_is_sent_as_the_first_release_sent_it():
    sent = ChatRequest(messages=[user("Hi")]).model_dump(exclude_none=True)
    assert sent.pop("headstart").keys() == {"reuse", "prompt_lookup", "timeout_ms"}
    assert sent.keys() == {
        *("model", "messages", "tools", "tool_choice", "parallel_tool_calls", "stop", "temperature", "top_p"),
        *("logprobs", "top_logprobs", "stream", "stream_options"),
    }


def test_so_is_a_query():
    sent = Query().model_dump(exclude_none=True)
    assert sent.keys() == {"mode", "explain", "stream", "min_version", "max_lag", "timeout_ms"}
