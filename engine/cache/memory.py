"""Large blocks of memory: taking them on huge pages, and giving them back."""

import ctypes
import gc
import math
from contextlib import suppress

import numpy as np
import torch

CACHE_LINE = 64
# Only torch's own allocator for a GPU raises OutOfMemoryError. The CPU's, CUDA, cuBLAS and cuDNN raise RuntimeError.
LACK_OF_MEMORY = "can't allocate memory", "out of memory", "_ALLOC_FAILED", "_ALLOCATION_FAILED"


def zeros_on_cpu(shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    """Gives zeros that take memory only once written. NumPy asks the kernel for huge pages, and torch does not."""
    size = math.prod(shape) * dtype.itemsize
    block = np.zeros(size + CACHE_LINE, np.uint8)
    return torch.from_numpy(block[-block.ctypes.data % CACHE_LINE :][:size]).view(dtype).view(shape)


def return_freed_memory() -> None:
    """Has glibc give back the memory of replaced weights, which is as much again as the whole model."""
    with suppress(AttributeError, OSError, TypeError):
        ctypes.CDLL(None).malloc_trim(0)


def free_dropped_models() -> None:
    gc.collect()
    return_freed_memory()
    torch.cuda.empty_cache()


def out_of_memory(error: Exception) -> bool:
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or any(each in str(error) for each in LACK_OF_MEMORY)
