"""Puts a network on a KV pool, with the fastest decoder that computes it right."""

from dataclasses import replace
from typing import Any, Literal

import torch

from headstart.engine import parity
from headstart.engine.backends.attention import IMPLEMENTATION, LayerProbe
from headstart.engine.backends.cpu.decoder import CompiledDecoder
from headstart.engine.backends.general import GeneralDecoder, probe_layers
from headstart.engine.backends.gpu.graphs import GraphCapture
from headstart.engine.backends.gpu.selection import select
from headstart.engine.backends.int4 import Int4Linear
from headstart.engine.backends.packed_linear import pack_linears
from headstart.engine.batch import Decoder
from headstart.engine.cache.memory import free_dropped_models
from headstart.engine.cache.pool import KVPool
from headstart.engine.cache.room import default_cells
from headstart.engine.model.gap_noise import measure_noise, plain_rows
from headstart.engine.model.rotation import chunked_rope
from headstart.engine.runner import Runner
from headstart.schemas.errors import UnusableModel
from headstart.sessions.prompt.branches import Tokens

LINEARS = torch.nn.Linear, Int4Linear

Backend = Literal["compiled", "compiled in 8 bits", "graphs", "general"]


def assemble(
    network: Any,
    sample: Tokens,
    backend: Backend,
    pool_mb: float | None,
    *,
    float32: bool,
    int16: bool = False,
    draft_bytes: int | None = None,
) -> tuple[Runner, int]:
    """Gives a plain network's runner and its longest context.

    Arithmetic in `float32` is held to tighter parity. `draft_bytes` is the size of a draft model that is yet to load.
    `int16` is for the compiled decoder.
    """
    check = parity.ParityCheck(network, sample)
    plain = plain_rows(network, sample) if int16 else None
    weight_bytes = sum(each.nbytes for each in (*network.parameters(), *network.buffers()))
    linears = [(path, module) for path, module in network.named_modules() if isinstance(module, LINEARS)]
    projections = {path: (module.out_features, module.in_features) for path, module in linears if ".layers." in path}
    del linears  # or packing could not free their weights
    if float32 and backend == "general":
        pack_linears(network)
    network.set_attn_implementation(IMPLEMENTATION)
    found = probe_layers(network)
    if not found.layers:
        raise UnusableModel("it does not run its attention through transformers' attention interface")
    if int16:
        found.layers = [replace(layer, dtype=torch.int16) for layer in found.layers]
    cell_bytes = sum(layer.cell_bytes for layer in found.layers)
    if pool_mb is None:
        cells = default_cells(network.device, cell_bytes, weight_bytes, draft_bytes)
    else:
        cells = int(pool_mb * 2**20 // cell_bytes)
    if cells < parity.CELLS:
        raise UnusableModel(f"the KV pool would hold only {cells} tokens: raise --pool-mb")
    pool = KVPool(found.layers, cells, network.device)
    max_context = min([pool.cells, *_context_limits(network.config.get_text_config(), found)])
    general = GeneralDecoder(network, pool)
    decoder: Decoder = general
    choice = "the general path"
    if backend.startswith("compiled"):
        decoder = CompiledDecoder(network, pool, in_8_bits=backend != "compiled")
        _drop_weights(network)
        choice = f"the compiled decoder, in {'int16' if int16 else 'float32'}"
        choice += "" if backend == "compiled" else " with 8-bit weights"
    elif backend == "graphs" and found.plain_attention and len(set(found.layers)) == 1:
        decoder, choice = select(general, sample, max_context, GraphCapture)
    runner = Runner(decoder, pool, network.config.get_text_config().hidden_size, projections, choice=choice)
    check.verify(runner, float32)
    if found.layers[0].dtype != torch.float32:
        noise, states = measure_noise(runner, sample, max_context, plain)
        runner = replace(runner, gap_noise=noise, noisy_states=states)
    return replace(runner, rope=chunked_rope(network, runner, sample)), max_context


def _drop_weights(network: Any) -> None:
    """Frees the network's own copy of the weights, before the first pass takes much of the pool's memory."""
    for weight in network.parameters():
        weight.data = weight.new_empty(0)
    free_dropped_models()


def _context_limits(config: Any, found: LayerProbe) -> list[int]:
    """Lists the lengths past which the logits would be wrong, in ways that a short parity check cannot see."""
    limits = [getattr(config, "max_position_embeddings", None), getattr(config, "attention_chunk_size", None)]
    if not found.honours_sliding_window:
        limits.append(getattr(config, "sliding_window", None))
    rope = getattr(config, "rope_parameters", None) or {}
    # These rescale every position once a prompt passes its trained length, which would outdate cached keys.
    for scheme in (rope, *(value for value in rope.values() if isinstance(value, dict))):
        if scheme.get("rope_type") in ("longrope", "dynamic"):
            limits.append(scheme.get("original_max_position_embeddings"))
    return [limit for limit in limits if limit]
