"""What a subscription's poll does to a session, and what a rebuild from Kafka does."""

from collections import defaultdict
from contextlib import suppress
from itertools import count, groupby

from headstart.schemas.base import validated
from headstart.schemas.errors import InvalidInput, Unavailable
from headstart.schemas.mutations import Feed, Restore
from headstart.schemas.profile import Profile
from headstart.schemas.records import Bar, Delivery, Headline, Notice, Quote, Trade
from headstart.schemas.sessions import Trading
from headstart.sessions.state import days, intervals, parts, placement, progress, splits
from headstart.sessions.state.append import Draft, Tally, append
from headstart.sessions.state.checkpoint import Checkpoint
from headstart.sessions.state.defaults import apply_defaults
from headstart.sessions.state.stories import with_judgements_of
from headstart.sessions.state.trades import open_bar_at

_RECORD_FIELDS = "bars records settled stated_interval trading edges trade_keys story_count next_story forgotten"

_Unseen = tuple[str, bool, Delivery]
"""A message's topic:partition, whether the session may have taken it before, and its records."""


def take_feed(state: Checkpoint, feed: Feed, kept: int, now: float) -> tuple[Checkpoint, dict[str, Tally]]:
    """Appends the messages that this session has not seen, creating it if need be."""
    tracker = progress.Tracker(state, feed)
    tally = defaultdict[str, Tally](Tally)
    home, strays = state.home, state.strays
    unseen: list[_Unseen] = []
    for delivery in feed.deliveries:
        source = f"{delivery.topic}:{delivery.partition}"
        if not tracker.take(source, delivery):
            tally[source]["duplicates"] += len(delivery.records)
            continue
        origin = f"{feed.subscription}/{source}"
        unseen.append((source, tracker.doubtful(source, delivery), delivery))
        if not all(isinstance(record, Headline) for record in delivery.records):
            home, strays = placement.home_after(home, strays, origin)
    joining = feed.subscription not in state.templates
    if (not unseen and not state.exists) or (not feed.deliveries and joining):
        return state, tally
    if joining or not tracker.outdated:
        state = apply_defaults(state, feed.subscription, feed.defaults)
    state = state.changed(exists=True, home=home, strays=strays, **tracker.fields())
    if feed.broadcasts and (joining or feed.missed):
        # These were counted when they were read.
        state, _ = append(state, feed.broadcasts, kept, now)
    for notice, alike in groupby(unseen, lambda each: each[2].notice):
        state = _take(_noticed(state, notice) if notice else state, list(alike), feed.subscription, kept, now, tally)
    return state, tally


def _take(
    state: Checkpoint, unseen: list[_Unseen], subscription: str, kept: int, now: float, tally: dict[str, Tally]
) -> Checkpoint:
    state, apart = intervals.set_apart(state, [record for _, _, each in unseen for record in each.records], now)
    draft, places = Draft(state, kept), count()
    for source, doubtful, delivery in unseen:
        origin = f"{subscription}/{source}"
        for record in delivery.records:
            held = doubtful and not isinstance(record, Headline) and _may_hold(state, record)
            tally[source][apart.get(next(places)) or ("duplicates" if held else draft.take(record, origin))] += 1
    return draft.finished()


def _noticed(state: Checkpoint, notice: Notice) -> Checkpoint:
    """Takes a connector's calendar and interval where the session has none, and its word of a split."""
    given = {name: getattr(notice, name) for name in ("calendar", "interval_s") if not getattr(state.profile, name)}
    if any(given.values()):
        state = state.changed(profile=validated(Profile, dict(state.profile) | given))
    # It is refused if the session's bars are adjusted already.
    with suppress(InvalidInput):
        state = splits.split(state, notice.split)[0] if notice.split else state
    return state


def _may_hold(state: Checkpoint, record: Bar | Trade | Quote) -> bool:
    """Judges by time alone. Taken again, a bar could undo its correction, and a trade could count twice."""
    seconds = record.time.timestamp()
    if isinstance(record, Bar):
        return state.bars.at(seconds) is not None
    if bar := open_bar_at((state.trading or Trading()).open_bars, record.time):
        return bar.first_at <= record.time <= bar.last_at
    place = int(state.edges.times.searchsorted(seconds, "right"))
    return place > 0 and bool(state.edges.rows[place - 1, 0] <= seconds <= state.edges.rows[place - 1, 1])


def restore(state: Checkpoint, restoring: Restore) -> Checkpoint:
    """Refuses if the session has taken a message that the rebuild has yet to read, since that would be lost."""
    rebuilt, _ = parts.read(restoring.rebuilt, f"the rebuild of session {state.id!r}")
    rebuilt = splits.again(rebuilt, state)
    held = progress.by_subscription(state)
    for name, each in held.items():
        for source, position in each.positions.items():
            same_log = position.log == rebuilt.logs.get(source, position.log)
            if same_log and position.last >= restoring.read_to.get(f"{name}/{source}", position.last + 1):
                raise Unavailable(f"the rebuild of session {state.id!r} is behind its subscription")
    if not state.exists:
        state = rebuilt.changed(version=state.version, bars=state.bars, stories=state.stories)
    for name in rebuilt.templates.keys() - state.templates.keys():
        state = apply_defaults(state, name, rebuilt.templates[name])
    return state.changed(
        **{name: getattr(rebuilt, name) for name in _RECORD_FIELDS.split()},
        days=days.rebuilt(state.days, rebuilt.days),
        stories=with_judgements_of(rebuilt.stories, state.stories),
        # Stories have new numbers.
        waiting=state.waiting and (state.waiting[0], -1),
        offsets={**state.offsets, **rebuilt.offsets},
        logs={**state.logs, **rebuilt.logs},
        progress={**held, **rebuilt.progress},
        home=state.home or rebuilt.home,
    )
