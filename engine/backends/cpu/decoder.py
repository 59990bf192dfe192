"""Runs a whole pass in one call of decoder.c, which holds no Python lock while it computes."""

import copy
import math
from ctypes import Structure, addressof, byref, c_bool, c_int, c_int64, c_void_p
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch

from headstart.engine.adapter import MAX_RANK, Adapter
from headstart.engine.backends.cpu.compiler import NotCompiled, load_library
from headstart.engine.backends.cpu.rounding import Format, group_for
from headstart.engine.backends.cpu.weights import PackedAdapter, PackedWeights
from headstart.engine.backends.results import collect
from headstart.engine.backends.tiles import MAX_TILE_TOKENS, plan_tiles
from headstart.engine.batch import Batch, Indices, Interrupted, Result
from headstart.engine.cache.memory import zeros_on_cpu
from headstart.engine.cache.pool import KVPool

COUNTS = "tile_count", "wanted_count", "tap_count", "threads", "layer_bytes", "head_bytes"
TENSORS = "keys", "values", "hidden", "narrow", "wide", "grouped", "logits", "tapped", "cos", "sin"
ARRAYS = "written", "wanted", "tap_rows", "tap_layers", "tiles", "cells", "seen_by", "rows_in_layer"
# Three of activations, two for a product's input, one for adapters' low-rank products, and two for their updates.
TABLES = 8


class Adapters(Structure):
    _fields_ = (("blocks", c_void_p), ("count", c_int64), *((name, c_void_p) for name in ("low", "products", "of_row")))


class Pass(Structure):
    _fields_ = (
        *((name, c_int64) for name in COUNTS),
        *((name, c_void_p) for name in (*TENSORS, *ARRAYS, "interrupt")),
        ("adapters", Adapters),
    )


class CompiledDecoder:
    """Copies what it needs, so the plain model can be dropped. On a pool of int16 it multiplies integers throughout."""

    @torch.no_grad()
    def __init__(self, network: Any, pool: KVPool, *, in_8_bits: bool = False) -> None:
        self._pool = pool
        integer_cache = pool.keys[0].dtype == torch.int16
        form = Format.INT8 if in_8_bits else Format.INT16 if integer_cache else Format.BFLOAT16
        sizes = _sizes(network, form) | {"INTEGER_CACHE": int(integer_cache)}
        self.library = library = load_library(sizes)
        library.forward.restype = c_bool
        self._lanes = c_int.in_dll(library, "lanes").value
        self._adapted_block = c_int.in_dll(library, "adapted_rows").value
        tile_rows = c_int.in_dll(library, "tile_rows").value
        self._tile_tokens = min(MAX_TILE_TOKENS, tile_rows * sizes["KEY_HEADS"] // sizes["HEADS"])
        if not self._tile_tokens:
            raise NotCompiled("too many heads share a key head for this CPU's vectors")
        self._weights = PackedWeights(network, self._lanes, form, sizes["GROUP"], integer_cache=integer_cache)
        self._embedding = network.get_input_embeddings().weight.clone()
        self._rotary = copy.deepcopy(network.model.rotary_emb)
        self._outputs = {
            path: each.out_features for path, each in network.model.layers[0].named_modules() if path.endswith("_proj")
        }
        self._adapters: WeakKeyDictionary[Adapter, PackedAdapter] = WeakKeyDictionary()
        self._layers = sizes["LAYERS"]
        self._vocabulary = network.lm_head.out_features
        self._tables = torch.empty(TABLES, 0, sizes["STRIDE"], dtype=torch.float32)

    @torch.inference_mode()
    def __call__(self, batch: Batch) -> list[Result]:
        count = len(batch.tokens)
        final = batch.hidden_layers == self._layers
        wanted = np.union1d(batch.logit_rows, batch.hidden_rows[final])
        if (rows := count + self._adapted_block) > self._tables.shape[1]:
            self._tables = zeros_on_cpu((TABLES, rows, self._tables.shape[2]), torch.float32)
        hidden, narrow, wide, grouped, _, low_rank, updates, _ = self._tables
        ((keys, values),) = self._pool.stacks
        hidden[:count, : self._embedding.shape[1]] = self._embedding[torch.from_numpy(batch.tokens)]
        cos, sin = (table.contiguous() for table in self._rotary(hidden, torch.from_numpy(batch.positions)[None]))
        # The default type is global, and another thread changes it while it loads a model.
        logits = torch.empty(len(wanted), self._weights.network.head.panels * 2 * self._lanes, dtype=torch.float32)
        tapped = torch.empty(len(final), self._embedding.shape[1], dtype=torch.float32)
        plan = plan_tiles(batch.groups, self._tile_tokens)
        blocks, rows_in_layer = self._adapted_rows(batch)
        of_row = np.zeros(count, np.uintp)
        work = Pass(
            *(len(plan.tiles), len(wanted), len(tapped), torch.get_num_threads()),
            *(stride * keys.itemsize for stride in keys.stride()[:2]),
            *(tensor.data_ptr() for tensor in (keys, values, hidden, narrow, wide, grouped, logits, tapped, cos, sin)),
            *(array.ctypes.data for array in (batch.written, wanted, batch.hidden_rows, batch.hidden_layers)),
            *(array.ctypes.data for array in (plan.tiles, plan.cells, plan.seen_by, rows_in_layer)),
            addressof(batch.interrupt),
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
        blocks = []
        size = self._adapted_block
        rows_in_layer = np.full(self._layers, len(batch.tokens), np.int64)
        for rows, adapter in batch.adapted:
            if adapter not in self._adapters:
                self._adapters[adapter] = PackedAdapter(adapter, self._outputs, self._lanes)
            updates = addressof(self._adapters[adapter].updates)
            blocks += [(first, min(size, rows.stop - first), updates) for first in rows[::size]]
            rows_in_layer[adapter.depth :] -= len(rows)
        return np.array(blocks, np.int64), rows_in_layer


def _sizes(network: Any, form: Format) -> dict[str, Any]:
    config, attention = network.config, network.model.layers[0].self_attn
    heads = config.num_attention_heads + 2 * config.num_key_value_heads
    widest = max(config.hidden_size, config.intermediate_size, heads * attention.head_dim, 3 * MAX_RANK)
    # Two of a layer's four products read the hidden state.
    inputs = *[config.hidden_size] * 2, config.num_attention_heads * attention.head_dim, config.intermediate_size
    group = group_for(form, inputs)
    return {
        "WEIGHTS": form.name,
        "GROUP": group,
        "LAYERS": config.num_hidden_layers,
        "HIDDEN": config.hidden_size,
        "HEADS": config.num_attention_heads,
        "KEY_HEADS": config.num_key_value_heads,
        "HEAD_SIZE": attention.head_dim,
        "SCALING": f"(float){attention.scaling!r}",
        "EPSILON": f"(float){config.rms_norm_eps!r}",
        # An odd number of cache lines, or all the rows of a block would compete for one set of the cache.
        "STRIDE": math.ceil(widest / group) * group + 16,
    }
