"""A model's tokenizer and chat template, used so that text stays text."""

import json
import logging
import re
from collections.abc import Sequence
from datetime import date
from typing import Any

import tokenizers
from jinja2 import TemplateError

from headstart.schemas.errors import UnusableModel
from headstart.sessions.chat.prompt import Turn
from headstart.sessions.prompt.branches import Tokens

log = logging.getLogger(__name__)

SYSTEM_MARK, USER_MARK = "\ue000system\ue000", "\ue000user\ue000"
# Some templates write today's date into the prompt, which would change every session at midnight.
FROZEN_DATE = date(2025, 1, 1)
LONG_TEXT = 16_000
TODAY = re.compile(r"""strftime_now\(\s*(["'])(?P<format>.*?)\1\s*\)""")


class ChatTokenizer:
    def __init__(self, pretrained: Any) -> None:
        if not hasattr(pretrained, "backend_tokenizer"):
            raise UnusableModel("its tokenizer is not one that the `tokenizers` library can run")
        self._pretrained = pretrained
        self._full: tokenizers.Tokenizer = pretrained.backend_tokenizer
        self._plain = _plain_copy(self._full)
        added = self._full.get_added_tokens_decoder()
        self.control = {token: entry.content for token, entry in added.items() if entry.content.strip()}
        if not pretrained.chat_template:
            log.warning("the model has no chat template, so prompts are plain text; prefer an instruct model")
        self._without_system = self._pieces(self._render([("user", USER_MARK)]), USER_MARK)
        with_system = self._render_with_system()
        self.takes_system = SYSTEM_MARK in with_system
        if not self.takes_system:
            with_system = self._render([("user", f"{SYSTEM_MARK}\n\n{USER_MARK}")])
        self._with_system = self._pieces(with_system, SYSTEM_MARK, USER_MARK)

    def encode(self, text: str) -> Tokens:
        tokens = self._encode_plain(text)
        if self.control.keys().isdisjoint(tokens):
            return tokens
        # Some vocabularies can also spell a control token out of ordinary pieces.
        return tuple(token for character in text for token in self._encode_plain(character))

    def decode(self, tokens: Sequence[int]) -> str:
        text: str = self._full.decode(list(tokens), skip_special_tokens=False)
        return text

    def encode_with_control(self, text: str) -> Tokens:
        """Lets control tokens through, so it is only for what a template wrote."""
        return _ids(self._full, text)

    def render(self, turns: Sequence[Turn], tools: Sequence[Turn] = (), *, open_reply: bool = True) -> str:
        if not self._pretrained.chat_template:
            return (self._pretrained.bos_token or "") + "".join(f"{turn['content']}\n\n" for turn in turns)
        offered = list(tools) or None
        rendered: str = self._pretrained.apply_chat_template(
            list(turns),
            tools=offered,
            chat_template=TODAY.sub(_frozen_date, self._pretrained.get_chat_template(tools=offered)),
            tokenize=False,
            add_generation_prompt=open_reply,
            enable_thinking=False,
        )
        return rendered

    def frame(self, system: str) -> tuple[Tokens, Tokens]:
        if not system:
            opening, header = self._without_system
            return opening, header
        before, between, header = self._with_system
        return before + self.encode(system) + between, header

    def end_of_turn(self) -> set[int]:
        """The tokens that end an answer: the tokenizer's own, and the one with which the template ends a turn."""
        closing = [token for token in self._with_system[-1] if token in self.control]
        return {*closing[:1], self._pretrained.eos_token_id} - {None}

    def _encode_plain(self, text: str) -> Tokens:
        return _ids(self._plain, text)

    def _render_with_system(self) -> str:
        """A template that refuses or drops the system role gets that text in the user's turn."""
        try:
            return self._render([("system", SYSTEM_MARK), ("user", USER_MARK)])
        except TemplateError:
            return ""

    def _render(self, turns: list[tuple[str, str]]) -> str:
        return self.render([{"role": role, "content": text} for role, text in turns])

    def _pieces(self, rendered: str, *marks: str) -> list[Tokens]:
        pieces = []
        for mark in marks:
            if rendered.count(mark) != 1:
                raise UnusableModel("its chat template does not write each message exactly once")
            piece, rendered = rendered.split(mark)
            pieces.append(piece)
        return list(map(self.encode_with_control, (*pieces, rendered)))


def _ids(tokenizer: tokenizers.Tokenizer, text: str) -> Tokens:
    if len(text) < LONG_TEXT:
        return tuple(tokenizer.encode(text, add_special_tokens=False).ids)
    # Unlike `encode`, this lets go of the interpreter lock, so the event loop runs while a thread calls it.
    return tuple(tokenizer.encode_batch_fast([text], add_special_tokens=False)[0].ids)


def _frozen_date(call: re.Match[str]) -> str:
    return json.dumps(FROZEN_DATE.strftime(call["format"]))


def _plain_copy(tokenizer: tokenizers.Tokenizer) -> tokenizers.Tokenizer:
    """Knows no added tokens, and adds no space before a text: the pieces of a prompt are tokenized one by one."""

    def without_prefix(part: dict[str, Any]) -> dict[str, Any]:
        match part.get("type"):
            case "Metaspace":
                return part | {"prepend_scheme": "never"}
            case "ByteLevel" if "add_prefix_space" in part:
                return part | {"add_prefix_space": False}
            case "Prepend":
                return {"type": "Sequence", "normalizers": []}
        return part

    description = json.loads(tokenizer.to_str(), object_hook=without_prefix)
    return tokenizers.Tokenizer.from_str(
        json.dumps(description | {"added_tokens": [], "truncation": None, "padding": None})
    )
