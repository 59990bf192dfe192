"""Merges partitions by event time. It does no I/O.

Each partition has a lane of messages that are read and not yet committed. A lane gives them up in the order of their
offsets, so a resume offset passes none that is held. A message waits while a lane that is behind its end may still
bring an earlier one.
"""

import heapq
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from itertools import islice, repeat
from operator import itemgetter
from typing import TypeVar

from headstart.ingest.kafka.decoded import FIRST, LAST, Decoded, Rank
from headstart.schemas.records import EVERY_SYMBOL

T = TypeVar("T")

# How much is read ahead of the commits. A message counts as at least so many bytes for each of its records.
HELD_BYTES = 16 * 2**20
RECORD_BYTES = 160
# How long a lane that is behind may bring nothing, before the others stop waiting for it.
PATIENCE_SECONDS = 10
# Nothing after a lane's last messages shows whether they are dated wrongly, so they do not say how far it has got.
UNCONFIRMED = 16
SESSIONS_A_LANE = 20_000


@dataclass(frozen=True)
class Front:
    """How far another worker has got in a partition that is behind."""

    rank: Rank
    """No record that it has yet to commit is earlier."""
    sessions: Set[str] | None = None
    """Those that the partition is known to feed. None until it has been read."""

    def meets(self, sessions: Set[str]) -> bool:
        if self.sessions is None or EVERY_SYMBOL in self.sessions or EVERY_SYMBOL in sessions:
            return True
        return not self.sessions.isdisjoint(sessions)


class Lane:
    def __init__(self, position: int) -> None:
        self.position = position
        """The first offset that is not read."""
        self.end = position
        """Where the partition ended at the last look. Later messages wait for the next, which may show earlier ones."""
        self.paused = False
        self.quiet_seconds = 0.0
        self.held: list[Decoded] = []
        self.bytes = 0
        self.sessions: set[str] | None = None
        self._ranks: list[Rank] = []

    @property
    def behind(self) -> bool:
        """Whether others have to wait for what it has yet to read."""
        return self.position < self.end and not self.paused and self.quiet_seconds < PATIENCE_SECONDS

    @property
    def due(self) -> int:
        """How many of the held messages are below the end."""
        return bisect_left(self.held, self.end, key=lambda each: each.message.offset)

    @property
    def ranks(self) -> list[Rank]:
        if len(self._ranks) != len(self.held):
            self._ranks = rising([each.first for each in self.held])
        return self._ranks

    @property
    def earliest(self) -> Rank:
        """The lowest rank that it may yet give up."""
        return self.ranks[0] if self.due else FIRST if self.behind else LAST

    @property
    def released(self) -> int:
        """The offset below which it holds nothing."""
        return int(self.held[0].message.offset) if self.held else self.position

    def reach(self, position: int) -> None:
        """Reading also passes what holds no message, such as an aborted transaction."""
        if position > self.position:
            self.position = position
            self.quiet_seconds = 0

    def add(self, messages: Sequence[Decoded]) -> None:
        if messages:
            self.reach(messages[-1].message.offset + 1)
            self.held += messages
            self.bytes += sum(map(_size_of, messages))
            self.sessions = self.sessions or set()
            self.sessions.update([name or EVERY_SYMBOL for each in messages for name, _ in each.routes])
            if len(self.sessions) > SESSIONS_A_LANE:
                self.sessions = {EVERY_SYMBOL}

    def forget_ranks(self) -> None:
        self._ranks = []

    def drop(self, count: int) -> None:
        self._ranks = self.ranks[count:]
        self.bytes = self.bytes - sum(map(_size_of, self.held[:count])) if self._ranks else 0
        del self.held[:count]


class Merge:
    def __init__(self, lanes: Mapping[str, Lane]) -> None:
        self.lanes = lanes
        self.caught_up = False
        """Whether it has ever had no backlog. Until then no message is live."""

    @property
    def backlog(self) -> int:
        """How many messages it has yet to release."""
        return sum(max(0, lane.end - lane.released) for lane in self.lanes.values())

    def rooms(self) -> dict[str, int]:
        """Gives the bytes that each lane may take in. One that holds nothing always has room."""
        lanes = self.lanes.values()
        spare = HELD_BYTES - sum(lane.bytes for lane in lanes if not lane.behind)
        share = max(spare // (sum(lane.behind for lane in lanes) or 1), HELD_BYTES // (len(lanes) or 1), 1)
        full = sum(lane.bytes for lane in lanes) >= HELD_BYTES
        return {name: 0 if full and lane.held else max(0, share - lane.bytes) for name, lane in self.lanes.items()}

    def awaited(self) -> list[Lane]:
        """Lists the lanes that are worth reading on before a release."""
        return [self.lanes[name] for name, room in self.rooms().items() if room and self.lanes[name].behind]

    def live(self, since: Rank) -> list[Lane]:
        """Lists the lanes that are at their ends with a record as recent as `since`. They wait for nothing."""
        lanes = self.lanes.values() if self.caught_up else ()
        return [lane for lane in lanes if not lane.behind and lane.due and lane.ranks[lane.due - 1] >= since]

    def release(self, live_since: Rank = LAST, fronts: Collection[Front] = ()) -> list[Decoded]:
        """Takes out, in order, the messages that need wait no longer."""
        free = self.live(live_since)
        others = [lane for lane in self.lanes.values() if lane not in free]
        taken = []
        if fronts or any(lane.behind for lane in others):
            taken = _whole_spans(*_within_bounds(others, fronts))
        else:
            free += others
        counts = Counter(map(itemgetter(2), taken)) + Counter({lane: lane.due for lane in free})
        released = [decoded for _, decoded, _ in taken] + _all_due(free)
        for lane, count in counts.items():
            lane.drop(count)
        if not fronts and not any(lane.behind or lane.due for lane in self.lanes.values()):
            self.caught_up = True
        return released


_Step = tuple[Rank, Decoded, Lane]


def _all_due(lanes: Collection[Lane]) -> list[Decoded]:
    ranks = [rank for lane in lanes for rank in lane.ranks[: lane.due]]
    messages = [decoded for lane in lanes for decoded in lane.held[: lane.due]]
    return [messages[place] for place in sorted(range(len(ranks)), key=ranks.__getitem__)]


def _within_bounds(lanes: Collection[Lane], fronts: Collection[Front]) -> tuple[list[_Step], Rank]:
    """Gives the messages that nothing unread can come before, and the lowest rank that may follow them."""
    reached = (
        lane.ranks[max(0, len(lane.held) - UNCONFIRMED)] if lane.held else FIRST for lane in lanes if lane.behind
    )
    bound = min(reached, default=LAST)
    bounds = {
        lane: min([bound, *(front.rank for front in fronts if front.meets(lane.sessions or set()))])
        for lane in lanes
        if lane.held
    }
    taken: list[_Step] = []
    steps = (islice(zip(lane.ranks, lane.held, repeat(lane)), lane.due) for lane in lanes)
    for step in heapq.merge(*steps, key=itemgetter(0)):
        if step[0] > bounds[step[2]]:
            return taken, bounds[step[2]]
        taken.append(step)
    return taken, min(bounds.values(), default=bound)


def _whole_spans(steps: list[_Step], following: Rank) -> list[_Step]:
    """Leaves out a message whose later records reach past what follows, unless nothing would be left."""
    reach = FIRST
    whole = 0
    for count, (rank, decoded, _) in enumerate(steps if following < LAST else ()):
        if reach <= rank:
            whole = count
        if decoded.first == rank:
            reach = max(reach, decoded.last)
    return steps[:whole] if whole and reach > following else steps


def interleaved(partitions: Iterable[Sequence[tuple[Decoded, T]]]) -> Iterator[tuple[Rank, tuple[Decoded, T]]]:
    """Merges partitions' messages that are all at hand, each with something that goes with it."""
    ranked = (zip(rising([decoded.first for decoded, _ in each]), each, strict=True) for each in partitions)
    return heapq.merge(*ranked, key=itemgetter(0))


def rising(ranks: list[Rank]) -> list[Rank]:
    """Gives the ranks by which a partition's messages leave, which never fall.

    The longest run of them that rises keeps its own. Any other message, such as one that is dated wrongly or holds
    no record, leaves right after the one before it. So it neither holds back its partition nor hurries it.
    """
    if LAST not in ranks and ranks == sorted(ranks):
        return ranks
    tails: list[Rank] = []
    depths = []
    for rank in ranks:
        depth = -1 if rank == LAST else bisect_right(tails, rank)
        if depth >= 0:
            tails[depth : depth + 1] = (rank,)
        depths.append(depth)
    result = [FIRST] * len(ranks)
    wanted = len(tails) - 1
    until = len(ranks)
    for place in reversed(range(len(ranks))):
        if depths[place] == wanted >= 0:
            result[place:until] = [ranks[place]] * (until - place)
            until = place
            wanted -= 1
    return result


def _size_of(decoded: Decoded) -> int:
    return max(len(decoded.message.value or b""), RECORD_BYTES * (len(decoded.routes) or 1))
