"""That each part of `bench desk` measures what it names. No test here looks at how fast anything is."""

import pytest

from headstart.bench.desk import alerts, answers, ingestion, kinds, screens


@pytest.fixture
def unsubscribed(rig):
    yield rig
    for subscription in rig.client.subscriptions():
        rig.client.unsubscribe(subscription.name)


def test_every_kind_of_computed_answer_is_timed(rig):
    (rows,) = answers.measure(rig, 1).values()
    assert [row["query"] for row in rows] == list(answers.QUERIES)


def test_screens_decide_every_session(unsubscribed, kafka):
    (rows,) = screens.measure(unsubscribed, kafka, 2).values()
    assert [(row["sessions"], row["undecided"]) for row in rows] == [(2, 0)] * 8 + [(20, 0)] * 8
    assert [row["matches"] for row in rows[-4:]] == [10] * 4
    assert any(0 < row["matches"] < row["sessions"] for row in rows)


def test_ingest_computes_eight_expressions_with_the_model_paused_and_then_not(unsubscribed, kafka):
    client = unsubscribed.client
    (rows,) = ingestion.measure(unsubscribed, kafka, 2).values()
    assert [(row["model"], row["engine tokens a second"]) for row in rows[:2]] == [("paused", 0)] * 2
    assert [each.answer.basis for each in client.standing("S1")] == ["computed"] * 8
    assert (client.session("S1").records, client.session("S1").profile.speculation.pause_after_s) == (548, None)


def test_both_kinds_of_expressions_have_values_at_the_bars_that_are_timed(rig):
    (rows,) = kinds.measure(rig, 1, symbols=2).values()
    assert [row["expressions on"] for row in rows] == ["bars", "desk"]
    assert {each.answer.basis for each in rig.client.standing("S0@desk")} == {"computed", "unverified"}


def test_every_falling_bar_brings_a_webhook(rig):
    (rows,) = alerts.measure(rig, 2).values()
    assert [row["model"] for row in rows] == ["idle", "saturated"]
    assert (len(rig.client.history(alerts.SESSION, "drop").answers), rig.client.alerts()) == (4, [])
