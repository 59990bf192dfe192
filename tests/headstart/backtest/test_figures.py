"""What a back-test reports, and what it warns of."""

import subprocess
import sys
from datetime import UTC
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from headstart.backtest.market import Market
from headstart.backtest.returns import returns_after
from headstart.backtest.signals import Entries, Signal
from headstart.backtest.stamps import Stamps
from headstart.ingest.files.context import Hints
from headstart.ingest.files.reader import read_files
from headstart.lessons.rules import overlap
from headstart.lessons.stored import lessons
from headstart.schemas.records import Headline
from tests.support.data import START, bars_of, random_walk, write_bars
from tests.support.lessons import save_lesson

DROP = {"drop": {"when": "close < close[1]"}}
NEWS = {"question": "Good news?", "choices": ["good", "bad"], "about": "headline"}
DAYS = """date,open,close
2024-03-04,100,101
2024-03-05,102,99
2024-03-06,98,104
2024-03-07,105,110
2024-03-08,111,108
"""


def write(folder, name, text):
    (file := folder / name).write_text(text, encoding="utf-8")
    return file


def market_of(closes, step=60, start=0):
    bars = np.full((len(closes), 6), np.nan)
    bars[:, 3], bars[:, 5] = closes, start + step * np.arange(len(closes))
    return Market(bars, Stamps(UTC, None))


def test_a_return_starts_at_the_next_open_and_the_base_is_of_all_bars(tmp_path, backtest):
    standing = DROP | {"$\\oops$": {"expression": "close > open"}, "=size": {"expression": "close - open"}}
    found = backtest(write(tmp_path, "SPY.csv", DAYS), "--horizons", "2,1", standing=standing, chart=True)
    first, last = found.alerts
    assert (first["time"][:10], first["entry_time"][:10], first["entry_price"]) == ("2024-03-05", "2024-03-06", "98.0")
    assert [float(first[f"return_{bars}"]) for bars in (1, 2)] == pytest.approx([104 / 98 - 1, 110 / 98 - 1])
    assert (last["time"][:10], last["entry_time"], last["return_1"]) == ("2024-03-08", "", "")
    row = found.returns[0]
    assert [row[column] for column in ("signal", "fired", "of", "count", "low")] == ["alert drop", "2", "4", "1", ""]
    # It needs two bars, so it could first have been entered at the third.
    assert float(row["base_mean"]) == pytest.approx((104 / 98 + 110 / 105 + 108 / 111) / 3 - 1)
    assert float(row["base_up"]) == pytest.approx(2 / 3)
    assert [row["fired"] for row in found.returns[2::2]] == ["2", "3"]
    assert [row["'=size"] for row in found.answers] == ["1", "-3", "6", "5", "-3"]
    assert "too few" in found.said
    assert (found.folder / "chart.png").read_bytes().startswith(b"\x89PNG")


def test_with_no_open_it_starts_at_the_next_close(tmp_path, backtest):
    (row,) = backtest(write_bars(tmp_path / "A.jsonl", bars_of(10, 9, 12, 15)), standing=DROP).alerts
    assert (row["entry_price"], row["return_1"], row["return_5"]) == ("12.0", "0.25", "")


def test_trades_become_bars_and_a_correction_replaces_its_bar(tmp_path, backtest):
    trades = "time,price,size\n" + "".join(
        f"{START + 40 + 30 * n},{p},1\n" for n, p in enumerate([5, 5, 4, 4, 8, 10, 1])
    )
    row, last = backtest(file := write(tmp_path, "T.csv", trades), standing=DROP).alerts
    assert (row["entry_price"], row["return_1"]) == ("8.0", "0.25")
    # Live, a timer closes the last bar.
    assert (last["inputs"], last["entry_price"]) == ('{"close":1.0,"close[1]":10.0}', "")
    # A bar that waits for late trades is known only after the next has opened.
    waiting = write(tmp_path, "profile.toml", "lateness_s = 5")
    assert backtest(file, "--profile", waiting, standing=DROP).alerts[0]["entry_price"] == "1.0"
    bars = bars_of(10, 9, 12, 99)
    corrected = write_bars(tmp_path / "A.jsonl", [*bars, bars[-1].model_copy(update={"close": 15})])
    found = backtest(corrected, standing=DROP | {"last": {"expression": "close"}})
    assert [row["last"] for row in found.answers] == ["10", "9", "12", "15"]
    assert found.alerts[0]["return_1"] == "0.25"


@pytest.mark.parametrize(
    ("time", "zone", "entered"),
    [
        ("1970-01-02T00:00:00Z", UTC, 48),
        ("1970-01-02T00:00:00-05:00", ZoneInfo("America/New_York"), 53),
        ("1970-01-02T00:00:00-05:00", UTC, 53),
        ("1970-01-02T00:00:00Z", ZoneInfo("America/New_York"), 53),
        ("1970-01-02T09:30:00Z", UTC, 34),
        ("1970-01-02T09:00:00Z", UTC, 33),
    ],
)
def test_a_headline_with_only_its_day_is_acted_on_the_day_after(tmp_path, time, zone, entered):
    bars = np.ones((72, 6))
    bars[:, 5] = 3600 * np.arange(72)
    news = write(tmp_path, "news.csv", f"time,text\n{time},Prices are up\n")
    (stamps := Stamps(zone, None)).note(read_files([news], Hints(), len)[0])
    assert Market(bars, stamps).entries([3600 * 20], [Headline(time=time, text="Up")]).tolist() == [entered]


@pytest.mark.parametrize(("horizon", "dense"), [(1, False), (20, False), (20, True)])
def test_intervals_hold_0_on_random_walks_that_move_together(horizon, dense):
    """Five symbols share most of their moves and fire in runs, so their returns are far from independent."""
    draws, missed, trials, count = np.random.default_rng(0), 0, 200, 2000
    for _ in range(trials):
        common, on = draws.normal(0, 0.01, count), np.repeat(draws.random(count // 10) < 0.2, 10)
        taken = np.flatnonzero(np.repeat(draws.random(count // 40) < 0.6, 40) if dense else on)
        markets = [market_of(np.exp(np.cumsum(common + draws.normal(0, 0.003, count)))) for _ in range(5)]
        entries = {str(n): Entries(market, taken, np.arange(count)) for n, market in enumerate(markets)}
        found = returns_after(Signal("", "bars", entries=entries), horizon)
        missed += not found.low <= 0 <= found.high
    assert 0.015 <= missed / trials <= 0.09


def test_a_real_difference_is_found_and_each_symbol_has_its_own_base():
    draws, taken = np.random.default_rng(0), np.arange(0, 1000, 10)
    moves = draws.normal(0, 0.01, 1000)
    moves[taken + 1] += 0.01
    rising = market_of(1.05 ** np.arange(1000))
    entries = {"A": Entries(market_of(np.exp(np.cumsum(moves))), taken, np.arange(1000))}
    found = returns_after(Signal("", "bars", entries=entries | {"B": Entries(rising, taken[:0], np.arange(1000))}), 1)
    assert (found.count, found.apart, 0 < found.low < 0.009 < found.high) == (100, 100, True)
    assert returns_after(Signal("", "bars", entries=entries), 20).apart == 33


def test_conditions_are_scored_against_labels_of_bars(tmp_path, backtest):
    labels = write(tmp_path, "labels.csv", "date,label\n2024-03-04,yes\n2024-03-05,no\n2024-03-06,no\n2024-03-08,no\n")
    prices, standing = write(tmp_path, "SPY.csv", DAYS), {"up": {"expression": "close > open"}}
    found = backtest(prices, "--labels", labels, standing=standing)
    assert {row["score"]: (row["count"], row["of"]) for row in found.scores} == {
        "right": ("3", "4"),
        "right on yes": ("1", "1"),
        "right on no": ("2", "3"),
        "baseline: the commonest label": ("3", "4"),
        "baseline: the label before": ("2", "3"),
    }
    labels.write_text("date,label\n2024-03-04,yes\n2024-03-09,no\n")
    said = backtest(prices, "--labels", labels, standing=standing).said
    assert "1 of 2 labels are for no bar in the history, such as SPY at 2024-03-09" in said
    labels.write_text("date,label\n2024-03-04,maybe\n")
    assert "'maybe' is not one of yes, no" in backtest(prices, "--labels", labels, standing=standing, status=1).said


@pytest.mark.usefixtures("familiar_feed")
def test_headlines_are_scored_and_those_that_taught_the_lesson_are_pointed_out(tmp_path, tiny, tiny_model, backtest):
    texts = [f"{word} {number}" for number in range(6) for word in ("rising", "falling")]
    lesson, folder = save_lesson(tiny_model, tmp_path, NEWS, threshold=0.5)
    taught = lesson.model_copy(update={"text_sample": overlap.sample_of(text.upper() for text in texts[:3])})
    (folder / lessons.LESSON_FILE).write_text(taught.model_dump_json())
    rows = (f"2024-03-0{5 + n // 6},SPY,{text},{'bad' if n % 2 else 'good'}\n" for n, text in enumerate(texts))
    news = write(tmp_path, "news.csv", "date,symbol,text,label\n" + "".join(rows))
    flags = "--labels", news, "--model", tiny, "--pool-mb", 4
    found = backtest(write(tmp_path, "SPY.csv", DAYS), news, *flags, standing={"news": NEWS})
    judged = [row for row in found.answers if row["headline"]]
    right = sum((row["news"] == "good") == row["headline"].startswith("rising") for row in judged)
    scores = {row["score"]: (int(row["count"]), int(row["of"])) for row in found.scores}
    assert scores["right"] == (right, 12)
    assert scores["certified (coverage)"] == (sum(row["news basis"] == "certified" for row in judged), 12)
    assert scores["baseline: word counts, fitted on the first half"] == (6, 6)
    assert scores["baseline: the untaught model"][1] == 12
    assert "About 25% of these headlines taught the lesson" in found.said
    assert "12 of 12 headlines have only a day" in found.said
    # The base covers the days after those of the news, and each day counts once.
    row = max((row for row in found.returns if row["horizon"] == "1"), key=lambda row: int(row["count"]))
    assert (row["count"], float(row["base_mean"])) == ("2", pytest.approx((104 / 98 + 110 / 105) / 2 - 1))


@pytest.mark.usefixtures("familiar_feed")
def test_it_says_when_the_labels_refute_a_certificate(tmp_path, tiny, tiny_model, backtest):
    save_lesson(tiny_model, tmp_path, NEWS)
    news = write(tmp_path, "news.csv", "date,symbol,text\n" + "".join(f"2024-03-05,SPY,up {n}\n" for n in range(6)))

    def run(*more):
        return backtest(news, *more, "--model", tiny, "--pool-mb", 4, standing={"news": NEWS})

    def said_of(labels):
        rows = "".join(f"{row['headline']},{labels[row['news']]}\n" for row in given)
        return run("--labels", write(tmp_path, "labels.csv", f"text,label\n{rows}")).said

    given = run().answers
    assert "does not hold" not in said_of({"good": "good", "bad": "bad"})
    assert "does not hold here: 100% of the certified answers are wrong" in said_of({"good": "bad", "bad": "good"})


def test_labels_that_are_for_no_headline_are_pointed_out(tmp_path, tiny, backtest):
    news = write(tmp_path, "news.csv", "date,symbol,text\n2024-03-05,SPY,Caf\u00e9 up\n2024-03-06,SPY,down\n")
    labels = write(tmp_path, "labels.csv", "symbol,text,label\nSPY,Cafe\u0301  up,good\nQQQ,down,bad\nSPY,flat,bad\n")
    arguments = write(tmp_path, "SPY.csv", DAYS), news, "--labels", labels, "--model", tiny, "--pool-mb", 4
    found = backtest(*arguments, standing={"news": NEWS})
    assert found.scores[0]["of"] == "1"
    assert "2 of 3 labels are for no headline in the files, such as 'down' for QQQ" in found.said
    labels.write_text("symbol,text,label\nQQQ,down,bad\n")
    assert "no label in" in backtest(*arguments, standing={"news": NEWS}, status=1).said


def test_a_taught_window_is_scored_beside_the_untaught_model(tmp_path, tiny, tiny_model, backtest):
    high, bars = {"question": "Is it high?", "choices": ["yes", "no"]}, random_walk(8)
    lesson, folder = save_lesson(tiny_model, tmp_path, high)
    (folder / lessons.LESSON_FILE).write_text(
        lesson.model_copy(update={"taught_until": bars[3].time}).model_dump_json()
    )
    labels = write(tmp_path, "labels.csv", "time,label\n" + "".join(f"{bar.time},yes\n" for bar in bars[2:]))
    flags = "--labels", labels, "--model", tiny, "--pool-mb", 4
    found = backtest(write_bars(tmp_path / "A.jsonl", bars), *flags, standing={"high": high})
    scores = {row["score"]: (int(row["count"]), int(row["of"])) for row in found.scores}
    assert scores["right"] == (sum(row["high"] == "yes" for row in found.answers[2:]), 6)
    assert (scores["certified (coverage)"], scores["baseline: the untaught model"][1]) == ((0, 6), 6)
    assert "50% of these are no later" in found.said


def test_the_overlap_with_many_texts_is_estimated_from_a_sample():
    sample = overlap.sample_of(f"text {number}" for number in range(4000))
    found = overlap.overlap((f"Text {number}!" for number in range(3000, 7000)), sample)
    assert (len(sample), found.rate) == (overlap.SAMPLE_SIZE, pytest.approx(0.25, abs=0.07))
    assert overlap.overlap((f"other {number}" for number in range(4000)), sample).count == 0


def test_it_warns_of_splits_and_of_what_never_had_an_answer(tmp_path, backtest):
    prices = write_bars(tmp_path / "A.jsonl", bars_of(100, 101, 25, 26))
    standing = {"loud": {"when": "volume > 5"}, "other": {"when": "close > 1", "sessions": ["B"]}}
    said = backtest(prices, standing=standing, chart=True).said
    for part in ("split", "check A on 2023-11-14", "Alert loud never had an answer", "no volume", "other watches none"):
        assert part in said


def test_a_config_file_gives_its_alerts_and_its_profile(tmp_path, backtest):
    text = """
        profiles.short.window = 2
        standing.top.question = "What was the highest close?"
        subscriptions.bars = {topics = ["bars"], profile = "short", standing = ["top"]}
        alerts.drop = {when = 'close < value("top")', subscription = "bars", topic = "alerts"}
    """
    found = backtest(write(tmp_path, "SPY.csv", DAYS), standing=write(tmp_path, "headstart.toml", text))
    assert [row["top"] for row in found.answers] == ["101", "101", "104", "110", "110"]
    assert [row["time"][8:10] for row in found.alerts] == ["05", "08"]


@pytest.mark.parametrize(
    ("standing", "message"),
    [
        ({}, "no standing query, no alert and no screen"),
        ([], "must hold standing queries by name"),
        ({"a": "close > 1"}, "standing.a"),
        ({"a": {"expression": "clse > 1"}}, "standing.a.expression"),
        ({"a": {"when": "close"}}, "alerts.a.when"),
        ({"a": {"when": 'answer("news") == "bad"'}}, "no standing query is called 'news'"),
        ({"a": {"when": "close > 1", "cooldown": 5}}, "cooldown"),
    ],
)
def test_mistakes_in_the_standing_file_are_named(tmp_path, backtest, standing, message):
    assert message in backtest(write(tmp_path, "SPY.csv", DAYS), standing=standing, status=1).said


def test_it_overwrites_no_file_that_it_reads_and_takes_only_sound_horizons(tmp_path, backtest):
    (tmp_path / "out").mkdir()
    prices = write(tmp_path / "out", "returns.csv", DAYS)
    assert "overwrite" in backtest(prices, standing=DROP, status=2).said
    assert "counts of bars" in backtest(prices, "--horizons", "0,5", standing=DROP, status=2).said
    assert prices.read_text() == DAYS


def test_expressions_need_no_model(tmp_path):
    write(tmp_path, "SPY.csv", DAYS), write(tmp_path, "drop.toml", "drop.when = 'close < open'")
    program = "import sys, headstart.cli.main as m; m.main(standalone_mode=False); sys.exit('torch' in sys.modules)"
    arguments = sys.executable, "-c", program, "backtest", "SPY.csv", "--standing", "drop.toml"
    assert subprocess.run(arguments, cwd=tmp_path, capture_output=True).returncode == 0
    assert (tmp_path / "backtest" / "chart.png").exists()
