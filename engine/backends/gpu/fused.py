"""A pass of Llama's layers on our own kernels: ten launches a layer, and eight more where there are adapters."""

from dataclasses import dataclass
from typing import Any

import torch

from headstart.engine.backends.gpu import layers, products
from headstart.engine.backends.gpu.adapters import Adapters
from headstart.engine.backends.gpu.attention import TiledAttention
from headstart.engine.backends.gpu.inputs import Inputs
from headstart.engine.backends.llama import MATRICES
from headstart.engine.batch import Batch
from headstart.engine.cache.pool import KVPool


@dataclass(frozen=True)
class Layer:
    attention_norm: torch.Tensor
    feed_forward_norm: torch.Tensor
    head_norms: torch.Tensor | None
    """Qwen 3's norms, for queries and then for keys."""
    products: list[products.Product]
    """In the order of `MATRICES`."""


@torch.no_grad()
def _joined_layers(network: Any) -> list[Layer]:
    def joined(layer: Any) -> Layer:
        attention = layer.self_attn
        norms = torch.cat([attention.q_norm.weight, attention.k_norm.weight]) if hasattr(attention, "q_norm") else None
        matrices = [products.joined([layer.get_submodule(path) for path in paths]) for paths in MATRICES.values()]
        return Layer(layer.input_layernorm.weight, layer.post_attention_layernorm.weight, norms, matrices)

    return list(map(joined, network.model.layers))


class FusedPass:
    def __init__(self, network: Any, pool: KVPool, largest: int) -> None:
        self._network = network
        self._layers = _joined_layers(network)
        self._pool = pool
        first = network.model.layers[0]
        like = network.model.norm.weight
        outputs = {path: first.get_submodule(path).out_features for paths in MATRICES.values() for path in paths}
        self.inputs = Inputs(largest, pool)
        self.attention = TiledAttention(network.config.num_attention_heads, pool.keys[0], largest)
        self.adapters: Adapters | None = Adapters(len(self._layers), outputs, like, largest)
        self._tapped = like.new_zeros(largest, len(like), dtype=torch.float32)

    def cannot_take(self, batch: Batch) -> str | None:
        return None

    @torch.inference_mode()
    def step(self, size: int, adapted: bool) -> torch.Tensor:
        """Gives every token's last hidden state."""
        model = self._network.model
        inputs = self.inputs
        pool = self._pool
        epsilon = self._network.config.rms_norm_eps
        parts = model.embed_tokens(inputs["tokens"][:size])[None]  # [splits, T, H]
        rows = torch.zeros_like(parts[0], dtype=torch.float32)
        stream = layers.Stream(rows, inputs["taps"], self._tapped, len(self._layers), epsilon)
        angles = inputs["positions"][:size, None] * model.rotary_emb.inv_freq.float()
        rotation = torch.cat([angles.cos(), angles.sin()], 1) * model.rotary_emb.attention_scaling
        scaling = model.layers[0].self_attn.scaling

        def product(layer: int, matrix: int, x: torch.Tensor) -> torch.Tensor:
            parts = self._layers[layer].products[matrix](x)
            if adapted and self.adapters:
                plan = inputs["counts"], inputs["adapter_tiles"]
                self.adapters.add(x, parts[0], layer * len(MATRICES) + matrix, plan)
            return parts

        for index, (layer, keys, values) in enumerate(zip(self._layers, pool.keys, pool.values, strict=True)):
            parts = product(index, 0, stream.add_and_norm(parts, layer.attention_norm, index))
            queries = layers.rotate(parts, rotation, layer.head_norms, epsilon, inputs["written"], keys, values)
            parts = product(index, 1, self.attention(queries, keys, values, inputs.attention_plan, scaling).flatten(1))
            parts = product(index, 2, stream.add_and_norm(parts, layer.feed_forward_norm))
            parts = product(index, 3, layers.activate(parts, keys.dtype))
        return stream.add_and_norm(parts, model.norm.weight, len(self._layers))

    def read_out(self, batch: Batch, states: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor | None]:
        """Is queued behind the graph while that runs, so any number of rows can be wanted at no cost in waiting."""
        wanted = states.index_select(0, self.inputs["logit_rows"][: len(batch.logit_rows)])
        head = self._network.lm_head.weight.T
        # In bfloat16, logits near 20 would come in steps of 0.125.
        widened = wanted.is_cuda and wanted.dtype != torch.float32 and len(wanted)
        logits = torch.mm(wanted, head, out_dtype=torch.float32) if widened else wanted @ head
        if not len(batch.hidden_rows):
            return logits, None
        return logits, self._tapped.index_select(0, self.inputs["hidden_rows"][: len(batch.hidden_rows)])
