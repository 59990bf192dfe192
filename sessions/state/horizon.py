"""The bound on how far ahead a record may be dated. No time is too old, so history and back-fills get through."""

from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta
from typing import Self

from headstart.schemas.profile import DAY_SECONDS
from headstart.schemas.records import Bar, Record

# A daily bar bears its local date, and the easternmost zone is so far ahead of UTC.
EASTERNMOST_SECONDS = 14 * 3600


@dataclass(frozen=True)
class Horizon:
    seconds: float
    latest: datetime
    latest_date: datetime
    """The bound for a daily bar, which is stamped at midnight UTC."""

    @classmethod
    def from_now(cls, seconds: float) -> Self:
        return cls(seconds, _ahead(seconds), _ahead(max(seconds, EASTERNMOST_SECONDS)))

    @property
    def now(self) -> float:
        return self.latest.timestamp() - self.seconds

    def refusal(self, record: Record, interval_s: float | None = None) -> str | None:
        """Says why a record is refused, if it is. `interval_s` is the length of its symbol's bars, if that is known."""
        if record.time <= self.latest:
            return None
        daily = (
            isinstance(record, Bar) and record.time.time() == time.min and (interval_s or DAY_SECONDS) >= DAY_SECONDS
        )
        if daily and record.time <= self.latest_date:
            return None
        shown = record.time.isoformat().replace("+00:00", "Z")
        return (
            f"time: {shown} is more than {self.seconds:.10g} s ahead of the clock. Its time zone is probably wrong: "
            "send times in UTC or with their offset, or else raise --max-future-seconds"
        )


def _ahead(seconds: float) -> datetime:
    try:
        return datetime.now(UTC) + timedelta(seconds=seconds)
    except OverflowError:
        return datetime.max.replace(tzinfo=UTC)
