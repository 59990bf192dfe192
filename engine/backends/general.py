"""The general path: transformers' own model code, with our attention plugged in."""

from collections import defaultdict
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from headstart.engine.adapter import Adapter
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
        with self._adapted(batch):
            attention = PoolAttention(self.pool, batch)
            output = forward(self.network, attention, *inputs, output_hidden_states=wants_hidden)
        places = zip(batch.hidden_layers.tolist(), batch.hidden_rows.tolist(), strict=True)
        hidden = torch.stack([output.hidden_states[layer][0, row] for layer, row in places]) if wants_hidden else None
        return collect(batch, output.logits[0], hidden)

    def _adapted(self, batch: Batch) -> ExitStack:
        """Hooks each adapter onto its own rows. Those go on through the higher layers, where nothing reads them."""
        rows: dict[Adapter, list[int]] = defaultdict(list)
        for its_rows, adapter in batch.adapted:
            rows[adapter] += its_rows
        hooks = ExitStack()
        for adapter, listed in rows.items():
            index = torch.tensor(listed, device=self.pool.device)
            for path, (a, b) in adapter.updates.items():
                update = partial(_add_update, index, a, b, adapter.scale)
                hooks.enter_context(self.network.get_submodule(path).register_forward_hook(update))
        return hooks


def _add_update(
    rows: torch.Tensor, a: torch.Tensor, b: torch.Tensor, scale: float, _module: Any, given: Any, output: torch.Tensor
) -> torch.Tensor:
    update = given[0][:, rows].float() @ a.T @ b.T
    return output.index_add_(1, rows, update.to(output.dtype), alpha=scale)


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
