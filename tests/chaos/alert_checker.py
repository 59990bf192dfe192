"""Works out from the records that were sent which alerts must arrive, and what history must hold.

It reads these notes:
- `watching`: the alert of that `name` is in place for each session's records from `first` on;
- `due`: the suite waited `until` then for the firings on all records up to those `sent`;
- `fired`: a receiver or the topic got a firing on record `number`;
- `history`: what a session's history had gained since a little before the last such note.
"""

from collections import Counter, defaultdict
from itertools import pairwise, product

from tests.chaos.notes import DETECTION_SECONDS, notes_of

CHANNELS = {"high": ("webhook", "topic"), "news": ("webhook",)}
HIGH = 108


def close_of(number):
    """No two bars in a row are high, so the alerts turn true at each that is."""
    return 100 + number * 37 % 11


def violations(history):
    fired, ids, subjects = notes_of(history, "fired"), defaultdict(set), defaultdict(set)
    for note in fired:
        ids[subject := (note["name"], note["session"], note["number"])].add(note["id"])
        subjects[note["id"]].add(subject)
    return [
        *(f"unalerted: {each} did not come" for each in undelivered(history)),
        *(f"misfired: the bar was not high in {note}" for note in fired if close_of(note["number"]) < HIGH),
        *(f"misfired: {of} came as {sorted(each)}" for of, each in ids.items() if len(each) > 1),
        *(f"misfired: {of} names all of {sorted(each)}" for of, each in subjects.items() if len(each) > 1),
        *_history(history),
    ]


def totals(*histories):
    """Gives how many deliveries were due, and how many of them were lost."""
    return tuple(sum(len(listed(history)) for history in histories) for listed in (due, undelivered))


def due(history):
    """Gives each delivery that must have come, as (channel, alert, session, record), with the time by which."""
    history = [entry for entry in history if entry.get("kind") == "push" or entry.get("note", "fired") != "fired"]
    found, waits = {}, notes_of(history, "due")
    for alert in notes_of(history, "watching"):
        for session, first in alert["first"].items():
            excused, name, start = _excused(history, session), alert["name"], first
            for wait in waits:
                for number, channel in product(range(start, wait["sent"][session] + 1), CHANNELS[name]):
                    if close_of(number) >= HIGH and not any(low <= number <= high for low, high in excused):
                        found[channel, name, session, number] = wait["until"]
                start = max(start, wait["sent"][session] + 1)
    return found


def undelivered(history):
    """One that comes after its wait is lost too. A later fault has the topics read again, which would hide that."""
    came = {}
    for note in notes_of(history, "fired"):
        came.setdefault((note["channel"], note["name"], note["session"], note["number"]), note["at"])
    return {each: until for each, until in due(history).items() if each not in came or came[each] > until}


def _excused(history, session):
    """Gives the ranges of records on which no alert need fire."""
    losses = notes_of(history, "loss")
    if session.startswith("H"):
        # A loss may take the bar before, which made the condition false.
        pushed = [call for call in history if call.get("kind") == "push" and call["session"] == session]
        taken = pairwise(call for call in pushed if call["status"] == 200)
        return [(then["last"],) * 2 for first, then in taken if _lost_between(losses, first["invoked"], then["done"])]
    return [(number, number + 1) for note in notes_of(history, "unread") for number in note["records"][session]]


def _history(history):
    """It has the answer on each bar that a client saw as the newest, and the firings between them, once."""
    for session in sorted({note["session"] for note in notes_of(history, "history")}):
        reads = [note for note in notes_of(history, "history") if note["session"] == session]
        for read in reads:
            for what, kept in (("versions", [each[0] for each in read["answers"]]), ("firings", read["fired"])):
                if twice := [each for each, count in Counter(kept).items() if count > 1]:
                    yield f"unrecorded: the history of {session} has these {what} twice: {twice}"
        answered = {number for read in reads for _, number, value in read["answers"] if value == close_of(number)}
        fired = {number for read in reads for number in read["fired"]}
        calls = [call for call in history if call.get("session") == session and call.get("status") == 200]
        first = next(note["first"][session] for note in notes_of(history, "watching") if note["name"] == "high")
        excused, losses = _excused(history, session), notes_of(history, "loss")
        for start, end in pairwise(read["at"] for read in reads):
            seen = {call["last"] for call in calls if start < call["invoked"] and call["done"] < end}
            if (seen := {number for number in seen if number >= first}) and not _lost_between(losses, start, end):
                high = {number for number in range(min(seen) + 1, max(seen) + 1) if close_of(number) >= HIGH}
                high = {number for number in high if not any(low <= number <= top for low, top in excused)}
                for what, lacking in (("answers", seen - answered), ("firings", high - fired)):
                    if lacking:
                        yield f"unrecorded: the history of {session} lacks the {what} on {sorted(lacking)}"


def _lost_between(losses, start, end):
    return any(loss["at"] < end and start < loss["back"] + DETECTION_SECONDS for loss in losses)
