"""Times the 4-bit product's tilings on this card, once for each shape, and keeps the choice in the user's cache."""

import statistics
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import pairwise

import torch
import triton

from headstart.engine.backends.cpu.compiler import cache_folder
from headstart.engine.backends.gpu.graphs import GraphCapture
from headstart.engine.backends.gpu.int4_product import Tiling, candidates, multiply
from headstart.engine.backends.int4 import Int4Linear
from headstart.schemas.base import digest

ROUNDS = 7
# A smaller matrix takes about as long as its launch, whatever its tiling.
WORTH_TIMING_BYTES = 2**20

_chosen: dict[tuple[object, ...], Tiling] = {}


def tuned_product(layer: Int4Linear, x: torch.Tensor) -> torch.Tensor:
    """The first call for a shape may time it, so that call cannot be captured in a graph."""
    shape = _card(x.device), *x.shape, layer.out_features, layer.group, str(x.dtype)
    if shape not in _chosen:
        _chosen[shape] = _choose(layer, x, shape)
    return multiply(layer, x, _chosen[shape])


def _card(device: torch.device) -> str | None:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else None


def _choose(layer: Int4Linear, x: torch.Tensor, shape: tuple[object, ...]) -> Tiling:
    tilings = candidates(len(x), layer.out_features, layer.in_features)
    if not _card(x.device) or layer.words.nbytes < WORTH_TIMING_BYTES:
        return tilings[0]
    known = {repr(tiling): tiling for tiling in tilings}
    file = cache_folder() / "tilings" / digest(list(shape), triton.__version__, list(known))
    with suppress(OSError, ValueError, KeyError):
        return known[file.read_text()]
    times = _milliseconds(layer, x, tilings)
    fastest = min(times, key=times.__getitem__, default=tilings[0])
    with suppress(OSError):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(repr(fastest))
    return fastest


def _milliseconds(layer: Int4Linear, like: torch.Tensor, tilings: Sequence[Tiling]) -> dict[Tiling, float]:
    """Leaves out those that do not fit the card. The others take turns, so that a slow moment harms them all alike."""
    # Padding's rows are alike or zero, and a card multiplies those faster.
    x = torch.randn_like(like)
    capture = GraphCapture()
    replays = {}
    filler = like.new_zeros(torch.cuda.get_device_properties(like.device).L2_cache_size)

    def step(tiling: Tiling) -> torch.Tensor:
        # In a pass, the next kernel reads every split, and no weight is still in the cache.
        multiply(layer, x, tiling).sum(0)
        return filler.sum()

    for tiling in tilings:
        with suppress(triton.OutOfResources):
            replays[tiling] = capture(partial(step, tiling))
    marks = []
    for replay in [*replays.values()] * (1 + ROUNDS):
        replay()
        marks.append(torch.cuda.current_stream().record_event(torch.cuda.Event(enable_timing=True)))
    torch.cuda.synchronize()
    times = [start.elapsed_time(end) for start, end in pairwise(marks[len(replays) - 1 :])]
    return {tiling: statistics.median(times[turn :: len(replays)]) for turn, tiling in enumerate(replays)}
