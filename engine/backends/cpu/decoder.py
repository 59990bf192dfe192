"""Runs a whole pass in one call of decoder.c, which holds no Python lock while it computes."""

import copy
import math
from ctypes import Structure, addressof, byref, c_bool, c_int64, c_void_p
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch

from headstart.engine.adapter import MAX_RANK, Adapter
from headstart.engine.backends.cpu.compiler import NotCompiled, load_library
from headstart.engine.backends.cpu.suitability import WEIGHT_GROUP, stored_weight
from headstart.engine.backends.cpu.tiling import Tiling
from headstart.engine.backends.cpu.weights import PackedAdapter, PackedWeights
from headstart.engine.backends.results import collect
from headstart.engine.backends.tiles import MAX_TILE_TOKENS, plan_tiles
from headstart.engine.batch import Batch, Indices, Interrupted, Result
from headstart.engine.cache.memory import zeros_on_cpu
from headstart.engine.cache.pool import KVPool

COUNTS = "tokens", "tile_count", "wanted_count", "tap_count", "threads"
TENSORS = "hidden", "narrow", "wide", "logits", "tapped", "cos", "sin"
ARRAYS = "written", "wanted", "tap_rows", "tap_layers", "tiles", "cells", "seen_by", "rows_in_layer"
WIDEST_PANEL = 32
# Three of activations, one for them in integers, one for adapters' low-rank products, and two for their updates.
TABLES = 7


class Products(Structure):
    _fields_ = (("block_rows", c_int64), ("band_bytes", c_int64), ("rounded", c_void_p))


class Adapters(Structure):
    _fields_ = (("blocks", c_void_p), ("count", c_int64), *((name, c_void_p) for name in ("low", "products", "of_row")))


class Pass(Structure):
    _fields_ = (
        *((name, c_int64) for name in COUNTS),
        *((name, c_void_p) for name in (*TENSORS, *ARRAYS, "interrupt")),
        ("products", Products),
        ("adapters", Adapters),
    )


class CompiledDecoder:
    """Copies what it needs, so the plain model can be dropped. `in_8_bits` rounds the weights, as it copies them."""

    @torch.no_grad()
    def __init__(self, network: Any, pool: KVPool, *, in_8_bits: bool = False) -> None:
        sizes = _sizes(network) | {"WEIGHT_GROUP": WEIGHT_GROUP if in_8_bits else 0}
        self.library = library = load_library(sizes)
        library.forward.restype = c_bool
        self._lanes = library.lanes()
        rows = [vectors * self._lanes for vectors in range(library.max_tile_vectors(), 0, -1)]
        tokens = [min(MAX_TILE_TOKENS, each * sizes["KEY_HEADS"] // sizes["HEADS"]) for each in rows]
        if not tokens[0]:
            raise NotCompiled("too many heads share a key head for this CPU's vectors")
        self.choices = Tiling.choices(library.max_block_rows(), [each for each in tokens if each])
        self.tiling = Tiling.every(self.choices)[0]
        self._weights = PackedWeights(network, pool, self._lanes, sizes["WEIGHT_GROUP"])
        self._embedding = stored_weight(network.get_input_embeddings()).clone()
        self._rotary = copy.deepcopy(network.model.rotary_emb)
        self._outputs = {
            path: each.out_features for path, each in network.model.layers[0].named_modules() if path.endswith("_proj")
        }
        self._adapters: WeakKeyDictionary[Adapter, PackedAdapter] = WeakKeyDictionary()
        self.weights_a_layer = sum(each.numel() for each in network.model.layers[0].parameters())
        self._layers = sizes["LAYERS"]
        self._vocabulary = network.lm_head.out_features
        self._tables = torch.empty(TABLES, 0, sizes["STRIDE"], dtype=torch.float32)

    @torch.inference_mode()
    def __call__(self, batch: Batch, layers: int | None = None) -> list[Result]:
        """A pass that is only timed, and wants nothing, may end after some `layers`."""
        count, final = len(batch.tokens), batch.hidden_layers == self._layers
        wanted = np.union1d(batch.logit_rows, batch.hidden_rows[final])
        if count > self._tables.shape[1]:
            self._tables = zeros_on_cpu((TABLES, count, self._tables.shape[2]), torch.float32)
        hidden, narrow, wide, rounded, low_rank, updates = self._tables[:6]
        hidden[:count, : self._embedding.shape[1]] = self._embedding[torch.from_numpy(batch.tokens)]
        cos, sin = (table.contiguous() for table in self._rotary(hidden, torch.from_numpy(batch.positions)[None]))
        # The default type is global, and another thread changes it while it loads a model.
        logits = torch.empty(len(wanted), self._weights.network.head.panels * 2 * self._lanes, dtype=torch.float32)
        tapped = torch.empty(len(final), self._embedding.shape[1], dtype=torch.float32)
        plan = plan_tiles(batch.groups, self.tiling.tile_tokens)
        blocks, rows_in_layer = self._adapted_rows(batch)
        rows_in_layer[layers or self._layers :] = 0
        of_row = np.zeros(count, np.uintp)
        work = Pass(
            *(count, len(plan.tiles), len(wanted), len(tapped), torch.get_num_threads()),
            *(tensor.data_ptr() for tensor in (hidden, narrow, wide, logits, tapped, cos, sin)),
            *(array.ctypes.data for array in (batch.written, wanted, batch.hidden_rows, batch.hidden_layers)),
            *(array.ctypes.data for array in (plan.tiles, plan.cells, plan.seen_by, rows_in_layer)),
            addressof(batch.interrupt),
            Products(self.tiling.block_rows, self.tiling.band_bytes, rounded.data_ptr()),
            Adapters(blocks.ctypes.data, len(blocks), low_rank.data_ptr(), updates.data_ptr(), of_row.ctypes.data),
        )
        if not self.library.forward(byref(self._weights.network), byref(work)):
            raise Interrupted
        if final.any():
            # The normalized input of the vocabulary's product is still there.
            tapped[final] = narrow[wanted.searchsorted(batch.hidden_rows[final]), : tapped.shape[1]]
            logits = logits[wanted.searchsorted(batch.logit_rows)]
        return collect(batch, logits[:, : self._vocabulary], tapped)

    def _adapted_rows(self, batch: Batch) -> tuple[Indices, Indices]:
        """Gives the adapted rows in blocks, as adapters.h takes them, and how many rows each layer computes."""
        blocks, size = [], self.library.max_block_rows()
        rows_in_layer = np.full(self._layers, len(batch.tokens), np.int64)
        for rows, adapter in batch.adapted:
            if adapter not in self._adapters:
                self._adapters[adapter] = PackedAdapter(adapter, self._outputs, self._lanes)
            updates = addressof(self._adapters[adapter].updates)
            blocks += [(first, min(size, rows.stop - first), updates) for first in rows[::size]]
            rows_in_layer[adapter.depth :] -= len(rows)
        return np.array(blocks, np.int64), rows_in_layer


def _sizes(network: Any) -> dict[str, Any]:
    config, attention = network.config, network.model.layers[0].self_attn
    heads = config.num_attention_heads + 2 * config.num_key_value_heads
    widest = max(config.hidden_size, config.intermediate_size, heads * attention.head_dim, 3 * MAX_RANK)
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
