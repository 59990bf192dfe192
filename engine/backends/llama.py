"""The layer that our own decoders compute: Llama's, which Mistral and Qwen share."""

from typing import Any

ARCHITECTURES = "llama", "mistral", "qwen2", "qwen3"
MATRICES = {
    "attention_in": ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
    "attention_out": ("self_attn.o_proj",),
    "gate_and_up": ("mlp.gate_proj", "mlp.up_proj"),
    "down": ("mlp.down_proj",),
}
"""Projections that read the same input are joined into one matrix."""


def has_llama_layers(config: Any) -> bool:
    return (
        config.model_type in ARCHITECTURES
        and config.hidden_act == "silu"
        and not getattr(config, "sliding_window", None)
    )


def head_size(config: Any) -> int:
    return int(getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads)
