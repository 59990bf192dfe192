import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headstart.alerts import watch
from headstart.alerts.rule import Rule
from headstart.schemas import mutations as kinds
from headstart.schemas.alerts import Alert
from headstart.schemas.errors import InvalidInput
from headstart.schemas.records import Trade
from headstart.sessions.expressions.evaluation import Result
from tests.support.core import NEWS, Driven, by_first_word, headline, minutes
from tests.support.data import START, bar, bars_of, random_walk

MOOD = {"question": "Calm or wild?", "choices": ["calm", "wild"]}
ON_BAD_NEWS = 'close < 100 and answer("news") == "bad" and certified("news")'


def test_it_fires_each_time_that_it_turns_true_within_a_batch():
    firings = Driven("close > 100").push(*bars_of(99, 101, 102, 99, 103, 99))
    assert minutes(firings) == [1, 4]
    assert [each.inputs for each in firings] == [{"close": 101}, {"close": 103}]
    assert {each.basis for each in firings} == {"computed"}


@settings(max_examples=25)
@given(st.lists(st.tuples(st.integers(1, 40), st.booleans()), min_size=1, max_size=12), st.sampled_from([0, 600]))
def test_batches_and_restarts_change_no_firing(steps, cooldown):
    bars, watched = random_walk(sum(size for size, _ in steps)), Driven("close > sma(close, 15)", cooldown_s=cooldown)
    closes, due, firings = [each.close for each in bars], [], []
    above = [at >= 14 and closes[at] > sum(closes[at - 14 : at + 1]) / 15 for at in range(len(bars))]
    for at in range(1, len(bars)):
        if above[at] and not above[at - 1] and not (due and 60 * (at - due[-1]) < cooldown):
            due.append(at)
    whole = Driven("close > sma(close, 15)", cooldown_s=cooldown).push(*bars)
    for size, restarts in steps:
        firings += watched.push(*bars[:size])
        del bars[:size]
        if restarts:
            watched.restart()
    assert minutes(firings) == due
    assert [(each.id, each.inputs) for each in firings] == [(each.id, each.inputs) for each in whole]
    assert len({each.id for each in firings}) == len(firings)


def test_what_is_true_when_the_alert_is_made_has_not_turned_true():
    watched = Driven("close > 100", bars_of(101, 102))
    assert minutes(watched.push(bar(2, 103), bar(3, 99), bar(4, 101))) == [4]
    assert minutes(Driven("close > 100", bars_of(99)).push(bar(1, 101))) == [1]
    assert minutes(Driven("close > 100").push(bar(0, 101))) == [0]


def test_a_bar_with_no_value_neither_fires_nor_arms_it():
    volumes = [1, None, 9, None, 9, 1, 9]
    assert minutes(Driven("volume > 5").push(*(bar(at, volume=each) for at, each in enumerate(volumes)))) == [2, 6]


def test_a_turn_in_the_cooldown_is_dropped_and_does_not_lengthen_it():
    closes = 101, 99, 101, 101, 99, 101, 99, 101, 99, 101
    assert minutes(Driven("close > 100", cooldown_s=240).push(*bars_of(*closes))) == [0, 5, 9]


def test_a_moment_fires_once_however_often_it_is_revised_or_rolled_back():
    watched = Driven("close < 90", bars_of(100), profile={"max_rollback": 4})
    for close in (85, 95, 85, 95, 85):
        watched.push(bar(1, close))
    watched.apply(kinds.RollBack(records=1))
    watched.restart()
    watched.push(bar(1, 80))
    assert [each.inputs["close"] for each in watched.firings] == [85]


def test_a_late_or_corrected_bar_is_judged_at_its_own_moment():
    assert minutes(Driven("close < 90", [bar(0, 100), bar(2, 100)]).push(bar(1, 85))) == [1]
    assert minutes(Driven("close < 90", bars_of(100, 100, 100)).push(bar(1, 85))) == [1]


def test_a_correction_lets_the_next_bar_turn_true():
    assert minutes(Driven("close < 90", bars_of(100, 85, 85)).push(bar(1, 95))) == [2]


def test_nothing_fires_on_a_state_that_no_version_had():
    watched = Driven("abs(roc(close, 1)) > 5", bars_of(*[400] * 60))
    assert (watched.push(*bars_of(*[100] * 60)), watched.outcome.corrected) == ([], 60)


def test_a_late_moment_keeps_a_cooldown_from_later_firings_too():
    watched = Driven("close < 90", bars_of(*[100] * 9), cooldown_s=180)
    assert minutes(watched.push(bar(6, 85)) + watched.push(bar(4, 85)) + watched.push(bar(2, 85))) == [6, 2]


@pytest.mark.parametrize(("deliver_past", "paged"), [(False, [5]), (True, [1, 5])])
def test_a_firing_from_before_its_alert_is_past_and_pages_nobody(deliver_past, paged):
    alert = {"webhook": "https://example.com/hook", "deliver_past": deliver_past}
    watched = Driven("close < 90", since=START + 4 * 60, **alert)
    assert [each.past for each in watched.push(*bars_of(100, 85, 100, 100, 100, 85))] == [True, False]
    assert minutes(each.event for each in watched.outbox if each.channel == "webhook") == paged


def test_a_bar_made_of_trades_counts_when_it_closes():
    watched = Driven("close > 100", profile={"interval_s": 60, "lateness_s": 0})
    assert watched.push(Trade(time=60, price=105), Trade(time=61, price=99), Trade(time=120, price=101)) == []
    assert [each.inputs for each in watched.push(Trade(time=180, price=90))] == [{"close": 101}]


def test_it_reads_a_standing_expression_at_every_bar_of_a_batch():
    watched = Driven('value("step") < -2', standing={"step": {"expression": "close - close[1]"}})
    firings = watched.push(*bars_of(100, 97, 97, 92, 92))
    assert [each.inputs for each in firings] == [{'value("step")': -3}, {'value("step")': -5}]


def test_bars_wait_for_the_headline_of_their_moment():
    watched, bad, good = Driven(ON_BAD_NEWS, standing={"news": NEWS}), headline("bad", 2), headline("good", 4)
    assert watched.push(bar(0, 99), bar(1, 101), bad, bar(2, 99), bar(3, 101), good, bar(4, 98)) == []
    assert watched.judge(1) == []
    (firing,) = watched.judge()
    assert (minutes([firing]), firing.headline.text, firing.basis) == ([2.5], "bad", "certified")
    assert firing.inputs == {"close": 99, 'answer("news")': "bad", 'certified("news")': True}
    assert watched.push(headline("bad again", 5)) == []
    assert minutes(watched.judge()) == [5.5]
    # With the newest headline judged, a bar needs no model.
    assert minutes(watched.push(bar(5, 101), bar(6, 99))) == [6]


def test_an_unverified_answer_is_not_certified():
    watched = Driven(ON_BAD_NEWS, bars_of(99), standing={"news": NEWS})
    watched.push(headline("bad", 0))
    assert watched.judge(verdict=lambda story: by_first_word(story, "unverified")) == []


def test_a_new_owner_looks_at_waiting_bars_that_the_session_would_no_longer_hold():
    watched = Driven(ON_BAD_NEWS, bars_of(101), standing={"news": NEWS})
    watched.push(headline("bad", 0), bar(1, 99), *(bar(minute, 101) for minute in range(2, 1400)))
    watched.push(bar(1400, 99))
    watched.restart()
    assert [each.headline.text for each in watched.owed] == ["bad"]
    assert (minutes(watched.judge()), len(watched.checkpoint.bars)) == ([1, 1400], 1000)
    assert (watched.restart(), watched.owed) == ([], [])


def test_every_story_of_a_burst_is_judged_and_told_whenever_the_worker_stops():
    watched = Driven('answer("news") == "bad"', standing={"news": NEWS})
    watched.push(*(headline(f"{('bad', 'good')[n % 2]} {n}", n) for n in range(3000)))
    while watched.owed:
        watched.judge(701)
        watched.restart()
    told = [each["headline"]["text"] for each in watched.events if "headline" in each and each["cause"] != "restart"]
    assert (len(watched.firings), [int(text.split()[1]) for text in told]) == (1500, list(range(3000)))


def test_a_story_that_comes_after_a_later_one_fires_at_its_own_moment():
    watched = Driven('answer("news") == "bad"', standing={"news": NEWS})
    for pair in range(10):
        for text, minute in ((f"good {pair}", pair + 1 / 60), (f"bad {pair}", pair)):
            watched.push(headline(text, minute))
            watched.judge()
    assert [each.headline.text for each in watched.firings] == [f"bad {pair}" for pair in range(10)]


def mood(answer):
    return {"mood": Result(answer, None, "unverified")}


def test_an_alert_on_the_window_sees_only_the_versions_that_the_model_answered():
    watched = Driven('answer("mood") == "wild" and close > 100', standing={"mood": MOOD})
    versions = [(101, "calm"), (102, None), (99, "wild"), (104, "wild"), (99, None), (105, "wild")]
    for minute, (close, answer) in enumerate(versions):
        assert watched.push(bar(minute, close)) == []
        if answer:
            watched.answer(window=mood(answer))
    assert [(each.inputs["close"], each.basis) for each in watched.firings] == [(104, "unverified")]


def test_an_overtaken_answer_goes_with_the_bars_of_its_own_version():
    watched = Driven('answer("mood") == "wild" and close > 100', standing={"mood": MOOD})
    watched.push(bar(0, 101))
    answered = watched.checkpoint
    watched.push(bar(1, 50))
    (firing,) = watched.answer(answered, window=mood("wild"))
    assert firing.inputs["close"] == 101


def test_firings_past_the_limit_are_counted(monkeypatch):
    monkeypatch.setattr(watch, "MAX_FIRINGS", 2)
    watched = Driven("close > 100")
    assert len(watched.push(*bars_of(*[99, 101] * 5))) == 2
    assert watched.writes.dropped == {"a0": 3}


@given(st.lists(st.sampled_from([97, 99, 101, 103]), min_size=4, max_size=12))
@settings(max_examples=20)
def test_alerts_that_are_computed_together_fire_as_each_does_alone(closes):
    conditions = [
        "close > 100",
        "close > 100 and close[1] > 100",
        "not close[1] > sma(close, 2)[1] or close == 97",
        "crossover(close, sma(close, 2))",
        "max(close, close[1]) - min(close, close[2]) >= 4",
    ]
    together = Driven(conditions).push(*bars_of(*closes))
    for when in conditions:
        assert minutes(each for each in together if each.when == when) == minutes(Driven(when).push(*bars_of(*closes)))


@pytest.mark.parametrize("when", ["close", "clsoe > 1", 'value("a", "SPY") > 1', ""])
def test_anything_but_a_condition_on_one_session_is_refused(when):
    with pytest.raises(InvalidInput):
        Rule("a", Alert(when=when))


@pytest.mark.parametrize(
    ("when", "names"),
    [
        (" close > highest(high, 2)[1]\n", ["close", "highest(high, 2)[1]"]),
        ("(abs(roc(close, 1)) > 0 and\n close > 0)", ["roc(close, 1)", "close"]),
        ("crossover(close, sma(close, 2))", ["close", "sma(close, 2)"]),
    ],
)
def test_the_inputs_are_the_figures_that_it_names(when, names):
    bars = [bar(at, close, high=close) for at, close in enumerate([100, 99, 98, 110])]
    assert list(Driven(when).push(*bars)[0].inputs) == names
