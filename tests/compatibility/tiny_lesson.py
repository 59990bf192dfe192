"""A lesson's weights for the tiny model, made from a seed so that no release's folder holds any.

It calls a headline good if it has plus signs, and bad if it has minus signs. A stored lesson has its files' hashes, so
never change these.
"""

import numpy as np

from tests.compatibility.tiny_model import AFTER_WENT, LAYER, SIGN, noise, safetensors

RANK = 16
PROJECTIONS = "self_attn.q_proj", "self_attn.v_proj", "self_attn.o_proj", "mlp.down_proj"


def _adapter():
    weights = {}
    for projection in PROJECTIONS:
        name, (outputs, inputs) = f"base_model.model.model.layers.0.{projection}", LAYER[projection]
        weights[f"{name}.lora_A.weight"] = noise(f"{name} A", (RANK, inputs))
        weights[f"{name}.lora_B.weight"] = b = noise(f"{name} B", (outputs, RANK)) / 16
        # The channels that were set by hand stay as they are.
        b[[AFTER_WENT, SIGN]] = 0
    return safetensors(weights)


def _head():
    weight = noise("head", (2, 64)) / 4
    weight[:, SIGN] = 2, -2
    return safetensors({"weight": weight, "bias": np.zeros(2, "<f4")}, "F32")


WEIGHTS = {"adapter_model.safetensors": _adapter(), "head.safetensors": _head()}
