"""Picks a GPU's decoder: the faster one of those that are right on this model and this card."""

import logging
import os
import shutil
import sysconfig
from collections.abc import Callable
from pathlib import Path
from typing import Any

from headstart.engine.backends.general import GeneralDecoder
from headstart.engine.backends.gpu.graphs import Capture
from headstart.engine.backends.gpu.trials import Trials
from headstart.engine.backends.llama import has_llama_layers
from headstart.engine.batch import Decoder
from headstart.engine.cache.memory import free_dropped_models
from headstart.sessions.prompt.branches import Tokens

log = logging.getLogger(__name__)

BUCKETS = 1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024
FUSED = "the fused decoder"
MODULES = "transformers' modules in CUDA graphs"


def select(
    general: GeneralDecoder, sample: Tokens, max_context: int, new_capture: Callable[[], Capture]
) -> tuple[Decoder, str]:
    """Gives the decoder, and a sentence on why. One that fails, or is wrong, is passed over with a warning."""
    # No pass has more tokens than the pool has cells.
    sizes = [size for size, smaller in zip(BUCKETS, (0, *BUCKETS), strict=False) if smaller < general.pool.cells]
    trials = Trials(general, sample, sizes, max_context)
    failures = ""
    for name in (FUSED, MODULES) if has_llama_layers(general.network.config) else (MODULES,):
        try:
            decoder = build(name, general, sizes, new_capture())
            trials.check(decoder, with_adapter=name == FUSED)
            ours, plain = trials.milliseconds(decoder), trials.milliseconds(general)
        except Exception as error:
            # Triton, CUDA and bitsandbytes each fail with their own kinds of exception.
            reason = " ".join(str(error).split())[:300] or type(error).__name__
            reason += f" ({missing})" if (missing := missing_tool()) else ""
            log.warning("%s cannot be used, and passes will be slower: %s", name, reason)
            failures += f"; {name} cannot be used: {reason}"
        else:
            if ours < plain:
                return (
                    decoder,
                    f"{name}: it matches the general path, and takes {ours:.1f} ms to its {plain:.1f}{failures}",
                )
            failures += f"; it takes {plain:.1f} ms, and {name} {ours:.1f}"
        decoder = None
        free_dropped_models()
    return general, f"the general path{failures}"


def build(name: str, general: GeneralDecoder, sizes: list[int], capture: Capture) -> Any:
    # Triton comes with torch's CUDA builds for Linux, and with no others.
    from headstart.engine.backends.gpu.buckets import BucketedDecoder
    from headstart.engine.backends.gpu.fused import FusedPass
    from headstart.engine.backends.gpu.modules import ModulePass

    kind = (FusedPass if name == FUSED else ModulePass)(general.network, general.pool, max(sizes))
    return BucketedDecoder(kind, general, sizes, capture)


def missing_tool() -> str | None:
    """Says what Triton lacks. It builds a small C module for each kernel, and its own errors name no remedy."""
    if "CC" not in os.environ and not any(map(shutil.which, ("gcc", "clang"))):
        return "Triton needs a C compiler: install gcc, or name one in CC"
    if not Path(sysconfig.get_path("include"), "Python.h").is_file():
        return "Triton needs Python.h: install Python's headers, such as the package python3-dev"
    return None
