"""The part of a session that a screen reads. A store keeps it beside the checkpoint, which is slow to parse."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from headstart.infra.store.snapshot import Snapshot
from headstart.schemas.errors import SessionDamaged
from headstart.schemas.sessions import Checkpoint
from headstart.sessions.expressions import series


class Extract(NamedTuple):
    version: int
    columns: Sequence[bytes]
    """Packed columns of its series: all, or those that were asked for. NaNs at their start are no bars."""
    standing: Sequence[str]
    answers: Sequence[str | None] = ()
    """The stored text of each field that was asked for. It may be of an earlier version."""

    @classmethod
    def of_checkpoint(cls, state: Checkpoint) -> Self:
        return cls(state.version, series.packed_columns(series.of_session(state)), tuple(state.standing))

    @classmethod
    def of_snapshot(cls, snapshot: Snapshot) -> Self | SessionDamaged | None:
        try:
            return cls.of_checkpoint(snapshot.checkpoint) if snapshot.exists else None
        except SessionDamaged as error:
            return error

    def cut_to(self, bars: int, columns: Sequence[int], answers: Sequence[str | None]) -> "Extract":
        cut = [self.columns[column][-bars * series.VALUE_BYTES :] for column in columns]
        return Extract(self.version, cut, self.standing, answers)
