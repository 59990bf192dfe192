"""Chunked RoPE: takes a note's keys and values out of the pool, and puts them back at any position.

Shapes: L layers; H key heads; T tokens; D the size of a key; F its rotated pairs.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, count

import torch
from torch.nn import functional

from headstart.engine.cache.cells import Cells, runs_of
from headstart.engine.cache.pool import KVPool
from headstart.sessions.prompt.branches import Tokens

_MARKS = count(-1, -1)


@dataclass(eq=False)
class Chunk:
    """The keys, before rotation, and the values of some tokens, on the model's device or in host memory."""

    keys: torch.Tensor  # [L, H, T, D]
    values: torch.Tensor
    mark: int = field(default_factory=_MARKS.__next__)
    """Stands for each of its tokens in the prefix tree, so that no other prompt can match their cells."""

    def __len__(self) -> int:
        return self.keys.shape[2]

    @property
    def size(self) -> int:
        return self.keys.nbytes + self.values.nbytes

    def move_to(self, device: torch.device) -> None:
        self.keys, self.values = self.keys.to(device), self.values.to(device)


@dataclass(frozen=True)
class Injection:
    """Chunks that take the place of a trunk's tokens from `start` on."""

    start: int
    chunks: Sequence[Chunk]

    @property
    def end(self) -> int:
        return self.start + sum(map(len, self.chunks))

    def marked(self, trunk: Tokens) -> Tokens:
        marks = [mark for chunk in self.chunks for mark in [chunk.mark] * len(chunk)]
        return (*trunk[: self.start], *marks, *trunk[self.end :])

    def rest(self, position: int) -> list[Chunk]:
        """Lists the chunks that start at a position or after it."""
        starts = accumulate(map(len, self.chunks), initial=self.start)
        return [chunk for chunk, start in zip(self.chunks, starts, strict=False) if start >= position]


@dataclass(frozen=True)
class ChunkedRope:
    """Copies chunks out of the pool and into it, on the engine's thread."""

    pool: KVPool
    frequencies: torch.Tensor  # [L, F], or [1, F] if all layers have the same

    @torch.inference_mode()
    def extract(self, cells: Cells, position: int) -> Chunk:
        ((keys, values),) = self.pool.stacks
        index = torch.as_tensor(cells, device=self.pool.device)
        rotated = keys.index_select(2, index)
        cos, sin = self._angles(position, len(cells))
        _rotate(rotated, cos, -sin, plain := torch.empty_like(rotated))
        return Chunk(plain, values.index_select(2, index))

    @torch.inference_mode()
    def inject(self, chunks: Sequence[Chunk], cells: Cells, position: int) -> None:
        ((keys, values),) = self.pool.stacks
        cos, sin = self._angles(position, len(cells))
        for chunk, start in zip(chunks, accumulate(map(len, chunks), initial=0), strict=False):
            own_keys = chunk.keys.to(self.pool.device)
            own_values = chunk.values.to(self.pool.device)
            for rows, run in _runs(cells[start : start + len(chunk)]):
                places = slice(start + rows.start, start + rows.stop)
                _rotate(own_keys[:, :, rows], cos[:, :, places], sin[:, :, places], keys[:, :, run])
                values[:, :, run] = own_values[:, :, rows]

    def _angles(self, position: int, tokens: int) -> tuple[torch.Tensor, torch.Tensor]:
        """A scaled RoPE's factor on attention is the same at every position, so it stays in the keys.

        The cosines are as wide as a key, which lets the larger product run over whole rows.
        """
        positions = torch.arange(position, position + tokens, dtype=torch.float32, device=self.pool.device)
        angles = positions[:, None] * self.frequencies[:, None, None]  # [L, 1, T, F]
        table = self.pool.keys[0]
        cos = angles.cos()
        wide = functional.pad(torch.cat([cos, cos], -1), (0, table.shape[-1] - 2 * cos.shape[-1]), value=1)
        dtype = table.dtype if table.is_floating_point() else torch.float32
        return wide.to(dtype), angles.sin().to(dtype)


def _runs(cells: Cells) -> Iterator[tuple[slice, slice]]:
    """Gives each run of consecutive cells, after its place among them all."""
    done = 0
    for run in runs_of(cells):
        yield slice(done, done := done + len(run)), slice(run.start, run.stop)


def _rotate(keys: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor, out: torch.Tensor) -> None:
    first, second = slice(sin.shape[-1]), slice(sin.shape[-1], 2 * sin.shape[-1])
    rotated = torch.mul(keys, cos, out=out if out.is_floating_point() else None)
    rotated[..., first].addcmul_(keys[..., second], sin, value=-1)
    rotated[..., second].addcmul_(keys[..., first], sin)
    if rotated is not out:
        out.copy_(rotated.round_())
