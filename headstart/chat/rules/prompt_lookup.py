"""Prompt lookup: guesses that the model is copying, and will go on as it did where these tokens came before."""

from headstart.sessions.prompt.branches import Tokens

KEY_LENGTHS = 4, 3, 2
LONGEST_DRAFT = 32
# A drafted token costs about a tenth of a pass. Below this rate of right guesses, only a run of them is trusted.
PAYING_RATE = 0.3
FORGETTING = 0.2


class PromptLookup:
    """Guesses at every token, which is free, and drafts only as far as its recent guesses have earned."""

    def __init__(self, context: Tokens) -> None:
        # One character for each token, so that the search is str's.
        self._text = "".join(map(chr, context))
        self._source: int | None = None
        self._streak = 0
        self._rate = 0.5

    def add(self, token: int) -> None:
        source = self._source
        right = source is not None and ord(self._text[source]) == token
        if source is not None:
            self._rate += FORGETTING * (right - self._rate)
        self._text += chr(token)
        self._streak = self._streak + 1 if right else 0
        self._source = source + 1 if source is not None and right else self._search()

    def draft(self, room: int) -> Tokens:
        if self._source is None:
            return ()
        earned = 2 * self._streak + 2 if self._rate > PAYING_RATE else self._streak * (self._streak > 1)
        return tuple(map(ord, self._text[self._source : self._source + min(earned, LONGEST_DRAFT, room)]))

    def _search(self) -> int | None:
        for length in KEY_LENGTHS:
            if len(self._text) > length and (at := self._text.rfind(self._text[-length:], 0, -1)) >= 0:
                return at + length
        return None
