"""The checker on histories that are written by hand, each with one thing wrong."""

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


@pytest.mark.parametrize(
    ("history", "expected"),
    [
        ([PUSH, call("auto", 2, 5, 4), call("look", 2, 5, 4)], set()),
        ([PUSH, call("auto", 0.5, 4, 3)], set()),
        ([call("exact", 0, 5, 4), call("auto", 2, 4, 3)], {"stale"}),
        ([PUSH, call("auto", 2, 5, 5)], {"stale"}),
        ([PUSH, call("look", 2, 6, 3)], {"lost"}),
        ([call("look", 0, 5, 4, off=-size_of(2))], {"lost"}),
        ([call("look", 0, 5, 4, "K0", off=size_of(2))], {"doubled"}),
        ([call("auto", 0, 5, 4, status="hung")], {"hang"}),
        ([call("auto", 0, 5, 4, status=500)], {"error"}),
        ([{"note": "stuck", "after": "a kill"}], {"hang"}),
        ([{"note": "death", "at": 1}, call("exact", 0.5, 5, 4), call("exact", 15.5, 5, 4)], {"slow"}),
        ([{"note": "end", "at": 1, "session": "K0", "sent": 9, "held": 8}], {"lost"}),
        # A loss excuses going back until it is noticed, and records sent over HTTP. It excuses no more.
        ([PUSH, LOSS, call("auto", 5, 2, 1), call("look", 11, 99, 3, off=-size_of(2))], set()),
        ([PUSH, LOSS, call("auto", 11, 2, 1)], {"stale"}),
        ([LOSS, call("look", 11, 99, 3, "K0", off=-size_of(2))], {"lost"}),
        ([LOSS, call("look", 11, 99, 3, off=size_of(2))], {"doubled"}),
        ([LOSS, call("look", 11, 99, 3), call("look", 13, 100, 5, off=-size_of(4))], {"lost"}),
    ],
)
def test_what_is_wrong_is_named(history, expected):
    assert {violation.split(":")[0] for violation in violations(history)} == expected
