"""The profiles and questions that the speed benchmarks share."""

from headstart.schemas.profile import GateSettings, Profile, Speculation
from headstart.schemas.queries import StandingQuery

HOP = 16
# With SmolLM2's tokenizer. The benchmarks report the lengths that they really had.
TOKENS_PER_BAR, TOKENS_BESIDE_BARS = 8, 50
SUBJECTS = "price", "trend", "last move", "swing", "latest close", "first close", "pace", "range"
STANDING = [StandingQuery(question=f"Is the {each} high or low?", choices=("high", "low")) for each in SUBJECTS]


def profile_of(window: int) -> Profile:
    """At a threshold of 0 the gate fires uncalibrated, at the same cost. With no cache, every question is computed."""
    return Profile(
        window=window,
        hop=min(HOP, window // 2),
        gate=GateSettings(threshold=0),
        speculation=Speculation(cache=False, promoted=0),
    )


def window_for(context: int) -> int:
    """The window whose prompt has about this many tokens, halfway between two hops."""
    bars = (context - TOKENS_BESIDE_BARS) // TOKENS_PER_BAR
    return max(2, bars - HOP // 2, round(bars * 0.8))
