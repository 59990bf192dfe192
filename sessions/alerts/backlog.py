"""The records that an alert cannot look at yet, because the headline of their moment is still to be judged."""

from collections import deque
from collections.abc import Sequence
from itertools import islice

from pydantic import BaseModel, ConfigDict

from headstart.schemas.records import Bar, Headline
from headstart.sessions.alerts.moments import Stretch, runs
from headstart.sessions.expressions import series as tables
from headstart.sessions.expressions.series import TIME, Series

# So much of a backlog outlasts its worker. It is stored again with each commit for as long as it lasts.
HEADLINES_SAVED, BARS_SAVED = 256, 2000


class SavedBacklog(BaseModel):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    stretches: list[tuple[Headline | None, float | None]] = []
    bars: bytes = b""
    """The session may hold fewer of them than the stretches need."""


class Backlog:
    def __init__(self, saved: SavedBacklog) -> None:
        """Raises `ValueError` if what was saved makes no sense."""
        self._end = series = tables.unpacked(saved.bars)
        starts = [0 if since is None else int((series[:, TIME] <= since).sum()) for _, since in saved.stretches]
        self.start = series[: min(starts, default=0)]
        """The bars before the first stretch."""
        self.stretches = deque(
            Stretch(headline, since, list(map(_bar_of, series[start:end])))
            for (headline, since), start, end in zip(saved.stretches, starts, [*starts[1:], None], strict=False)
        )
        self.records = sum(map(_records_in, self.stretches))

    def add(self, series: Series, stretches: Sequence[Stretch]) -> None:
        """Takes a commit's stretches, and the bars from before it."""
        changes = [change for stretch in stretches for change in stretch.changes]
        if self.stretches:
            self.stretches[-1].changes += stretches[0].changes
            self.records += len(stretches[0].changes)
            stretches = stretches[1:]
        else:
            self.start = self._end = series
        self.stretches.extend(stretches)
        self.records += sum(map(_records_in, stretches))
        kept = len(series) + BARS_SAVED
        self._end = deque(runs(self._end, changes, kept), maxlen=1)[0][0][-kept:]

    def pop(self) -> Stretch:
        self.records -= _records_in(stretch := self.stretches.popleft())
        return stretch

    def saved(self) -> SavedBacklog:
        newest = list(islice(reversed(self.stretches), HEADLINES_SAVED))[::-1]
        bars = tables.packed(self._end) if newest else b""
        return SavedBacklog(stretches=[(each.headline, each.since) for each in newest], bars=bars)


def _records_in(stretch: Stretch) -> int:
    return 1 + len(stretch.changes)


def _bar_of(row: Series) -> Bar:
    figures = {name: value for name, value in zip(tables.FIGURES, row.tolist(), strict=False) if value == value}
    return Bar(time=tables.time_of(row[TIME]), **figures)
