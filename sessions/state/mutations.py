"""Every change to a session, as a function from one checkpoint to the next."""

from itertools import accumulate

from headstart.schemas import mutations as kinds
from headstart.schemas.errors import InvalidInput, NotFound, RollbackTooDeep
from headstart.schemas.profile import Profile
from headstart.schemas.queries import StandingQuery
from headstart.schemas.records import Bar, Headline, Record, Trade
from headstart.schemas.sessions import MAX_STANDING, Checkpoint, Outcome, SessionDefaults
from headstart.sessions.state import placement, timeline
from headstart.sessions.state.append import OnHeadline, Tally, append, close_bars


def apply(before: Checkpoint, mutation: kinds.Mutation, on_headline: OnHeadline = None) -> tuple[Checkpoint, Outcome]:
    """Bumps the version if any answer could differ. Duplicates, a moved offset and an open bar do not."""
    tally = Tally()
    match mutation:
        case kinds.Append():
            after, tally = append(existing(before), mutation.records, None, on_headline)
        case kinds.Feed():
            after, tally = _take_feed(before, mutation, on_headline)
        case kinds.CloseBars():
            after = close_bars(existing(before), mutation.until)
        case kinds.RollBack():
            after = _roll_back(existing(before), mutation.records)
        case kinds.PutProfile():
            after = before.model_copy(update={"exists": True, "profile": mutation.profile})
        case kinds.PutStanding():
            after = _put_standing(existing(before), mutation.name, mutation.query)
        case kinds.DeleteStanding():
            after = _delete_standing(before, mutation.name)
        case kinds.DeleteSession():
            # The version and offsets stay, so that neither old versions nor old records can come back.
            after = Checkpoint(id=existing(before).id, version=before.version, offsets=before.offsets, logs=before.logs)
    if not keeps_questions(before, after) or _content(before) != _content(after):
        after = next_version(after)
    return after, Outcome.model_validate({"version": after.version, **tally})


def _content(state: Checkpoint) -> tuple[object, ...]:
    return state.records, state.bars, state.headline_count, state.headlines


def next_version(state: Checkpoint) -> Checkpoint:
    return state.model_copy(update={"version": state.version + 1})


def keeps_questions(before: Checkpoint, after: Checkpoint) -> bool:
    """Whether an answer from before is merely older, and not an answer to something else."""
    return (before.exists, before.profile, before.standing) == (after.exists, after.profile, after.standing)


def existing(state: Checkpoint) -> Checkpoint:
    if not state.exists:
        raise NotFound.session(state.id)
    return state


def _roll_back(state: Checkpoint, count: int) -> Checkpoint:
    """Drops the newest bars and headlines, in the order in which the model sees them, and any open bar."""
    newest = timeline.merged(state.bars, state.headlines, state.profile)[::-1][: state.profile.max_rollback]
    bars_so_far = accumulate(isinstance(record, Bar) for record in newest)
    allowed = sum(bars <= state.records - state.settled for bars in bars_so_far)
    if count > allowed:
        raise RollbackTooDeep(
            f"records: at most {allowed} can be rolled back now (max_rollback is {state.profile.max_rollback})"
        )
    bars = sum(isinstance(record, Bar) for record in newest[:count])
    headlines = count - bars
    changed = {
        "bars": state.bars[: len(state.bars) - bars],
        "records": state.records - bars,
        "headlines": state.headlines[: len(state.headlines) - headlines],
        "headline_count": state.headline_count - headlines,
        "trading": None,
    }
    return state.model_copy(update=changed)


def _put_standing(state: Checkpoint, name: str, query: StandingQuery) -> Checkpoint:
    standing = state.standing | {name: query}
    if name not in state.standing and len(standing) > MAX_STANDING:
        raise InvalidInput(f"a session can have at most {MAX_STANDING} standing queries: remove one first")
    return state.model_copy(update={"standing": standing})


def standing_query(state: Checkpoint, name: str) -> StandingQuery:
    if name not in existing(state).standing:
        raise NotFound(f"session {state.id!r} has no standing query {name!r}")
    return state.standing[name]


def _delete_standing(state: Checkpoint, name: str) -> Checkpoint:
    standing_query(state, name)
    return state.model_copy(update={"standing": {k: v for k, v in state.standing.items() if k != name}})


def _take_feed(state: Checkpoint, feed: kinds.Feed, on_headline: OnHeadline) -> tuple[Checkpoint, Tally]:
    """Appends the messages that this session has not seen, creating it if need be."""
    offsets, logs, home, strays = dict(state.offsets), dict(state.logs), state.home, state.strays
    unseen: list[Record] = []
    trades_from = None
    for delivery in feed.deliveries:
        source = f"{delivery.topic}:{delivery.partition}"
        if (log := feed.logs.get(source)) and logs.setdefault(source, log) != log:
            # The topic was made anew, and its offsets have started again.
            offsets[source], logs[source] = -1, log
        if delivery.offset > offsets.get(source, -1):
            offsets[source] = delivery.offset
            unseen += delivery.records
            if any(isinstance(record, Trade) for record in delivery.records):
                trades_from = f"{feed.subscription}/{source}"
            if not all(isinstance(record, Headline) for record in delivery.records):
                home, strays = placement.home_after(home, strays, f"{feed.subscription}/{source}")
    if not unseen and not state.exists:
        return state, Tally()
    state = _apply_defaults(state, feed.subscription, feed.defaults)
    taken = {"exists": True, "offsets": offsets, "logs": logs, "home": home, "strays": strays}
    return append(state.model_copy(update=taken), unseen, trades_from, on_headline)


def _apply_defaults(state: Checkpoint, subscription: str, new: SessionDefaults) -> Checkpoint:
    """Applies only what changed in the subscription, so that changes made to the session itself stay."""
    old = state.templates.get(subscription, SessionDefaults())
    dropped = old.standing.keys() - new.standing.keys()
    standing = {name: query for name, query in state.standing.items() if name not in dropped}
    standing |= {name: query for name, query in new.standing.items() if old.standing.get(name) != query}
    profile = state.profile if new.profile == old.profile else new.profile or Profile()
    templates = state.templates | {subscription: new}
    return state.model_copy(update={"profile": profile, "standing": standing, "templates": templates})
