"""Runs one packed pass of the model over the KV pool."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

from headstart.engine.batch import Batch, Groups, Interrupt
from headstart.engine.cache.pool import KVPool

Decoder = Callable[[Batch], torch.Tensor]
"""Writes the batch's keys and values to the pool, and gives its wanted logits in float32 on the CPU."""


@dataclass(frozen=True)
class Runner:
    decoder: Decoder
    pool: KVPool

    def run(self, groups: Groups, interrupt: Interrupt | None = None) -> list[torch.Tensor]:
        """Each span's wanted logits, [span.logits, vocabulary]."""
        batch = Batch(groups, interrupt)
        return list(self.decoder(batch).split([span.logits for span in batch.spans]))
