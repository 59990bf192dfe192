"""A retry is recognized by a stored digest of its request. These are the digests that 2bafed6 gave."""

import pytest

from headstart.alerts.definitions import _digest_of
from headstart.schemas.alerts import Alert
from headstart.schemas.mutations import PutProfile, PutStanding, digest_of


@pytest.mark.parametrize(
    ("mutation", "stored"),
    [
        (PutProfile(profile={}), "8d77817f7c14dc8b"),
        (PutProfile(profile={"timezone": "Australia/Sydney", "interval_s": 86400}), "8d4466f931843d84"),
        (PutStanding(name="a", query={"question": "Why?"}), "1d9d4550c648f14d"),
        (PutStanding(name="a", query={"expression": "close"}), "8e5587b3c44bfae8"),
        (
            PutStanding(name="a", query={"question": "Good?", "choices": ["a", "b"], "about": "headline"}),
            "d81009b339d24a49",
        ),
    ],
)
def test_a_change_to_a_session_keeps_its_digest(mutation, stored):
    assert digest_of(mutation) == stored


@pytest.mark.parametrize(("paused", "stored"), [(False, "1f2ecc04ccd5fa5c"), (True, "ad3e3242fd79dda1")])
def test_an_alert_keeps_its_digest(paused, stored):
    assert _digest_of("key", Alert(when="close > 1", paused=paused)) == stored
