"""Decides how many tokens a draft model should write, from how often it is right and what passes cost."""

from collections import deque
from collections.abc import Sequence

import numpy as np

from headstart.sessions.prompt.branches import Tokens

LONGEST_DRAFT = 8
USUAL_RATE = 0.7
FORGETTING = 0.05
# While nothing is drafted, the rate drifts back to the usual one, so that drafting is tried again.
DRIFT = 0.01
# A time that is older says little of the machine's present load.
TIME_KEPT_SECONDS = 30
# One stalled pass must not rule its size out.
GREATEST_RISE = 1.3


class Acceptance:
    """Tracks the share of one reply's drafted tokens that the large model chose too."""

    def __init__(self) -> None:
        self.rate = USUAL_RATE
        self._guesses: deque[int] = deque()
        self._drafted = False

    def expect(self, draft: Tokens) -> None:
        self._guesses, self._drafted = deque(draft), bool(draft)

    def add(self, token: int) -> None:
        if self._guesses:
            right = self._guesses.popleft() == token
            self.rate += FORGETTING * (right - self.rate)
            if not right:
                self._guesses.clear()
        elif not self._drafted:
            self.rate += DRIFT * (USUAL_RATE - self.rate)


class PassTimes:
    """Remembers how long a model's recent passes took, by their number of tokens."""

    def __init__(self) -> None:
        self._seen: dict[int, tuple[float, float]] = {}

    def add(self, tokens: int, seconds: float, now: float) -> None:
        before, at = self._seen.get(tokens, (seconds, now))
        if now - at < TIME_KEPT_SECONDS:
            seconds = (before + min(seconds, GREATEST_RISE * before)) / 2
        self._seen[tokens] = seconds, now

    def estimate(self, tokens: Sequence[int], now: float) -> list[float]:
        """Gives the seconds for each size. One outside those that were seen is guessed too low, so it gets tried."""
        known = sorted((size, each[0]) for size, each in self._seen.items() if now - each[1] < TIME_KEPT_SECONDS)
        sizes, seconds = zip((0, 1e-9), *known, strict=True)
        return list(np.interp(tokens, sizes, seconds))


def draft_length(rates: Sequence[float], large: PassTimes, small: PassTimes, now: float) -> int:
    """Gives the length that yields the most tokens a second for replies that share their passes. It may be 0."""
    lengths = range(LONGEST_DRAFT + 1)
    checking = large.estimate([len(rates) * (length + 1) for length in lengths], now)
    (drafting,) = small.estimate([len(rates)], now)

    def tokens_a_second(length: int) -> float:
        expected = sum(rate**place for rate in rates for place in range(length + 1))
        return expected / (checking[length] + length * drafting)

    return max(lengths, key=tokens_a_second)
