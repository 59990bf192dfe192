"""Each symbol rises 10% on Wednesday 6 March 2024, between its open and its close. Only earlier news can earn that."""

import pandas as pd
import pytest

from headstart.backtest import backtest
from headstart.schemas.errors import InvalidInput

ON_NEWS = {"any": {"when": 'headlines("1m") > 0'}}
DAYS = pd.bdate_range("2024-02-26", "2024-03-15")
NEW_YORK = "America/New_York"


def earned(tmp_path, stamps, rise, news, symbol="A", **options):
    opens = [100 if place <= rise else 110 for place in range(len(stamps))]
    prices = {"symbol": "A.B" if symbol != "A" else "A", "time": stamps, "open": opens, "close": [*opens[1:], 110]}
    pd.DataFrame(prices).to_csv(file := tmp_path / "prices.csv", index=False)
    story = pd.DataFrame({"symbol": [symbol], "time": [news], "headline": ["The company wins a large order"]})
    found = backtest(file, story, signals=ON_NEWS, horizons=[1], table="alerts", **options)
    return round(100 * found.return_1.item()), " ".join(found.attrs["notes"])


def daily(clock, zone=None, shown=None):
    times = (DAYS + pd.Timedelta(clock)).tz_localize(zone)
    return times.tz_convert(shown) if shown else times


@pytest.mark.parametrize("calendar", [None, "XNYS"])
@pytest.mark.parametrize(
    ("stamps", "at_end"),
    [
        (DAYS, False),
        (daily("0h", NEW_YORK), False),
        (daily("0h", NEW_YORK, "UTC"), False),
        (daily("9.5h", NEW_YORK, "UTC"), False),
        (daily("16h", NEW_YORK), True),
        (daily("16h", NEW_YORK, "UTC"), True),
        (daily("16h"), True),
        (daily("23:59:59.999"), True),
        (daily("23:59:59", NEW_YORK), True),
    ],
)
def test_daily_bars_earn_a_move_only_on_news_from_before_their_open(tmp_path, stamps, at_end, calendar):
    def on(news):
        return earned(tmp_path, stamps, 7, news, calendar=calendar)

    assert on("2024-03-06 15:00-05:00")[0] == on("2024-03-06 00:00-05:00")[0] == on("2024-03-06")[0] == 0
    assert on("2024-03-05 17:00-05:00")[0] == on("2024-03-05 00:00-05:00")[0] == on("2024-03-05")[0] == 10
    early, notes = on("2024-03-06 07:00-05:00")
    assert early == (10 if calendar or stamps[0].hour == 14 else 0)
    assert ("stamped at their end" in notes, "give --calendar" in notes) == (at_end, not calendar)


@pytest.mark.parametrize(
    ("stamps", "before", "within"),
    [
        (pd.date_range("2024-02-23", periods=6, freq="W-FRI"), "2024-03-02 12:00", "2024-03-07 15:00"),
        (pd.date_range("2024-02-19", periods=6, freq="W-MON"), "2024-03-02 12:00", "2024-03-04 15:00"),
        (pd.date_range("2024-01-31", periods=6, freq="ME"), "2024-02-29 22:00", "2024-03-07 15:00"),
        (daily("0h", "Asia/Tokyo", "UTC")[5:], "2024-03-05 17:00+09:00", "2024-03-06 10:00+09:00"),
        (daily("15h", "Asia/Tokyo", "UTC")[5:], "2024-03-05 17:00+09:00", "2024-03-06 10:00+09:00"),
        (daily("17h", NEW_YORK)[5:], "2024-03-05 16:00-05:00", "2024-03-05 18:00-05:00"),
        (pd.date_range("2024-03-06 10:00:59.999", periods=6, freq="min"), "2024-03-06 10:01:30", "2024-03-06 10:02:30"),
    ],
    ids=["fridays", "mondays", "months", "eastern midnight", "eastern close", "currencies", "minutes"],
)
def test_other_bars_do_so_too(tmp_path, stamps, before, within):
    assert [earned(tmp_path, stamps, 2, news)[0] for news in (before, within)] == [10, 0]


@pytest.mark.parametrize(("minutes", "calendar"), [(5, None), (30, "XNYS")])
def test_bars_that_run_from_after_the_open_to_the_close_are_stamped_at_their_end(tmp_path, minutes, calendar):
    days = [pd.date_range(f"{day} 09:30", f"{day} 16:00", freq=f"{minutes}min", tz=NEW_YORK) for day in DAYS.date[:2]]
    for kept, due in [(slice(1, None), 0), (slice(-1), 10)]:
        stamps = [time for day in days for time in day[kept]]
        assert earned(tmp_path, stamps, 3, str(stamps[3] - pd.Timedelta("1min")), calendar=calendar)[0] == due


def test_news_meets_prices_that_spell_its_symbol_otherwise(tmp_path):
    found, notes = earned(tmp_path, DAYS, 7, "2024-03-05 22:00Z", symbol="a-b")
    assert (found, "a-b as A.B" in notes) == (10, True)


def test_a_screen_ranks_the_symbols_at_each_close():
    closes = {"A": [100, 103, 103, 104], "B": [100, 102, 106, 106], "C": [100, 101, 102, 90]}
    prices = pd.concat({"Close": pd.DataFrame(closes, DAYS[:4])}, axis=1)
    top = {"top": {"where": "close > 101", "sort": "roc(close, 1)", "show": ["close"], "limit": 2}}
    found = backtest(prices, signals=top, horizons=[1], table="screens")
    assert list(zip(found.as_of.dt.day, found["rank"], found.symbol, found.close, strict=True)) == [
        *[(27, 1, "A", 103), (27, 2, "B", 102)],
        *[(28, 1, "B", 106), (28, 2, "C", 102)],
        *[(29, 1, "A", 104), (29, 2, "B", 106)],
    ]
    (row,) = backtest(prices, signals=top, horizons=[1]).itertuples()
    assert (row.signal, row.fired, row.mean) == ("screen top", 6, pytest.approx((104 / 103 - 1) / 2))
    answers = backtest(prices, signals={"step": {"expression": "close - close[1]"}}, table="answers")
    assert list(answers.groupby("symbol").step.sum()) == [4, 6, -10]
    with pytest.raises(InvalidInput, match=r"screen top.*clse"):
        backtest(prices, signals={"top": {"sort": "clse"}})
