"""A random model so small that the time measured is the service's own."""

from typing import Any

import tokenizers
import torch
import transformers

from headstart.schemas.profile import Profile

CHAT_TEMPLATE = (
    "{% if tools %}<|im_start|>system\n{{ tools | tojson }}<|im_end|>\n{% endif %}"
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
# Enough for the longest window that a profile may have.
CONTEXT = 2**17
POOL_MB = 256


def save_tiny_model(folder: str) -> str:
    profile = Profile()
    backend = byte_level_bpe(f"{profile.system} {profile.trend_question} {profile.lead_in} up down")
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, eos_token="<|im_end|>", chat_template=CHAT_TEMPLATE
    )
    config = transformers.AutoConfig.for_model(
        "llama",
        vocab_size=len(tokenizer),
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=1,
        num_attention_heads=2,
        num_key_value_heads=1,
        max_position_embeddings=CONTEXT,
        bos_token_id=0,
        eos_token_id=1,
    )
    torch.manual_seed(0)
    network = transformers.AutoModelForCausalLM.from_config(config)
    let_the_gate_fire(network, tokenizer)
    transformers.logging.disable_progress_bar()
    network.to(torch.bfloat16).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


@torch.no_grad()
def let_the_gate_fire(network: Any, tokenizer: Any) -> None:
    """Makes the network say " up" or " down" after "went". Which of them is random."""
    went, up, down = tokenizer.encode(" went up down")
    network.get_input_embeddings().weight[went, 0] = 30
    network.get_output_embeddings().weight[[up, down], 0] = 3


def byte_level_bpe(corpus: str) -> tokenizers.Tokenizer:
    backend = tokenizers.Tokenizer(tokenizers.models.BPE())
    backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(
        special_tokens=["<|im_start|>", "<|im_end|>"],
        initial_alphabet=tokenizers.pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    backend.train_from_iterator([corpus], trainer)
    return backend
