"""Bars that are stamped at their end close then, live as in a back-test and a replay."""

import pandas as pd
import pytest

from headstart.backtest import backtest
from headstart.ingest.files.context import Hints
from headstart.ingest.files.reader import read_files
from tests.support.core import Driven

NEW_YORK = "America/New_York"
DAYS = pd.bdate_range("2024-02-26", "2024-03-15")
WHEN = 'close > 105 and headlines("1s") > 0'


def daily(clock, zone="UTC"):
    return (DAYS + pd.Timedelta(clock)).tz_localize(zone)


def intraday(minutes, kept):
    days = (pd.date_range(f"{day} 09:30", f"{day} 16:00", freq=f"{minutes}min", tz=NEW_YORK) for day in DAYS.date[:2])
    return [time for day in days for time in day[kept]]


@pytest.mark.parametrize(
    ("stamps", "calendar", "to_close"),
    [
        (daily("16h", NEW_YORK), None, "0s"),
        (daily("16h", NEW_YORK), "XNYS", "0s"),
        (daily("15h", "Asia/Tokyo"), "XTKS", "0s"),
        (daily("23:59:59.999"), None, "1ms"),
        (pd.date_range("2024-01-05", periods=9, freq="W-FRI", tz="UTC"), None, "1D"),
        (pd.date_range("2024-01-31", periods=9, freq="ME", tz="UTC"), None, "1D"),
        (pd.date_range("2024-03-06 10:00:59", periods=9, freq="min", tz="UTC"), None, "1s"),
        (intraday(15, slice(1, None)), None, "0s"),
        (intraday(30, slice(1, None)), "XNYS", "0s"),
        (intraday(30, slice(-1)), "XNYS", "30min"),
        (daily("0h"), None, "1D"),
        (daily("9.5h", NEW_YORK), None, "1D"),
        (daily("0h", "Asia/Tokyo"), None, "1D"),
        (pd.date_range("2024-01-01", periods=9, freq="W-MON", tz="UTC"), None, "7D"),
    ],
)
def test_a_story_meets_a_bar_only_once_that_has_closed(tmp_path, stamps, calendar, to_close):
    rise = len(stamps) - 3
    bars = [{"time": time.isoformat(), "close": 110 if n >= rise else 100} for n, time in enumerate(stamps)]
    before, after = (stamps[rise] + pd.Timedelta(to_close) + pd.Timedelta(seconds=each) for each in (-5, 5))
    news = [{"time": before.isoformat(), "text": "Before"}, {"time": after.isoformat(), "text": "After"}]
    files = [tmp_path / "SPY.csv", tmp_path / "news.csv"]
    for records, file in zip((bars, news), files, strict=True):
        pd.DataFrame(records).to_csv(file, index=False)

    replayed = list(read_files(files, Hints(calendar=calendar), len)[0].records())
    assert [each.get("text") for each in replayed[rise : rise + 3]] == ["Before", None, "After"]
    live = Driven(WHEN, profile={"calendar": calendar})
    for record in replayed:
        live.push(record)
    tested = backtest(*files, signals={"a": {"when": WHEN}}, calendar=calendar, table="alerts")
    assert [(each.time, each.as_of) for each in live.firings] == [(after, stamps[rise])]
    assert (tested.time.item(), tested.as_of.item()) == (after, stamps[rise])


def test_the_days_figures_count_the_bar_of_the_close_and_a_restart_remembers():
    stamps = intraday(30, slice(1, None))
    bars = [{"time": time, "open": n + 100, "close": n + 100, "volume": 1} for n, time in enumerate(stamps)]
    session = Driven(bars=bars, profile={"calendar": "XNYS"})
    session.restart()
    assert [session.value(each) for each in ("day_open", "prev_close", "day_volume")] == [113, 112, 13]
    assert session.checkpoint.due == stamps[13] + pd.Timedelta(days=1, minutes=5)
