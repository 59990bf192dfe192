"""llama.cpp's real server on loopback, with a Hugging Face Llama model that is written as GGUF."""

import os
import shutil
from contextlib import ExitStack

import gguf
import pytest
import transformers
from safetensors.torch import load_file

from headstart.local.processes import answering, free_port

PROGRAM = "llama-server"


def need_llama_cpp():
    """.ci/run installs it where it can, and then sets this variable, so that a skip cannot pass for a test."""
    if not shutil.which(PROGRAM):
        (pytest.fail if os.environ.get("HAS_LLAMA_CPP") else pytest.skip)(f"{PROGRAM} is not installed")


def write_gguf(folder, path):
    config = transformers.AutoConfig.from_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    writer = gguf.GGUFWriter(path, "llama")
    for add, value in {
        writer.add_block_count: config.num_hidden_layers,
        writer.add_context_length: config.max_position_embeddings,
        writer.add_embedding_length: config.hidden_size,
        writer.add_feed_forward_length: config.intermediate_size,
        writer.add_head_count: config.num_attention_heads,
        writer.add_head_count_kv: config.num_key_value_heads,
        writer.add_rope_freq_base: config.rope_parameters["rope_theta"],
        writer.add_layer_norm_rms_eps: config.rms_norm_eps,
        writer.add_tokenizer_model: "gpt2",
        writer.add_tokenizer_pre: "gpt-2",
        writer.add_token_list: (tokens := tokenizer.convert_ids_to_tokens(range(len(tokenizer)))),
        writer.add_token_types: [
            gguf.TokenType.CONTROL if each in tokenizer.get_added_vocab() else gguf.TokenType.NORMAL for each in tokens
        ],
        # It is only ever sent ids.
        writer.add_token_merges: ["u p"],
        writer.add_bos_token_id: config.bos_token_id,
        writer.add_eos_token_id: config.eos_token_id,
    }.items():
        add(value)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in load_file(f"{folder}/model.safetensors").items():
        if "q_proj" in name or "k_proj" in name:
            # llama.cpp rotates neighbouring dimensions together, and transformers the two halves of a head.
            weight = weight.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), weight.float().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


class LlamaServer(ExitStack):
    """It keeps its port through restarts."""

    def __init__(self):
        super().__init__()
        self._port = free_port()
        self.url = f"http://127.0.0.1:{self._port}"

    def start(self, weights, *flags):
        arguments = [PROGRAM, "-m", weights, "--host", "127.0.0.1", "--port", self._port, "-t", 1, *flags]
        self.process, _ = self.enter_context(answering(arguments, f"{self.url}/health"))
        return self

    def kill(self):
        self.process.kill()
        self.close()
