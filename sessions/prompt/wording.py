"""How bars and their summary are written for the model.

Calibrations are fitted to this exact text: a change here makes users' stored ones stop applying.
"""

from collections.abc import Sequence
from decimal import Decimal

from headstart.schemas.profile import Profile
from headstart.schemas.records import Bar, Headline
from headstart.sessions.prompt.figures import measure
from headstart.sessions.state import window

PRICE_DIGITS = 7
CHOICE_LEAD_IN = "Answer:"
COLUMNS = {
    "close": ("close",),
    "close_volume": ("close", "volume"),
    "ohlcv": ("open", "high", "low", "close", "volume"),
}
FIGURE_NAMES = {
    "change": "Overall change",
    "volatility": "Change in volatility",
    "volume": "Change in volume",
    "range": "Last price against the middle of the range",
}


def heading(profile: Profile) -> str:
    columns = COLUMNS[profile.bar_format]
    return f"Prices ({', '.join(columns)}), oldest first:\n" if columns[1:] else "Prices, oldest first:\n"


def bar_line(bar: Bar, profile: Profile) -> str:
    figures = (getattr(bar, column) for column in COLUMNS[profile.bar_format])
    return " ".join("?" if figure is None else _figure(figure) for figure in figures) + "\n"


def choice_question(question: str, choices: Sequence[str]) -> str:
    return f"{question}\nAnswer with one of: {', '.join(choices)}."


def headline_text(text: str) -> str:
    """Puts a headline on one line, so that it cannot pass for prices or for the summary."""
    return "News: " + " ".join(text.split())


def summary(bars: Sequence[Bar], profile: Profile) -> str:
    measures = {figure: measure(figure, bars, profile) for figure in profile.figures if profile.summary}
    lines = [f"{FIGURE_NAMES[name]}: {_signed(found.value)}{found.unit}\n" for name, found in measures.items() if found]
    # Set off by an empty line, the figures weigh more with a small model than the last few prices do.
    return "\n" + "".join(lines) if lines else ""


def window_text(bars: Sequence[Bar], headlines: Sequence[Headline], profile: Profile) -> str:
    """Writes a window as the model sees it, for a reader with another tokenizer."""
    records = window.merged(bars, headlines, profile)
    lines = (bar_line(each, profile) if isinstance(each, Bar) else f"{headline_text(each.text)}\n" for each in records)
    return heading(profile) + "".join(lines) + summary(bars, profile)


def _figure(value: float) -> str:
    return _positional(Decimal(f"{value + 0.0:.{PRICE_DIGITS}g}"))


def _signed(value: Decimal) -> str:
    """Writes at least two significant digits, or a quiet minute would read as 0.0%."""
    if not value:
        return "0.0"
    digits = min(max(2, value.adjusted() + 2), PRICE_DIGITS)
    return ("+" if value > 0 else "") + _positional(Decimal(f"{value:.{digits - 1}e}"))


def _positional(value: Decimal) -> str:
    """Writes a number without an exponent, unless that would take a page of zeros."""
    return f"{value:f}" if abs(value.adjusted()) <= 15 else f"{value:e}"
