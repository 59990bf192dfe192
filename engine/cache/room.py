"""How large the KV pool may grow, and how many symbols fit in it."""

import logging
import math
from collections.abc import Hashable

import torch

from headstart.infra.process.limits import memory_bytes, reserving_is_free
from headstart.schemas.errors import UnusableModel

log = logging.getLogger(__name__)

CPU_SHARE = 2 / 3
# Beside the weights: for the rest of the process, and for the largest default news model, which may load at any time.
LEFT_BYTES = 5 * 2**30
LEAST_BYTES = 2**30
GPU_SHARE_OF_FREE = 0.7
# A draft model's pool, beside the large one's. Its cells are several times smaller.
DRAFT_POOL_SHARE = 0.25
# The budget keeps a number for each cell, and a very small model could otherwise have billions.
MOST_CELLS = 2**22
# The margin is for questions, and for the windows that are built ahead.
MARGIN = 1.1


def default_cells(device: torch.device, cell_bytes: int, weight_bytes: int, draft_bytes: int | None) -> int:
    """Gives the pool's size without --pool-mb. `draft_bytes` is the size of a draft model that is yet to load."""
    if device.type == "cuda":
        torch.cuda.empty_cache()
        if (free := torch.cuda.mem_get_info(device)[0] - (draft_bytes or 0)) <= 0:
            raise UnusableModel("it leaves the GPU no room for the draft model: quantize it, or take a smaller one")
        size = free * GPU_SHARE_OF_FREE
    else:
        memory = (reserving_is_free() and memory_bytes()) or 0
        size = max(LEAST_BYTES, min(CPU_SHARE * memory, memory - weight_bytes - (draft_bytes or 0) - LEFT_BYTES))
    return min(MOST_CELLS, int(size / (1 if draft_bytes is None else 1 + DRAFT_POOL_SHARE) // cell_bytes))


class Room:
    """Adds up the cells that symbols will need once their windows are full. Use it from one thread."""

    def __init__(self, cells: int, size: int) -> None:
        """Takes the pool's cells, and its bytes. With no cells, the cache is elsewhere and is never short."""
        self.cells = cells
        self.megabytes = size / 2**20
        self.needed = 0
        self._of_symbols: dict[Hashable, int] = {}
        self._warned_at = 0

    def __contains__(self, symbol: Hashable) -> bool:
        return symbol in self._of_symbols

    @property
    def symbols(self) -> int:
        return len(self._of_symbols)

    def expect(self, symbol: Hashable, cells: int) -> None:
        """Notes how many cells a symbol will need. One that needs none is no longer counted."""
        self.needed += cells - self._of_symbols.pop(symbol, 0)
        if cells:
            self._of_symbols[symbol] = cells
        if self.needed > MARGIN * self._warned_at and (shortage := self.shortage):
            self._warned_at = self.needed
            log.warning("%s", shortage)

    @property
    def shortage(self) -> str | None:
        """Says how many of the symbols fit and what would help, unless all do."""
        if not 0 < self.cells < self.needed:
            return None
        count = self.symbols
        enough = MARGIN * self.megabytes * self.needed / self.cells
        return (
            f"about {count * self.cells // self.needed} of this worker's {count} symbols fit in its KV pool of "
            f"{self.megabytes:.0f} MB, so the others will be answered slowly. All would fit with --pool-mb "
            f"{math.ceil(enough)}, if the machine has that much to spare. Otherwise add memory or a worker, "
            "or shorten the profile's `window`"
        )
