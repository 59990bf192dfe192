"""The checker on small made-up histories, each with one thing wrong."""

import pytest

from tests.chaos.checker import size_of, violations


def call(kind, at, version, last, session="H0", status=200, off=0):
    volume = sum(map(size_of, range(1, last + 1))) + off
    times = {"invoked": at, "done": at + 1}
    return {
        "kind": kind,
        "session": session,
        "status": status,
        "version": version,
        "last": last,
        "volume": volume,
    } | times


LOSS = {"note": "loss", "at": 3, "back": 4, "forgets": {}}
PUSH = call("push", 0, 5, 4)
COUNTED = {"read": 15, "applied": 5, "duplicate": 4, "filtered": 3, "late": 2, "dead_lettered": 1}
CALM = {"note": "calm", "at": 1, "until": 9, "during": "a burst", "before": {"K0": "1"}, "after": {"K0": "1"}}
REFUSAL = {"note": "reply", "got": 422, "due": 422, "text": "records.0.time: too far ahead", "names": "records.0.time"}
OUTAGE = {"note": "outage", "at": 0, "until": 9, "first": {"H0": 5}}
FUTURE = {"note": "future", "last": 900}


def counts(due, **counted):
    return {"note": "counts", "due": due, "counted": COUNTED | counted}


@pytest.mark.parametrize(
    ("history", "expected"),
    [
        ([PUSH, call("auto", 2, 5, 4), call("look", 2, 5, 4)], set()),
        ([PUSH, call("auto", 0.5, 4, 3)], set()),
        ([call("exact", 0, 5, 4), call("auto", 2, 4, 3)], {"stale"}),
        ([PUSH, call("auto", 2, 5, 5)], {"stale"}),
        ([OUTAGE, call("auto", 2, 5, 4), call("auto", 9, 6, 5)], set()),
        ([OUTAGE, call("auto", 2, 6, 5)], {"stale"}),
        ([PUSH, call("look", 2, 6, 3)], {"lost"}),
        ([call("look", 0, 5, 4, off=-size_of(2))], {"lost"}),
        ([call("look", 0, 5, 4, "K0", off=size_of(2))], {"doubled"}),
        ([call("auto", 0, 5, 4, status="hung")], {"hang"}),
        ([call("auto", 0, 5, 4, status=500)], {"error"}),
        ([{"note": "stuck", "after": "a kill"}], {"hang"}),
        ([{"note": "death", "at": 1}, call("exact", 0.5, 5, 4), call("exact", 15.5, 5, 4)], {"slow"}),
        ([{"note": "end", "at": 1, "session": "K0", "sent": 9, "held": 8}], {"lost"}),
        ([call("auto", 0, 0, 0, status=404), call("look", 2, 1, 0), call("auto", 4, 0, 0, status=409)], set()),
        ([call("auto", 0, 5, 4), call("look", 2, 0, 0, status=404)], {"lost"}),
        ([call("auto", 0, 5, 4), call("auto", 2, 0, 0, status=409)], {"lost"}),
        ([call("auto", 0, 5, 4), LOSS, call("auto", 5, 0, 0, status=404), call("auto", 11, 0, 0, status=409)], set()),
        # A loss excuses going back until it is noticed, and records sent over HTTP. It excuses no more.
        ([PUSH, LOSS, call("auto", 5, 2, 1), call("look", 11, 99, 3, off=-size_of(2))], set()),
        ([PUSH, LOSS, call("auto", 11, 2, 1)], {"stale"}),
        ([LOSS, call("look", 11, 99, 3, "K0", off=-size_of(2))], {"lost"}),
        ([LOSS, call("look", 11, 99, 3, off=size_of(2))], {"doubled"}),
        ([LOSS, call("look", 11, 99, 3), call("look", 13, 100, 5, off=-size_of(4))], {"lost"}),
        # Records that vanish from the counts, or are in them twice.
        ([counts(COUNTED)], set()),
        ([counts({"read": 15}, late=1)], {"miscounted"}),
        ([counts({"read": 15}, read=16, duplicate=5)], {"miscounted"}),
        ([counts({"read": 15}, read=14, applied=4)], {"miscounted"}),
        ([counts(COUNTED, applied=4, late=3)], {"miscounted"}),
        ([{"note": "held", "sent": 11, "held": 11}], set()),
        ([{"note": "held", "sent": 11, "held": 1}], {"lost"}),
        ([{"note": "held", "sent": 11, "held": 12}], {"doubled"}),
        ([{"note": "letters", "bad": [3, 5], "copied": [3, 5]}], set()),
        ([{"note": "letters", "bad": [3, 5], "copied": [3]}], {"letters"}),
        ([{"note": "letters", "bad": [3, 5], "copied": [3, 4, 5]}], {"letters"}),
        # A record from the future must be refused by name, and never show.
        ([FUTURE, REFUSAL, call("auto", 2, 5, 4)], set()),
        ([FUTURE, call("auto", 2, 5, 900)], {"corrupt"}),
        ([REFUSAL | {"got": 200}], {"reply"}),
        ([REFUSAL | {"text": "invalid"}], {"reply"}),
        # A burst harms nobody else.
        ([CALM, call("auto", 2, 5, 4), call("auto", 0.5, 5, 4, status=503), call("auto", 9, 5, 4, status=503)], set()),
        ([CALM, call("auto", 2, 5, 4, status=429)], {"disturbed"}),
        ([CALM | {"after": {"K0": "2"}}], {"disturbed"}),
        ([{"note": "limit", "limit": 100, "sessions": 110}], set()),
        ([{"note": "limit", "limit": 100, "sessions": 111}], {"unbounded"}),
        ([{"note": "served", "asked": 40, "served": 40}], set()),
        ([{"note": "served", "asked": 40, "served": 39}], {"starved"}),
        ([{"note": "aborted", "error": "TimeoutError()"}], {"aborted"}),
    ],
)
def test_what_is_wrong_is_named(history, expected):
    assert {violation.split(":")[0] for violation in violations(history)} == expected
