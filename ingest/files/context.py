"""What the user has said about a file, and what the reader says back."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from headstart.schemas.errors import InvalidInput

LINES_NAMED, SYMBOLS_NAMED = 8, 5

Decimal = Literal[".", ","]


@dataclass(frozen=True)
class Hints:
    symbol: str | None = None
    columns: str | None = None
    dayfirst: bool | None = None
    timezone: str | None = None
    decimal: Decimal | None = None
    price_scale: float | None = None
    venue: str | None = None
    corrections: bool = False
    max_future_seconds: float | None = None
    encoding: str | None = None
    date_format: str | None = None
    wide: bool = False
    adjusted: bool | None = None
    """None adjusts the symbols whose adjusted closes show a split."""
    calendar: str | None = None
    """Without `timezone`, its zone is that of times of day that name none."""


@dataclass
class FileContext:
    """The hints for one file, and the notes about it."""

    name: str
    hints: Hints
    say: Callable[[str], object]
    unit: str = "line"
    _skipped: dict[str, tuple[int, list[int]]] = field(default_factory=dict)

    def note(self, text: str) -> None:
        self.say(f"{self.name}: {text}")

    def note_some(self, texts: Sequence[str]) -> None:
        """Takes a note for each symbol."""
        for text in texts[:SYMBOLS_NAMED]:
            self.note(text)
        if more := len(texts[SYMBOLS_NAMED:]):
            self.note(f"likewise for {more} more symbol(s)")

    def refusal(self, text: str, line: int | None = None) -> InvalidInput:
        return InvalidInput(f"{self.name}{'' if line is None else f', {self.unit} {line}'}: {text}")

    def flaw(self, text: str, line: int) -> InvalidInput:
        """Refuses a file for one row that no flag can make readable."""
        return self.refusal(f"{text}: mend or remove that {self.unit}", line)

    def skip(self, why: str, lines: Iterable[int]) -> None:
        count, first = self._skipped.get(why, (0, []))
        if added := list(lines):
            self._skipped[why] = count + len(added), [*first, *added[:LINES_NAMED]][:LINES_NAMED]

    def report_lines(self) -> None:
        for why, (count, first) in self._skipped.items():
            places = ", ".join(map(str, first)) + (", …" if count > len(first) else "")
            self.note(f"skipped {count} ({why}) at {self.unit}{'s' * (count > 1)} {places}")
