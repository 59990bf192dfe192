"""That each part of `bench desk` measures what it names. No test here looks at how fast anything is."""

from headstart.bench.desk import alerts, kinds, market


def test_screens_decide_every_session(rig):
    (rows,) = market.screens(rig, 20).values()
    assert [(row["sessions"], row["undecided"]) for row in rows] == [(20, 0)] * 8
    assert [row["matches"] for row in rows[-4:]] == [10] * 4
    assert any(0 < row["matches"] < row["sessions"] for row in rows[:4])


def test_ingest_computes_eight_expressions_with_the_model_paused_and_then_not(rig):
    ((paused, _),) = market.ingest(rig, 2).values()
    assert (paused["model"], paused["engine tokens a second"]) == ("paused", 0)
    assert [each.answer.basis for each in rig.client.standing("S1")] == ["computed"] * 8
    session = rig.client.session("S1")
    assert (session.records, session.profile.speculation.pause_after_s) == (250 + 2 * (1 + 48), None)


def test_both_kinds_of_expressions_have_values_at_the_bars_that_are_timed(rig):
    (rows,) = kinds.measure(rig, 1, symbols=2).values()
    assert [row["expressions on"] for row in rows] == ["bars", "desk"]
    assert {each.answer.basis for each in rig.client.standing("S0@desk")} == {"computed", "unverified"}


def test_every_falling_bar_brings_a_webhook(rig):
    (rows,) = alerts.measure(rig, 2).values()
    assert [row["model"] for row in rows] == ["idle", "saturated"]
    assert (len(rig.client.history(alerts.SESSION, "drop").answers), rig.client.alerts()) == (4, [])
