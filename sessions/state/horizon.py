"""The bound on how far ahead a record may be dated. No time is too old, so history and back-fills get through."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Self


@dataclass(frozen=True)
class Horizon:
    seconds: float
    latest: datetime

    @classmethod
    def from_now(cls, seconds: float) -> Self:
        try:
            return cls(seconds, datetime.now(UTC) + timedelta(seconds=seconds))
        except OverflowError:
            return cls(seconds, datetime.max.replace(tzinfo=UTC))

    def refusal(self, time: datetime) -> str | None:
        """Says why a record of this time is refused, if it is."""
        if time <= self.latest:
            return None
        shown = time.isoformat().replace("+00:00", "Z")
        return f"time: {shown} is more than {self.seconds:.10g} s ahead of the clock (--max-future-seconds)"
