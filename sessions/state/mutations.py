"""Every change to a session, as a function from one checkpoint to the next."""

from math import inf
from typing import NamedTuple

from headstart.schemas import mutations as kinds
from headstart.schemas.errors import MAX_PROBLEMS_NAMED, HeadstartError, InvalidInput, NotFound, SessionDamaged
from headstart.schemas.queries import StandingQuery
from headstart.schemas.records import Record
from headstart.schemas.sessions import MAX_STANDING, Outcome
from headstart.sessions.expressions.checks import check_standing
from headstart.sessions.state import (
    days,
    feed,
    intervals,
    jumps,
    moments,
    overdue,
    progress,
    retention,
    splits,
    stamps,
    stories,
)
from headstart.sessions.state.append import Tally, append, close_bars
from headstart.sessions.state.checkpoint import Checkpoint
from headstart.sessions.state.defaults import own_of
from headstart.sessions.state.horizon import Horizon
from headstart.sessions.state.removal import remove, roll_back
from headstart.sessions.state.stories import Place


class Applied(NamedTuple):
    state: Checkpoint
    outcome: Outcome
    same_bars: int
    """How many of the session's first bars are as they were."""
    since: Place | None
    """The first moment of the timeline that has changed."""


def apply(before: Checkpoint, mutation: kinds.Mutation, horizon: Horizon | None = None, bars_read: int = 0) -> Applied:
    """Bumps the version if any answer could differ. Duplicates, a moved offset and an open bar do not.

    A feed has met the horizon already, in the consumer, which still had the message for the dead letters.
    """
    tally, details = Tally(), dict[str, object]()
    kept, now = retention.bars_kept(before, bars_read), horizon.now if horizon else inf
    match mutation:
        case kinds.Append() if mutation.daily or days.are_daily(before, mutation.records):
            after, outcomes = days.load(existing(before), mutation.records, now)
            tally.update(outcomes)
        case kinds.Append():
            timely, reasons = _timely(mutation.records, horizon, moments.interval_of(before) or None)
            after, tally = append(existing(before), timely, kept, now)
            after = days.with_daily_apart(before, after, now)
            tally["refused"] = len(mutation.records) - len(timely)
            details["reasons"] = reasons + (intervals.why_skipped(after, timely) if tally["skipped"] else [])
        case kinds.Feed() if mutation.withheld and mutation.subscription not in before.templates:
            return Applied(before, Outcome(version=before.version, needs_broadcasts=True), len(before.bars), None)
        case kinds.Feed():
            after, by_source = _take_feed(before, mutation, kept, now)
            after = days.with_daily_apart(before, after, now)
            tally, details["by_source"] = sum(by_source.values(), Tally()), by_source
        case kinds.Restore():
            after = feed.restore(before, mutation)
        case kinds.RemoveRecords():
            after, details["removed"] = remove(existing(before), mutation)
        case kinds.ApplySplit():
            after, details["corrected"] = splits.split(existing(before), mutation)
            details["duplicates"] = int(after is before)
        case kinds.CloseBars():
            after = close_bars(existing(before), mutation.until, kept)
        case kinds.RollBack():
            after = roll_back(existing(before), mutation.records)
        case kinds.PutProfile():
            after = before.changed(exists=True, profile=mutation.profile)
            after = after.changed(own=before.own.model_copy(update={"profile": own_of(after).profile}))
        case kinds.PutStanding():
            after = _put_standing(existing(before), mutation.name, mutation.query)
        case kinds.DeleteStanding():
            after = _delete_standing(before, mutation.name)
        case kinds.Replan():
            after = existing(before)
        case kinds.DeleteSession():
            # The version and offsets stay, so that neither old versions nor old records can come back.
            offsets = {"offsets": before.offsets, "logs": before.logs, "progress": progress.by_subscription(before)}
            after = Checkpoint(existing(before).id, before.version).changed(**offsets)
    same_bars = len(after.bars) if after.bars is before.bars else after.bars.shared_with(before.bars)
    if after.bars is not before.bars or after.profile is not before.profile:
        after = _with_stamp_lag(after)
    # A split changes no moment.
    settled = same_bars if after.splits == before.splits else len(before.bars)
    since = moments.first_changed(before, after, settled, stories.shared_length(before.stories, after.stories))
    if after.bars is not before.bars:
        after = after.changed(warnings=jumps.warnings_of(after.bars.rows))
    redone = after.days.past is not before.days.past or after.splits != before.splits
    after = days.followed(before, after, same_bars) if after.exists else after
    if (due := overdue.due_of(after)) != after.due:
        after = after.changed(due=due)
    if since or redone or before.records != after.records or not keeps_questions(before, after):
        after = after.changed(version=after.version + 1)
    if (counted := tally.total()) != size(mutation):
        raise HeadstartError(f"{size(mutation)} records had {counted} outcomes, so none was committed")
    return Applied(after, Outcome.model_validate({"version": after.version, **tally, **details}), same_bars, since)


def size(mutation: kinds.Mutation) -> int:
    """Counts the records that a mutation brings, each of which gets one outcome."""
    if isinstance(mutation, kinds.Feed):
        return sum(len(delivery.records) for delivery in mutation.deliveries)
    return len(mutation.records) if isinstance(mutation, kinds.Append) else 0


def keeps_questions(before: Checkpoint, after: Checkpoint) -> bool:
    """Whether an answer from before is merely older, and not an answer to something else."""
    return (before.exists, before.profile, before.standing) == (after.exists, after.profile, after.standing)


def existing(state: Checkpoint) -> Checkpoint:
    if not state.exists:
        raise NotFound.session(state.id)
    return state


def standing_query(state: Checkpoint, name: str) -> StandingQuery:
    if name not in existing(state).standing:
        raise NotFound(f"session {state.id!r} has no standing query {name!r}")
    return state.standing[name]


def _with_stamp_lag(state: Checkpoint) -> Checkpoint:
    """Bars that are made of trades are stamped at their start."""
    lag = None if state.trading else stamps.lag_of(state.bars.times, moments.interval_of(state), state.profile.calendar)
    return state if lag == state.stamp_lag else state.changed(stamp_lag=lag)


def _take_feed(state: Checkpoint, mutation: kinds.Feed, kept: int, now: float) -> tuple[Checkpoint, dict[str, Tally]]:
    """A checkpoint can parse and still make no sense. The feed would fail on every retry, and stall its partition."""
    try:
        return feed.take_feed(state, mutation, kept, now)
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


def _put_standing(state: Checkpoint, name: str, query: StandingQuery) -> Checkpoint:
    standing = {**state.standing, name: query}
    if name not in state.standing and len(standing) > MAX_STANDING:
        raise InvalidInput(f"a session can have at most {MAX_STANDING} standing queries: remove one first")
    check_standing(standing, [name], state.profile.trend_choices)
    return state.changed(standing=standing, own=state.own.model_copy(update={"standing": state.own.standing | {name}}))


def _delete_standing(state: Checkpoint, name: str) -> Checkpoint:
    standing_query(state, name)
    standing = {each: query for each, query in state.standing.items() if each != name}
    return state.changed(standing=standing, own=state.own.model_copy(update={"standing": state.own.standing - {name}}))
