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
from headstart.engine.backends.cpu.rounding import SLICE_WEIGHTS, Format, cache_steps, in_groups, levels_and_steps
from headstart.engine.backends.llama import MATRICES
from headstart.engine.cache.memory import return_freed_memory, zeros_on_cpu

VECTORS = "attention_norm", "feed_forward_norm", "query_norm", "key_norm", "steps"


class Matrix(Structure):
    _fields_ = (
        ("weights", c_void_p),
        ("bias", c_void_p),
        *((name, c_int64) for name in ("panels", "inputs", "length")),
    )


class Layer(Structure):
    _fields_ = (*((name, Matrix) for name in MATRICES), *((name, c_void_p) for name in VECTORS))


class Network(Structure):
    _fields_ = (("layers", ctypes.POINTER(Layer)), ("final_norm", c_void_p), ("head", Matrix))


class Update(Structure):
    _fields_ = (("a", Matrix), ("b", Matrix), ("scale", c_float))


Parameters = tuple[torch.Tensor, torch.Tensor]
"""A projection's weights in bfloat16, [outputs, inputs], and its bias, [outputs, 1]."""


class _Packer:
    """Owns every tensor that its matrices point to."""

    def __init__(self, shapes: Iterable[Sequence[int]], lanes: int, form: Format, group: int) -> None:
        self._lanes = lanes
        self._form = form
        self._group = group
        self._owned: list[torch.Tensor] = []
        # One block, so that it lies on huge pages. A panel may be partly padding.
        words = sum((outputs // 2 + 2 * lanes) * self._length(inputs) for outputs, inputs in shapes)
        self._unused = zeros_on_cpu((words,), torch.int32)

    def _length(self, inputs: int) -> int:
        """Counts the vectors of a panel."""
        vectors = {Format.BFLOAT16: self._group, Format.INT16: self._group + 2, Format.INT8: self._group // 2 + 2}
        return math.ceil(inputs / self._group) * vectors[self._form]

    def _packed(self, parts: Sequence[Parameters], *, paired: bool = False) -> Matrix:
        """Joins projections, with their outputs one after the other.

        If `paired`, each word holds a gate weight and its up weight instead, so that their product is never stored.
        """
        weights, bias = (  # lists that, side by side, are [panels, 2, lanes, inputs] and [panels, 2, lanes, 1]
            [_in_panels(half, 1, self._lanes) for half in alike]
            if paired
            else [_in_panels(torch.cat(alike) if alike[1:] else alike[0], 2, self._lanes)]
            for alike in zip(*parts, strict=True)
        )
        panels, _, _, inputs = weights[0].shape
        length = self._length(inputs)
        packed, self._unused = self._unused.tensor_split([panels * length * self._lanes])
        count = max(1, SLICE_WEIGHTS // (2 * self._lanes * inputs))
        for target, *halves in zip(*(each.split(count) for each in (packed.view(panels, -1), *weights)), strict=True):
            target.copy_(self._words(torch.cat(halves, 1)))
        return Matrix(self._own(packed), self._own(torch.cat(bias, 1)), panels, inputs, length)

    def _words(self, weights: torch.Tensor) -> torch.Tensor:
        """[panels, 2, lanes, inputs] -> [panels, words], as products.h reads them."""
        if self._form is Format.BFLOAT16:
            return _as_words(in_groups(weights, self._group).permute(0, 3, 4, 2, 1)).flatten(1)
        levels, steps = levels_and_steps(weights, self._form, self._group)
        if self._form is Format.INT8:  # to [panels, groups, pairs of inputs, lanes, input, output]
            words = levels.to(torch.int8).unflatten(-1, (-1, 2)).permute(0, 3, 4, 2, 5, 1)
        else:  # to [panels, groups, pairs of inputs, 2, lanes]
            words = levels.to(torch.int16).view(torch.int32).permute(0, 3, 4, 1, 2)
        return torch.cat([_as_words(words), _as_words(steps.permute(0, 3, 1, 2))], 2).flatten(1)

    def _own(self, tensor: torch.Tensor) -> int:
        self._owned.append(tensor)
        return tensor.data_ptr()


class PackedWeights(_Packer):
    def __init__(self, plain: Any, lanes: int, form: Format, group: int, *, integer_cache: bool) -> None:
        shapes = [(each.out_features, each.in_features) for each in plain.modules() if isinstance(each, nn.Linear)]
        super().__init__(shapes, lanes, form, group)
        # The largest goes first, while there is most room for its passing copies.
        head = self._packed([_parameters(plain.lm_head)])
        ones = torch.ones(2, plain.config.num_key_value_heads, dtype=torch.float32)
        layers = [
            self._layer(each, cache_steps(each, plain.model.rotary_emb) if integer_cache else ones)
            for each in plain.model.layers
        ]
        self.network = Network((Layer * len(layers))(*layers), self._norm(plain.model.norm), head)

    def _layer(self, layer: Any, steps: torch.Tensor) -> Layer:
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
            self._own(steps),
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
        super().__init__([tensor.shape for a, b in found.values() for tensor in (a, *b)], lanes, Format.BFLOAT16, 1)
        self.updates = (Update * len(MATRICES) * adapter.depth)()
        for (layer, name), (a, b) in found.items():
            packed = self._packed([_unbiased(a)]), self._packed(list(map(_unbiased, b)), paired=name == "gate_and_up")
            self.updates[layer][list(MATRICES).index(name)] = Update(*packed, adapter.scale)


def _parameters(linear: nn.Linear) -> Parameters:
    weight = linear.weight
    return _unbiased(weight) if linear.bias is None else (weight, linear.bias.float()[:, None])


def _unbiased(weight: torch.Tensor) -> Parameters:
    return weight.bfloat16(), torch.zeros(len(weight), 1, dtype=torch.float32)


def _in_panels(rows: torch.Tensor, halves: int, lanes: int) -> torch.Tensor:
    panels = math.ceil(len(rows) / (halves * lanes))
    missing = panels * halves * lanes - len(rows)
    return (pad(rows, (0, 0, 0, missing)) if missing else rows).reshape(panels, halves, lanes, -1)


def _as_words(groups: torch.Tensor) -> torch.Tensor:
    """[panels, groups, ...] -> [panels, groups, words]."""
    return groups.contiguous().flatten(2).view(torch.int32)
