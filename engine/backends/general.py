"""The general path: transformers' own model code, with our attention plugged in."""

from dataclasses import dataclass
from typing import Any

import torch

from headstart.engine.backends.attention import Attention, LayerProbe, PoolAttention
from headstart.engine.backends.results import collect
from headstart.engine.batch import Batch, Result
from headstart.engine.cache.pool import KVPool


@dataclass(frozen=True)
class GeneralDecoder:
    network: Any
    pool: KVPool

    @torch.inference_mode()
    def __call__(self, batch: Batch) -> list[Result]:
        # Packed products refuse an empty input, so a pass that wants no logits computes one row.
        rows = batch.logit_rows if len(batch.logit_rows) else [0]
        inputs = (torch.as_tensor(each, device=self.pool.device) for each in (batch.tokens, batch.positions, rows))
        wants_hidden = bool(len(batch.hidden_rows))
        output = forward(self.network, PoolAttention(self.pool, batch), *inputs, output_hidden_states=wants_hidden)
        places = zip(batch.hidden_layers.tolist(), batch.hidden_rows.tolist(), strict=True)
        hidden = torch.stack([output.hidden_states[layer][0, row] for layer, row in places]) if wants_hidden else None
        return collect(batch, output.logits[0], hidden)


def probe_layers(network: Any) -> LayerProbe:
    probe, two = LayerProbe(), torch.arange(2, device=network.device)
    forward(network, probe, two, two, two[1:])
    return probe


@torch.inference_mode()
def forward(
    network: Any, attention: Attention, tokens: torch.Tensor, positions: torch.Tensor, rows: torch.Tensor, **more: Any
) -> Any:
    given = {"input_ids": tokens[None], "position_ids": positions[None], "logits_to_keep": rows}
    return network(**given, **more, use_cache=False, headstart_attention=attention)
