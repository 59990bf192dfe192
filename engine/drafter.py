"""Speculative decoding: between two of the large model's passes, a small one writes the drafts that the next checks."""

import time
from collections.abc import Hashable, Sequence
from typing import Protocol

from headstart.chat.rules.speculation import Acceptance, PassTimes, draft_length
from headstart.engine.jobs import Job, Pin, Priority
from headstart.engine.model.loader import Model
from headstart.engine.reader import LogitsReader
from headstart.engine.running import Piece
from headstart.schemas.errors import TooLong
from headstart.sessions.prompt.branches import Branch

# The small model keeps the cells of so many replies, so that a chat's next turn finds them.
REPLIES_KEPT = 64


class DraftEngine(Protocol):
    """The small model's engine. It has no thread, since a second team of OpenMP workers would slow both."""

    model: Model
    times: PassTimes

    def submit(self, job: Job) -> Job: ...
    def step(self) -> bool: ...
    def forget(self, key: Hashable) -> None: ...


class Drafter:
    def __init__(self, engine: DraftEngine) -> None:
        self._engine = engine
        self._vocabulary = len(engine.model.tokenizer.pretrained)
        self._kept: dict[Acceptance, None] = {}  # least recently used first

    def propose(self, pieces: Sequence[Piece], large: PassTimes) -> None:
        """Drafts for the replies that the last pass took a step further, all in the same passes."""
        waiting = {
            piece.reader: (piece.job, acceptance)
            for piece in pieces
            if isinstance(piece.reader, LogitsReader) and (acceptance := piece.job.sampler.acceptance)
            if piece.reader.room_for_draft and not piece.job.cancelled
        }
        if not waiting:
            return
        rates = [acceptance.rate for _, acceptance in waiting.values()]
        length = draft_length(rates, large, self._engine.times, time.monotonic())
        jobs = {}
        for reader, (job, acceptance) in waiting.items():
            acceptance.expect(())
            if length and (drafting := self._submit(job, reader, acceptance, min(length, reader.room_for_draft))):
                jobs[reader] = drafting
        # A long prompt takes the small model several rounds to catch up with, so that nobody waits for all of it.
        for _ in range(length + 1):
            if not all(job.readings[0].done() for job in jobs.values()):
                self._engine.step()
        for reader, job in jobs.items():
            if job.readings[0].done() and not job.readings[0].exception():
                draft = job.readings[0].result().generated
                reader.offer(draft if max(draft, default=0) < self._vocabulary else ())
            job.cancel()

    def _submit(self, job: Job, reader: LogitsReader, acceptance: Acceptance, length: int) -> Job | None:
        *trunk, last = text = reader.text_so_far
        # Models pad their vocabularies to different sizes.
        if max(text) >= self._vocabulary:
            return None
        self._kept.pop(acceptance, None)
        self._kept[acceptance] = None
        for oldest in list(self._kept)[:-REPLIES_KEPT]:
            del self._kept[oldest]
            self._engine.forget(oldest)
        branches = [Branch((last,), max_tokens=length)]
        pin = Pin(acceptance, spare=True, with_text=True)
        try:
            return self._engine.submit(
                Job(tuple(trunk), branches, Priority.QUERY, pin, job.namespace, tenant=job.tenant)
            )
        except TooLong:
            return None
