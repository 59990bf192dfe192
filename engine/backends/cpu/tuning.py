"""Times the compiled decoder's tilings on this CPU and this model, once, and keeps the choice in the user's cache."""

import time
from contextlib import suppress
from dataclasses import replace

import numpy as np
import torch

from headstart.engine.backends.cpu import compiler
from headstart.engine.backends.cpu.decoder import CompiledDecoder
from headstart.engine.backends.cpu.tiling import Tiling
from headstart.engine.batch import Batch, Wanted, plain_span
from headstart.schemas.base import digest

# A refresh with eight standing questions, through enough layers that their weights leave a core's own cache.
TOKENS, CONTEXT, WEIGHTS = 240, 1000, 2**23
ROUNDS = 5
# Less than this is noise, and the likelier value stays.
WORTH_A_CHANGE = 0.97


def tune(decoder: CompiledDecoder, pool_cells: int) -> None:
    """Sets the decoder's tiling. It may overwrite cells."""
    machine = digest(decoder.library._name.rpartition("/")[2], cpu_name(), torch.get_num_threads())
    file = compiler.cache_folder() / "tilings" / machine
    known = {repr(tiling): tiling for tiling in Tiling.every(decoder.choices)}
    with suppress(OSError, ValueError, KeyError):
        decoder.tiling = known[file.read_text()]
        return
    decoder.tiling = _fastest(decoder, pool_cells)
    with suppress(OSError):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(repr(decoder.tiling))


def cpu_name() -> str:
    return str(torch.cpu.get_capabilities().get("cpu_name", "")).strip()


def _fastest(decoder: CompiledDecoder, pool_cells: int) -> Tiling:
    """Settles one field at a time. Its values take turns, so that a slow moment harms them all alike."""
    cells = np.arange(min(CONTEXT, pool_cells))
    batch, best = Batch([[plain_span((0,) * min(TOKENS, len(cells)), cells, Wanted())]]), decoder.tiling
    for field, values in decoder.choices.items():
        times: dict[Tiling, list[float]] = {replace(best, **{field: value}): [] for value in values}
        for decoder.tiling in [*times] * ROUNDS:
            times[decoder.tiling].append(_seconds(decoder, batch))
        fastest = min(times, key=lambda tiling: min(times[tiling]))
        best = fastest if min(times[fastest]) < WORTH_A_CHANGE * min(times[best]) else best
    return best


def _seconds(decoder: CompiledDecoder, batch: Batch) -> float:
    started = time.perf_counter()
    decoder(batch, layers=max(1, WEIGHTS // decoder.weights_a_layer))
    return time.perf_counter() - started
