"""Reads a history, and says where it breaks a promise. It knows nothing of the product but what clients saw.

A history holds calls, each with the times at which it was `invoked` and `done`, and these notes of the suite's:
- `death`: a worker stopped working `at` that time;
- `loss`: from `at` until `back`, Redis lost writes. `forgets` is what Kafka no longer holds, if all was lost;
- `unread`: Kafka deleted these records before anyone had read them;
- `stuck`: the sessions did not catch up after a fault;
- `end`: how many bars and headlines a session was `sent`, and `held` at last;
- `future`: records dated far ahead were sent, and a session that took the bar would show it as record `last`;
- `outage`: from `at` `until` then no model ran, and so none can have read a session's records from the `first` on;
- `calm`: from `at` `until` then, a fault was under way that must not touch the steady load.

The notes that are judged each by itself are in `NOTE_RULES`. Those on alerts and history are in alert_checker.py.
"""

import math
from bisect import bisect_left
from collections import defaultdict
from functools import cache
from itertools import accumulate

from tests.chaos import alert_checker, timeline_checker
from tests.chaos.notes import DETECTION_SECONDS, notes_of

RECOVERY_SECONDS = 15
# By how much sessions that are made at one moment may pass the limit.
OVERSHOOT = 0.1
OUTCOMES = "applied", "duplicate", "filtered", "late", "dead_lettered"
QUERIES = "auto", "exact"
READS = *QUERIES, "look"
STATUSES = 200, 404, 409, 429, 503, 504, "unreachable"


def size_of(number):
    """Uneven, so that a loss and a double do not cancel out."""
    return 1 + number * 7919 % 997


@cache
def _total(last):
    return sum(map(size_of, range(1, last + 1)))


def violations(history):
    losses = [(note["at"], note["back"] + DETECTION_SECONDS) for note in notes_of(history, "loss")]
    found = [each for note in history if note.get("note") in NOTE_RULES for each in NOTE_RULES[note["note"]](note)]
    found += [*_disturbed(history), *_made_up(history), *alert_checker.violations(history)]
    future = min((note["last"] for note in notes_of(history, "future")), default=math.inf)
    by_session = defaultdict(list)
    for call in history:
        if "status" not in call:
            continue
        if call["status"] not in STATUSES:
            found.append(f"{'hang' if call['status'] == 'hung' else 'error'}: {call}")
        if call.get("last", 0) >= future:
            found.append(f"corrupt: a record from the future shows in {call}")
            continue
        # The generation counts the losses before a call. One that overlaps a loss belongs to none.
        blurred = any(start < call["done"] and call["invoked"] < end for start, end in losses)
        generation = None if blurred else sum(end <= call["invoked"] for _, end in losses)
        by_session[call["session"]].append(call | {"generation": generation})
    for session, every_call in by_session.items():
        calls = [call for call in every_call if call["status"] == 200]
        sure = [call for call in calls if call["generation"] is not None]
        found += _vanished(every_call, sure)
        found += [*_stale(calls, sure), *_unacknowledged(sure), *_miscounted(session, sure, history)]
    for end in notes_of(history, "end"):
        if (expected := end["sent"] - len(_gone(end["session"], end["at"], history))) != end["held"]:
            found.append(f"{'lost' if end['held'] < expected else 'doubled'}: {expected} records are due in {end}")
    return found + [f"slow: {each}" for each in recoveries(history) if each["seconds"] > RECOVERY_SECONDS]


def totals(*histories):
    """Gives how many deliveries of alerts were due, and how many of them were lost."""
    due, lost = alert_checker.totals(*histories)
    for note in (note for history in histories for note in notes_of(history, "timeline")):
        due += len(timeline_checker.due(note))
        lost += len(timeline_checker.undelivered(note))
    return due, lost


def recoveries(history):
    """For each death, the longest that any session took to answer, from its engine, a query sent after it."""
    asked = [call for call in history if call.get("kind") == "exact"]
    for death in notes_of(history, "death"):
        first = dict.fromkeys((call["session"] for call in asked), math.inf)
        for call in asked:
            if call["status"] == 200 and call["invoked"] > death["at"]:
                first[call["session"]] = min(first[call["session"]], call["done"] - death["at"])
        yield death | {"seconds": max(first.values(), default=math.inf)}


def _counts(note):
    """Every record read has one outcome, and a subscription has read each of its records once."""
    counted = note["counted"]
    if counted["read"] != sum(counted[outcome] for outcome in OUTCOMES):
        yield f"miscounted: the outcomes do not add up in {note}"
    if wrong := [name for name, due in note["due"].items() if counted[name] != due]:
        yield f"miscounted: {', '.join(wrong)} in {note}"


def _held(note):
    if note["held"] != note["sent"]:
        yield f"{'lost' if note['held'] < note['sent'] else 'doubled'}: {note}"


def _letters(note):
    if set(note["copied"]) != set(note["bad"]):
        yield f"letters: the dead letters are not the bad messages in {note}"


def _reply(note):
    """A request that the suite knows the right reply to. A refusal `names` its cause."""
    if note["got"] != note["due"] or note["names"] not in note["text"]:
        yield f"reply: {note}"


def _limit(note):
    if note["sessions"] > note["limit"] * (1 + OVERSHOOT):
        yield f"unbounded: {note}"


def _served(note):
    if note["served"] < note["asked"]:
        yield f"starved: {note}"


NOTE_RULES = {
    "stuck": lambda note: [f"hang: the sessions did not catch up after {note['after']}"],
    "aborted": lambda note: [f"aborted: the run ended in {note['error']}"],
    "counts": _counts,
    "held": _held,
    "letters": _letters,
    "reply": _reply,
    "limit": _limit,
    "served": _served,
    "timeline": timeline_checker.violations,
}


def _disturbed(history):
    failed = [call for call in history if call.get("status", 200) != 200]
    for calm in notes_of(history, "calm"):
        if calm["before"] != calm["after"]:
            yield f"disturbed: a lease changed hands in {calm}"
        for call in failed:
            if calm["at"] < call["invoked"] and call["done"] < calm["until"]:
                yield f"disturbed: {calm['during']} made this fail: {call}"


def _made_up(history):
    answers = [call for call in history if call.get("kind") in QUERIES and call["status"] == 200]
    for outage in notes_of(history, "outage"):
        for call in answers:
            if call["done"] < outage["until"] and call["last"] >= outage["first"][call["session"]]:
                yield f"stale: no model can have given {call}"


def _highest_before(calls, field):
    """Gives a function from a time to the highest value in any call that was done by then."""
    ordered = sorted(calls, key=lambda call: call["done"])
    times, highest = [call["done"] for call in ordered], [0, *accumulate((call[field] for call in ordered), max)]
    return lambda time: highest[bisect_left(times, time)]


def _stale(calls, sure):
    """No read is behind a version that anyone saw before it was sent, and a version means one thing."""
    seen_by, meanings = _highest_before(calls, "version"), {}
    for call in sure:
        if call["kind"] in READS and call["version"] < seen_by(call["invoked"]):
            yield f"stale: version {seen_by(call['invoked'])} had been seen before {call}"
        if "last" in call and meanings.setdefault(call["version"], call["last"]) != call["last"]:
            yield f"stale: this version was at record {meanings[call['version']]} before {call}"


def _vanished(every_call, sure):
    """Until the next loss, a session that has answered is never again unknown, or short of records."""
    answered_at = defaultdict(lambda: math.inf)
    for call in (call for call in sure if call["kind"] in QUERIES):
        answered_at[call["generation"]] = min(answered_at[call["generation"]], call["done"])
    for call in every_call:
        if call["status"] in (404, 409) and call["invoked"] > answered_at[call["generation"]]:
            yield f"lost: the session had answered before {call}"


def _unacknowledged(sure):
    for generation in {call["generation"] for call in sure}:
        calls = [call for call in sure if call["generation"] == generation]
        acknowledged_by = _highest_before([call for call in calls if call["kind"] == "push"], "last")
        for call in calls:
            if call["kind"] in READS and call["last"] < acknowledged_by(call["invoked"]):
                yield f"lost: record {acknowledged_by(call['invoked'])} had been acknowledged before {call}"


def _miscounted(session, sure, history):
    """A session holds each of its records up to the last, once. After a loss, one fed over HTTP may lack some."""
    lacking_since, notes = {0: 0}, [*notes_of(history, "unread"), *notes_of(history, "loss")]
    for call in (call for call in sure if call["kind"] == "look"):
        lacking = _total(call["last"]) - call["volume"]
        if session.startswith("H"):
            excused = lacking_since.setdefault(call["generation"], max(0, lacking))
        else:
            excused = sum(
                size_of(number) for number in _gone(session, call["invoked"], notes) if number <= call["last"]
            )
        if lacking != excused:
            yield f"{'lost' if lacking > excused else 'doubled'}: the volume is off by {excused - lacking:g} in {call}"


def _gone(session, time, history):
    """The records that a session fed by Kafka cannot have had at that time."""
    gone = {number for note in notes_of(history, "unread") for number in note["records"][session]}
    forgotten = [note["forgets"].get(session, 0) for note in notes_of(history, "loss") if note["at"] < time]
    return gone.union(range(1, max(forgotten, default=0) + 1))
