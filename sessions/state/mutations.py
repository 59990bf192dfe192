"""Every change to a session, as a function from one checkpoint to the next."""

from itertools import accumulate

from headstart.schemas import mutations as kinds
from headstart.schemas.errors import (
    MAX_PROBLEMS_NAMED,
    HeadstartError,
    InvalidInput,
    NotFound,
    RollbackTooDeep,
    SessionDamaged,
)
from headstart.schemas.queries import StandingQuery
from headstart.schemas.records import Bar, Record
from headstart.schemas.sessions import MAX_STANDING, Checkpoint, Outcome
from headstart.sessions.expressions.checks import check_standing
from headstart.sessions.state import feed, progress, timeline
from headstart.sessions.state.append import OnArrival, Tally, append, close_bars
from headstart.sessions.state.defaults import own_of
from headstart.sessions.state.horizon import Horizon
from headstart.sessions.state.removal import remove


def apply(
    before: Checkpoint, mutation: kinds.Mutation, on_arrival: OnArrival = None, horizon: Horizon | None = None
) -> tuple[Checkpoint, Outcome]:
    """Bumps the version if any answer could differ. Duplicates, a moved offset and an open bar do not.

    A feed has met the horizon already, in the consumer, which still had the message for the dead letters.
    """
    tally, details = Tally(), dict[str, object]()
    match mutation:
        case kinds.Append():
            timely, details["reasons"] = _timely(mutation.records, horizon, before.profile.interval_s)
            after, tally = append(existing(before), timely, on_arrival)
            tally["refused"] = len(mutation.records) - len(timely)
        case kinds.Feed():
            after, by_source = _take_feed(before, mutation, on_arrival)
            tally, details["by_source"] = sum(by_source.values(), Tally()), by_source
        case kinds.Restore():
            after = feed.restore(before, mutation)
        case kinds.RemoveRecords():
            after, details["removed"] = remove(existing(before), mutation)
        case kinds.CloseBars():
            after = close_bars(existing(before), mutation.until, on_arrival)
        case kinds.RollBack():
            after = _roll_back(existing(before), mutation.records)
        case kinds.PutProfile():
            after = before.model_copy(update={"exists": True, "profile": mutation.profile})
            own = (before.own or own_of(before)).model_copy(update={"profile": own_of(after).profile})
            after = after.model_copy(update={"own": own})
        case kinds.PutStanding():
            after = _put_standing(existing(before), mutation.name, mutation.query)
        case kinds.DeleteStanding():
            after = _delete_standing(before, mutation.name)
        case kinds.DeleteSession():
            # The version and offsets stay, so that neither old versions nor old records can come back.
            after = Checkpoint(
                id=existing(before).id,
                version=before.version,
                offsets=before.offsets,
                logs=before.logs,
                progress=progress.by_subscription(before),
            )
    if not keeps_questions(before, after) or _content(before) != _content(after):
        after = next_version(after)
    outcome = Outcome.model_validate({"version": after.version, **tally, **details})
    if (counted := sum(outcome.tally.values())) != size(mutation):
        raise HeadstartError(f"{size(mutation)} records had {counted} outcomes, so none was committed")
    return after, outcome


def size(mutation: kinds.Mutation) -> int:
    """Counts the records that a mutation brings, each of which gets one outcome."""
    if isinstance(mutation, kinds.Feed):
        return sum(len(delivery.records) for delivery in mutation.deliveries)
    return len(mutation.records) if isinstance(mutation, kinds.Append) else 0


def _take_feed(state: Checkpoint, mutation: kinds.Feed, on_arrival: OnArrival) -> tuple[Checkpoint, dict[str, Tally]]:
    """A checkpoint can parse and still make no sense. The feed would fail on every retry, and stall its partition."""
    try:
        return feed.take_feed(state, mutation, on_arrival)
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        raise SessionDamaged(f"session {state.id!r} cannot take records ({error}). Delete or rebuild it") from error


def _timely(records: list[Record], horizon: Horizon | None, interval_s: float | None) -> tuple[list[Record], list[str]]:
    """Gives the records within the horizon, and names the first few others. A request with none within it fails."""
    timely, reasons = [], list[str]()
    for number, record in enumerate(records):
        if not (refusal := horizon and horizon.refusal(record, interval_s)):
            timely.append(record)
        elif len(reasons) < MAX_PROBLEMS_NAMED:
            reasons.append(f"records.{number}.{refusal}")
    if reasons and not timely:
        raise InvalidInput("; ".join(reasons))
    return timely, reasons


def _content(state: Checkpoint) -> tuple[object, ...]:
    return state.records, state.bars, state.history, state.headline_count, state.headlines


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
    check_standing(standing, [name], state.profile.trend_choices)
    own = state.own or own_of(state)
    own = own.model_copy(update={"standing": own.standing.intersection(standing) | {name}})
    return state.model_copy(update={"standing": standing, "own": own})


def standing_query(state: Checkpoint, name: str) -> StandingQuery:
    if name not in existing(state).standing:
        raise NotFound(f"session {state.id!r} has no standing query {name!r}")
    return state.standing[name]


def _delete_standing(state: Checkpoint, name: str) -> Checkpoint:
    standing_query(state, name)
    return state.model_copy(update={"standing": {k: v for k, v in state.standing.items() if k != name}})
