"""Turns generated tokens into a reply as they come, holding back what may yet be a stop string or a tool call."""

from collections.abc import Callable, Collection, Sequence

from headstart.schemas.chat import FunctionCall
from headstart.sessions.chat import tool_calls
from headstart.sessions.prompt.branches import Tokens

PART_OF_A_CHARACTER = "\ufffd"


class Detokenizer:
    """`tokenizers.DecodeStream` would raise at a stray byte in a vocabulary with byte fallback, and has no `rest`."""

    def __init__(self, decode: Callable[[Sequence[int]], str]) -> None:
        self._decode = decode
        self._before: Tokens = ()
        self._pending: Tokens = ()

    def add(self, token: int) -> str:
        """Gives the text that a token adds, or nothing while the text ends in the middle of a character."""
        self._pending += (token,)
        if (text := self.rest()).endswith(PART_OF_A_CHARACTER):
            return ""
        self._before, self._pending = self._pending, ()
        return text

    def rest(self) -> str:
        # Some tokenizers drop a space at the start of whatever they decode.
        return self._decode(self._before + self._pending)[len(self._decode(self._before)) :]


class Reply:
    def __init__(self, stops: Sequence[str], tools: Collection[str], opening: str = "") -> None:
        """`opening` is the start of a call that the prompt already holds."""
        self._stops, self._tools, self._held, self._opening = stops, tools, opening, len(opening)
        self._calling = bool(opening)
        self.text, self.stopped = "", False

    def add(self, piece: str) -> str:
        """Gives what can be sent now."""
        if self.stopped:
            return ""
        self._held += piece
        if found := [at for stop in self._stops if (at := self._held.find(stop, self._opening)) >= 0]:
            self._held, self.stopped = self._held[: min(found)], True
        return "" if self._calling else self._release(self._safe_length())

    def finish(self) -> list[FunctionCall]:
        """A malformed call becomes text."""
        calls, words = (self._calling and tool_calls.parse(self._held, self._tools)) or ([], self._held)
        self.text += f" {words}" if calls and words and self.text else words
        return calls

    def _safe_length(self) -> int:
        held, feared = self._held, [*self._stops, *(tool_calls.TAGS if self._tools else ())]
        # The dot keeps JSON in the middle of a reply from passing for its start.
        lead = "." * bool(self.text)
        if self._tools and (call := tool_calls.START.search(lead + held)):
            self._calling = True
            return min(call.start() - len(lead), _clear_of(self._stops, held))
        safe = _clear_of(feared, held)
        return len(held[:safe].rstrip()) if self._tools else safe

    def _release(self, length: int) -> str:
        released, self._held = self._held[:length], self._held[length:]
        self.text += released
        return released


def _clear_of(strings: Sequence[str], text: str) -> int:
    """The length of the text without any end that could be the start of one of the strings."""
    earliest = max(0, len(text) - max(map(len, strings), default=0))
    return next((at for at in range(earliest, len(text)) if any(s.startswith(text[at:]) for s in strings)), len(text))
