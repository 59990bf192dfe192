"""The part of a session that a screen reads: some columns of its newest bars, cut out of the stored chunks."""

from base64 import b64decode
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

from headstart.infra.store.snapshot import Snapshot
from headstart.schemas.errors import SessionDamaged
from headstart.sessions.expressions.series import COLUMNS, VALUE_BYTES
from headstart.sessions.state.bars import CHUNK_ROWS, chunk_numbers


class Extract(NamedTuple):
    version: int
    columns: Sequence[bytes]
    """Packed columns of its series."""
    standing: Sequence[str]
    answers: Sequence[str | None] = ()
    """The stored text of each field that was asked for. It may be of an earlier version."""

    @classmethod
    def of_texts(
        cls, version: int, standing: str, start: int, end: int, columns: Sequence[str], answers: Sequence[str | None]
    ) -> Self:
        """Takes each column of the whole chunks that hold the rows `start` to `end`. Raises `ValueError`."""
        skipped, size = start % CHUNK_ROWS * VALUE_BYTES, (end - start) * VALUE_BYTES
        packed = [b64decode(text, validate=True)[skipped : skipped + size] for text in columns]
        if any(len(column) != size for column in packed):
            raise ValueError("a chunk is too short")
        return cls(version, packed, standing.split("\n") if standing else (), answers)

    @classmethod
    def of_parts(
        cls, version: int, parts: Mapping[str, str], bars: int, columns: Sequence[int], answers: Sequence[str | None]
    ) -> Self:
        """Does what `chunks.lua` does. Raises `ValueError` or `KeyError`."""
        first, _, end = map(int, parts["bars"].split())
        start = max(first, end - bars)
        chunks = [parts[f"b:{number}"] for number in chunk_numbers(start, end)]
        texts = ["".join(_column_of(chunk, column) for chunk in chunks) for column in columns]
        return cls.of_texts(version, parts["standing"], start, end, texts, answers)

    @classmethod
    def of_snapshot(
        cls, whole: Snapshot, bars: int, columns: Sequence[int], fields: Sequence[str]
    ) -> Self | SessionDamaged | None:
        """For a session whose chunks cannot be cut, as when it is still in an earlier format."""
        if not whole.exists:
            return None
        try:
            state = whole.checkpoint
        except SessionDamaged as error:
            return error
        packed = [state.bars.rows[-bars:, column].astype("<f8").tobytes() for column in columns]
        return cls(state.version, packed, tuple(state.standing), list(map(whole.latest.get, fields)))


def _column_of(chunk: str, column: int) -> str:
    size = len(chunk) // COLUMNS
    return chunk[column * size : (column + 1) * size]
