"""Holds decoding to a grammar, through llguidance."""

import re
from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import Any

import llguidance
import numpy as np

from headstart.chat.rules.call_form import JsonSchema
from headstart.chat.rules.grammar import json_grammar
from headstart.chat.rules.sampling import Logits
from headstart.engine.model.tokenizer import ChatTokenizer, described
from headstart.schemas.errors import InvalidInput
from headstart.sessions.prompt.branches import Tokens

LIMITS = llguidance.LLParserLimits(verbose_errors=False)
GRAMMARS_REMEMBERED = 16
LONGEST_REASON = 300
_WHERE_IN_THE_GRAMMAR = re.compile(r"^(?:at \d+\(\d+\): |failed to compile JSON schema: )*")
_QUOTED_GRAMMAR = re.compile(r"\n *\d+ \| ")


def grammar_vocabulary(tokenizer: ChatTokenizer, stop_tokens: Collection[int]) -> llguidance.LLTokenizer | None:
    """Describes a tokenizer to llguidance. None if that cannot tell the bytes of its tokens."""
    description = described(tokenizer.pretrained.backend_tokenizer, tokenizer.control)
    try:
        return llguidance.LLTokenizer(description, eos_token=sorted(stop_tokens))
    except ValueError:
        return None


class Matcher:
    """Where one reply stands in its grammar."""

    def __init__(self, matcher: llguidance.LLMatcher) -> None:
        self._matcher = matcher

    @property
    def error(self) -> str:
        """Why it gave up, if it did. It then allows only a stop token."""
        return _reason(self._matcher.get_error())

    def masked(self, logits: Logits) -> Logits:
        allowed = np.frombuffer(self._matcher.compute_logit_bias(), np.uint8)[: len(logits)]
        # A model may have more logits than its tokenizer has tokens.
        return np.where(allowed, logits[: len(allowed)], np.float32("-inf"))

    def allowed(self) -> Tokens:
        return tuple(np.flatnonzero(np.frombuffer(self._matcher.compute_logit_bias(), np.uint8)).tolist())

    def add(self, token: int) -> None:
        self._matcher.consume_token(token)

    def forced(self) -> Tokens:
        return tuple(self._matcher.compute_ff_tokens())

    def allowed_of(self, tokens: Tokens) -> Tokens:
        return tokens[: self._matcher.validate_tokens(list(tokens))] if tokens else ()


class Grammars:
    """Remembers recent grammars, so each tenant needs its own."""

    def __init__(self, vocabulary: llguidance.LLTokenizer | None) -> None:
        self._vocabulary = vocabulary
        self._compiled = lru_cache(GRAMMARS_REMEMBERED)(self._compile)

    def matcher(self, grammar: str, parameter: str) -> Matcher:
        if self._vocabulary is None:
            raise InvalidInput(
                f"{parameter}: output cannot be constrained through --engine, or with this model's tokenizer"
            )
        if (compiled := self._compiled(grammar)).is_error():
            raise InvalidInput(f"{parameter}: is not supported: {_reason(compiled.get_error())}")
        return Matcher(compiled.deep_copy())

    def problem(self, schema: JsonSchema) -> str | None:
        """Says what is wrong with a schema, and where."""
        if not (error := llguidance.LLMatcher.validate_grammar(json_grammar(schema), limits=LIMITS)):
            return None
        reason = _reason(error)
        path = next(_places(reason, schema, "#"), None)
        return f"{reason}, at {path[:LONGEST_REASON]}" if path else reason

    def _compile(self, grammar: str) -> llguidance.LLMatcher:
        assert self._vocabulary
        return llguidance.LLMatcher(self._vocabulary, grammar, log_level=0, limits=LIMITS)


def _reason(error: str) -> str:
    """Gives llguidance's error without the quoted grammar, its marks, and advice on options that users lack."""
    cause = _QUOTED_GRAMMAR.split(_WHERE_IN_THE_GRAMMAR.sub("", error))[0].partition(". Enable ")[0]
    return " ".join(part for part in cause.split() if part.strip("^"))[:LONGEST_REASON]


def _places(reason: str, value: Any, path: str) -> Iterator[str]:
    """Gives the paths of the parts of a schema that a reason names."""
    for key, each in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        if path.endswith("/properties"):
            named = f"property '{key}'" in reason
        elif key in ("format", "pattern", "$ref", "type") and isinstance(each, str):
            named = each.removeprefix("#") in reason.replace("'", " ").split()
        else:
            named = f'"{key}"' in reason or reason.startswith(f"{key} ")
        if named:
            yield f"{path}/{key}"
        yield from _places(reason, each, f"{path}/{key}")
