"""How lessons are trained. Each kind has one recipe, whatever the question; docs/reference/lessons.md says why."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Recipe:
    depth: tuple[float, float]
    """Where the adapter's layers start and end, as shares of the model's."""
    projections: tuple[str, ...]
    rank: int
    a_rate: float
    b_rate: float
    head_rate: float
    batch: int
    """Texts in a step, or labelled ends of windows."""
    ends: int
    """How many of a window's labelled ends a step takes, where a rule labels several."""
    least_epochs: int
    mean: bool
    """Whether the head reads the mean over the adapter's tokens, beside the last one."""

    def layers(self, count: int) -> range:
        start, stop = (round(share * count) for share in self.depth)
        stop = min(max(stop, start + 1), count - 1)
        return range(min(start, stop - 1), stop)

    def epochs(self, rows: int) -> int:
        """A small set is gone through more often, or it would give too few steps."""
        return max(self.least_epochs, min(round(2000 / rows), 5))


HEADLINE = Recipe(
    depth=(6 / 30, 22 / 30),
    projections=("q_proj", "v_proj", "qkv_proj", "o_proj", "down_proj"),
    rank=16,
    a_rate=5e-4,
    b_rate=4e-3,
    head_rate=1e-3,
    batch=8,
    ends=1,
    least_epochs=2,
    mean=True,
)
WINDOW = Recipe(
    depth=(6 / 30, 12 / 30),
    projections=("_proj",),
    rank=32,
    a_rate=5e-4,
    b_rate=2e-3,
    head_rate=1e-3,
    batch=24,
    ends=6,
    least_epochs=7,
    mean=False,
)
WINDOW_CUE = " first:\n"
