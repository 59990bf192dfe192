"""A model's tokenizer and chat template, used so that text stays text."""

import json
import logging
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date
from functools import lru_cache
from typing import Any

import tokenizers
from jinja2 import TemplateError

from headstart.chat.rules.reasoning import Markers
from headstart.chat.rules.turns import OWN_TAGS, Turn
from headstart.schemas.errors import UnusableModel
from headstart.sessions.prompt.branches import Tokens

log = logging.getLogger(__name__)

SYSTEM_MARK, USER_MARK, THOUGHT_MARK, REPLY_MARK = (f"\ue000{name}\ue000" for name in ("system", "user", "why", "so"))
# Some templates write today's date into the prompt, which would change every session at midnight.
FROZEN_DATE = date(2025, 1, 1)
LONG_TEXT = 16_000
TODAY = re.compile(r"""strftime_now\(\s*(["'])(?P<format>.*?)\1\s*\)""")
BARRED = re.compile(r"<[|\uff5c].*>")
REFUSALS = TemplateError, TypeError
# Stands for any word, to see how a template's text is tokenized beside one.
WORD = "A"


class ChatTokenizer:
    def __init__(self, pretrained: Any) -> None:
        if not hasattr(pretrained, "backend_tokenizer"):
            raise UnusableModel("its tokenizer is not one that the `tokenizers` library can run")
        self.pretrained = pretrained
        self._full: tokenizers.Tokenizer = pretrained.backend_tokenizer
        self._source = pretrained.get_chat_template(tools=[]) if pretrained.chat_template else ""
        added = self._full.get_added_tokens_decoder()
        self.control = {token: entry.content for token, entry in added.items() if self._is_control(entry)}
        self._plain = _plain_copy(self._full, self.control)
        self._leading = lru_cache(256)(self._find_leading)
        if not pretrained.chat_template:
            log.warning("the model has no chat template, so prompts are plain text; prefer an instruct model")
        self._without_system = _pieces(self._render([("user", USER_MARK)]), USER_MARK)
        with_system = self._render_with_system()
        self.takes_system = SYSTEM_MARK in with_system
        if not self.takes_system:
            with_system = self._render([("user", f"{SYSTEM_MARK}\n\n{USER_MARK}")])
        self._with_system = _pieces(with_system, SYSTEM_MARK, USER_MARK)
        self.reasoning = self._find_reasoning()
        self._space_before_reply = self._writes_space_before_reply()

    def encode(self, text: str) -> Tokens:
        tokens = _ids(self._plain, text)
        if self.control.keys().isdisjoint(tokens):
            return tokens
        return tuple(each for token in tokens for each in self._as_text(token))

    def decode(self, tokens: Sequence[int]) -> str:
        text: str = self._full.decode(list(tokens), skip_special_tokens=False)
        return text

    def encode_with_control(self, text: str, *, continued: bool = False) -> Tokens:
        """Lets control tokens through, so it is only for what a template wrote.

        Some tokenizers put a space before a text. One that is `continued` follows other text, and gets none.
        """
        if continued:
            # A line break keeps a word from joining the one that stands before it.
            before = WORD + "\n" * text[:1].isalnum()
            known, both = _ids(self._full, before), _ids(self._full, before + text)
            if both[: len(known)] == known:
                return both[len(known) :]
        return _ids(self._full, text)

    def render(
        self, turns: Sequence[Turn], tools: Sequence[Turn] = (), *, open_reply: bool = True, thinking: bool = False
    ) -> str:
        if not self.pretrained.chat_template:
            return (self.pretrained.bos_token or "") + "".join(f"{turn['content']}\n\n" for turn in turns)
        offered = list(tools) or None
        rendered: str = self.pretrained.apply_chat_template(
            list(turns),
            tools=offered,
            chat_template=TODAY.sub(_frozen_date, self.pretrained.get_chat_template(tools=offered)),
            tokenize=False,
            add_generation_prompt=open_reply,
            enable_thinking=thinking,
        )
        return rendered

    def opening(self, system: str, text: str, most: int | None = None) -> Tokens:
        if not system:
            return self._joined(self._without_system[0], text, most, continued=False)
        before, between, _ = self._with_system
        return self._joined(before, system, continued=False) + self._joined(between, text, most, continued=True)

    def header(self, system: str, lead_in: str = "") -> Tokens:
        header = (self._with_system if system else self._without_system)[-1]
        if self.reasoning:
            header = self.reasoning.closed(header)
        if not lead_in:
            return self.encode_with_control(header, continued=True)
        return self._joined(header + " " * self._space_before_reply, lead_in, continued=True)

    def end_of_turn(self) -> set[int]:
        """The tokens that end an answer: the tokenizer's own, and the one with which the template ends a turn."""
        with suppress(*REFUSALS):
            turns = [("user", USER_MARK), ("assistant", REPLY_MARK), ("user", "?")]
            closing = self.encode_with_control(self._render(turns).partition(REPLY_MARK)[2].lstrip())[:1]
            return {*(self.control.keys() & closing), self.pretrained.eos_token_id} - {None}
        return {self.pretrained.eos_token_id} - {None}

    def _is_control(self, added: tokenizers.AddedToken) -> bool:
        """Other added tokens, such as Gemma's runs of spaces, are ordinary text."""
        text = added.content
        written = text in self._source or text in OWN_TAGS or BARRED.fullmatch(text)
        return bool(text.strip(" \t\r\n▁") and (added.special or written))

    def _as_text(self, token: int) -> Tokens:
        """Some vocabularies can also spell a control token out of ordinary pieces."""
        if token not in self.control or token == self.pretrained.unk_token_id:
            return (token,)
        return tuple(each for character in self.control[token] for each in _ids(self._plain, character))

    def _joined(self, piece: str, text: str, most: int | None = None, *, continued: bool) -> Tokens:
        tokens, space = self._leading(piece, continued)
        return tokens + self.encode(space + text)[:most]

    def _find_leading(self, piece: str, continued: bool) -> tuple[Tokens, str]:
        """Gives a template's tokens before a text, and the space, if any, that belongs to the text's first token."""
        whole = self.encode_with_control(piece + WORD, continued=continued)
        for space in (" ", ""):
            if whole[-len(word := self.encode(space + WORD)) :] == word:
                return whole[: -len(word)], space
        return self.encode_with_control(piece, continued=continued), ""

    def _find_reasoning(self) -> Markers | None:
        thought = dict.fromkeys(("reasoning_content", "reasoning", "thinking"), THOUGHT_MARK)
        call = {"id": "a" * 9, "type": "function", "function": {"name": "f", "arguments": {}}}
        # Gemma 4's template keeps reasoning only before a call.
        replies: list[Turn] = [{"content": REPLY_MARK}, {"content": "", "tool_calls": [call]}]
        for reply in replies:
            turns = [{"role": "user", "content": USER_MARK}, {"role": "assistant", **reply, **thought}]
            with suppress(*REFUSALS):
                before, _, after = self.render(turns, open_reply=False, thinking=True).partition(THOUGHT_MARK)
                if markers := Markers.around(before, after):
                    return markers
        # Such a template drops the reasoning of earlier turns, and so never shows it.
        usual = Markers()
        return usual if usual.start_tag in self._source or usual.end_tag in self._source else None

    def _writes_space_before_reply(self) -> bool:
        with suppress(*REFUSALS):
            written = self._render([("user", USER_MARK), ("assistant", REPLY_MARK), ("user", "?")])
            return f"{USER_MARK}{self._without_system[-1]} {REPLY_MARK}" in written
        return False

    def _render_with_system(self) -> str:
        """A template that refuses or drops the system role gets that text in the user's turn."""
        try:
            return self._render([("system", SYSTEM_MARK), ("user", USER_MARK)])
        except TemplateError:
            return ""

    def _render(self, turns: list[tuple[str, str]]) -> str:
        return self.render([{"role": role, "content": text} for role, text in turns])


def _pieces(rendered: str, *marks: str) -> list[str]:
    pieces = []
    for mark in marks:
        if rendered.count(mark) != 1:
            raise UnusableModel("its chat template does not write each message exactly once")
        piece, rendered = rendered.split(mark)
        pieces.append(piece)
    return [*pieces, rendered]


def _ids(tokenizer: tokenizers.Tokenizer, text: str) -> Tokens:
    if len(text) < LONG_TEXT:
        return tuple(tokenizer.encode(text, add_special_tokens=False).ids)
    # Unlike `encode`, this lets go of the interpreter lock, so the event loop runs while a thread calls it.
    return tuple(tokenizer.encode_batch_fast([text], add_special_tokens=False)[0].ids)


def _frozen_date(call: re.Match[str]) -> str:
    return json.dumps(FROZEN_DATE.strftime(call["format"]))


def described(
    tokenizer: tokenizers.Tokenizer, control: dict[int, str], rewrite: Callable[[dict[str, Any]], Any] | None = None
) -> str:
    """Gives a tokenizer's JSON with only the control tokens special, and no truncation or padding."""
    description = json.loads(tokenizer.to_str(), object_hook=rewrite)
    added = [entry | {"special": entry["id"] in control} for entry in description["added_tokens"]]
    return json.dumps(description | {"added_tokens": added, "truncation": None, "padding": None})


def _plain_copy(tokenizer: tokenizers.Tokenizer, control: dict[int, str]) -> tokenizers.Tokenizer:
    """Matches no control token, and adds no space before a text: the pieces of a prompt are tokenized one by one."""

    def without_prefix(part: dict[str, Any]) -> dict[str, Any]:
        match part.get("type"):
            case "Metaspace":
                return part | {"prepend_scheme": "never"}
            case "ByteLevel" if "add_prefix_space" in part:
                return part | {"add_prefix_space": False}
            case "Prepend":
                return {"type": "Sequence", "normalizers": []}
        return part

    plain = tokenizers.Tokenizer.from_str(described(tokenizer, control, without_prefix))
    plain.encode_special_tokens = True
    return plain
