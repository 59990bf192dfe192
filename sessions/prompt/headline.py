"""The prompt of a question about one headline. It holds no prices, so they cannot sway the answer."""

from headstart.schemas.base import digest
from headstart.schemas.lessons import Lesson
from headstart.schemas.queries import Question
from headstart.sessions.prompt import wording
from headstart.sessions.prompt.branches import Branch, Tokenizer, Tokens

MAX_TOKENS = 96
CUE_WITH_SYMBOL, CUE_WITHOUT = "For {symbol}:", "For the stock:"


def symbol_of(session_id: str) -> str:
    """The session `SPY@1h` is about `SPY`."""
    return session_id.split("@")[0] or session_id


class HeadlineLayout:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._encode = tokenizer.encode
        self._header = tokenizer.header("", wording.CHOICE_LEAD_IN)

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
