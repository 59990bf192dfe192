"""What a subscription's poll does to a session, and what a rebuild from Kafka does."""

from bisect import bisect_left
from collections import defaultdict
from operator import attrgetter

from headstart.schemas.errors import Unavailable
from headstart.schemas.mutations import Feed, Restore
from headstart.schemas.records import Bar, Headline, Quote, Record, Trade
from headstart.schemas.sessions import Checkpoint, Trading
from headstart.sessions.state import placement, progress
from headstart.sessions.state.append import Draft, OnArrival, Tally
from headstart.sessions.state.defaults import apply_defaults
from headstart.sessions.state.trades import open_bar_at

_RECORD_FIELDS = "bars", "history", "records", "settled", "headlines", "headline_count", "trading"


def take_feed(state: Checkpoint, feed: Feed, on_arrival: OnArrival) -> tuple[Checkpoint, dict[str, Tally]]:
    """Appends the messages that this session has not seen, creating it if need be."""
    tracker, tally, home, strays = (
        progress.Tracker(state, feed),
        defaultdict[str, Tally](Tally),
        state.home,
        state.strays,
    )
    unseen: list[tuple[str, bool, list[Record]]] = []
    for delivery in feed.deliveries:
        source = f"{delivery.topic}:{delivery.partition}"
        if not tracker.take(source, delivery):
            tally[source]["duplicates"] += len(delivery.records)
            continue
        origin = f"{feed.subscription}/{source}"
        unseen.append((source, tracker.doubtful(source, delivery), delivery.records))
        if not all(isinstance(record, Headline) for record in delivery.records):
            home, strays = placement.home_after(home, strays, origin)
    joining = feed.subscription not in state.templates
    if (not unseen and not state.exists) or (not feed.deliveries and joining):
        return state, tally
    if joining or not tracker.outdated:
        state = apply_defaults(state, feed.subscription, feed.defaults)
    draft = Draft(
        state.model_copy(update={"exists": True, "home": home, "strays": strays, **tracker.fields()}), on_arrival
    )
    # These were counted when they were read.
    for headline in feed.broadcasts if joining or feed.missed else ():
        draft.take_headline(headline)
    for source, doubtful, records in unseen:
        origin = f"{feed.subscription}/{source}"
        for record in records:
            held = doubtful and not isinstance(record, Headline) and _may_hold(state, record)
            tally[source]["duplicates" if held else draft.take(record, origin)] += 1
    return draft.finished(), tally


def _may_hold(state: Checkpoint, record: Bar | Trade | Quote) -> bool:
    """Judges by time alone. Taken again, a bar could undo its correction, and a trade could count twice."""
    if isinstance(record, Bar):
        place = bisect_left(state.bars, record.time, key=attrgetter("time"))
        return place < len(state.bars) and state.bars[place].time == record.time
    trading = state.trading or Trading()
    begun = (trading.backfill, open_bar_at(trading.open_bars, record.time))
    return any(bar and bar.first_at <= record.time <= bar.last_at for bar in begun)


def restore(state: Checkpoint, restoring: Restore) -> Checkpoint:
    """Refuses if the session has taken a message that the rebuild has yet to read, since that would be lost."""
    rebuilt, held = restoring.rebuilt, progress.by_subscription(state)
    for name, each in held.items():
        for source, position in each.positions.items():
            same_log = position.log == rebuilt.logs.get(source, position.log)
            if same_log and position.last >= restoring.read_to.get(f"{name}/{source}", position.last + 1):
                raise Unavailable(f"the rebuild of session {state.id!r} is behind its subscription")
    if not state.exists:
        state = rebuilt.model_copy(update={"version": state.version})
    for name in rebuilt.templates.keys() - state.templates.keys():
        state = apply_defaults(state, name, rebuilt.templates[name])
    changed = {name: getattr(rebuilt, name) for name in _RECORD_FIELDS}
    changed |= {"offsets": state.offsets | rebuilt.offsets, "logs": state.logs | rebuilt.logs}
    return state.model_copy(update=changed | {"progress": held | rebuilt.progress, "home": state.home or rebuilt.home})
