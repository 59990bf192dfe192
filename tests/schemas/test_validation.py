from datetime import UTC, datetime

import pytest

from headstart.schemas.base import validated
from headstart.schemas.errors import HeadstartError, InvalidInput, NotOwner
from headstart.schemas.profile import Profile
from headstart.schemas.records import Bar
from headstart.schemas.subscriptions import Subscription

MOMENT = datetime(2024, 3, 1, 14, 30, tzinfo=UTC)


@pytest.mark.parametrize(
    "time",
    [
        "2024-03-01T14:30:00Z",
        "2024-03-01t14:30:00z",
        "2024-03-01 14:30",
        "2024-03-01T09:30:00-05:00",
        "2024-03-01T14:30:00.000000000Z",
        "1709303400",
        1709303400,
        1709303400.0,
        1709303400_000,
        1709303400_000_000,
        1709303400_000_000_000,
    ],
)
def test_every_spelling_of_a_time_is_the_same_moment(time):
    assert Bar(time=time, close=1).time == MOMENT


def test_eight_digits_are_a_date_and_not_an_epoch():
    assert Bar(time="20240301", close=1).time == datetime(2024, 3, 1, tzinfo=UTC)


@pytest.mark.parametrize(
    ("field", "value"),
    [
        *(("time", bad) for bad in ("yesterday", "3/1/2024", True, None, 1e30, -9e10, float("nan"), "nan", "inf", [])),
        ("time", "0001-01-01T00:00:00+05:00"),
        *(("close", bad) for bad in ("dear", True, None, float("inf"), float("nan"), 10**400)),
        *(("symbol", bad) for bad in ("", " SPY", "a\nb", "..", "x" * 129, "\udcff")),
    ],
)
def test_a_bad_field_is_named(field, value):
    with pytest.raises(InvalidInput, match=f"^{field}: "):
        validated(Bar, {"time": 0, "close": 1, field: value})


@pytest.mark.parametrize(
    ("profile", "message"),
    [
        ({"windw": 8}, "^windw: is unknown"),
        ({"window": 1}, "^window: [^;]*$"),
        ({"gate": {"treshold": 1}}, "^gate.treshold"),
        ({"gate": {"answers": ["a", "b", "c"]}}, "flat_band"),
    ],
)
def test_a_bad_profile_is_refused(profile, message):
    with pytest.raises(InvalidInput, match=message):
        validated(Profile, profile)


def test_the_hop_is_half_the_window_by_default():
    assert (Profile().hop, Profile(window=3).hop, Profile(window=100, hop=7).hop) == (16, 1, 7)


def test_a_subscription_cannot_feed_on_its_own_output():
    with pytest.raises(InvalidInput, match=r"output\.topic"):
        validated(Subscription, {"topics": ["a"], "output": {"topic": "a"}})


def test_an_error_keeps_its_kind_across_http():
    error = HeadstartError.from_reply(NotOwner("moved").reply())
    assert (type(error), str(error)) == (NotOwner, "moved")
