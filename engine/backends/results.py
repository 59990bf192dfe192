"""Reduces a pass's logits on their device, so that only what the spans wanted is copied to the host."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import torch
from numpy.typing import NDArray

from headstart.engine.batch import Batch, Result


def collect(batch: Batch, logits: torch.Tensor, hidden: torch.Tensor | None = None) -> list[Result]:
    """Gives each span its result, from the batch's wanted logits and states. It waits for the device once."""
    wants = [span.wanted for span in batch.spans]
    rows = [range(*bounds) for bounds in pairwise(accumulate((want.logit_rows for want in wants), initial=0))]
    tops = [own if want.top else range(0) for want, own in zip(wants, rows, strict=True)]
    scored = [own if want.scores else range(0) for want, own in zip(wants, rows, strict=True)]
    whole = [own if want.logits else range(0) for want, own in zip(wants, rows, strict=True)]

    def pick(ranges: Sequence[range]) -> torch.Tensor:
        picked = [row for own in ranges for row in own]
        if len(picked) in (0, len(logits)):
            return logits[: len(picked)].float()
        return logits[_index(picked, logits.device)].float()

    top = pick(tops).topk(max(want.top for want in wants))
    tokens = [want.scores for want, own in zip(wants, scored, strict=True) for _ in own]
    places = [row * logits.shape[1] + token for row, own in enumerate(tokens) for token in own]
    chosen = pick(scored).log_softmax(-1).take(_index(places, logits.device))
    states = logits[:0, :0] if hidden is None else hidden
    top_tokens, top_logits, scores, whole_rows, hidden_rows = to_host(
        top.indices, top.values, chosen, pick(whole), states.float()
    )
    parts = zip(
        wants,
        _split(top_tokens, list(map(len, tops))),
        _split(top_logits, list(map(len, tops))),
        _split(scores, [want.rows * len(want.scores) for want in wants]),
        _split(whole_rows, list(map(len, whole))),
        _split(hidden_rows, [want.hidden_rows for want in wants]),
        strict=True,
    )
    return [
        Result(tokens[:, : want.top], values[:, : want.top], flat.reshape(want.rows, len(want.scores)), *rest)
        for want, tokens, values, flat, *rest in parts
    ]


def _index(places: list[int], device: torch.device) -> torch.Tensor:
    # Indexing by a list would wait for the device.
    return torch.tensor(places, dtype=torch.int64).to(device, non_blocking=True)


def to_host(*tensors: torch.Tensor) -> list[NDArray[Any]]:
    copies = [tensor.to("cpu", non_blocking=True) for tensor in tensors]
    if tensors[0].is_cuda:
        torch.cuda.current_stream().synchronize()
    return [copy.numpy() for copy in copies]


def _split(array: NDArray[Any], counts: Sequence[int]) -> list[NDArray[Any]]:
    return [array[start:end] for start, end in pairwise(accumulate(counts, initial=0))]
