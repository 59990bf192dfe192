"""Large blocks of memory: taking them on huge pages, and giving them back."""

import ctypes
import gc
import math
from contextlib import suppress

import numpy as np
import torch

CACHE_LINE = 64


def zeros_on_cpu(shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    """NumPy asks the kernel for huge pages, and torch does not. They are taken when first written."""
    size = math.prod(shape) * dtype.itemsize
    block = np.zeros(size + CACHE_LINE, np.uint8)
    return torch.from_numpy(block[-block.ctypes.data % CACHE_LINE :][:size]).view(dtype).view(shape)


def return_freed_memory() -> None:
    """glibc would otherwise keep the memory of replaced weights, as much again as the whole model."""
    with suppress(AttributeError, OSError, TypeError):
        ctypes.CDLL(None).malloc_trim(0)


def free_dropped_models() -> None:
    gc.collect()
    return_freed_memory()
    torch.cuda.empty_cache()


def out_of_memory(error: Exception) -> bool:
    """On a CPU, torch reports a lack of memory as a plain RuntimeError."""
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in str(error)
