"""The part of a session that a screen reads: some columns of its newest bars, cut out of the stored chunks."""

import asyncio
from base64 import b64decode
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import orjson

from headstart.infra.store.snapshot import Snapshot
from headstart.schemas.errors import SessionDamaged
from headstart.sessions.expressions.series import COLUMNS, NAN_BYTE, VALUE_BYTES, WIDE
from headstart.sessions.state import days
from headstart.sessions.state.bars import CHUNK_ROWS, chunk_numbers
from headstart.sessions.state.checkpoint import Checkpoint
from headstart.sessions.state.parts import TODAY_BARS, Screened, with_today

NO_DAY = NAN_BYTE * ((WIDE - COLUMNS) * TODAY_BARS * VALUE_BYTES)


class Extract(NamedTuple):
    version: int
    columns: Sequence[bytes]
    """Packed columns of its series."""
    standing: Sequence[str]
    answers: Sequence[str | None] = ()
    """The stored text of each field that was asked for. It may be of an earlier version."""
    screened: Screened = Screened(0, False, (), ())
    today: bytes = NO_DAY
    """The day's columns of its newest bars, packed."""
    state: Checkpoint | None = None
    """The whole session, if that was read."""

    @classmethod
    def of_texts(
        cls,
        version: int,
        parts: Sequence[str | None],
        start: int,
        end: int,
        columns: Sequence[str],
        answers: Sequence[str | None],
    ) -> Self:
        """Takes the parts `standing`, `screened` and `today`, and the columns of the chunks with those rows.

        Raises `ValueError` or `TypeError`.
        """
        standing, screened, today = parts
        skipped, size = start % CHUNK_ROWS * VALUE_BYTES, (end - start) * VALUE_BYTES
        packed = [b64decode(text, validate=True)[skipped : skipped + size] for text in columns]
        day = b64decode(today, validate=True) if today else NO_DAY
        if len(day) != len(NO_DAY) or any(len(column) != size for column in packed):
            raise ValueError("a chunk is too short")
        names = standing.split("\n") if standing else ()
        return cls(version, packed, names, answers, Screened(*orjson.loads(screened or "")), day)

    @classmethod
    def of_parts(
        cls, version: int, parts: Mapping[str, str], bars: int, columns: Sequence[int], answers: Sequence[str | None]
    ) -> Self:
        """Does what `chunks.lua` does. Raises `ValueError`, `TypeError` or `KeyError`."""
        first, _, end = map(int, parts["bars"].split())
        start = max(first, end - bars)
        chunks = [parts[f"b:{number}"] for number in chunk_numbers(start, end)]
        texts = ["".join(_column_of(chunk, column) for chunk in chunks) for column in columns]
        return cls.of_texts(
            version, [parts["standing"], parts["screened"], parts.get("today")], start, end, texts, answers
        )

    @classmethod
    async def of_snapshot(
        cls, whole: Snapshot, bars: int, columns: Sequence[int], fields: Sequence[str], *, far_back: bool = True
    ) -> Self | SessionDamaged | None:
        """Makes one from a whole session, whose chunks cannot be cut, as when it is in an earlier format."""
        try:
            state = await whole_state(whole, far_back=far_back)
        except SessionDamaged as error:
            return error
        if not state.exists:
            return None
        packed = [state.bars.rows[-bars:, column].astype("<f8").tobytes() for column in columns]
        answers = list(map(whole.latest.get, fields))
        today = days.today(state, TODAY_BARS)
        day = NO_DAY if today is None else today.tobytes()
        return cls(state.version, packed, tuple(state.standing), answers, Screened.of(state), day, state)


async def whole_state(whole: Snapshot, *, far_back: bool = True) -> Checkpoint:
    """Parses a session on a thread, ready for expressions to read. Raises `SessionDamaged`.

    Unless they read `far_back`, only the newest bars get the day's columns.
    """

    def read() -> Checkpoint:
        return days.resumed(whole.checkpoint if far_back else with_today(whole.checkpoint, whole.parts))

    return await asyncio.to_thread(read) if whole.parts else whole.checkpoint


def _column_of(chunk: str, column: int) -> str:
    size = len(chunk) // COLUMNS
    return chunk[column * size : (column + 1) * size]
