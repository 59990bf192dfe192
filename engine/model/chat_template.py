"""Renders a whole conversation through a model's chat template, so that what clients sent stays text."""

import re
import uuid
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain
from typing import Any

from headstart.engine.model.tokenizer import ChatTokenizer
from headstart.schemas.errors import InvalidInput
from headstart.sessions.chat.prompt import Turn
from headstart.sessions.prompt.branches import Tokens

DISGUISE = f"d{uuid.uuid4().hex}"
_DISGUISED = re.compile(rf"{DISGUISE}(\d+)_")
PIECES_REMEMBERED, LONGEST_REMEMBERED = 2048, 8192


class ChatTemplate:
    """A chat template that remembers the tokens of recent turns, so each tenant needs its own."""

    def __init__(self, tokenizer: ChatTokenizer) -> None:
        self._tokenizer, self.takes_system = tokenizer, tokenizer.takes_system
        self._ids = {text: token for token, text in tokenizer.control.items()}
        spellings = map(re.escape, sorted(self._ids, key=len, reverse=True))
        self._control = re.compile(f"({'|'.join(spellings) or '(?!)'})")
        self._remembered = lru_cache(PIECES_REMEMBERED)(self._encode)

    def escape(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._control.sub(lambda found: f"{DISGUISE}{self._ids[found[0]]}_", value)
        if isinstance(value, dict):
            return {self.escape(key): self.escape(each) for key, each in value.items()}
        return list(map(self.escape, value)) if isinstance(value, list) else value

    def render(self, turns: Sequence[Turn], tools: Sequence[Turn] = (), *, open_reply: bool = True) -> str:
        try:
            return self._tokenizer.render(turns, tools, open_reply=open_reply)
        except Exception as error:
            # A template is a program, and can fail in any way on turns that its author did not foresee.
            raise InvalidInput(f"messages: the model's chat template refuses them: {error}") from None

    def encode_rendered(self, text: str) -> Tokens:
        """Each control token, with the text after it, is tokenized alone, as the whole would be."""
        parts = ["", *self._control.split(text)]
        pieces = zip(parts[::2], parts[1::2], strict=True)
        encoded = (
            (self._encode if text[LONGEST_REMEMBERED:] else self._remembered)(mark, text) for mark, text in pieces
        )
        return tuple(chain.from_iterable(encoded))

    def _encode(self, control: str, text: str) -> Tokens:
        tokenizer, head = self._tokenizer, (self._ids[control],) if control else ()
        if DISGUISE not in text:
            tokens = tokenizer.encode_with_control(control + text)
            # A tokenizer that normalizes can make a control token of other characters.
            if tokenizer.control.keys().isdisjoint(tokens[len(head) :]):
                return tokens
        return head + tokenizer.encode(_DISGUISED.sub(lambda found: tokenizer.control[int(found[1])], text))
