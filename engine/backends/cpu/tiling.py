"""The sizes in which the compiled decoder cuts its work. Which are fastest depends on the CPU's caches and units."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Self

KIB = 1024


@dataclass(frozen=True)
class Tiling:
    block_rows: int
    """The tokens whose sums a product keeps in registers. Each count is a kernel of its own."""
    band_bytes: int
    """The weights that one block of tokens meets before the next block does."""
    tile_tokens: int
    """The tokens that read the keys together, in one to three vectors."""

    @staticmethod
    def choices(max_rows: int, tile_tokens: Sequence[int]) -> dict[str, list[int]]:
        """Gives the values that are worth timing for each field, the likeliest first."""
        return {
            "block_rows": [max_rows, max_rows * 5 // 6, max_rows * 4 // 6],
            "band_bytes": [0, 64 * KIB, 192 * KIB],
            "tile_tokens": list(dict.fromkeys(tile_tokens))[:2],
        }

    @classmethod
    def every(cls, choices: Mapping[str, Sequence[int]]) -> list[Self]:
        """Lists every combination, the likeliest first."""
        return [cls(**dict(zip(choices, values, strict=True))) for values in product(*choices.values())]

    def __str__(self) -> str:
        return f"blocks of {self.block_rows} tokens, bands of {self.band_bytes // KIB} KiB, tiles of {self.tile_tokens}"
