"""A session's bars in the order of their times. They are stored in chunks, so a commit writes only what changed."""

from base64 import b64decode, b64encode
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Self, overload

import numpy as np

from headstart.schemas.records import Bar
from headstart.sessions.expressions import series
from headstart.sessions.expressions.series import COLUMNS, TIME, Floats, Series

CHUNK_ROWS = 24
# Three floats are 32 characters of base64, so Redis can cut one column out of a chunk's text.
GROUP_ROWS = 3
NO_ROWS: Series = np.empty((0, COLUMNS))


class Rows:
    """An immutable table, sorted by its last column. A row keeps its number while older rows are dropped."""

    def __init__(self, rows: Series = NO_ROWS, first: int = 0) -> None:
        self.rows = rows
        self.first = first
        self.end = first + len(rows)

    def __len__(self) -> int:
        return len(self.rows)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Rows) and self.rows.tobytes() == other.rows.tobytes()

    @property
    def times(self) -> Floats:
        return self.rows[:, TIME]

    def at(self, seconds: float) -> list[float] | None:
        place = int(self.times.searchsorted(seconds))
        return self.rows[place].tolist() if place < len(self) and self.rows[place, TIME] == seconds else None

    def merged(self, new: Series) -> Self:
        """Puts sorted rows in their places. Each replaces any row with its time."""
        if not len(new):
            return self
        if not len(self) or new[0, TIME] > self.rows[-1, TIME]:
            return self._with_same_rows(np.concatenate([self.rows, new]), self.first)
        rows = np.concatenate([self.rows[~np.isin(self.times, new[:, TIME])], new])
        older = int(new[:, TIME].searchsorted(self.rows[0, TIME]))
        return type(self)(rows[rows[:, TIME].argsort()], self.first - older)

    def last(self, count: int) -> Self:
        """Keeps the newest rows. They are copied, or the dropped ones would stay in memory."""
        return (
            self
            if count >= len(self)
            else self._with_same_rows(self.rows[len(self) - count :].copy(), self.end - count)
        )

    def without(self, dropped: np.ndarray) -> Self:
        return type(self)(self.rows[~dropped], self.first) if dropped.any() else self

    def shared_with(self, other: "Rows") -> int:
        """Counts the rows with which both start."""
        count = min(len(self), len(other))
        differing = _differing(self.rows[:count], other.rows[:count])
        return int(differing[0]) if len(differing) else count

    def chunks(self, before: "Rows") -> dict[int, str | None]:
        """Gives the text of each chunk that differs from an earlier table's, and None for each that has gone."""
        start = max(self.first, before.first)
        stop = max(start, min(self.end, before.end))
        differing = _differing(self._between(start, stop), before._between(start, stop))
        changed = set(((differing + start) // CHUNK_ROWS).tolist())
        changed.update(chunk_numbers(self.first, min(start, self.end)), chunk_numbers(stop, self.end))
        held = chunk_numbers(self.first, self.end)
        gone = {number: None for number in chunk_numbers(before.first, before.end) if number not in held}
        return gone | {number: self._chunk(number) for number in changed}

    @classmethod
    def of_chunks(cls, chunks: Mapping[int, str], first: int, end: int) -> Self:
        """Raises `ValueError` or `KeyError` if a chunk is damaged or missing."""
        read = [np.frombuffer(b64decode(chunks[each], validate=True), "<f8") for each in chunk_numbers(first, end)]
        rows = np.concatenate([NO_ROWS, *(chunk.reshape(COLUMNS, -1).T for chunk in read)])
        rows = np.ascontiguousarray(rows[first % CHUNK_ROWS :][: end - first])
        if len(rows) != end - first or not np.isfinite(rows[:, TIME]).all() or (np.diff(rows[:, TIME]) <= 0).any():
            raise ValueError("its bars are incomplete or out of order")
        return cls(rows, first)

    def _with_same_rows(self, rows: Series, first: int) -> Self:
        """Makes a table in which no row has another number than it has here."""
        return type(self)(rows, first)

    def _between(self, start: int, stop: int) -> Series:
        return self.rows[start - self.first : stop - self.first]

    def _chunk(self, number: int) -> str:
        """Writes its columns one after another."""
        base = number * CHUNK_ROWS
        start, stop = max(base, self.first), min(base + CHUNK_ROWS, self.end)
        chunk = np.full((COLUMNS, -((base - stop) // GROUP_ROWS) * GROUP_ROWS), np.nan, "<f8")
        chunk[:, start - base : stop - base] = self._between(start, stop).T
        return b64encode(chunk.data).decode()


class Bars(Rows, Sequence[Bar]):
    """Expressions read `rows`. The prompt reads the newest as `Bar`s, which are made once and handed on."""

    _made: tuple[int, tuple[Bar, ...]] = 0, ()
    """The number of a row, and the bars from there on."""
    _step: float | None = None

    @classmethod
    def of(cls, bars: Sequence[Bar]) -> Self:
        return cls(series.of_bars(bars))

    @overload
    def __getitem__(self, key: int) -> Bar: ...
    @overload
    def __getitem__(self, key: slice) -> tuple[Bar, ...]: ...
    def __getitem__(self, key: int | slice) -> Bar | tuple[Bar, ...]:
        if isinstance(key, int):
            return series.bar_of(self.rows[key].tolist())
        start, stop, step = key.indices(len(self))
        return self._from(self.first + start)[: max(0, stop - start) : step]

    def __iter__(self) -> Iterator[Bar]:
        return map(series.bar_of, self.rows.tolist())

    @property
    def as_of(self) -> datetime | None:
        return series.time_of(self.rows.item(-1)) if len(self.rows) else None

    @property
    def step(self) -> float:
        """The seconds between the two bars that are closest in time, or 0 if there are not two."""
        if self._step is None:
            self._step = float((self.times[1:] - self.times[:-1]).min()) if len(self) > 1 else 0.0
        return self._step

    def _with_same_rows(self, rows: Series, first: int) -> Self:
        bars = type(self)(rows, first)
        bars._made = self._made
        return bars

    def _from(self, start: int) -> tuple[Bar, ...]:
        since, made = self._made
        made = made[start - since :] if since <= start else ()
        if (missing := start + len(made)) < self.end:
            made += tuple(map(series.bar_of, self._between(missing, self.end).tolist()))
            self._made = start, made
        return made


def chunk_numbers(first: int, end: int) -> range:
    return range(first // CHUNK_ROWS, (end - 1) // CHUNK_ROWS + 1) if first < end else range(0)


def _differing(one: Series, other: Series) -> np.ndarray:
    """Compares bits, so that a missing figure equals itself. A row is listed for each figure that differs."""
    return np.flatnonzero(one.view(np.int64) != other.view(np.int64)) // COLUMNS
