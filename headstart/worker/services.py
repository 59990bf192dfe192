"""What all of a worker's sessions share."""

import asyncio
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from headstart.engine.engine import Engine
from headstart.engine.jobs import Job, Keep, Priority
from headstart.infra.store.base import Store
from headstart.schemas.answers import Answer
from headstart.schemas.queries import Question
from headstart.worker.audience import Audience
from headstart.worker.session import View
from headstart.worker.turns import Turns


@dataclass(frozen=True)
class Services:
    engine: Engine
    store: Store
    audience: Audience
    data_dir: Path
    audit_lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    @cached_property
    def turns(self) -> Turns:
        return Turns(self.engine.pass_tokens)

    async def compute(self, view: View, question: Question, priority: Priority, keep: Keep | None = None) -> Answer:
        """One question's exact answer, in the background. Raises `Skipped` if cells are short."""
        job = self.engine.submit(Job(view.trunk, [view.interpreter.branch(view.state, question)], priority, keep))
        try:
            reading = await asyncio.wrap_future(job.readings[0])
        finally:
            job.cancel()
        return view.interpreter.answer(view.state, question, reading, "standing")
