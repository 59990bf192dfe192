"""Passes of large models on random weights, which cost what real ones do. It needs no download, Kafka or Redis."""

import importlib
import importlib.util
import statistics
import time
import timeit
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import torch
import transformers
from torch import nn

from headstart.bench import Tables
from headstart.bench.speed.peaks import Peaks
from headstart.engine.adapter import Adapter, layer_of
from headstart.engine.backends.general import GeneralDecoder
from headstart.engine.backends.int4 import Int4Linear, quantize
from headstart.engine.batch import Groups, Span, Wanted, plain_span
from headstart.engine.branch_set import TOP_LOGITS
from headstart.engine.cache.memory import free_dropped_models
from headstart.engine.model.assembly import assemble
from headstart.engine.model.loader import best_dtype, board_id, quantization
from headstart.engine.runner import Runner
from headstart.engine.teaching import recipes
from headstart.infra.process.gpu import energy_meter

LLAMA_3 = {"vocab_size": 128_256, "num_key_value_heads": 8, "max_position_embeddings": 131_072}
# The paper's entry is 18 tokens.
ENTRY, BAR_AND_SUMMARY, STANDING, CUE, PREFILL = 18, 20, 8, 3, 256
DECODE, FALL_THROUGH = "decode", "fall-through"
POOL_MB_A_TOKEN = 0.4
# NVML's counter moves about ten times a second.
ENERGY_SECONDS = 1.5


@dataclass(frozen=True)
class Shape:
    sizes: Mapping[str, int]
    quantize: Literal["int4", "nf4"] | None
    paper_ms: Mapping[str, float]


def _llama_3(hidden: int, inner: int, layers: int, heads: int) -> dict[str, int]:
    sizes = {"hidden_size": hidden, "intermediate_size": inner, "num_hidden_layers": layers}
    return LLAMA_3 | sizes | {"num_attention_heads": heads}


SHAPES = {
    "8B": Shape(_llama_3(4096, 14336, 32, 32), None, {}),
    "70B": Shape(_llama_3(8192, 28672, 80, 64), "int4", {DECODE: 39.12, FALL_THROUGH: 53.0}),
}


@torch.no_grad()
def random_network(shape: Shape, device: torch.device, dtype: torch.dtype) -> Any:
    """Each weight is made on the device and quantized at once, so a 70B model never exists in 16 bits."""
    config = transformers.AutoConfig.for_model("llama", **shape.sizes)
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
            network.set_submodule(name, _in_int4(weight) if shape.quantize == "int4" else _in_nf4(weight))
        else:
            module.weight = nn.Parameter(weight, requires_grad=False)
    network.model.rotary_emb = type(network.model.rotary_emb)(config).to(device)
    return network.eval()


def random_adapter(runner: Runner, recipe: recipes.Recipe, choices: int, seed: int) -> Adapter:
    """An adapter of the recipe's shape, which costs what a trained one does."""
    draws = torch.Generator().manual_seed(seed)

    def drawn(outputs: int, inputs: int) -> torch.Tensor:
        return torch.randn(outputs, inputs, generator=draws).div(inputs**0.5).to(runner.pool.device)

    updates = {
        path: (drawn(recipe.rank, inputs), drawn(outputs, recipe.rank))
        for path, (outputs, inputs) in runner.projections.items()
        if layer_of(path) in recipe.layers(len(runner.pool.keys)) and path.endswith(recipe.projections)
    }
    head = drawn(choices, runner.hidden_size * (2 if recipe.mean else 1)).numpy(force=True)
    return Adapter(updates, 1, head, np.zeros(choices, np.float32))


def _in_int4(weight: torch.Tensor) -> Int4Linear:
    return Int4Linear.packed(quantize(weight, weight.dtype), None, weight.dtype)


def _in_nf4(weight: torch.Tensor) -> Any:
    quantization("nf4", weight.dtype)  # refuses clearly if bitsandbytes is missing
    layers = importlib.import_module("bitsandbytes.nn")
    options = {"quant_type": "nf4", "compress_statistics": False}
    layer = layers.Linear4bit(*reversed(weight.shape), bias=False, compute_dtype=weight.dtype, device="meta", **options)
    layer.weight = layers.Params4bit(weight, requires_grad=False, module=layer, **options).to(weight.device)
    return layer


def measure(
    shapes: Mapping[str, Shape], device: torch.device, context: int, rounds: int, on_row: Callable[[], object]
) -> Tables:
    """A 4-bit shape is loaded a second time for bitsandbytes, since no card holds both."""
    tables, peaks, choices = {}, Peaks.of(device, best_dtype(device)), []
    for name, shape in shapes.items():
        rows, choice = _ours(shape, device, context, rounds, peaks, on_row)
        free_dropped_models()
        if shape.quantize and importlib.util.find_spec("bitsandbytes"):
            for row, taken in zip(rows, _bitsandbytes_ms(shape, device, context, rounds), strict=True):
                row["bitsandbytes ms"] = taken
            free_dropped_models()
        title = f"{name}, {shape.quantize or str(best_dtype(device)).removeprefix('torch.')}, {context} tokens"
        tables[title] = rows
        choices.append({"shape": name, **choice})
    card = {"TB/s read": peaks.bytes_a_second / 1e12, "TFLOP/s": peaks.operations_a_second / 1e12}
    return tables | {"What start-up found": choices, "The card, as measured for the limits": [card]}


def works(context: int) -> dict[str, Groups]:
    def span(start: int, count: int, first_cell: int, wanted: Wanted, adapter: str | None = None) -> Span:
        return plain_span(tuple(range(count)), np.r_[:start, first_cell : first_cell + count], wanted, adapter)

    end, top = context + BAR_AND_SUMMARY, Wanted(1, TOP_LOGITS)
    records = span(context, BAR_AND_SUMMARY, context, Wanted())
    header, *standing = (span(end, ENTRY, end + ENTRY * number, top) for number in range(1 + STANDING))
    taught = [span(end, CUE, end + ENTRY + CUE * each, Wanted(1, hidden=1), str(each)) for each in range(STANDING)]
    return {
        DECODE: [[span(context, 1, context, top)]],
        FALL_THROUGH: [[span(context, ENTRY, context, top)]],
        "pre-position": [[records, header]],
        f"the same with {STANDING} standing queries": [[records, header, *standing]],
        f"or with {STANDING} taught ones": [[records, header, *taught]],
        f"prefill of {PREFILL}": [[span(context, PREFILL, context, top)]],
    }


def _loaded(shape: Shape, device: torch.device, context: int) -> tuple[Any, Runner]:
    """Gives the network, and the runner that a server would have, with the context in its pool and lessons loaded."""
    network, on_gpu = random_network(shape, device, best_dtype(device)), device.type == "cuda"
    pool_mb = POOL_MB_A_TOKEN * (context + 4 * PREFILL) if on_gpu else 16
    runner, _ = assemble(network, tuple(range(100)), "graphs" if on_gpu else "general", pool_mb, float32=False)
    for start in range(0, context, PREFILL):
        runner.run([[plain_span(tuple(range(PREFILL)), np.arange(start + PREFILL), Wanted())]])
    lessons = {str(each): random_adapter(runner, recipes.WINDOW, 2, each) for each in range(STANDING)}
    # The runner's own mapping would not keep them alive.
    return network, replace(runner, adapters=lessons)


def _ours(
    shape: Shape, device: torch.device, context: int, rounds: int, peaks: Peaks, on_row: Callable[[], object]
) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    network, runner = _loaded(shape, device, context)
    general, rows = replace(runner, decoder=GeneralDecoder(network, runner.pool)), []
    for work, groups in works(context).items():
        row = {"work": work, "ms": _median_ms(runner, groups, rounds), "paper ms": shape.paper_ms.get(work)}
        row |= peaks.limits_ms(network, runner.pool, groups) | {"board J": _joules(runner, groups)}
        rows.append(row | {"general path ms": _median_ms(general, groups, min(rounds, 3))})
        on_row()
    return rows, {"gap noise": runner.gap_noise, "decoder": runner.choice}


def _bitsandbytes_ms(shape: Shape, device: torch.device, context: int, rounds: int) -> list[float]:
    """Times what `--quantize nf4` gives: our graphs and layers, around bitsandbytes' products."""
    runner = _loaded(replace(shape, quantize="nf4"), device, context)[1]
    return [_median_ms(runner, groups, rounds) for groups in works(context).values()]


def _median_ms(runner: Runner, groups: Groups, rounds: int) -> float:
    """Times from the spans to their results on the host."""
    runner.run(groups)
    return statistics.median(timeit.repeat(lambda: runner.run(groups), number=1, repeat=rounds)) * 1000


def _joules(runner: Runner, groups: Groups) -> float | str:
    if not (joules := energy_meter(board_id())):
        return "not measured"
    before, deadline, passes = joules(), time.perf_counter() + ENERGY_SECONDS, 0
    while time.perf_counter() < deadline:
        runner.run(groups)
        passes += 1
    return (joules() - before) / passes
