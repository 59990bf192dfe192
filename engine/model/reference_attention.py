"""A model's own plain attention, in float32, as the reference for the parity check.

In 16 bits, transformers' eager attention rounds each q·k. Qwen 2's biases make those so large that the softmax is then
wrong, or overflows. SDPA does not round them, but leaves out Gemma 2's cap on scores.
"""

import sys
from typing import Any

import torch
from transformers import AttentionInterface, AttentionMaskInterface

IMPLEMENTATION = "headstart_reference"


def _attention(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    **given: Any,
) -> tuple[torch.Tensor, None]:
    if attention_mask is not None:
        # A score can be larger than what float16's mask takes away.
        hidden = attention_mask == torch.finfo(attention_mask.dtype).min
        attention_mask = attention_mask.float().masked_fill(hidden, torch.finfo(torch.float32).min)
    eager = sys.modules[type(module).__module__].eager_attention_forward
    output, _ = eager(module, query.float(), key.float(), value.float(), attention_mask, **given)
    return output.to(value.dtype), None


AttentionInterface.register(IMPLEMENTATION, _attention)
AttentionMaskInterface.register(IMPLEMENTATION, AttentionMaskInterface()["eager"])
