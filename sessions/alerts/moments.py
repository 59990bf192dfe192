"""Takes a commit apart into the moments that it holds: the session as it stood after each of its records."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np

from headstart.schemas.records import Bar, Headline
from headstart.schemas.sessions import Checkpoint
from headstart.sessions.expressions import series as tables
from headstart.sessions.expressions.series import TIME, Series
from headstart.sessions.state.append import Arrival


@dataclass
class Stretch:
    """What happened to a session's bars while one headline was its newest."""

    headline: Headline | None
    since: float | None
    """The time of the newest bar when it began, in seconds."""
    changes: list[Bar | Series] = field(default_factory=list)
    """A series replaces all the bars, as after a rollback."""


def newest_headline(state: Checkpoint) -> Headline | None:
    return state.headlines[-1] if state.headlines else None


def stretches_of(before: Checkpoint, after: Checkpoint, arrivals: Sequence[Arrival]) -> list[Stretch]:
    """The first goes on with the headline from before. A headline that is older than the newest begins none."""
    newest_bar = before.as_of.timestamp() if before.as_of else None
    found = [Stretch(newest_headline(before), newest_bar)]
    for record in arrivals:
        if isinstance(record, Bar):
            found[-1].changes.append(record)
            newest_bar = max(record.time.timestamp(), -np.inf if newest_bar is None else newest_bar)
        elif not found[-1].headline or found[-1].headline.time <= record.time:
            found.append(Stretch(record, newest_bar))
    if not arrivals:
        rewritten = (before.bars, before.history) != (after.bars, after.history)
        if rewritten or newest_headline(after) != found[0].headline:
            since = after.as_of.timestamp() if after.as_of else None
            found.append(Stretch(newest_headline(after), since, [tables.of_session(after)]))
    return found


def runs(series: Series, changes: Sequence[Bar | Series], bars: int) -> Iterator[tuple[Series, int]]:
    """Gives the moments in runs: a series, and how many of its last rows were each the newest bar for a moment.

    The first moment is `series` as it is, unless the first change replaces it. Each moment has its last `bars` bars.
    """
    count = 0 if changes and not isinstance(changes[0], Bar) else 1
    for are_bars, group in groupby(changes, lambda change: isinstance(change, Bar)):
        if not are_bars:
            for replacement in group:
                yield from [(series, count)] if count else []
                series, count = np.asarray(replacement), 1
            continue
        rows = tables.of_bars([each for each in group if isinstance(each, Bar)])
        start, times = 0, rows[:, TIME].tolist()
        newest = series[-1, TIME] if len(series) else -np.inf
        for place, time in enumerate(times):
            if time > newest:
                newest = time
                continue
            series = np.concatenate([series, rows[start:place]])
            yield series, count + place - start
            series, count, start = _corrected(series, rows[place], bars), 1, place + 1
        series, count = np.concatenate([series, rows[start:]]), count + len(rows) - start
    yield series, count


def _corrected(series: Series, row: Series, bars: int) -> Series:
    """Puts in a bar that is not the newest, in the place of any with its time."""
    series = series[-bars:]
    place = int(np.searchsorted(series[:, TIME], row[TIME]))
    replaces = place < len(series) and series[place, TIME] == row[TIME]
    return np.concatenate([series[:place], row[None], series[place + replaces :]])
