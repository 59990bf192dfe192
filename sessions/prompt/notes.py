"""How a note is written for the model, and which notes it is encoded behind."""

import zlib
from bisect import bisect_left, insort
from collections.abc import Iterator
from datetime import timedelta
from typing import NamedTuple, Self

from headstart.schemas.base import EPOCH
from headstart.schemas.notes import StoredNote

MAX_BEHIND = 8
# One note in so many opens a run. The notes of a run are encoded in one pass, each behind those before it.
RUN = 4


class Line(NamedTuple):
    """A note as the model reads it. Lines sort by time."""

    time: int
    stored_at: int
    id: str
    symbols: tuple[str, ...]
    text: str

    @classmethod
    def of(cls, stored: StoredNote) -> Self:
        """The text is put on one line, so that it cannot pass for another note."""
        note = stored.note
        about = ", ".join([*note.symbols, *([note.time.date().isoformat()] if note.time else [])])
        text = " ".join([f"Note ({about}):" if about else "Note:", *note.text.split()]) + "\n"
        time = (note.time - EPOCH) // timedelta(microseconds=1) if note.time else stored.stored_at
        return cls(time, stored.stored_at, note.id, note.symbols, text)

    @property
    def opens_a_run(self) -> bool:
        """It depends on the id alone, so that a change to one note leaves all but its neighbours as they were."""
        return zlib.crc32(self.id.encode()) % RUN == 0


class Notebook:
    """Keeps the notes of each set of symbols in order."""

    def __init__(self) -> None:
        self.lines: dict[str, Line] = {}
        self._by_symbols: dict[tuple[str, ...], list[Line]] = {}

    def add(self, line: Line) -> None:
        self.lines[line.id] = line
        insort(self._by_symbols.setdefault(line.symbols, []), line)

    def remove(self, line: Line) -> None:
        del self.lines[line.id]
        lines = self._by_symbols[line.symbols]
        del lines[bisect_left(lines, line)]
        if not lines:
            del self._by_symbols[line.symbols]

    def behind(self, line: Line) -> tuple[Line, ...]:
        """Gives the notes before one, back to the last that opens a run."""
        lines = self._by_symbols[line.symbols]
        end = bisect_left(lines, line)
        earliest = max(0, end - MAX_BEHIND)
        start = next((place for place in range(end - 1, earliest, -1) if lines[place].opens_a_run), earliest)
        return tuple(lines[start:end])

    def readers(self, line: Line) -> Iterator[Line]:
        """Yields the notes that are encoded behind this one."""
        lines = self._by_symbols[line.symbols]
        start = bisect_left(lines, line) + 1
        for later in lines[start : start + MAX_BEHIND]:
            yield later
            if later.opens_a_run:
                return
