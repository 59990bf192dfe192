"""Hundreds of symbols whose bars close in the same second, against the sweep's matrix products alone."""

import statistics
import time
from collections.abc import Callable

import torch
import transformers
from torch import nn

from headstart.bench.rig import Rig, Tables, scratch_topic
from headstart.bench.speed.ingestion import produce
from headstart.bench.workload import profile_of
from headstart.engine.backends.llama import head_size
from headstart.engine.backends.packed_linear import PackedLinear, packing_works
from headstart.engine.engine import MAX_PASS_TOKENS
from headstart.engine.model.loader import best_device, best_dtype, name_or_default
from headstart.local.capacity import random_walk
from headstart.local.stopwatch import Samples
from headstart.schemas.queries import Query
from headstart.schemas.subscriptions import Subscription

WINDOW = 32
ASK_EVERY = 30
# A bar, a summary and a header.
TOKENS_PER_LOGIT_ROW = 30


class MatrixProducts:
    """A model's linear layers and nothing else: fused, in full passes, by the fastest product that torch has."""

    @torch.no_grad()
    def __init__(self, model: str | None) -> None:
        self._device = best_device()
        config = transformers.AutoConfig.from_pretrained(name_or_default(model)).get_text_config()
        hidden, inner, heads = config.hidden_size, config.intermediate_size, config.num_attention_heads
        size = head_size(config)
        attention_in = (heads + 2 * config.num_key_value_heads) * size
        shapes = (hidden, attention_in), (heads * size, hidden), (hidden, 2 * inner), (inner, hidden)
        self._layers = [self._linear(*shape) for shape in shapes * config.num_hidden_layers]
        self._head = self._linear(hidden, config.vocab_size)

    @torch.inference_mode()
    def seconds_per_token(self) -> float:
        rows = MAX_PASS_TOKENS[self._device.type]
        work = [(linear, rows) for linear in self._layers] + [(self._head, rows // TOKENS_PER_LOGIT_ROW)]
        inputs = [torch.randn(count, width).to(self._device, best_dtype(self._device)) for (_, width), count in work]
        passes = []
        for _ in range(7):
            started = time.perf_counter()
            for ((linear, _), _), given in zip(work, inputs, strict=True):
                product = linear(given)
            product[0, 0].item()
            passes.append(time.perf_counter() - started)
        return statistics.median(passes) / rows

    def _linear(self, inputs: int, outputs: int) -> tuple[nn.Module, int]:
        linear = nn.Linear(inputs, outputs, bias=False, device=self._device, dtype=best_dtype(self._device))
        return PackedLinear(linear) if self._device.type == "cpu" and packing_works() else linear, inputs


def measure(
    rig: Rig, kafka: str, products: MatrixProducts, symbols: int, sweeps: int, on_sweep: Callable[[], object]
) -> Tables:
    topic, walks = scratch_topic(), {f"swept-{number}": random_walk(number) for number in range(symbols)}
    # These come last in the topic, so only their priority can put them first.
    asked = list(walks)[-max(1, symbols // ASK_EVERY) :]
    produce(kafka, topic, walks, WINDOW)
    rig.client.subscribe(topic, Subscription(topics=[topic], profile=profile_of(WINDOW)))
    for symbol in walks:
        rig.publications.wait_for(symbol, 1)
    samples, rows = Samples(), []
    for _ in range(sweeps):
        rig.settle()
        for symbol in asked:
            rig.stopwatch.ask(symbol, Query())
        time.sleep(0.5)  # for the gateway's note of those queries
        versions = {symbol: rig.publications.version_of(symbol) for symbol in walks}
        before = rig.metric("headstart_tokens_total", priority="refresh")
        alone_before = products.seconds_per_token()
        time.sleep(0.1)  # until its threads have stopped spinning
        started = produce(kafka, topic, walks, 1)
        waits = {symbol: rig.publications.wait_for(symbol, old + 1).at - started for symbol, old in versions.items()}
        tokens = int(rig.metric("headstart_tokens_total", priority="refresh") - before)
        for symbol, seconds in waits.items():
            for group in ("all", *(["lately asked"] if symbol in asked else [])):
                samples.record(group, seconds * 1000)
        rig.settle()
        sweep, alone = max(waits.values()), tokens * (alone_before + products.seconds_per_token()) / 2
        rows.append({"tokens": tokens, "sweep s": sweep, "products alone s": alone, "ratio": sweep / alone})
        on_sweep()
    found = [{"sessions": name, "p50 ms": of.p50_ms, "p99 ms": of.p99_ms} for name, of in samples.latencies().items()]
    return {f"Sweeps of {symbols} symbols": rows, "From Kafka to the published answer": found}
