"""Which Kafka messages a session has taken. Each subscription has offsets of its own."""

from collections.abc import Mapping

from headstart.schemas.mutations import Feed
from headstart.schemas.progress import Position, Progress, Reader
from headstart.schemas.records import Delivery
from headstart.sessions.state.checkpoint import Checkpoint
from headstart.sessions.state.defaults import feeders

# No subscription has this name. A session that was deleted in format 1 does not say whose its offsets are.
UNNAMED = ""
EARLIER_SPANS_KEPT = 8


def by_subscription(state: Checkpoint) -> Mapping[str, Progress]:
    """Format 1 has one set of offsets, which goes to each subscription that has fed the session."""
    if state.progress or not state.offsets:
        return state.progress
    mark = "doubtful" if len(feeders(state)) > 1 else "last"
    positions = {
        source: Position.model_validate({"log": state.logs.get(source, ""), mark: offset})
        for source, offset in state.offsets.items()
    }
    return {name: Progress(positions=positions) for name in feeders(state) or [UNNAMED]}


class Tracker:
    """Moves one subscription's offsets through a feed."""

    def __init__(self, state: Checkpoint, feed: Feed) -> None:
        self._state, self._feed, self._all = state, feed, by_subscription(state)
        unnamed = None if feed.reader.id else self._all.get(UNNAMED)
        held = self._all.get(feed.subscription) or unnamed or Progress(reader=feed.reader)
        self.outdated = held.reader.id == feed.reader.id and held.reader.revision > feed.reader.revision
        """Whether the feed comes from a consumer that has yet to notice an update."""
        self._reader = held.reader if self.outdated else feed.reader
        self._positions = {source: _carried(each, held.reader, self._reader) for source, each in held.positions.items()}
        self._reached: dict[str, int] = {}

    def take(self, source: str, delivery: Delivery) -> bool:
        """Says whether the message is new to the session."""
        position, offset = self._positions.get(source) or Position(), delivery.offset
        if (log := self._feed.logs.get(source)) and log != position.log:
            # If there was another, the topic was made anew, and its offsets have started again.
            position = Position(log=log) if position.log else position.model_copy(update={"log": log})
            self._positions[source] = position
        if offset <= self._reached.get(source, position.last):
            return False
        self._reached[source] = offset
        if position.first is None:
            self._positions[source] = position.model_copy(update={"first": offset})
        return not (position.earlier and any(first <= offset <= last for first, last in position.earlier))

    def doubtful(self, source: str, delivery: Delivery) -> bool:
        """Says whether a message that `take` let through may have been taken all the same."""
        return delivery.offset <= self._positions[source].doubtful

    def fields(self) -> dict[str, object]:
        """Gives the checkpoint's new fields. `offsets` shows the furthest that any subscription has got."""
        positions, offsets, logs = dict(self._positions), dict(self._state.offsets), dict(self._state.logs)
        for source, last in self._reached.items():
            positions[source] = position = positions[source].model_copy(update={"last": last})
            if position.log and logs.setdefault(source, position.log) != position.log:
                offsets[source], logs[source] = last, position.log
            offsets[source] = max(last, offsets.get(source, -1))
        progress = {**self._all, self._feed.subscription: Progress(reader=self._reader, positions=positions)}
        return {"progress": progress, "offsets": offsets, "logs": logs}


def _carried(position: Position, old: Reader, new: Reader) -> Position:
    """A subscription that is made again reads from its start. It skips only what it would decode as before."""
    if old.id == new.id:
        if old.decoding in ("", new.decoding):
            return position
        return position.model_copy(update={"first": None, "earlier": ()})
    if not old.id:
        return Position(log=position.log, doubtful=max(position.last, position.doubtful))
    if old.decoding != new.decoding:
        return Position(log=position.log)
    spans = position.earlier if position.first is None else (*position.earlier, (position.first, position.last))
    return Position(log=position.log, earlier=spans[-EARLIER_SPANS_KEPT:], doubtful=position.doubtful)
