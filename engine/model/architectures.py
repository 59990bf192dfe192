"""Picks the class of transformers that loads a checkpoint."""

from typing import Any

import transformers


def auto_class(config: Any) -> Any:
    """Some models that also see images, such as Mistral 3, have no class for text alone. They get text only."""
    for_text, with_images = transformers.MODEL_FOR_CAUSAL_LM_MAPPING, transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    if type(config) not in for_text and type(config) in with_images and not config.is_encoder_decoder:
        return transformers.AutoModelForImageTextToText
    return transformers.AutoModelForCausalLM


def quantized_by(config: Any) -> str | None:
    """Names the method of a checkpoint that is quantized already."""
    if not (stated := getattr(config, "quantization_config", None)):
        return None
    # Early checkpoints of bitsandbytes name none.
    return str(stated.get("quant_method", "bitsandbytes"))
