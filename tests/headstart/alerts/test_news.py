"""News over time: what expressions read of a session's stories, and when alerts on them fire."""

import random
import zlib
from datetime import timedelta
from itertools import groupby
from operator import attrgetter, itemgetter
from pathlib import Path
from types import SimpleNamespace

import pytest

from headstart.alerts.obstacles import needs_of
from headstart.alerts.rule import Rule
from headstart.backtest.run import run_all
from headstart.backtest.setup import Setup
from headstart.ingest.files.context import Hints
from headstart.ingest.files.reader import read_files
from headstart.ingest.replay import Replay
from headstart.schemas import mutations as kinds
from headstart.schemas.alerts import Alert
from headstart.schemas.base import EPOCH
from headstart.schemas.errors import InvalidInput
from headstart.schemas.lessons import FeedRecord
from headstart.schemas.profile import Profile
from headstart.schemas.queries import StandingQuery
from headstart.sessions.answers import covers
from headstart.sessions.answers.basis import Trust
from headstart.sessions.expressions.evaluation import Result
from tests.support.core import INTERPRETER, NEWS, Driven, by_first_word, headline, minutes
from tests.support.data import bar, bars_of

DAY = 1440
DATED = Path(__file__).parents[4] / "shared/data/text"
COUNTED = 'roc(close, 1) < -2 and count("news", "bad", "30m", certified=true) > 0'
NEWEST = 'roc(close, 1) < -2 and answer("news") == "bad"'


def fed(when, *records, standing=None, verdict=by_first_word):
    watched = Driven(when, standing={"news": NEWS, **(standing or {})})
    watched.push(*records)
    watched.judge(verdict=verdict)
    return watched


@pytest.mark.parametrize("when", [COUNTED, NEWEST])
def test_a_fall_after_week_old_news_does_not_fire(when):
    flat = [bar(minute, 100) for minute in range(0, 7 * DAY, 60)]
    assert fed(when, headline("bad", 0), *flat, bar(7 * DAY, 90)).firings == []


def test_bad_news_is_not_missed_behind_a_routine_headline():
    records = *bars_of(100, 100), headline("bad news", 2), headline("good: a routine note", 2.2), bar(3, 90)
    (firing,) = fed(COUNTED, *records).firings
    assert (firing.headline.text, firing.stories, firing.basis) == ("bad news", (firing.headline,), "certified")
    assert firing.inputs == {"roc(close, 1)": pytest.approx(-10), 'count("news", "bad", "30m", certified=true)': 1}


def test_an_alert_on_the_answer_alone_fires_for_each_story():
    stories = [headline(f"{word} {n}", n) for n, word in enumerate(["bad", "bad", "good", "bad"])]
    watched = fed(
        ['answer("news") == "bad"', 'answer("news") != "good"'], *stories, *(bar(n * DAY) for n in range(-2, 5))
    )
    assert [each.headline.text for each in watched.firings] == ["bad 0", "bad 0", "bad 1", "bad 1", "bad 3", "bad 3"]


def test_one_that_reads_prices_too_fires_at_most_once_for_a_bar():
    stories = [headline(f"{('bad', 'good')[n % 2]} {n}", 2 * DAY + 90 * n) for n in range(30)]
    watched = fed(NEWEST, bar(0, 100), bar(DAY, 90), bar(2 * DAY, 80), *stories)
    assert [each.as_of for each in watched.firings] == [bar(DAY).time, bar(2 * DAY).time]


def test_with_no_news_an_answer_equals_no_choice_and_nothing_lacks_data():
    watched = fed('roc(close, 1) < -2 and answer("news") != "good"', *bars_of(100, 90))
    assert [(each.headline, each.basis, each.inputs['answer("news")']) for each in watched.firings] == [
        (None, "computed", None)
    ]
    zeros = 'count("news", "bad", "1h")', 'headlines("1h")', 'mentions("guidance", "1d")'
    falses = 'answer("news") == "bad"', 'certified("news")', 'age("news") < days(365)'
    assert [watched.result(each)[1:3] for each in (*zeros, *falses)] == [(0, "computed")] * 6


def test_a_story_is_fresh_for_a_day_or_up_to_the_next_close():
    watched = fed([], *bars_of(1, 1), headline("bad", 2), bar(3), bar(DAY + 1))
    assert watched.value('answer("news") == "bad"') is True
    watched.push(bar(DAY + 2))
    assert watched.value('answer("news") == "bad"') is False
    weekend = fed([], *bars_of(1, 1), headline("bad", 2), bar(3 * DAY))
    assert weekend.value('answer("news") == "bad"') is True
    weekend.push(bar(3 * DAY + 1))
    assert weekend.value('answer("news") == "bad"') is False


def test_stories_are_counted_in_event_time():
    texts = {0: "bad Guidance cut", 40: "good misguidance", 50: "bad  profit warning", 55: "bad guidance, again"}
    watched = fed([], *(headline(text, minute) for minute, text in texts.items()), bar(58), bar(59))
    expected = {
        'count("news", "bad", "30m")': 2,
        'count("news", "bad", hours(1))': 3,
        'headlines("19.5m")': 3,
        'headlines("19m")': 2,
        'mentions("guidance", "1d")': 2,
        'mentions("Profit Warning", "1d")': 1,
        'age("news") / minutes(1)': 4.5,
    }
    assert {text: watched.value(text) for text in expected} == expected


def test_a_count_has_the_weakest_basis_of_what_it_counts():
    def verdict(story):
        return by_first_word(story, "unverified" if "guess" in story.headline.text else "certified")

    watched = fed([], headline("bad guess", 0), headline("bad", 10), headline("good guess", 11), verdict=verdict)
    calls = '"bad", "1h"', '"bad", "1h", certified=true', '"bad", "5m"', '"bad", "10s"'
    found = [watched.result(f'count("news", {each})')[1:3] for each in calls]
    assert found == [(2, "unverified"), (1, "certified"), (1, "certified"), (0, "unverified")]


def test_no_earlier_story_counts_as_certified_once_the_certificate_is_withdrawn(monkeypatch):
    watched = fed(COUNTED, *bars_of(100, 100), headline("bad news", 2), headline("good note", 2.2))
    assert watched.value('count("news", "bad", "1h", certified=true)') == 1
    lesson = SimpleNamespace(id="one", key="", choices=("good", "bad"), by_choice={})
    covered = covers.covers_of(lesson, FeedRecord(lesson_id="one", withdrawn={"bad": "it erred"}), None)
    taught = {"lesson": lambda *_: lesson, "asked": lambda *_: SimpleNamespace(covered=covered)}
    for name, value in (taught | {"feed_record": lambda *_: None, "trust": Trust()}).items():
        monkeypatch.setattr(INTERPRETER, name, value, raising=False)
    watched.restart()
    watched.judge()
    watched.restart()
    assert watched.push(bar(3, 90)) == []
    counts = [watched.value(f'count("news", "{each}", "1h", certified=true)') for each in ("bad", "good")]
    whole = watched.result('count("news", "bad", "1h")')
    assert (counts, whole.value, whole.basis, "as it erred" in whole.reason) == ([0, 1], 1, "unverified", True)


def test_a_count_that_has_lapsed_between_two_stories_fires_again():
    stories = [headline(f"bad {minute}", minute) for minute in (0, 10, 20, 25, 300, 310, 320)]
    watched = fed('count("news", "bad", "1h") >= 3', *stories)
    assert (minutes(watched.firings), len(watched.firings[0].stories)) == ([20.5, 320.5], 3)
    assert minutes(fed('count("news", "bad", "1h") > 0', *stories).firings) == [0.5, 300.5]


@pytest.mark.parametrize("when", [NEWEST, 'roc(close, 1) < -2 and count("news", "bad", "1d") > 0'])
def test_over_weeks_it_fires_alike_however_records_come_and_however_far_behind_the_model_is(when):
    draws, records = random.Random(0), []
    for day in range(80):
        records += [headline(draws.choice(["bad", "good"]) + f" {day}", day * DAY)] * (draws.random() < 0.5)
        records += [headline(f"good again {day}", day * DAY + 1)] * (day % 3 == 0)
        records.append(bar(day * DAY, 100 * 0.97**day * draws.choice([1, 1, 1.04])))
    live = Driven(when, standing={"news": NEWS})
    for record in records:
        live.push(record)
        live.judge()
    behind = Driven(when, standing={"news": NEWS})
    behind.push(*records)
    while behind.owed:
        behind.judge(1)
    due = [(each.id, each.inputs) for each in fed(when, *records).firings]
    assert len(due) > 5
    assert [[(each.id, each.inputs) for each in way.firings] for way in (live, behind)] == [due, due]


def test_headlines_are_counted_with_no_question_and_no_model():
    watched = Driven('mentions("halt", "1h") > 0', standing={"busy": {"expression": 'headlines("1h")'}})
    (firing,) = watched.push(headline("Shares rise", 0), headline("Trading halt", 1))
    assert (firing.headline.text, firing.basis, watched.value('value("busy")')) == ("Trading halt", "computed", 2)


def test_a_standing_count_waits_for_all_its_stories_also_those_from_before_its_question():
    watched = Driven(standing={})
    watched.push(headline("bad, but long ago", -DAY), *(headline(f"bad {n}", n) for n in range(3)))
    for name, query in {"news": NEWS, "many": {"expression": 'count("news", "bad", "1h")'}}.items():
        watched.apply(kinds.PutStanding(name=name, query=StandingQuery(**query)))
    watched.judge(2)
    assert "many" not in watched.state.answers.results
    watched.judge()
    assert (watched.value('value("many")'), watched.checkpoint.stories[0].judgements) == (3, {})


@pytest.mark.parametrize(
    ("text", "problem"),
    [('count("news", "awful", "1h")', "never answers"), ('count("trend", "up", "1h")', "no question about a headline")],
)
def test_a_count_that_could_never_count_is_refused(text, problem):
    with pytest.raises(InvalidInput, match=problem):
        Driven(standing={"news": NEWS, "many": {"expression": text}})


def test_an_alert_needs_the_certificate_of_what_it_counts():
    assert needs_of(COUNTED) == ({"news"}, {"news"}, {"news": "bad"}, False, False)
    assert needs_of('count("news", "bad", "1h", certified=true) == 0') == ({"news"}, set(), {}, False, False)


def test_an_alert_needs_the_trading_day_only_if_it_cannot_be_true_without():
    for when in ("close < prev_close", "volume > 0 and close > daily(sma(close, 5))", "rvol(5) > 2"):
        assert needs_of(when).day, when
    for when in (
        "overdue",
        "close < prev_close or close < 5",
        'close > of("SPY", vwap)',
        "in_hours if low > 1 else true",
    ):
        assert not needs_of(when).day, when


@pytest.mark.slow
@pytest.mark.skipif(not DATED.exists(), reason="the real headlines are not here")
def test_on_two_years_of_real_news_it_fires_live_as_in_a_back_test_and_as_a_plain_reckoning_says():
    """The model is a rule that calls one story in twenty bad."""

    def verdict(story):
        return Result("good" if zlib.crc32(story.headline.text.encode()) % 20 else "bad", None, "certified")

    def read(_state, _plan, owed):
        return [(story, dict.fromkeys(names, verdict(story))) for story, names in owed]

    when, day = 'roc(close, 5) < -2 and count("news", "bad", "1d", certified=true) > 0', timedelta(days=1)
    replay = Replay(*read_files([DATED / "dated_prices.csv", DATED / "dated_headlines.csv"], Hints(), print))
    setup = Setup(Profile(), {"news": StandingQuery(**NEWS)}, [Rule("a0", Alert(when=when))])
    runs = run_all(replay, setup, SimpleNamespace(interpreter=INTERPRETER, read_stories=read), {}, lambda _: None)
    feed, behind_routine = replay.records(0, len(replay)), 0
    for run in runs:
        live = Driven(when, standing={"news": NEWS})
        for _, batch in groupby((record for symbol, record in feed if symbol == run.symbol), itemgetter("time")):
            live.push(*batch)
            live.judge(20, verdict)
        while live.owed:
            live.judge(verdict=verdict)
        told = attrgetter("time", "as_of", "inputs", "headline")
        assert list(map(told, live.firings)) == [told(each.firing) for each in run.fired]

        bars, stories = list(run.timeline.state.bars), run.timeline.state.stories
        moments = [(each.time + day, None, place) for place, each in enumerate(bars)]
        moments += [(each.headline.time, verdict(each).answer, None) for each in stories]
        due, held, bad_at, newest, last = {}, False, EPOCH, 0, None
        for now, answer, place in sorted(moments, key=itemgetter(0)):
            held &= now - bad_at <= day
            bad_at, newest, last = now if answer == "bad" else bad_at, place or newest, answer or last
            fell = newest >= 5 and bars[newest].close < 0.98 * bars[newest - 5].close
            before, held = held, fell and now - bad_at <= day
            if held and not before:
                due.setdefault(bars[newest].time, last)
        assert [each.as_of for each in live.firings] == list(due)
        behind_routine += list(due.values()).count("good")
    assert behind_routine > 10
