"""Turns generated tokens into a reply as they come, holding back what may yet be a stop string or a tool call."""

from collections.abc import Callable, Sequence

from headstart.chat.rules.reasoning import clear_of
from headstart.chat.rules.tool_calls import CallReader
from headstart.schemas.chat import FunctionCall
from headstart.sessions.prompt.branches import Tokens

PART_OF_A_CHARACTER = "\ufffd"


class Detokenizer:
    """Decodes tokens as they come. `tokenizers.DecodeStream` raises at a stray byte, and has no `rest`."""

    def __init__(self, decode: Callable[[Sequence[int]], str]) -> None:
        self._decode = decode
        self._before: Tokens = ()
        self._pending: Tokens = ()

    def add(self, token: int) -> str:
        """Gives the text that a token adds, or nothing while the text ends in the middle of a character."""
        self._pending += (token,)
        if (text := self.rest()).endswith(PART_OF_A_CHARACTER):
            return ""
        self._before = self._pending
        self._pending = ()
        return text

    def rest(self) -> str:
        # Some tokenizers drop a space at the start of whatever they decode.
        return self._decode(self._before + self._pending)[len(self._decode(self._before)) :]


class Reply:
    def __init__(self, stops: Sequence[str], calls: CallReader | None) -> None:
        self._stops = stops
        self._calls = calls
        self._held = ""
        self._calling = False
        self.text = ""
        self.stopped_at: str | None = None

    def add(self, piece: str) -> str:
        """Gives what can be sent now."""
        if self.stopped_at:
            return ""
        self._held += piece
        if found := [(at, stop) for stop in self._stops if (at := self._held.find(stop)) >= 0]:
            at, self.stopped_at = min(found)
            self._held = self._held[:at]
        return "" if self._calling else self._release(self._safe_length())

    def finish(self) -> list[FunctionCall]:
        """Gives the reply's tool calls. A malformed one becomes text."""
        calls, words = (self._calling and self._calls and self._calls.parse(self._held)) or ([], self._held)
        self.text += f" {words}" if calls and words and self.text else words
        return calls

    def _safe_length(self) -> int:
        held = self._held
        if not self._calls:
            return clear_of(self._stops, held)
        # The dot keeps JSON in the middle of a reply from passing for its start.
        lead = "." * bool(self.text)
        if call := self._calls.start.search(lead + held):
            self._calling = True
            return min(call.start() - len(lead), clear_of(self._stops, held))
        return len(held[: clear_of([*self._stops, *self._calls.tags], held)].rstrip())

    def _release(self, length: int) -> str:
        released = self._held[:length]
        self._held = self._held[length:]
        self.text += released
        return released
