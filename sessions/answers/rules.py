"""The right answer for a window, by arithmetic. Labels fit and judge the model; they are never served."""

from collections.abc import Sequence

from headstart.schemas.calibration import Rule
from headstart.schemas.profile import Figure, Profile
from headstart.schemas.records import Bar
from headstart.sessions.prompt.figures import measure

FIGURES: dict[Rule, Figure] = {"trend": "change", "volatility": "volatility", "volume": "volume", "range": "range"}
_CLASSES: dict[Rule, tuple[str, ...]] = {
    "trend": ("up", "down"),
    "volatility": ("rising", "falling"),
    "volume": ("rising", "falling"),
    "range": ("high", "low"),
}


def classes(rule: Rule, profile: Profile) -> tuple[str, ...]:
    return (*_CLASSES[rule], "flat") if rule == "trend" and profile.flat_band else _CLASSES[rule]


def label(rule: Rule, bars: Sequence[Bar], profile: Profile) -> int | None:
    """The number of the window's class. None for an exact tie, or where the figure is undefined."""
    if (found := measure(FIGURES[rule], bars, profile)) is None:
        return None
    if rule == "trend" and profile.flat_band and abs(float(found.value)) <= profile.flat_band:
        return 2
    return None if not found.value else int(found.value < 0)
