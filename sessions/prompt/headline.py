"""The prompt of a question about one headline. It holds no prices, so they cannot sway the answer."""

from collections.abc import Sequence
from functools import lru_cache

from headstart.schemas.base import digest
from headstart.schemas.lessons import Lesson
from headstart.schemas.queries import Question
from headstart.sessions.prompt import wording
from headstart.sessions.prompt.branches import Branch, Tokenizer, Tokens

MAX_TOKENS = 96
CUE_WITH_SYMBOL = "For {symbol}:"
CUE_WITHOUT = "For the stock:"
NO_SYMBOL = "the stock"
# Stored heads were fitted to this exact prompt.
HEAD_SYSTEM = "You are a market analyst."


def head_cue(choices: Sequence[str], *, with_symbols: bool) -> str:
    """Gives the start of an answer, at whose end a head reads."""
    yes_or_no = {each.casefold() for each in choices} <= {"yes", "no", "true", "false"}
    return f"For {'{symbol}' if with_symbols else NO_SYMBOL}, {'the answer' if yes_or_no else 'this news'} is"


def symbol_of(session_id: str) -> str:
    """The session `SPY@1h` is about `SPY`."""
    return session_id.split("@")[0] or session_id


class HeadlineLayout:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._encode = tokenizer.encode
        self._header = tokenizer.header("", wording.CHOICE_LEAD_IN)
        self._head_header = lru_cache(1)(lambda: tokenizer.header(HEAD_SYSTEM))
        self.head_trunk = lru_cache(64)(self._head_trunk)

    def key(self, model_fingerprint: str) -> str:
        """Names the model and, by the tokens of a sample, this layout."""
        return digest(model_fingerprint, self.text("Profit rose 3.5% at Acme, Inc."), MAX_TOKENS)

    def text(self, text: str) -> Tokens:
        return self._encode(wording.headline_text(text))[:MAX_TOKENS] + self._encode("\n")

    def cue(self, cue: str, symbol: str) -> Tokens:
        return self._encode(cue.replace("{symbol}", symbol))

    def taught(self, text: str, symbol: str, lesson: Lesson) -> Branch:
        return Branch(self.text(text) + self.cue(lesson.cue, symbol), adapter=lesson.id)

    def untaught(self, text: str, symbol: str, query: Question) -> Branch:
        choices = query.choices or ()
        asked = f"For {symbol}: {wording.choice_question(query.question or '', choices)}"
        line = self._tokenizer.opening("", wording.headline_text(text), MAX_TOKENS) + self._encode("\n")
        turn = line + self._encode(asked) + self._header
        return Branch(turn, tuple(self._encode(f" {each}") for each in choices))

    def head_branch(self, text: str, symbol: str, cue: str, depth: int) -> Branch:
        story = self._encode(" " + " ".join(text.split()))[:MAX_TOKENS]
        return Branch(story + self._head_header() + self.cue(cue, symbol), state_after=depth)

    def _head_trunk(self, question: str, choices: tuple[str, ...]) -> Tokens:
        """The question comes first, so that its tokens are computed once for all stories."""
        return self._tokenizer.opening(HEAD_SYSTEM, f"{wording.choice_question(question, choices)}\nNews:")
