"""The general path: transformers' own model code, with our attention plugged in."""

from dataclasses import dataclass
from typing import Any

import torch

from headstart.engine.backends.attention import Attention, LayerProbe, PoolAttention
from headstart.engine.batch import Batch
from headstart.engine.cache.pool import KVPool


@dataclass(frozen=True)
class GeneralDecoder:
    network: Any
    pool: KVPool

    def __call__(self, batch: Batch) -> torch.Tensor:
        # Packed products refuse an empty input, so a pass that wants no logits computes one row.
        rows = batch.wanted if len(batch.wanted) else [0]
        inputs = (torch.as_tensor(each, device=self.pool.device) for each in (batch.tokens, batch.positions, rows))
        logits = forward(self.network, PoolAttention(self.pool, batch), *inputs)
        return logits[: len(batch.wanted)].float().cpu()


def probe_layers(network: Any) -> LayerProbe:
    attention, two = LayerProbe(), torch.arange(2, device=network.device)
    forward(network, attention, two, two, two[1:])
    return attention


@torch.inference_mode()
def forward(
    network: Any, attention: Attention, tokens: torch.Tensor, positions: torch.Tensor, rows: torch.Tensor
) -> torch.Tensor:
    output = network(
        input_ids=tokens[None],
        position_ids=positions[None],
        logits_to_keep=rows,
        use_cache=False,
        headstart_attention=attention,
    )
    logits: torch.Tensor = output.logits[0]
    return logits
