import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headstart.schemas import mutations as kinds
from headstart.schemas.alerts import Alert
from headstart.schemas.errors import InvalidInput
from headstart.schemas.queries import StandingQuery
from headstart.schemas.records import Headline, Trade
from headstart.sessions.alerts import monitor
from headstart.sessions.alerts.monitor import Monitor
from headstart.sessions.alerts.rule import Rule
from headstart.sessions.expressions.evaluation import Result
from headstart.sessions.state import mutations
from tests.support.data import START, bar, bars_of, random_walk, session

NEWS = {"question": "Good or bad?", "choices": ["good", "bad"], "about": "headline"}
MOOD = {"question": "Calm or wild?", "choices": ["calm", "wild"]}
ON_BAD_NEWS = 'close < 100 and answer("news") == "bad" and certified("news")'


def headline(text, minute):
    return Headline(time=START + 60 * minute + 30, text=text)


def minutes(firings):
    return [(each.time.timestamp() - START) / 60 for each in firings]


class Watched:
    """A session with one alert, driven as a worker drives it."""

    def __init__(self, when, bars=(), standing=None, profile=None, **alert):
        self.rules, self.marks = [Rule("a", Alert(when=when, **alert))], {}
        self.state = session(bars=bars, window=4, **profile or {})
        for name, query in (standing or {}).items():
            self.state, _ = mutations.apply(self.state, kinds.PutStanding(name=name, query=StandingQuery(**query)))
        self.monitor = Monitor(self.state)

    def apply(self, mutation):
        start, arrivals = self.state.model_copy(update={"alert_bars": self.rules[0].expression.bars}), []
        self.state, _ = mutations.apply(start, mutation, arrivals.append)
        return self.monitor.commit(self.rules, self.state, arrivals)

    def push(self, *records):
        return self.apply(kinds.Append(records=list(records)))

    def judge(self, judged, answer, basis="certified"):
        return self.monitor.judged(self.rules, judged, {"news": Result(answer, None, basis)})

    def restart(self):
        self.marks |= self.monitor.changed_marks()
        self.monitor = Monitor(self.state, self.marks)


def test_it_fires_each_time_that_it_turns_true_within_a_batch():
    firings = Watched("close > 100").push(*bars_of(99, 101, 102, 99, 103, 99))
    assert minutes(firings) == [1, 4]
    assert [each.inputs for each in firings] == [{"close": 101}, {"close": 103}]
    assert {each.result.basis for each in firings} == {"computed"}


@settings(max_examples=25)
@given(st.lists(st.tuples(st.integers(1, 40), st.booleans()), min_size=1, max_size=12), st.sampled_from([0, 600]))
def test_batches_and_restarts_change_no_firing(steps, cooldown):
    bars, watched = random_walk(sum(size for size, _ in steps)), Watched("close > sma(close, 15)", cooldown_s=cooldown)
    closes, due, firings = [each.close for each in bars], [], []
    above = [at >= 14 and closes[at] > sum(closes[at - 14 : at + 1]) / 15 for at in range(len(bars))]
    for at in range(1, len(bars)):
        if above[at] and not above[at - 1] and not (due and 60 * (at - due[-1]) < cooldown):
            due.append(at)
    whole = Watched("close > sma(close, 15)", cooldown_s=cooldown).push(*bars)
    for size, restarts in steps:
        firings += watched.push(*bars[:size])
        del bars[:size]
        if restarts:
            watched.restart()
    assert minutes(firings) == due
    assert [(each.id, each.inputs) for each in firings] == [(each.id, each.inputs) for each in whole]
    assert len({each.id for each in firings}) == len(firings)


def test_what_is_true_when_the_alert_is_made_has_not_turned_true():
    watched = Watched("close > 100", bars_of(101, 102))
    assert minutes(watched.push(bar(2, 103), bar(3, 99), bar(4, 101))) == [4]
    assert minutes(Watched("close > 100", bars_of(99)).push(bar(1, 101))) == [1]
    assert minutes(Watched("close > 100").push(bar(0, 101))) == [0]


def test_a_bar_with_no_value_neither_fires_nor_arms_it():
    volumes = [1, None, 9, None, 9, 1, 9]
    assert minutes(Watched("volume > 5").push(*(bar(at, volume=each) for at, each in enumerate(volumes)))) == [2, 6]


def test_a_turn_in_the_cooldown_is_dropped_and_does_not_lengthen_it():
    closes = 101, 99, 101, 101, 99, 101, 99, 101, 99, 101
    assert minutes(Watched("close > 100", cooldown_s=240).push(*bars_of(*closes))) == [0, 5, 9]


def test_a_correction_and_a_rollback_can_fire_it_again_under_a_new_id():
    watched = Watched("close > 100", profile={"max_rollback": 4})
    firings = watched.push(*bars_of(99, 101)) + watched.push(bar(1, 101))
    firings += watched.push(bar(1, 98), bar(1, 102))
    firings += watched.apply(kinds.RollBack(records=1)) + watched.push(bar(1, 105))
    assert [each.inputs["close"] for each in firings] == [101, 102, 105]
    assert len({each.id for each in firings}) == 3


def test_a_bar_made_of_trades_counts_when_it_closes():
    watched = Watched("close > 100", profile={"interval_s": 60, "lateness_s": 0})
    assert watched.push(Trade(time=60, price=105), Trade(time=61, price=99), Trade(time=120, price=101)) == []
    assert [each.inputs for each in watched.push(Trade(time=180, price=90))] == [{"close": 101}]


def test_it_reads_a_standing_expression_at_every_bar_of_a_batch():
    watched = Watched('value("step") < -2', standing={"step": {"expression": "close - close[1]"}})
    firings = watched.push(*bars_of(100, 97, 97, 92, 92))
    assert [each.inputs for each in firings] == [{'value("step")': -3}, {'value("step")': -5}]


def test_bars_wait_for_the_headline_of_their_moment():
    watched, bad, good = Watched(ON_BAD_NEWS, standing={"news": NEWS}), headline("bad", 1), headline("good", 3)
    assert watched.push(bar(0, 99), bar(1, 101), bad, bar(2, 99), bar(3, 101), good, bar(4, 98)) == []
    (firing,) = watched.judge(bad, "bad")
    assert (minutes([firing]), firing.headline.text, firing.result.basis) == ([2], "bad", "certified")
    assert firing.inputs == {"close": 99, 'answer("news")': "bad", 'certified("news")': True}
    assert watched.judge(good, "good") == []
    assert watched.push(worse := headline("worse", 4)) == []
    assert minutes(watched.judge(worse, "bad")) == [4.5]
    # With the newest headline judged, a bar needs no model.
    assert minutes(watched.push(bar(5, 101), bar(6, 99))) == [6]


def test_an_unverified_answer_is_not_certified():
    watched = Watched(ON_BAD_NEWS, bars_of(99), standing={"news": NEWS})
    watched.push(bad := headline("bad", 0))
    assert watched.judge(bad, "bad", "unverified") == []


def test_a_new_owner_looks_at_waiting_bars_that_the_session_no_longer_holds():
    watched, bad = Watched(ON_BAD_NEWS, bars_of(101), standing={"news": NEWS}), headline("bad", 0)
    watched.push(bad, bar(1, 99), *(bar(minute, 101) for minute in range(2, 200)))
    watched.push(bar(200, 99))
    assert watched.state.bars[0].time > bar(1).time
    watched.restart()
    assert [each.text for each in watched.monitor.unjudged] == ["bad"]
    assert minutes(watched.judge(bad, "bad")) == [1, 200]
    watched.restart()
    assert (watched.monitor.unjudged, watched.judge(bad, "bad")) == ([], [])


def test_an_alert_on_the_window_sees_only_the_versions_that_the_model_answered():
    watched, fired = Watched('answer("mood") == "wild" and close > 100', standing={"mood": MOOD}), []
    for minute, (close, mood) in enumerate([(101, "calm"), (102, None), (99, "wild"), (104, "wild"), (99, None)]):
        assert watched.push(bar(minute, close)) == []
        if mood:
            fired += watched.monitor.answered(watched.rules, watched.state, {"mood": Result(mood, None, "unverified")})
    watched.push(bar(5, 105))
    fired += watched.monitor.answered(watched.rules, watched.state, {"mood": Result("wild", None, "unverified")})
    assert [(each.inputs["close"], each.result.basis) for each in fired] == [(104, "unverified")]


def test_an_overtaken_answer_goes_with_the_bars_of_its_own_version():
    watched = Watched('answer("mood") == "wild" and close > 100', standing={"mood": MOOD})
    watched.push(bar(0, 101))
    answered = watched.state
    watched.push(bar(1, 50))
    (firing,) = watched.monitor.answered(watched.rules, answered, {"mood": Result("wild", None, "unverified")})
    assert firing.inputs["close"] == 101


def test_firings_past_the_limit_are_counted(monkeypatch):
    monkeypatch.setattr(monitor, "MAX_FIRINGS", 2)
    watched = Watched("close > 100")
    assert len(watched.push(*bars_of(*[99, 101] * 5))) == 2
    assert watched.monitor.dropped == {"a": 3}


@pytest.mark.parametrize("damage", ["{", "[]", '{"backlog": {"stretches": [[null, 1]], "bars": "AAAA"}}'])
def test_damaged_marks_count_as_absent(damage):
    watched = Watched("close > 100", bars_of(99))
    watched.monitor = Monitor(watched.state, {"alerts": damage, "headlines": damage})
    assert minutes(watched.push(bar(1, 101))) == [1]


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
    assert list(Watched(when).push(*bars)[0].inputs) == names
