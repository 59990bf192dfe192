"""Reads tool calls through transformers, for models that come with a description of their replies."""

from typing import Any

from transformers.cli.serving.utils import get_response_template
from transformers.utils.chat_parsing import parse_response

from headstart.chat.rules.tool_calls import ResponseParser


def response_parser(tokenizer: Any, config: Any) -> ResponseParser | None:
    """Takes transformers' own tokenizer and config."""
    if not (template := get_response_template(tokenizer, config)):
        return None

    def calls_in(text: str) -> list[Any]:
        try:
            return [call["function"] for call in parse_response(text, template, prefix="").get("tool_calls", ())]
        except (KeyError, TypeError) as error:
            raise ValueError("the calls are malformed") from error

    return calls_in
