"""A firing as one line for a person."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from headstart.schemas.events import AlertEvent

LONGEST_PART = 300


def line_of(firing: "AlertEvent") -> str:
    """Gives the symbol, the alert, the basis, the condition, its figures, any warning, and the headline."""
    figures = describe_inputs({name: value for name, value in firing.inputs.items() if name != firing.when})
    parts = [
        f"{firing.symbol}: {firing.name} fired at {_moment(firing.time)} ({firing.basis}).",
        f"{_clipped(firing.when)}, with {_clipped(figures)}." if figures else f"{_clipped(firing.when)}.",
        *firing.warnings,
    ]
    if firing.headline:
        parts.append(f'Headline of {_moment(firing.headline.time)}: "{_clipped(firing.headline.text)}"')
    return one_line(" ".join(parts))


def describe_inputs(inputs: Mapping[str, object]) -> str:
    return ", ".join(f"{name} = {figure(value)}" for name, value in inputs.items())


def figure(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e6 <= abs(value) < 1e15 else f"{value:.7g}"
    return "none" if value is None else str(value)


def one_line(text: str) -> str:
    """Control characters go too, since they can steer a terminal or reverse what follows them."""
    return " ".join((text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)).split())


def _moment(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC".replace(":00 UTC", " UTC")


def _clipped(text: str) -> str:
    return text if len(text) <= LONGEST_PART else text[: LONGEST_PART - 1] + "…"
