"""Renders a whole conversation through a model's chat template, so that what clients sent stays text."""

import re
import uuid
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from transformers.cli.serving.utils import get_response_template
from transformers.utils.chat_parsing import parse_response

from headstart.chat.rules.tool_calls import ResponseParser
from headstart.chat.rules.turns import Turn
from headstart.engine.model.tokenizer import ChatTokenizer
from headstart.schemas.errors import InvalidInput
from headstart.sessions.prompt.branches import Tokens

DISGUISE = f"d{uuid.uuid4().hex}"
_DISGUISED = re.compile(rf"{DISGUISE}(\d+)_")
PIECES_REMEMBERED = 2048
LONGEST_REMEMBERED = 8192


class ChatTemplate:
    """A chat template that remembers the tokens of recent turns, so each tenant needs its own."""

    def __init__(self, tokenizer: ChatTokenizer, response_parser: ResponseParser | None = None) -> None:
        self._tokenizer = tokenizer
        self.takes_system = tokenizer.takes_system
        self.reasoning = tokenizer.reasoning
        self.response_parser = response_parser
        self.control: Mapping[str, int] = {text: token for token, text in tokenizer.control.items()}
        spellings = map(re.escape, sorted(self.control, key=len, reverse=True))
        self._control = re.compile(f"({'|'.join(spellings) or '(?!)'})")
        added = tokenizer.pretrained.backend_tokenizer.get_added_tokens_decoder()
        self._strips_left = {entry.content for entry in added.values() if entry.lstrip}
        self._remembered = lru_cache(PIECES_REMEMBERED)(self._encode)

    def escape(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._control.sub(lambda found: f"{DISGUISE}{self.control[found[0]]}_", value)
        if isinstance(value, dict):
            return {self.escape(key): self.escape(each) for key, each in value.items()}
        return list(map(self.escape, value)) if isinstance(value, list) else value

    def render(
        self, turns: Sequence[Turn], tools: Sequence[Turn] = (), *, open_reply: bool = True, thinking: bool = False
    ) -> str:
        try:
            return self._tokenizer.render(turns, tools, open_reply=open_reply, thinking=thinking)
        except Exception as error:
            # A template is a program, and can fail in any way on turns that its author did not foresee.
            raise InvalidInput(f"messages: the model's chat template refuses them: {error}") from None

    def encode_rendered(self, text: str, *, continued: bool = False) -> Tokens:
        """Tokenizes a rendered chat in pieces, each a control token and its text, as the whole would be."""
        parts = ["", *self._control.split(text), ""]
        tokens = list[int]()
        for control, piece, following in zip(parts[::2], parts[1::2], parts[2::2], strict=False):
            encode = self._encode if piece[LONGEST_REMEMBERED:] else self._remembered
            tokens += encode(control, piece.rstrip() if following in self._strips_left else piece, continued)
            continued = False
        return tuple(tokens)

    def _encode(self, control: str, text: str, continued: bool) -> Tokens:
        tokenizer = self._tokenizer
        head = (self.control[control],) if control else ()
        if DISGUISE not in text:
            tokens = tokenizer.encode_with_control(control + text, continued=continued)
            # A tokenizer that normalizes can make a control token of other characters.
            if tokenizer.control.keys().isdisjoint(tokens[len(head) :]):
                return tokens
        return head + tokenizer.encode(_DISGUISED.sub(lambda found: tokenizer.control[int(found[1])], text))


def response_parser(tokenizer: Any, config: Any) -> ResponseParser | None:
    """Gives transformers' reader of tool calls, for a model that comes with a description of its replies."""
    if not (template := get_response_template(tokenizer, config)):
        return None

    def calls_in(text: str) -> list[Any]:
        try:
            return [call["function"] for call in parse_response(text, template, prefix="").get("tool_calls", ())]
        except (KeyError, TypeError) as error:
            raise ValueError("the calls are malformed") from error

    return calls_in
