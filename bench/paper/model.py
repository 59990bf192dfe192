"""The paper's closed-form model: equations 2 to 10 of *Speculative Pre-Positioning*. Times are in ms."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ClosedForm:
    prefill_per_token: float
    decode: float
    fast: float
    """Equation 3."""
    restore: float

    def pre_position(self, entry: float) -> float:
        """Equation 6. It is free if the idle window is at least as long: equation 7."""
        return self.prefill_per_token * entry

    def cold(self, entry: float) -> float:
        """Equation 2."""
        return self.pre_position(entry) + self.decode

    def speedup(self, entry: float) -> float:
        """Equation 4."""
        return self.cold(entry) / self.fast

    def fall_through(self, delta: float) -> float:
        """Equation 5."""
        return self.restore + self.cold(delta)

    def served(self, fires: float, delta: float) -> float:
        """The left side of equation 10: pre-positioning pays when this is below `cold`."""
        return fires * self.fast + (1 - fires) * self.fall_through(delta)

    def expected(self, hits: float, fires: float, entry: float, delta: float) -> float:
        """Equation 9. `1 - hits` is the wasted work of equation 8."""
        return hits * self.served(fires, delta) + (1 - hits) * self.cold(entry)


def hit_rate(queries_per_update: float) -> float:
    """Gives the share of pre-positions that are used, under Poisson arrivals."""
    return queries_per_update / (1 + queries_per_update)
