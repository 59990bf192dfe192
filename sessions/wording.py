"""How bars and their summary are written for the model.

Calibrations are fitted to this exact text: a change here makes users' stored ones stop applying.
"""

from collections.abc import Sequence
from decimal import Decimal

from headstart.schemas.profile import Profile
from headstart.schemas.records import Bar

PRICE_DIGITS = 7
COLUMNS = {
    "close": ("close",),
    "close_volume": ("close", "volume"),
    "ohlcv": ("open", "high", "low", "close", "volume"),
}


def heading(profile: Profile) -> str:
    columns = COLUMNS[profile.bar_format]
    return f"Prices ({', '.join(columns)}), oldest first:\n" if columns[1:] else "Prices, oldest first:\n"


def bar_line(bar: Bar, profile: Profile) -> str:
    figures = (getattr(bar, column) for column in COLUMNS[profile.bar_format])
    return " ".join("?" if figure is None else _figure(figure) for figure in figures) + "\n"


def summary_line(bars: Sequence[Bar], profile: Profile) -> str:
    if not profile.summary or len(bars) < 2:
        return ""
    first, last = _ends(bars, profile)
    if first == 0:
        return f"Change over the window: {_signed(last)}\n"
    return f"Change over the window: {_signed(100 * (last - first) / abs(first))}%\n"


def change_percent(bars: Sequence[Bar], profile: Profile) -> float:
    """From the first to the last close of the last `window` bars. Its sign is right for negative prices too."""
    first, last = _ends(bars, profile)
    return float(100 * (last - first) / (abs(first) or 1))


def _ends(bars: Sequence[Bar], profile: Profile) -> tuple[Decimal, Decimal]:
    return Decimal(repr(bars[-profile.window :][0].close)), Decimal(repr(bars[-1].close))


def _figure(value: float) -> str:
    return _positional(Decimal(f"{value + 0.0:.{PRICE_DIGITS}g}"))


def _signed(value: Decimal) -> str:
    """At least two significant digits, or a quiet minute would read as 0.0%."""
    if not value:
        return "0.0"
    digits = min(max(2, value.adjusted() + 2), PRICE_DIGITS)
    return ("+" if value > 0 else "") + _positional(Decimal(f"{value:.{digits - 1}e}"))


def _positional(value: Decimal) -> str:
    """Without an exponent, unless that would take a page of zeros."""
    return f"{value:f}" if abs(value.adjusted()) <= 15 else f"{value:e}"
