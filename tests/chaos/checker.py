"""Reads a history, and says where it breaks a promise. It knows nothing of the product but what clients saw.

A history holds calls, each with the times at which it was `invoked` and `done`, and these notes of the suite's:
- `death`: a worker stopped working `at` that time;
- `loss`: from `at` until `back`, Redis lost writes. `forgets` is what Kafka no longer holds, if all was lost;
- `unread`: Kafka deleted these records before anyone had read them;
- `stuck`: the sessions did not catch up after a fault;
- `end`: how many bars and headlines a session was `sent`, and `held` at last.
"""

import math
from bisect import bisect_left
from collections import defaultdict
from functools import cache
from itertools import accumulate

RECOVERY_SECONDS = 15
# Once Redis is back, it takes at most a lease for the weaker promise to end.
DETECTION_SECONDS = 6
READS = "auto", "exact", "look"
STATUSES = 200, 404, 409, 429, 503, 504, "unreachable"


def size_of(number):
    """Uneven, so that a loss and a double do not cancel out."""
    return 1 + number * 7919 % 997


@cache
def _total(last):
    return sum(map(size_of, range(1, last + 1)))


def violations(history):
    losses = [(note["at"], note["back"] + DETECTION_SECONDS) for note in _notes(history, "loss")]
    found = [f"hang: the sessions did not catch up after {note['after']}" for note in _notes(history, "stuck")]
    by_session = defaultdict(list)
    for call in history:
        if "status" not in call:
            continue
        if call["status"] not in STATUSES:
            found.append(f"{'hang' if call['status'] == 'hung' else 'error'}: {call}")
        if call["status"] == 200:
            # The generation counts the losses before a call. One that overlaps a loss belongs to none.
            blurred = any(start < call["done"] and call["invoked"] < end for start, end in losses)
            generation = None if blurred else sum(end <= call["invoked"] for _, end in losses)
            by_session[call["session"]].append(call | {"generation": generation})
    for session, calls in by_session.items():
        sure = [call for call in calls if call["generation"] is not None]
        found += [*_stale(calls, sure), *_unacknowledged(sure), *_miscounted(session, sure, history)]
    for end in _notes(history, "end"):
        if (expected := end["sent"] - len(_gone(end["session"], end["at"], history))) != end["held"]:
            found.append(f"{'lost' if end['held'] < expected else 'doubled'}: {expected} records are due in {end}")
    return found + [f"slow: {each}" for each in recoveries(history) if each["seconds"] > RECOVERY_SECONDS]


def recoveries(history):
    """For each death, the longest that any session took to answer, from its engine, a query sent after it."""
    asked = [call for call in history if call.get("kind") == "exact"]
    for death in _notes(history, "death"):
        first = dict.fromkeys((call["session"] for call in asked), math.inf)
        for call in asked:
            if call["status"] == 200 and call["invoked"] > death["at"]:
                first[call["session"]] = min(first[call["session"]], call["done"] - death["at"])
        yield death | {"seconds": max(first.values(), default=math.inf)}


def _notes(history, kind):
    return [entry for entry in history if entry.get("note") == kind]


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


def _unacknowledged(sure):
    for generation in {call["generation"] for call in sure}:
        calls = [call for call in sure if call["generation"] == generation]
        acknowledged_by = _highest_before([call for call in calls if call["kind"] == "push"], "last")
        for call in calls:
            if call["kind"] in READS and call["last"] < acknowledged_by(call["invoked"]):
                yield f"lost: record {acknowledged_by(call['invoked'])} had been acknowledged before {call}"


def _miscounted(session, sure, history):
    """A session holds each of its records up to the last, once. After a loss, one fed over HTTP may lack some."""
    lacking_since, notes = {0: 0}, [*_notes(history, "unread"), *_notes(history, "loss")]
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
    gone = {number for note in _notes(history, "unread") for number in note["records"][session]}
    forgotten = [note["forgets"].get(session, 0) for note in _notes(history, "loss") if note["at"] < time]
    return gone.union(range(1, max(forgotten, default=0) + 1))
