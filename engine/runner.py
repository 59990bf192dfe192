"""Runs one packed pass of the model over the KV pool."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from headstart.engine.attention import PackedStep, Span, Step, Survey
from headstart.engine.pool import KVPool
from headstart.sessions.cells import Cells


class Runner:
    def __init__(self, network: Any, pool: KVPool) -> None:
        self.network = network
        self.pool = pool

    def run(self, groups: Sequence[Sequence[Span]]) -> list[torch.Tensor]:
        """Each span's wanted logits, [span.logits, vocabulary], in float32 on the CPU."""
        spans = [span for group in groups for span in group]
        ends = np.cumsum([len(span.tokens) for span in spans])
        rows = [row for span, end in zip(spans, ends, strict=True) for row in range(end - span.logits, end)]
        logits = _forward(
            self.network,
            PackedStep(self.pool, groups, self.network.device),
            [token for span in spans for token in span.tokens],
            np.concatenate([span.positions for span in spans]),
            # Packed products refuse an empty input, so a pass that wants no logits computes one row.
            rows or [0],
        )
        return list(logits[: len(rows)].split([span.logits for span in spans]))


def survey(network: Any) -> Survey:
    step = Survey()
    _forward(network, step, [0, 0], np.arange(2), [1])
    return step


@torch.inference_mode()
def _forward(network: Any, step: Step, tokens: list[int], positions: Cells, rows: list[int]) -> torch.Tensor:
    output = network(
        input_ids=torch.tensor([tokens], device=network.device),
        position_ids=torch.from_numpy(positions)[None].to(network.device),
        logits_to_keep=torch.tensor(rows, device=network.device),
        use_cache=False,
        headstart_step=step,
    )
    logits: torch.Tensor = output.logits[0]
    return logits.float().cpu()
