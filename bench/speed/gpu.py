"""Passes of large models on random weights, which cost what real ones do. It needs no download, Kafka or Redis."""

import importlib
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import torch
import transformers
from torch import nn

from headstart.bench.rig import Tables
from headstart.engine.backends.general import GeneralDecoder
from headstart.engine.batch import Groups, Span, Wanted, plain_span
from headstart.engine.cache.memory import free_dropped_models
from headstart.engine.model.assembly import assemble
from headstart.engine.model.loader import best_dtype, quantization
from headstart.engine.reader import TOP_LOGITS
from headstart.engine.runner import Runner
from headstart.infra.gpu import energy_meter

LLAMA_3 = {"vocab_size": 128_256, "num_key_value_heads": 8, "max_position_embeddings": 131_072}
# The paper's entry is 18 tokens.
ENTRY, BAR_AND_SUMMARY, STANDING, PREFILL = 18, 20, 8, 256
DECODE, FALL_THROUGH = "decode", "fall-through"


@dataclass(frozen=True)
class Shape:
    sizes: Mapping[str, int]
    quantize: Literal["nf4"] | None
    paper_ms: Mapping[str, float]


def _llama_3(hidden: int, inner: int, layers: int, heads: int) -> dict[str, int]:
    sizes = {"hidden_size": hidden, "intermediate_size": inner, "num_hidden_layers": layers}
    return LLAMA_3 | sizes | {"num_attention_heads": heads}


SHAPES = {
    "8B": Shape(_llama_3(4096, 14336, 32, 32), None, {}),
    "70B": Shape(_llama_3(8192, 28672, 80, 64), "nf4", {DECODE: 39.12, FALL_THROUGH: 53.0}),
}


@torch.no_grad()
def random_network(shape: Shape, device: torch.device) -> Any:
    """Each weight is made on the device and quantized at once, so a 70B model never exists in 16 bits."""
    dtype, config = best_dtype(device), transformers.AutoConfig.for_model("llama", **shape.sizes)
    with torch.device("meta"):
        network: Any = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype, attn_implementation="eager")
    for name, module in list(network.named_modules()):
        if (empty := getattr(module, "weight", None)) is None:
            continue
        weight = torch.ones(empty.shape, dtype=dtype, device=device)
        if weight.dim() == 2:
            # Small, as trained layers are beside their input. Larger ones would blow rounding errors up.
            weight.normal_(std=1 if isinstance(module, nn.Embedding) else 0.2 * weight.shape[1] ** -0.5)
        if shape.quantize and isinstance(module, nn.Linear) and module is not network.lm_head:
            network.set_submodule(name, _in_four_bits(weight))
        else:
            module.weight = nn.Parameter(weight, requires_grad=False)
    network.model.rotary_emb = type(network.model.rotary_emb)(config).to(device)
    return network.eval()


def _in_four_bits(weight: torch.Tensor) -> Any:
    quantization("nf4", weight.dtype)  # refuses clearly if bitsandbytes is missing
    layers = importlib.import_module("bitsandbytes.nn")
    options = {"quant_type": "nf4", "compress_statistics": False}
    layer = layers.Linear4bit(*reversed(weight.shape), bias=False, compute_dtype=weight.dtype, device="meta", **options)
    layer.weight = layers.Params4bit(weight, requires_grad=False, module=layer, **options).to(weight.device)
    return layer


def measure(
    shapes: Mapping[str, Shape], device: torch.device, context: int, rounds: int, on_row: Callable[[], object]
) -> Tables:
    tables = {}
    for name, shape in shapes.items():
        title = f"{name}, {shape.quantize or str(best_dtype(device)).removeprefix('torch.')}, {context} tokens"
        tables[title] = _measure(shape, device, context, rounds, on_row)
        free_dropped_models()
    return tables


def works(context: int) -> dict[str, Groups]:
    def span(start: int, count: int, first_cell: int, logits: int = 1) -> Span:
        cells = np.r_[:start, first_cell : first_cell + count]
        return plain_span(tuple(range(count)), cells, Wanted(logits, TOP_LOGITS))

    end = context + BAR_AND_SUMMARY
    records = span(context, BAR_AND_SUMMARY, context, logits=0)
    branches = [span(end, ENTRY, end + ENTRY * number) for number in range(1 + STANDING)]
    return {
        DECODE: [[span(context, 1, context)]],
        FALL_THROUGH: [[span(context, ENTRY, context)]],
        "pre-position": [[records, branches[0]]],
        f"the same with {STANDING} standing queries": [[records, *branches]],
        f"prefill of {PREFILL}": [[span(context, PREFILL, context)]],
    }


def _measure(
    shape: Shape, device: torch.device, context: int, rounds: int, on_row: Callable[[], object]
) -> list[dict[str, Any]]:
    network, on_gpu = random_network(shape, device), device.type == "cuda"
    backend: Literal["graphs", "general"] = "graphs" if on_gpu else "general"
    runner, _ = assemble(network, tuple(range(100)), backend, None if on_gpu else 16, float32=False)
    runners = {"general path": replace(runner, decoder=GeneralDecoder(network, runner.pool))}
    if not isinstance(runner.decoder, GeneralDecoder):
        runners["graphs"] = runner
    for start in range(0, context, PREFILL):
        runner.run([[plain_span(tuple(range(PREFILL)), np.arange(start + PREFILL), Wanted())]])
    rows = []
    for work, groups in works(context).items():
        row: dict[str, Any] = {"work": work, **_median_ms(runners, groups, rounds)}
        rows.append(row | {"paper ms": shape.paper_ms.get(work), "board J": _joules(runner, groups, rounds)})
        on_row()
    return rows


def _median_ms(runners: Mapping[str, Runner], groups: Groups, rounds: int) -> dict[str, float]:
    times: dict[str, list[float]] = {name: [] for name in runners}
    for _ in range(1 + rounds):
        for name, runner in runners.items():
            started = time.perf_counter()
            runner.run(groups)
            times[name].append((time.perf_counter() - started) * 1000)
    return {f"{name} ms": statistics.median(each[1:]) for name, each in times.items()}


def _joules(runner: Runner, groups: Sequence[Sequence[Span]], rounds: int) -> float | str:
    if not (joules := energy_meter()):
        return "not measured"
    before = joules()
    for _ in range(rounds):
        runner.run(groups)
    return (joules() - before) / rounds
