"""The time to the first token with recalled notes, and the time that finding them takes."""

import random
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import cycle, islice, product

import numpy as np

from headstart.bench.intervals import median_of
from headstart.bench.quality.locomo import Conversation, load
from headstart.bench.rig import Rig, Tables
from headstart.schemas.notes import NewNote
from headstart.schemas.profile import Profile

FEW, MANY = 5, 50
RETRIEVAL = "headstart_note_retrieval_seconds_sum"
SYMBOLS = 100
NOTES_A_STEP = 1000


def first_token(rig: Rig, conversation: Conversation, rounds: int, advance: Callable[[], object]) -> Tables:
    """Each round has a new question. The server keeps only the template's opening from one request to the next."""
    load(rig, conversation.notes)
    ways = list(product((FEW, MANY), ("kv", "text")))
    times, tokens = defaultdict(list), defaultdict(list)
    for number, (question, _) in enumerate(islice(cycle(conversation.questions), rounds)):
        for count, form in random.Random(number).sample(ways, len(ways)):
            started = time.perf_counter()
            reply = rig.chat(question, max_tokens=1, recall=count, headstart={"recall_as": form, "reuse": "prefix"})
            times[count, form].append(1000 * (time.perf_counter() - started))
            tokens[count].append(reply["usage"]["prompt_tokens"])
            rig.settle()
        advance()
    rows = [
        {
            "notes": count,
            "prompt tokens": round(statistics.mean(tokens[count])),
            "as text, ms": statistics.median(times[count, "text"]),
            "injected, ms": statistics.median(times[count, "kv"]),
            "text over injected": median_of(np.divide(times[count, "text"], times[count, "kv"]).tolist()),
            f"injected over {FEW}": median_of(np.divide(times[count, "kv"], times[FEW, "kv"]).tolist()),
        }
        for count in (FEW, MANY)
    ]
    return {f"The first token, by the median of {rounds} questions, with 95% intervals": rows}


def retrieval(
    rig: Rig, conversations: Sequence[Conversation], count: int, rounds: int, advance: Callable[[int], object]
) -> Tables:
    """It is the worker's own time: checking the store for changes, embedding the question, and the search.

    The notes are short runs of the data set's words, so that embedding them all takes minutes. Half have a symbol.
    """
    draws = random.Random(0)
    words = [word for each in conversations for note in each.notes for word in note.text.split()]
    started = time.perf_counter()
    for first in range(0, count, NOTES_A_STEP):
        numbers = range(first, min(count, first + NOTES_A_STEP))
        symbols = [(f"S{number // 2 % SYMBOLS}",) * (number % 2) for number in numbers]
        texts = [" ".join(draws.choices(words, k=4)) for _ in numbers]
        rig.client.add_notes(
            NewNote(id=str(n), text=t, symbols=s) for n, t, s in zip(numbers, texts, symbols, strict=True)
        )
        advance(len(numbers))
    rig.chat("Ready?", max_tokens=0, recall=1, headstart={"timeout_ms": 3_600_000})
    indexed = time.perf_counter() - started
    rig.create("S0", Profile(window=4))
    rig.settle(seconds=2)
    rows = []
    for among, model in ("all", ""), ("one symbol's, and those with none", "session:S0"):
        times = []
        for question, _ in islice(cycle(conversations[0].questions), rounds):
            before = rig.metric(RETRIEVAL)
            rig.chat(question, model=model, max_tokens=0, recall=MANY, headstart={"reuse": "none"})
            times.append(1000 * (rig.metric(RETRIEVAL) - before))
        rows.append({"among": among, "p50 ms": median_of(times, 1), "p95 ms": float(np.percentile(times, 95))})
    return {f"The best {MANY} of {count:,} notes, which took {indexed:.0f} s to add and embed": rows}
