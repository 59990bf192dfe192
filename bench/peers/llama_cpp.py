"""Starts the server of llama.cpp, or of its fork ik_llama.cpp, at its fastest settings on this machine."""

import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from itertools import count
from operator import itemgetter
from pathlib import Path
from typing import Any

import torch

from headstart.bench.peers.engines import Peer, ServerPeer
from headstart.infra.process.cores import SHORT_SPINS
from headstart.infra.settings import DEFAULT_HOST
from headstart.local.processes import answering, free_port
from headstart.local.stopwatch import milliseconds_since
from headstart.sessions.prompt.branches import shared_length

SETTINGS = {
    "llama.cpp": (
        "-np 1 -fa off",
        "-np 1 -fa off -ctk bf16 -ctv bf16",
        "-np 1 -fa off -ctk f32 -ctv f32",
        "-np 1 -fa on",
        "-np 1 -fa on -ctk f32 -ctv f32",
        "-np 8 -fa on",
    ),
    "ik_llama.cpp": (
        "-np 1 -rtr -fa on",
        "-np 1 -rtr -fa on -ctk bf16 -ctv bf16",
        "-np 1 -rtr -fa on -ctk q8_0 -ctv q8_0",
        "-np 1 -rtr -fa off",
        "-np 1 -fa on",
        "-np 8 -rtr -fa on",
    ),
}
ROUNDS, DECODED, BAR_TOKENS = 3, 8, 20


def name_of(program: str) -> str:
    """Only the fork can repack weights as it loads them."""
    shown = subprocess.run([program, "--help"], capture_output=True, check=False)
    return "ik_llama.cpp" if b"--run-time-repack" in shown.stdout + shown.stderr else "llama.cpp"


@contextmanager
def started(program: str, weights: Path, settings: str, context: int) -> Iterator[ServerPeer]:
    """`context` is for each slot. The prompt cache in host memory is off: saving to it only costs time here."""
    port, flags = free_port(), settings.split()
    url, slots = f"http://{DEFAULT_HOST}:{port}", int(flags[flags.index("-np") + 1])
    flags += ["-t", str(torch.get_num_threads()), "-c", str(context * slots), "-cram", "0"]
    # Its threads wait as it was built to, and not as ours do.
    unset = [part for name in SHORT_SPINS for part in ("-u", name)]
    arguments = ["env", *unset, program, "-m", weights, "--host", DEFAULT_HOST, "--port", port, *flags]
    with answering(arguments, f"{url}/health"), closing(ServerPeer(url)) as peer:
        yield peer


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
    program: str, weights: Path, prompts: Sequence[list[int]], stack: ExitStack
) -> tuple[dict[str, Peer], list[dict[str, Any]]]:
    """Gives a peer at the best settings for questions, another if decoding has others, and what was tried."""
    context, rows = 2 * len(prompts[0]), list[dict[str, Any]]()
    for settings in SETTINGS[name := name_of(program)]:
        with started(program, weights, settings, context) as peer:
            rows.append({"settings": settings, **trial(peer, prompts)})
    best = {min(rows, key=itemgetter(work))["settings"] for work in ("questions ms", "decode ms")}
    peers: dict[str, Peer] = {
        f"{name} {weights.stem} {settings}": stack.enter_context(started(program, weights, settings, context))
        for settings in sorted(best, key=SETTINGS[name].index)
    }
    return peers, rows
