"""Runs one packed pass of the model over the KV pool."""

from dataclasses import dataclass

from headstart.engine.batch import Batch, Decoder, Groups, Interrupt, Result
from headstart.engine.cache.pool import KVPool


@dataclass(frozen=True)
class Runner:
    decoder: Decoder
    pool: KVPool

    def run(self, groups: Groups, interrupt: Interrupt | None = None) -> list[Result]:
        """Gives a result for each span. A decoder trusts its batch, so what it could not serve is refused here."""
        batch = Batch(groups, interrupt)
        for span in batch.spans:
            if span.adapter is not None:
                raise ValueError(f"no adapter {span.adapter!r} is loaded")
            if len(span.positions) != len(span.tokens) or span.wanted.rows > len(span.tokens):
                raise ValueError("a span needs a position for each token, and a token for each wanted row")
            if not 0 <= (span.wanted.hidden or 0) <= len(self.pool.keys):
                raise ValueError(f"the model has no layer {span.wanted.hidden}")
        return self.decoder(batch)
