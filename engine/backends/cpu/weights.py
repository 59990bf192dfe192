"""Lays a model's weights out as decoder.c reads them."""

import ctypes
import math
from ctypes import Structure, c_int64, c_void_p
from typing import Any

import torch
from torch import nn
from torch.nn.functional import pad

from headstart.engine.backends.cpu.suitability import stored_weight
from headstart.engine.cache.memory import return_freed_memory, zeros_on_cpu
from headstart.engine.cache.pool import KVPool

MATRICES = "attention_in", "attention_out", "gate_and_up", "down"
VECTORS = "attention_norm", "feed_forward_norm", "query_norm", "key_norm", "keys", "values"


class Matrix(Structure):
    _fields_ = (("weights", c_void_p), ("bias", c_void_p), ("panels", c_int64), ("inputs", c_int64))


class Layer(Structure):
    _fields_ = (*((name, Matrix) for name in MATRICES), *((name, c_void_p) for name in VECTORS))


class Network(Structure):
    _fields_ = (("layers", ctypes.POINTER(Layer)), ("final_norm", c_void_p), ("head", Matrix), ("pool_cells", c_int64))


class PackedWeights:
    """Owns every tensor that `network` points to."""

    def __init__(self, plain: Any, pool: KVPool, lanes: int) -> None:
        self._lanes = lanes
        self._owned: list[torch.Tensor] = []
        linears = [module for module in plain.modules() if isinstance(module, nn.Linear)]
        # One block, so that it lies on huge pages. A panel may be partly padding.
        size = sum((linear.out_features + 2 * lanes) * linear.in_features for linear in linears)
        self._unused = zeros_on_cpu((size,), torch.bfloat16)
        # The largest goes first, while there is most room for its passing copies.
        final_norm, head = self._norm(plain.model.norm), self._joined(plain.lm_head)
        layers = [self._layer(*each) for each in zip(plain.model.layers, pool.keys, pool.values, strict=True)]
        self.network = Network((Layer * len(layers))(*layers), final_norm, head, pool.keys[0].shape[1])

    def _layer(self, layer: Any, keys: torch.Tensor, values: torch.Tensor) -> Layer:
        attention, mlp = layer.self_attn, layer.mlp
        return Layer(
            self._joined(attention.q_proj, attention.k_proj, attention.v_proj),
            self._joined(attention.o_proj),
            self._paired(mlp.gate_proj, mlp.up_proj),
            self._joined(mlp.down_proj),
            self._norm(layer.input_layernorm),
            self._norm(layer.post_attention_layernorm),
            self._norm(getattr(attention, "q_norm", None)),
            self._norm(getattr(attention, "k_norm", None)),
            self._own(keys),
            self._own(values),
        )

    def _joined(self, *linears: nn.Linear) -> Matrix:
        """Packs layers as one matrix, with their outputs one after the other."""
        weights, bias = (torch.cat(parts) for parts in zip(*map(_parameters, linears), strict=True))
        return self._matrix(_in_panels(weights, 2, self._lanes), _in_panels(bias, 2, self._lanes))

    def _paired(self, gate: nn.Linear, up: nn.Linear) -> Matrix:
        """Each word holds a gate weight and its up weight, so that their product is never stored."""
        pairs = zip(_parameters(gate), _parameters(up), strict=True)
        return self._matrix(*(torch.cat([_in_panels(half, 1, self._lanes) for half in pair], 1) for pair in pairs))

    def _matrix(self, weights: torch.Tensor, bias: torch.Tensor) -> Matrix:
        """[panels, 2, lanes, inputs] and [panels, 2, lanes, 1]"""
        return_freed_memory()
        panels, _, _, inputs = weights.shape
        packed, self._unused = self._unused[: weights.numel()], self._unused[weights.numel() :]
        packed.view(panels, inputs, self._lanes, 2).copy_(weights.permute(0, 3, 2, 1))
        return Matrix(self._own(packed), self._own(bias.contiguous()), panels, inputs)

    def _norm(self, norm: Any) -> int | None:
        return norm and self._own(norm.weight.float().clone())

    def _own(self, tensor: torch.Tensor) -> int:
        self._owned.append(tensor)
        return tensor.data_ptr()


def _parameters(linear: nn.Linear) -> tuple[torch.Tensor, torch.Tensor]:
    bias = torch.zeros(linear.out_features) if linear.bias is None else linear.bias.float()
    return stored_weight(linear), bias[:, None]


def _in_panels(rows: torch.Tensor, halves: int, lanes: int) -> torch.Tensor:
    panels = math.ceil(len(rows) / (halves * lanes))
    return pad(rows, (0, 0, 0, panels * halves * lanes - len(rows))).view(panels, halves, lanes, -1)
