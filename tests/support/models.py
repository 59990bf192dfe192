"""Tiny random models, and plain transformers as the reference for their logits."""

import functools
import json
from pathlib import Path

import torch
import transformers

from headstart.bench.robustness.tiny_model import byte_level_bpe, let_the_gate_fire
from headstart.engine.engine import Engine
from headstart.engine.jobs import Job, Pin, Priority
from headstart.engine.model.loader import load_model
from headstart.infra.settings import ModelSettings
from headstart.schemas.profile import Profile
from headstart.sessions.prompt.branches import Branch

REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHAT_ML = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
CORPUS = f"""{Profile().system} Prices, oldest first: Overall change: Which way did the price go? system user assistant
Overall, the price went up down flat. Answer with one of: yes, no, high low rising falling bullish bearish"""
SIZES = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "max_position_embeddings": 1024,
    # Large enough for every token of the context to move the logits by far more than the tolerance.
    "initializer_range": 0.3,
    "tie_word_embeddings": False,
    "bos_token_id": 0,
    "eos_token_id": 1,
    "pad_token_id": 1,
}
CELL_BYTES = 2 * 2 * 2 * 8 * 4


def pool_mb(cells):
    """In float32."""
    return cells * CELL_BYTES / 2**20


def tiny_tokenizer(chat_template=CHAT_ML):
    backend = byte_level_bpe(CORPUS)
    backend.add_tokens(["<tool_call>"])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, eos_token="<|im_end|>", chat_template=chat_template
    )


def save_tiny_model(folder, architecture="llama", seed=0, dtype=torch.bfloat16, jitter=False, **settings):
    tokenizer = tiny_tokenizer()
    config = transformers.AutoConfig.for_model(architecture, vocab_size=len(tokenizer), **SIZES | settings)
    torch.manual_seed(seed)
    network = transformers.AutoModelForCausalLM.from_config(config)
    let_the_gate_fire(network, tokenizer)
    with torch.no_grad():
        # Biases start at 0 and norms at 1, where leaving one out would go unnoticed.
        for weight in network.parameters() if jitter else ():
            weight += (weight.dim() == 1) * 0.2 * torch.randn_like(weight)
    network.to(dtype).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def swap_two_tokens(folder):
    """They are two that no prompt of the tests has, so only the fingerprint can tell."""
    tokenizer = json.loads((path := Path(folder, "tokenizer.json")).read_text())
    vocabulary = tokenizer["model"]["vocab"]
    vocabulary["~"], vocabulary["^"] = vocabulary["^"], vocabulary["~"]
    path.write_text(json.dumps(tokenizer))


@functools.cache
def reference(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")


@torch.inference_mode()
def fresh_logits(folder, ids):
    return reference(folder)(torch.tensor([list(ids)]), use_cache=False).logits[0]


def assert_equals_fresh(folder, ids, top_logits, tolerance=1e-3):
    expected = fresh_logits(folder, ids)[-1]
    tokens, logits = zip(*top_logits, strict=True)
    torch.testing.assert_close(torch.tensor(logits), expected[list(tokens)], atol=tolerance, rtol=0)
    torch.testing.assert_close(torch.tensor(logits), expected.topk(len(logits)).values, atol=tolerance, rtol=0)


def load(folder, precision="float32", **settings):
    """In float32, a fault that moves a logit only a little still shows."""
    return load_model(ModelSettings(str(folder), pool_mb=1, precision=precision, **settings))


def readings(model):
    """Grows a trunk well past the parity check's length, over many small passes."""
    with Engine(model, pass_tokens=16) as engine:
        for length in (30, 70, 55):
            trunk, branches = tuple(range(10, 10 + length)), [Branch((5, 6, 7)), Branch((8, 9))]
            job = engine.submit(Job(trunk, branches, Priority.QUERY, Pin("session", 0)))
            for branch, reading in zip(branches, job.readings, strict=True):
                yield trunk + branch.tokens, reading.result(60)
