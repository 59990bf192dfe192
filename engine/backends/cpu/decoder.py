"""Runs a whole pass in one call of decoder.c, which holds no Python lock while it computes."""

import copy
import math
from ctypes import Structure, addressof, byref, c_bool, c_int64, c_void_p
from typing import Any

import numpy as np
import torch

from headstart.engine.backends.cpu.compiler import NotCompiled, load_library
from headstart.engine.backends.cpu.suitability import stored_weight
from headstart.engine.backends.cpu.weights import PackedWeights
from headstart.engine.backends.results import collect
from headstart.engine.backends.tiles import MAX_TILE_TOKENS, plan_tiles
from headstart.engine.batch import Batch, Interrupted, Result
from headstart.engine.cache.memory import zeros_on_cpu
from headstart.engine.cache.pool import KVPool

COUNTS = "tokens", "tile_count", "wanted_count", "tap_count", "threads"
TENSORS = "hidden", "narrow", "wide", "logits", "tapped", "cos", "sin"
ARRAYS = "written", "wanted", "tap_rows", "tap_layers", "tiles", "cells", "seen_by"
WIDEST_PANEL = 32


class Pass(Structure):
    _fields_ = (*((name, c_int64) for name in COUNTS), *((name, c_void_p) for name in (*TENSORS, *ARRAYS, "interrupt")))


class CompiledDecoder:
    """Copies what it needs, so the plain model can be dropped."""

    @torch.no_grad()
    def __init__(self, network: Any, pool: KVPool) -> None:
        sizes = _sizes(network)
        self._library = load_library(sizes)
        self._library.forward.restype = c_bool
        self._tile_tokens = min(MAX_TILE_TOKENS, self._library.tile_rows() * sizes["KEY_HEADS"] // sizes["HEADS"])
        if not self._tile_tokens:
            raise NotCompiled("too many heads share a key head for this CPU's vectors")
        self._lanes = self._library.lanes()
        self._weights = PackedWeights(network, pool, self._lanes)
        self._embedding = stored_weight(network.get_input_embeddings()).clone()
        self._rotary = copy.deepcopy(network.model.rotary_emb)
        self._layers = sizes["LAYERS"]
        self._vocabulary = network.lm_head.out_features
        self._tables = torch.empty(3, 0, sizes["STRIDE"])

    @torch.inference_mode()
    def __call__(self, batch: Batch) -> list[Result]:
        count, final = len(batch.tokens), batch.hidden_layers == self._layers
        wanted = np.union1d(batch.logit_rows, batch.hidden_rows[final])
        if count > self._tables.shape[1]:
            self._tables = zeros_on_cpu((3, count, self._tables.shape[2]), torch.float32)
        hidden, narrow, wide = self._tables
        hidden[:count, : self._embedding.shape[1]] = self._embedding[torch.from_numpy(batch.tokens)]
        cos, sin = (table.contiguous() for table in self._rotary(hidden, torch.from_numpy(batch.positions)[None]))
        logits = torch.empty(len(wanted), self._weights.network.head.panels * 2 * self._lanes)
        tapped = torch.empty(len(final), self._embedding.shape[1])
        plan = plan_tiles(batch.groups, self._tile_tokens)
        work = Pass(
            *(count, len(plan.tiles), len(wanted), len(tapped), torch.get_num_threads()),
            *(tensor.data_ptr() for tensor in (hidden, narrow, wide, logits, tapped, cos, sin)),
            *(array.ctypes.data for array in (batch.written, wanted, batch.hidden_rows, batch.hidden_layers)),
            *(array.ctypes.data for array in (plan.tiles, plan.cells, plan.seen_by)),
            addressof(batch.interrupt),
        )
        if not self._library.forward(byref(self._weights.network), byref(work)):
            raise Interrupted
        if final.any():
            # The normalized input of the vocabulary's product is still there.
            tapped[final] = narrow[wanted.searchsorted(batch.hidden_rows[final]), : tapped.shape[1]]
            logits = logits[wanted.searchsorted(batch.logit_rows)]
        return collect(batch, logits[:, : self._vocabulary], tapped)


def _sizes(network: Any) -> dict[str, Any]:
    config, attention = network.config, network.model.layers[0].self_attn
    heads = config.num_attention_heads + 2 * config.num_key_value_heads
    widest = max(config.hidden_size, config.intermediate_size, heads * attention.head_dim)
    return {
        "LAYERS": config.num_hidden_layers,
        "HIDDEN": config.hidden_size,
        "HEADS": config.num_attention_heads,
        "KEY_HEADS": config.num_key_value_heads,
        "HEAD_SIZE": attention.head_dim,
        "SCALING": f"(float){attention.scaling!r}",
        "EPSILON": f"(float){config.rms_norm_eps!r}",
        # An odd number of cache lines, or all the rows of a block would compete for one set of the cache.
        "STRIDE": math.ceil(widest / WIDEST_PANEL) * WIDEST_PANEL + 16,
    }
