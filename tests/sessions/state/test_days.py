"""The trading day. What is right comes from pandas, with New York's hours written out, and from no code of ours."""

import random
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from headstart.schemas import mutations as kinds
from headstart.schemas.errors import InvalidInput
from headstart.schemas.profile import Profile
from headstart.schemas.queries import Question
from headstart.schemas.records import Bar, Headline
from headstart.sessions.expressions.facts import asked_by
from headstart.sessions.expressions.timeline import Timeline
from headstart.sessions.state import parts
from headstart.sessions.state.horizon import Horizon
from tests.support.core import Driven

SPY = Path(__file__).parents[4] / "shared/data/series/spy_1min_2011_03.csv"
XNYS = {"calendar": "XNYS"}
NAMES = "day_open day_high day_low day_volume prev_close vwap in_hours minutes_since_open rvol(2) rvol(20)"
FIGURES = (
    *NAMES.split(),
    "daily(sma(close, 2))",
    "daily(highest(high, 3) - low[1] + open + volume)",
)
STANDING = {f"f{number}": {"expression": text} for number, text in enumerate(FIGURES)}


def expected(frame, minutes=1, half_days=()):
    """Gives each figure at each bar, for a frame with every trading day."""
    local = frame.time.dt.tz_convert("America/New_York")
    day, start = local.dt.date, local.dt.hour * 60 + local.dt.minute - 570
    length = day.isin(half_days).map({True: 210, False: 390})
    regular = (start >= 0) & (start < length)
    hours = frame[regular].assign(
        day=day, end=start + minutes, turnover=(frame.high + frame.low + frame.close) / 3 * frame.volume
    )
    days = hours.groupby("day")
    daily = days.agg({"open": "first", "high": "max", "low": "min", "close": "last", "volume": "sum"})

    def so_far(values):
        return values.reindex(frame.index).groupby(day).ffill()

    def once_over(values):
        return day.map(values).where(start + minutes >= length, day.map(values.shift()))

    def rvol(count):
        curves = hours.pivot(index="day", columns="end", values="volume").reindex(columns=range(391)).fillna(0)
        usual = curves.cumsum(axis=1).rolling(count).mean().shift()
        return volume / usual.to_numpy()[usual.index.get_indexer(day), (start + minutes).clip(0, 390)]

    volume = so_far(days.volume.cumsum())
    found = [so_far(days.open.transform("first")), so_far(days.high.cummax()), so_far(days.low.cummin()), volume]
    found += [day.map(daily.close.shift()), so_far(days.turnover.cumsum()) / volume, regular.astype(float)]
    found += [(start + minutes).where(start >= 0), rvol(2), rvol(20), once_over(daily.close.rolling(2).mean())]
    found += [once_over(daily.high.rolling(3).max() - daily.low.shift() + daily.open + daily.volume)]
    return pd.concat(found, axis=1, keys=FIGURES).to_numpy(float)


def bars_in(frame):
    return [Bar(**row) for row in frame.to_dict("records")]


def figures(session):
    results = session.state.answers.results
    return [np.nan if results[name].value is None else results[name].value for name in STANDING]


def invented(first, last, minutes=1, closed=()):
    """Has gaps, and bars before and after hours."""
    times = pd.date_range(first, last, freq=f"{minutes}min", tz="America/New_York")
    draws = np.random.default_rng(0)
    kept = (times.day_of_week < 5) & (times.hour >= 9) & (times.hour < 17) & ~np.isin(times.date, closed)
    times = times[kept & (draws.random(len(times)) < 0.95)]
    close = (100 + draws.normal(0, 0.1, len(times)).cumsum()).round(2)
    prices = {"open": close + 0.01, "high": close + 0.05, "low": close - 0.04, "close": close}
    return pd.DataFrame({"time": times.tz_convert("UTC"), **prices, "volume": draws.integers(1, 999, len(times))})


@pytest.mark.slow
@pytest.mark.skipif(not SPY.exists(), reason="the real prices are not here")
def test_every_figure_of_the_day_is_right_at_every_bar_of_a_month_whose_clocks_change():
    frame = pd.read_csv(SPY, sep=";", names=["time", "open", "high", "low", "close", "volume"])
    frame["time"] = pd.to_datetime(frame.time, format="%Y%m%d %H%M%S", utc=True)
    session, found = Driven(profile=XNYS, standing=STANDING), []
    for number, bar in enumerate(bars_in(frame)):
        session.push(bar)
        session.events.clear()
        if number % 997 == 0:
            session.restart()
        found.append(figures(session))
        if bar.time.isoformat() == "2011-03-16T17:59:00+00:00":
            asked = "What was the open?", "What was the high?", "How much is SPY up today?"
            assert [said(session, each) for each in asked] == ["128.24", "128.57", "down 1.65%"]
    np.testing.assert_allclose(found, expected(frame), rtol=1e-12)
    assert (len(session.checkpoint.bars), np.isnan(found[-1]).any()) == (1000, False)


def said(session, question):
    timeline = Timeline(session.checkpoint)
    return asked_by(Question(question=question), session.checkpoint).at(timeline, timeline.newest).answer


def test_late_bars_corrections_batches_and_restarts_change_no_figure():
    frame = invented("2024-11-21", "2024-12-04", closed=[date(2024, 11, 28)])
    right, bars, draws = expected(frame, half_days=[date(2024, 11, 29)]), bars_in(frame), random.Random(0)
    session, end = Driven(profile=XNYS, standing=STANDING), 0
    while end < len(bars):
        start, end = end, min(len(bars), end + draws.choice([3, 3, 40, 40, 300, 700]))
        late, wrong = draws.sample(range(start, end), 2) if end - start > 2 else (start, start)
        session.push(*bars[start:late], *bars[late + 1 : end])
        session.push(bars[wrong].model_copy(update={"high": 120, "volume": 1e6}))
        if draws.random() < 0.5:
            session.restart()
        session.push(bars[late], bars[wrong])
        np.testing.assert_allclose(figures(session), right[end - 1], rtol=1e-12)


def test_a_day_can_be_longer_than_the_bars_that_are_held():
    times = pd.date_range("2024-03-01", periods=3 * 2880 - 1200, freq="30s", tz="UTC")
    bars = [
        Bar(time=time, open=n, high=n + 1, low=n, close=n + 1, volume=n // 2880 + 1)
        for n, time in enumerate(times, 2880)
    ]
    session = Driven(profile={"calendar": "24/7"})
    for start in range(0, len(bars), 310):
        session.push(*bars[start : start + 310])
        session.restart()
    texts = "day_open", "day_low", "day_volume", "prev_close", "rvol(2)", "daily(volume)"
    assert [session.value(each) for each in texts] == pytest.approx([8640, 8640, 4 * 1680, 8640, 4 / 2.5, 3 * 2880])


def test_a_rebuild_from_fewer_days_keeps_the_earlier_ones():
    frame = invented("2024-03-04", "2024-03-13 12:00")
    session, again = Driven(bars=bars_in(frame), profile=XNYS, standing=STANDING), Driven(profile=XNYS)
    again.push(*bars_in(frame[frame.time >= "2024-03-11 17:00Z"]))
    session.apply(kinds.Restore(rebuilt=parts.whole(again.checkpoint), read_to={}))
    session.restart()
    np.testing.assert_allclose(figures(session), expected(frame)[-1], rtol=1e-12)


def test_400_daily_bars_are_kept():
    times = pd.date_range("2022-01-01", periods=4 * 700, freq="6h", tz="UTC")
    session = Driven(
        bars=[Bar(time=time, close=n // 4) for n, time in enumerate(times, 4)], profile={"calendar": "24/7"}
    )
    session.restart()
    assert (session.value("daily(lowest(close, 400))"), len(session.checkpoint.days.past.built)) == (301, 651)


def test_what_the_session_has_not_seen_of_a_day_is_no_data():
    frame = invented("2024-03-04 13:00", "2024-03-08 12:00", 5, closed=[date(2024, 3, 6)])
    session = Driven(bars=bars_in(frame[frame.time < "2024-03-05"]), profile=XNYS)
    assert "begin after its open" in session.result("day_open").reason
    session.push(*bars_in(frame[frame.time < "2024-03-05 14:20Z"]))
    assert "no bar in regular hours" in session.result("vwap").reason
    assert (session.value("prev_close > 0"), session.value("in_hours")) == (True, False)
    session.push(*bars_in(frame[frame.time < "2024-03-08"]))
    assert ("no close of the trading day before" in session.result("prev_close").reason, session.value("vwap > 0")) == (
        True,
        True,
    )


def test_a_calendar_is_needed_for_short_bars_and_can_be_set_later():
    frame = invented("2024-03-04", "2024-03-05 12:00")
    session = Driven(bars=bars_in(frame), standing=STANDING)
    assert all("profile's calendar" in each.reason for name, each in session.state.answers.results.items() if name)
    with pytest.raises(InvalidInput, match="calendar: 'New York' is unknown"):
        session.apply(kinds.PutProfile(profile=Profile(calendar="New York")))
    session.apply(kinds.PutProfile(profile=Profile(**XNYS)))
    np.testing.assert_allclose(figures(session), expected(frame)[-1], rtol=1e-12)


def dailies(first, count):
    days = pd.bdate_range(first, periods=count, tz="UTC")
    return [Bar(time=day, open=n, high=n + 2, low=n, close=n + 1, volume=n) for n, day in enumerate(days, 10)]


def test_daily_bars_need_no_calendar():
    session = Driven(bars=dailies("2024-03-04", 7))
    texts = "day_open", "prev_close", "vwap", "rvol(2)", "daily(sma(close, 3))", "in_hours"
    assert [session.value(each) for each in texts] == pytest.approx([16, 16, 17, 16 / 14.5, 16, True])
    asked = "What was the open?", "What's today's range?", "How much is it up today?", "Change since the open"
    assert [said(session, each) for each in asked] == ["16", "2", "up 6.25%", "up 6.25%"]


@pytest.mark.parametrize("way", ["said", "after", "before"])
def test_daily_bars_are_loaded_beside_the_feed_and_read_once_their_day_is_over(way):
    session, daily, feed = (
        Driven(profile=XNYS),
        dailies("2024-03-04", 7),
        bars_in(invented("2024-03-11", "2024-03-11 12:00")),
    )
    if way == "said":
        session.apply(kinds.Append(records=daily, daily=True))
    for batch in {"said": [feed], "after": [feed, daily], "before": [daily, feed[:1], feed[1:]]}[way]:
        session.push(*batch)
    session.restart()
    assert (len(session.checkpoint.bars), session.value("prev_close"), said(session, "5-day average")) == (
        len(feed),
        15,
        "13",
    )
    version = session.checkpoint.version
    session.push(*daily)
    assert (session.outcome.duplicates, session.checkpoint.version) == (7, version)


def test_a_daily_bar_of_a_day_that_is_not_over_is_skipped():
    session, today = Driven(profile={"calendar": "24/7"}), pd.Timestamp.now("UTC").normalize()
    session.context = session.context._replace(horizon=Horizon.from_now(300))
    session.apply(kinds.Append(records=[Bar(time=today - timedelta(days=n), close=1) for n in (1, -1)], daily=True))
    assert (session.outcome.accepted, session.outcome.skipped) == (1, 1)


def test_at_a_story_the_time_of_day_is_the_storys():
    session = Driven(
        'headlines("1s") > 0 and not in_hours', bars_in(invented("2024-03-04", "2024-03-04 15:50")), profile=XNYS
    )
    firings = session.push(*(Headline(time=f"2024-03-04T{time}-05:00", text=time) for time in ("15:59", "16:05")))
    assert ([each.headline.text for each in firings], session.value("minutes_since_open")) == (["16:05"], 395)


def test_a_lunch_break_and_a_day_that_opens_the_evening_before():
    def at(calendar, *times):
        return Driven(
            bars=[Bar(time=time, open=n, close=n) for n, time in enumerate(times, 1)],
            profile={"calendar": calendar, "interval_s": 60},
        )

    assert at("XTKS", "2024-03-04T09:00+09:00", "2024-03-04T12:00+09:00").value("in_hours") is False
    futures = at("CMES", "2024-03-04T15:59-06:00", "2024-03-04T17:00-06:00", "2024-03-05T09:00-06:00")
    assert (futures.value("day_open"), futures.value("prev_close")) == (2, 1)
