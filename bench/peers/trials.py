"""Finds the settings at which a peer is fastest on this machine."""

import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from itertools import count
from operator import itemgetter
from typing import Any

from headstart.bench.peers.engines import Peer
from headstart.local.stopwatch import milliseconds_since
from headstart.sessions.prompt.branches import shared_length

ROUNDS, DECODED, BAR_TOKENS = 3, 8, 20

Start = Callable[[str], AbstractContextManager[Peer]]
"""Starts a peer with some settings."""


def trial(peer: Peer, prompts: Sequence[list[int]]) -> dict[str, float]:
    """Times the standing questions after a new bar, the better way, and decoding. Each is the least of its rounds."""
    place, new_tokens = max(1, shared_length(prompts[0], prompts[-1]) - BAR_TOKENS), count(10)

    def after_a_bar(*, together: bool) -> float:
        token, began = next(new_tokens), time.perf_counter()
        changed = [[*prompt[:place], token, *prompt[place:]] for prompt in prompts]
        if together:
            peer.complete_together(changed)
        for prompt in () if together else changed:
            peer.complete(prompt, 1)
        return milliseconds_since(began)

    def a_token() -> float:
        # Prices go on, where an answer might end at once.
        _, brief, full = (peer.complete(prompts[0][:place], length) for length in (1, 1, DECODED))
        return (full.milliseconds - brief.milliseconds) / max(1, full.tokens - 1)

    after_a_bar(together=True)  # fills every slot
    return {
        "questions ms": min(after_a_bar(together=number % 2 == 1) for number in range(ROUNDS)),
        "decode ms": min(a_token() for _ in range(ROUNDS)),
    }


def at_its_best(
    start: Start, tried: Sequence[str], prompts: Sequence[list[int]], stack: ExitStack
) -> tuple[dict[str, Peer], list[dict[str, Any]]]:
    """Gives a peer at the best settings for questions, another if decoding has others, and what was tried."""
    rows: list[dict[str, Any]] = []
    for settings in tried:
        with start(settings) as peer:
            rows.append({"settings": settings, **trial(peer, prompts)})
    best = {min(rows, key=itemgetter(work))["settings"] for work in ("questions ms", "decode ms")}
    return {settings: stack.enter_context(start(settings)) for settings in tried if settings in best}, rows
