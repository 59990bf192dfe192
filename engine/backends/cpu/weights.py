"""Lays a model's weights, and an adapter's, out as decoder.c reads them."""

import ctypes
import math
from collections.abc import Iterable, Mapping, Sequence
from ctypes import Structure, c_float, c_int64, c_void_p
from itertools import product
from typing import Any

import torch
from torch import nn
from torch.nn.functional import pad

from headstart.engine.adapter import Adapter
from headstart.engine.backends.cpu.suitability import levels_and_scales, stored_weight
from headstart.engine.backends.llama import MATRICES
from headstart.engine.cache.memory import return_freed_memory, zeros_on_cpu
from headstart.engine.cache.pool import KVPool

VECTORS = "attention_norm", "feed_forward_norm", "query_norm", "key_norm", "keys", "values"


class Matrix(Structure):
    _fields_ = (
        ("weights", c_void_p),
        ("bias", c_void_p),
        *((name, c_int64) for name in ("panels", "inputs", "length")),
    )


class Layer(Structure):
    _fields_ = (*((name, Matrix) for name in MATRICES), *((name, c_void_p) for name in VECTORS))


class Network(Structure):
    _fields_ = (("layers", ctypes.POINTER(Layer)), ("final_norm", c_void_p), ("head", Matrix), ("pool_cells", c_int64))


class Update(Structure):
    _fields_ = (("a", Matrix), ("b", Matrix), ("scale", c_float))


Parameters = tuple[torch.Tensor, torch.Tensor]
"""A projection's weights in bfloat16, [outputs, inputs], and its bias, [outputs, 1]."""


class _Packer:
    """Owns every tensor that its matrices point to."""

    def __init__(self, shapes: Iterable[Sequence[int]], lanes: int, group: int = 0) -> None:
        """With a `group`, weights are rounded to 8 bits, and that many share a scale."""
        self._lanes, self._group = lanes, group
        self._owned: list[torch.Tensor] = []
        # One block, so that it lies on huge pages. A panel may be partly padding.
        words = sum((outputs // 2 + 2 * lanes) * self._length(inputs) for outputs, inputs in shapes)
        self._unused = zeros_on_cpu((words,), torch.int32)

    def _length(self, inputs: int) -> int:
        """Counts the vectors of a panel."""
        return math.ceil(inputs / self._group) * (self._group // 2 + 2) if self._group else inputs

    def _packed(self, parts: Sequence[Parameters], *, paired: bool = False) -> Matrix:
        """Joins projections, with their outputs one after the other.

        If `paired`, each word holds a gate weight and its up weight instead, so that their product is never stored.
        """
        weights, bias = (  # [panels, 2, lanes, inputs] and [panels, 2, lanes, 1]
            torch.cat([_in_panels(half, 1, self._lanes) for half in alike], 1)
            if paired
            else _in_panels(torch.cat(alike), 2, self._lanes)
            for alike in zip(*parts, strict=True)
        )
        panels, _, _, inputs = weights.shape
        length = self._length(inputs)
        packed, self._unused = self._unused.tensor_split([panels * length * self._lanes])
        if self._group:
            # In slices, since a vocabulary's matrix is large in float32.
            for part, target in zip(weights.split(64), packed.view(panels, -1).split(64), strict=True):
                target.copy_(_in_8_bits(part))
        else:
            packed.view(torch.bfloat16).view(panels, inputs, self._lanes, 2).copy_(weights.permute(0, 3, 2, 1))
        return Matrix(self._own(packed), self._own(bias.contiguous()), panels, inputs, length)

    def _own(self, tensor: torch.Tensor) -> int:
        self._owned.append(tensor)
        return tensor.data_ptr()


class PackedWeights(_Packer):
    def __init__(self, plain: Any, pool: KVPool, lanes: int, group: int) -> None:
        shapes = [(each.out_features, each.in_features) for each in plain.modules() if isinstance(each, nn.Linear)]
        super().__init__(shapes, lanes, group)
        # The largest goes first, while there is most room for its passing copies.
        final_norm, head = self._norm(plain.model.norm), self._packed([_parameters(plain.lm_head)])
        layers = [self._layer(*each) for each in zip(plain.model.layers, pool.keys, pool.values, strict=True)]
        self.network = Network((Layer * len(layers))(*layers), final_norm, head, pool.keys[0].shape[1])

    def _layer(self, layer: Any, keys: torch.Tensor, values: torch.Tensor) -> Layer:
        return_freed_memory()
        attention = layer.self_attn
        return Layer(
            *(
                self._packed([_parameters(layer.get_submodule(path)) for path in paths], paired=name == "gate_and_up")
                for name, paths in MATRICES.items()
            ),
            self._norm(layer.input_layernorm),
            self._norm(layer.post_attention_layernorm),
            self._norm(getattr(attention, "q_norm", None)),
            self._norm(getattr(attention, "k_norm", None)),
            self._own(keys),
            self._own(values),
        )

    def _norm(self, norm: Any) -> int | None:
        return norm and self._own(norm.weight.float().clone())


class PackedAdapter(_Packer):
    def __init__(self, adapter: Adapter, outputs: Mapping[str, int], lanes: int) -> None:
        """`outputs` has the width of each of a layer's projections."""
        found = {}
        for layer, (name, paths) in product(range(adapter.depth), MATRICES.items()):
            widths = {path: outputs[path] for path in paths}
            if joined := adapter.joined(layer, widths):
                found[layer, name] = joined[0], joined[1].split(list(widths.values()))
        super().__init__([tensor.shape for a, b in found.values() for tensor in (a, *b)], lanes)
        self.updates = (Update * len(MATRICES) * adapter.depth)()
        for (layer, name), (a, b) in found.items():
            packed = self._packed([_unbiased(a)]), self._packed(list(map(_unbiased, b)), paired=name == "gate_and_up")
            self.updates[layer][list(MATRICES).index(name)] = Update(*packed, adapter.scale)


def _parameters(linear: nn.Linear) -> Parameters:
    weight = stored_weight(linear)
    return _unbiased(weight) if linear.bias is None else (weight, linear.bias.float()[:, None])


def _unbiased(weight: torch.Tensor) -> Parameters:
    return weight.bfloat16(), torch.zeros(len(weight), 1, dtype=torch.float32)


def _in_panels(rows: torch.Tensor, halves: int, lanes: int) -> torch.Tensor:
    panels = math.ceil(len(rows) / (halves * lanes))
    return pad(rows, (0, 0, 0, panels * halves * lanes - len(rows))).view(panels, halves, lanes, -1)


def _in_8_bits(weights: torch.Tensor) -> torch.Tensor:
    """[panels, 2, lanes, inputs] -> [panels, words], as integer_panel.h reads them."""
    levels, scales = levels_and_scales(weights)
    levels = levels.to(torch.int8).unflatten(-1, (-1, 2))
    # To [panels, groups, pairs of inputs, lanes, input, output].
    words = levels.permute(0, 3, 4, 2, 5, 1).contiguous().flatten(2).view(torch.int32)
    return torch.cat([words, scales.permute(0, 3, 1, 2).contiguous().flatten(2).view(torch.int32)], 2).flatten(1)
