"""A pass of transformers' own modules with our attention kernel, for models whose layers are not Llama's."""

from functools import partial
from typing import Any

import torch

from headstart.engine.backends.attention import LayerOptions
from headstart.engine.backends.general import forward
from headstart.engine.backends.gpu.adapters import Adapters
from headstart.engine.backends.gpu.attention import TiledAttention
from headstart.engine.backends.gpu.inputs import Inputs
from headstart.engine.backends.gpu.products import int4_forward
from headstart.engine.backends.int4 import Int4Linear
from headstart.engine.batch import Batch
from headstart.engine.cache.pool import KVPool

MAX_LOGIT_ROWS = 64


class ModulePass:
    adapters: Adapters | None = None

    def __init__(self, network: Any, pool: KVPool, largest: int) -> None:
        self._network = network
        self._pool = pool
        self.inputs = Inputs(largest, pool)
        self.attention = TiledAttention(network.config.get_text_config().num_attention_heads, pool.keys[0], largest)

    def cannot_take(self, batch: Batch) -> str | None:
        if batch.adapted or len(batch.hidden_rows):
            return "lessons run in graphs only on Llama, Mistral and Qwen"
        return f"it wants over {MAX_LOGIT_ROWS} rows of logits" if len(batch.logit_rows) > MAX_LOGIT_ROWS else None

    def step(self, size: int, adapted: bool) -> torch.Tensor:
        """Gives the wanted rows of logits."""
        self._tables = zip(self._pool.keys, self._pool.values, strict=True)
        tokens, positions = (self.inputs[name][:size] for name in ("tokens", "positions"))
        rows = self.inputs["logit_rows"][: min(size, MAX_LOGIT_ROWS)]
        quantized = [module for module in self._network.modules() if isinstance(module, Int4Linear)]
        try:
            for module in quantized:
                module.kernel = partial(int4_forward, module)
            logits: torch.Tensor = forward(self._network, self, tokens, positions, rows).logits[0]
        finally:
            for module in quantized:
                module.kernel = None
        return logits

    def attend(
        self, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, options: LayerOptions
    ) -> torch.Tensor:
        keys, values = next(self._tables)
        written = self.inputs["written"][: query.shape[1]]
        keys.index_copy_(1, written, key.to(keys.dtype))
        values.index_copy_(1, written, value)
        queries = query.transpose(0, 1).to(keys.dtype).contiguous()
        return self.attention(queries, keys, values, self.inputs.attention_plan, options.scaling)

    def read_out(self, batch: Batch, logits: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor | None]:
        return logits[: len(batch.logit_rows)], None
