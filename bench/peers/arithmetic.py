"""The least time that the arithmetic needs for a pass on this CPU."""

import ctypes
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
import transformers

from headstart.engine.backends.cpu.compiler import NotCompiled, load_library
from headstart.engine.backends.llama import has_llama_layers, head_size
from headstart.engine.model.loader import best_device, name_or_default

STEPS, ROUNDS = 2**21, 5


def limit_for(model: str | None, precision: str) -> "ArithmeticLimit | None":
    """There is none on a GPU, without a compiler, or for layers whose arithmetic we cannot count."""
    config = transformers.AutoConfig.from_pretrained(name_or_default(model))
    with suppress(NotCompiled):
        return ArithmeticLimit(config, precision) if best_device().type == "cpu" and has_llama_layers(config) else None
    return None


class ArithmeticLimit:
    """Its loop is compiled as the decoder is, so the two have one instruction set."""

    def __init__(self, config: Any, precision: str) -> None:
        self._config = config
        self._library = load_library(
            {"INTEGERS": int(precision == "int16")}, Path(__file__).with_name("multiply_adds.c")
        )
        self._library.multiply_adds.restype = ctypes.c_double
        self._library.instruction_set.restype = ctypes.c_char_p

    def machine(self) -> dict[str, Any]:
        return {
            "CPU": str(torch.cpu.get_capabilities().get("cpu_name", "")).strip(),
            "threads": torch.get_num_threads(),
            "the decoder's instructions": self._library.instruction_set().decode(),
            "torch's": torch.backends.cpu.get_cpu_capability(),
        }

    def operations_a_second(self) -> float:
        rates, count = [], torch.get_num_threads()
        with ThreadPoolExecutor(count) as threads:
            for _ in range(ROUNDS):
                started = time.perf_counter()
                done = sum(threads.map(self._library.multiply_adds, [STEPS] * count))
                rates.append(done / (time.perf_counter() - started))
        return float(max(rates))

    def operations(self, tokens: float, read: int, context: int) -> float:
        """Counts products and attention. Only the tokens that are `read` pass the whole of the last layer."""
        config = self._config
        queries, keys = config.num_attention_heads * head_size(config), config.num_key_value_heads * head_size(config)
        stored = 2 * keys * config.hidden_size
        rest = config.hidden_size * (2 * queries + 3 * config.intermediate_size) + 2 * queries * context
        layers, vocabulary = config.num_hidden_layers, config.vocab_size * config.hidden_size
        return float(2 * (tokens * (layers * stored + (layers - 1) * rest) + read * (rest + vocabulary)))
