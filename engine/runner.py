"""Runs one packed pass of the model over the KV pool."""

from collections.abc import Mapping, MutableMapping
from dataclasses import dataclass, field
from itertools import chain
from weakref import WeakValueDictionary

from headstart.engine.adapter import MAX_RANK, Adapter
from headstart.engine.batch import Batch, Decoder, Floats, Groups, Interrupt, Result, Span
from headstart.engine.cache.chunks import ChunkedRope
from headstart.engine.cache.pool import KVPool
from headstart.engine.device import check_not_lost


@dataclass(frozen=True)
class Runner:
    """A decoder with its pool and adapters. A decoder trusts its batch, so what it cannot serve is refused here."""

    decoder: Decoder
    pool: KVPool
    hidden_size: int
    projections: Mapping[str, tuple[int, int]]
    """The outputs and inputs of each module that an adapter can update, by its path."""
    adapters: MutableMapping[str, Adapter] = field(default_factory=WeakValueDictionary)
    """An adapter stays loaded for as long as a session or a job holds it."""
    choice: str = ""
    """Which decoder this is, and why."""
    gap_noise: float = 0.0
    """How far rounding was seen to move a gap. In float32 that is too little to count."""
    noisy_states: Floats | None = field(default=None, compare=False, repr=False)
    """The same tokens' states from each way to compute them, by which a lesson's own noise is measured."""
    rope: ChunkedRope | None = None
    """None if this model's keys cannot be moved to other positions."""

    def add_adapter(self, name: str, adapter: Adapter) -> None:
        ranks = {a.shape[:1] for a, _ in adapter.updates.values()}
        for path, (a, b) in adapter.updates.items():
            outputs, inputs = self.projections.get(path, (0, 0))
            if (a.shape[1:], b.shape) != ((inputs,), (outputs, *a.shape[:1])):
                raise ValueError(f"its update of {path} does not fit the model")
        if len(ranks) != 1 or not 0 < ranks.pop()[0] <= MAX_RANK or adapter.depth >= len(self.pool.keys):
            raise ValueError(f"it needs one rank of at most {MAX_RANK}, and must end below the model's last layer")
        if adapter.weight.shape not in [(*adapter.bias.shape, self.hidden_size * parts) for parts in (1, 2)]:
            raise ValueError("its head does not fit the model")
        self.adapters[name] = adapter

    def run(self, groups: Groups, interrupt: Interrupt | None = None) -> list[Result]:
        """Gives a result for each span."""
        spans = list(chain(*groups))
        plain = True
        for span in spans:
            if not span.wanted.rows <= len(span.tokens) == len(span.positions):
                raise ValueError("a span needs a position for each token, and a token for each wanted row")
            if span.adapter is not None or span.wanted.hidden:
                plain = False
        if plain:
            return self._decode(Batch([group for group in groups if group], interrupt, self.adapters))
        depths = {span: self._checked_depth(span) for span in spans}
        # Deepest first, so that the rows which a layer computes are always the first ones.
        ordered = [
            alike
            for depth in sorted(set(depths.values()), reverse=True)
            for group in groups
            if (alike := [span for span in group if depths[span] == depth])
        ]
        batch = Batch(ordered, interrupt, self.adapters)
        results = dict(zip(batch.spans, self._decode(batch), strict=True))
        return [results[span] for span in spans]

    def _decode(self, batch: Batch) -> list[Result]:
        try:
            return self.decoder(batch)
        except Exception:
            check_not_lost(self.pool.device)
            raise

    def _checked_depth(self, span: Span) -> int:
        if span.adapter is not None and span.adapter not in self.adapters:
            raise ValueError(f"no adapter {span.adapter!r} is loaded")
        depth = len(self.pool.keys) if span.adapter is None else self.adapters[span.adapter].depth
        if not 0 <= (span.wanted.hidden or 0) <= depth:
            raise ValueError(f"the span passes no layer {span.wanted.hidden}")
        if span.adapter is not None and span.wanted.logit_rows:
            raise ValueError("a span with an adapter ends below the last layer, and has no logits")
        return depth
