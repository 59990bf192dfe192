"""A back-test gives what a live replay gives, and nothing in it depends on later records."""

import asyncio
import json
import random
from datetime import UTC, datetime

import pytest
from click.testing import CliRunner

from headstart.backtest import run
from headstart.cli.main import main
from headstart.client import Client
from tests.support.api import eventually, serving
from tests.support.data import START, random_walk, write_bars
from tests.support.lessons import save_lesson

NEWS = {"question": "Good news?", "choices": ["good", "bad"], "about": "headline"}
HIGH = {"question": "Is it high?", "choices": ["yes", "no"]}
PROFILE = {"window": 4, "max_rollback": 0, "headlines": {"count": 2}}
STANDING = {
    "news": NEWS,
    "above": {"expression": "close > ema(close, 12)"},
    "hit": {"expression": 'close < close[1] and answer("news") == "bad"'},
    "top": {"question": "What was the high?"},
}
ALERTS = {
    "drop": {"when": "roc(close, 2) < -1"},
    "rare": {"when": "close > close[1]", "cooldown_s": 400, "sessions": ["B"]},
    "crossed": {"when": 'value("above")'},
    "bad": {"when": 'value("hit") and certified("news")'},
}
JUDGED = 'answer("high") == "yes" and answer("trend") != "" and close > close[1]'
OF_WINDOW = {"high": HIGH}, {"judged": {"when": JUDGED}}
EITHER = pytest.mark.parametrize("more", [({}, {}), OF_WINDOW], ids=["in batches", "record by record"])
COUNT = 24


@pytest.fixture
def flags(tmp_path, tiny, tiny_model, monkeypatch, familiar_feed):
    monkeypatch.setattr(run, "RECORDS_A_JUDGED_COMMIT", 7)
    monkeypatch.setattr(run, "ROWS_AT_ONCE", 40)
    save_lesson(tiny_model, tmp_path, NEWS, seed=1)
    save_lesson(tiny_model, tmp_path, HIGH, PROFILE, seed=1)
    (profile := tmp_path / "profile.json").write_text(json.dumps(PROFILE))
    return "--profile", profile, "--model", tiny, "--pool-mb", 4


def write_files(folder, changed_from=COUNT):
    """From that minute on, the prices and the headlines are others."""
    bars = [
        bar
        for seed, symbol in enumerate("AB")
        for bar in random_walk(COUNT, symbol, seed)[:changed_from] + random_walk(COUNT, symbol, seed + 7)[changed_from:]
    ]
    lines = ["time,symbol,headline"]
    for minute in range(3, COUNT, 2):
        draws = random.Random(minute + 100 * (minute >= changed_from))
        text = " ".join(draws.choices(["rising", "falling", "up", "down", "17", "high", "low"], k=4))
        lines.append(f"{START + 60 * minute + 20},{draws.choice(['A', 'B', 'A;B', '*'])},{text}")
    (news := folder / "news.csv").write_text("\n".join(lines))
    return write_bars(folder / "bars.jsonl", bars), news


@EITHER
async def test_its_alerts_and_answers_are_those_of_a_live_replay(tmp_path, tiny, flags, backtest, more):
    files, standing, alerts = write_files(tmp_path), STANDING | more[0], ALERTS | more[1]
    tested = await asyncio.to_thread(backtest, *files, *flags, standing=standing | alerts)
    columns = "name", "symbol", "time", "as_of", "basis", "inputs", "headline"
    expected = sorted(tuple(row[column] for column in columns) for row in tested.alerts)
    assert {row["name"] for row in tested.alerts} == set(alerts)
    (file := tmp_path / "live.json").write_text(json.dumps(standing))

    def replay(url):
        with Client(url) as client:
            for name, alert in alerts.items():
                client.put_alert(name, **alert)
        arguments = "replay", *files, "--url", url, "--standing", file, *flags[:2], *["--lockstep"] * bool(more[0])
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    async with serving(tmp_path, tiny) as api:
        printed = await asyncio.to_thread(replay, api.url)

        async def fired():
            found = []
            for symbol in "AB":
                await api.ready(symbol)
                page = await api.ok("GET", f"/v1/sessions/{symbol}/history?kind=alert")
                found += [each | {"symbol": symbol} for each in page["answers"]]
            return len(found) >= len(expected) and found

        live = await eventually(fired)
    for each in live:
        each["inputs"] = json.dumps(each["inputs"], separators=(",", ":"))
        each["headline"] = (each.get("headline") or {"text": ""})["text"]
    assert sorted(tuple(each[column] for column in columns) for each in live) == expected
    answers = list(map(json.loads, printed.splitlines())) if more[0] else []
    for name, symbol in ((name, symbol) for name in standing for symbol in "AB" if answers):
        given = [each["answer"] for each in answers if (each["name"], each["session"]) == (name, symbol)]
        assert given == [row[name] for row in tested.answers if row["symbol"] == symbol]


@EITHER
def test_other_later_records_change_nothing_earlier(tmp_path, flags, backtest, more):
    standing, cut = STANDING | ALERTS | more[0] | more[1], 15
    runs = [
        backtest(*write_files(tmp_path, changed_from), *flags, "--horizons", 1, standing=standing)
        for changed_from in (COUNT, cut)
    ]

    def before(minute, rows, *columns):
        limit = datetime.fromtimestamp(START + 60 * minute, UTC).isoformat()[:19]
        return [row for row in rows if all(row[column] < limit for column in columns)]

    first, second = (before(cut, each.answers, "as_of", "headline_time") for each in runs)
    assert (first == second, len(first) > 2 * cut) == (True, True)
    # A headline's return starts up to two bars later, and takes one more.
    first, second = (before(cut - 2, each.alerts, "time") for each in runs)
    assert (first == second, len(first) > 5) == (True, True)
    assert runs[0].alerts != runs[1].alerts
    assert all(max(row["time"], row["as_of"]) < row["entry_time"] for row in first)


def test_batches_give_the_answers_of_single_records(tmp_path, flags, backtest):
    files = write_files(tmp_path)
    batched = backtest(*files, *flags, standing=STANDING | ALERTS)
    single = backtest(*files, *flags, standing=STANDING | ALERTS | OF_WINDOW[0])
    assert batched.answers == [{name: row[name] for name in batched.answers[0]} for row in single.answers]
    fired = {row["signal"]: row["fired"] for row in batched.returns}
    assert fired["alert crossed"] == fired["above turns yes"] != "0"
    of = {row["signal"]: (int(row["of"]), row["unit"]) for row in batched.returns}
    assert of["alert bad"] == of["hit turns yes"] == (sum(bool(row["hit"]) for row in batched.answers), "records")
