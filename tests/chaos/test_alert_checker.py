"""The checker of alerts and history on small made-up histories, each with one thing wrong."""

import pytest

from tests.chaos.alert_checker import close_of, totals, violations


def fired(number, session="K0", name="high", **fields):
    note = {"note": "fired", "at": 0, "channel": "webhook", "name": name, "session": session, "number": number}
    return note | {"id": f"{name} {number}", **fields}


def watched(session="K0", name="high"):
    """Of the records 1 to 6, the second and the fifth are high. The topic got both."""
    in_topic = [fired(number, session, channel="topic") for number in (2, 5)]
    return [*in_topic, {"note": "watching", "name": name, "first": {session: 1}}, waited(6, 90, session)]


def waited(sent, until, session="K0"):
    return {"note": "due", "sent": {session: sent}, "until": until}


def call(kind, number, session="K0"):
    return {"kind": kind, "session": session, "status": 200, "last": number, "invoked": 10 * number} | {
        "done": 10 * number + 1
    }


def read(at, answered=(), fired=()):
    answers = [[number, number, close_of(number)] for number in answered]
    return {"note": "history", "at": at, "session": "K0", "answers": answers, "fired": list(fired)}


def loss(at):
    return {"note": "loss", "at": at, "back": at + 1}


SOUND = [*watched(), fired(2), fired(5)]
PUSHED = [*watched("H0"), *(call("push", number, "H0") for number in range(1, 7)), fired(2, "H0")]
SEEN = [*SOUND, read(0), call("look", 1), call("look", 3)]
NEWS = [waited(3, 1), *watched(name="news"), loss(2)]


@pytest.mark.parametrize(
    ("history", "expected"),
    [
        ([*SOUND, fired(2)], set()),
        (SOUND[:-1], {"unalerted"}),
        ([*SOUND[:-1], loss(1)], {"unalerted"}),
        ([*SOUND[:-1], {"note": "unread", "records": {"K0": [4]}}], set()),
        (SOUND[1:], {"unalerted"}),
        ([*SOUND[:-1], waited(7, 99), fired(5, at=95)], {"unalerted"}),
        ([*SOUND, fired(3)], {"misfired"}),
        ([*SOUND, fired(2, id="another")], {"misfired"}),
        ([*SOUND[:-1], fired(5, id="high 2")], {"misfired"}),
        ([*PUSHED, loss(42)], set()),
        ([*PUSHED, loss(52)], {"unalerted"}),
        ([*NEWS, fired(2, name="news"), fired(5, name="news")], set()),
        ([*NEWS, fired(5, name="news")], {"unalerted"}),
        ([*NEWS, fired(2, name="news")], {"unalerted"}),
        ([*SEEN, read(99, [1, 3], [2])], set()),
        ([*SEEN, read(99, [1], [2])], {"unrecorded"}),
        ([*SEEN, read(99, [1, 3])], {"unrecorded"}),
        ([*SEEN, read(99, [1, 3], [2, 2])], {"unrecorded"}),
        ([*SEEN, loss(50), read(99)], set()),
    ],
)
def test_what_is_wrong_is_named(history, expected):
    assert {violation.split(":")[0] for violation in violations(history)} == expected


def test_a_repeat_does_not_make_up_for_a_lost_alert():
    assert totals(SOUND, [*SOUND[:-1], fired(2)]) == (8, 1)
