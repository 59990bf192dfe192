import asyncio

from headstart.ingest.files.context import Hints
from headstart.ingest.files.reader import read_files
from headstart.ingest.replay import BATCH, Replay
from tests.support.data import START, bar, write_bars


def replay_of(*paths, prefix=""):
    return Replay(*read_files(paths, Hints(), print), prefix)


async def test_a_replay_is_paced_by_the_records_own_times(tmp_path, monkeypatch):
    waits = []

    async def sleep(seconds):
        waits.append(round(seconds, -1))

    monkeypatch.setattr(asyncio, "sleep", sleep)
    few = replay_of(write_bars(tmp_path / "A.jsonl", [bar(0), bar(0), bar(10), bar(30)]))
    assert [len(batch) async for batch in few.batches(speed=2)] == [2, 1, 1]
    assert waits == [0, 300, 900]
    many = replay_of(write_bars(tmp_path / "A.jsonl", map(bar, range(BATCH + 1))))
    assert [len(batch) async for batch in many.batches(speed=None)] == [BATCH, 1]


async def test_a_headline_for_every_symbol_reaches_only_the_replays_own(tmp_path):
    (news := tmp_path / "news.csv").write_text(f"time,symbol,headline\n{START + 90},*,All\n{START + 91},B,One\n")
    prices = [write_bars(tmp_path / f"{symbol}.jsonl", [bar(0), bar(1)]) for symbol in "AB"]
    (batch,) = [batch async for batch in replay_of(*prices, news, prefix="t/").batches(None)]
    assert [(symbol, record.get("text", "bar")) for symbol, record in batch] == [
        *[
            ("t/A", "bar"),
            ("t/B", "bar"),
            ("t/A", "All"),
            ("t/B", "All"),
            ("t/B", "One"),
            ("t/A", "bar"),
            ("t/B", "bar"),
        ]
    ]


def test_records_are_in_the_order_of_their_moments(tmp_path):
    (others := tmp_path / "others.jsonl").write_text(
        f'{{"symbol": "M", "time": {START + 120}, "text": "first"}}\n'
        f'{{"symbol": "T", "time": {START + 120}, "price": 1, "id": "second"}}\n'
        f'{{"symbol": "M", "time": {START + 120}, "text": "third"}}\n'
    )
    rows = [f"{symbol},{START + 60 * minute},1\n" for symbol, minute in zip("FMMMF", (0, 0, 1, 2, 5), strict=True)]
    (bars := tmp_path / "bars.csv").write_text("symbol,time,close\n" + "".join(rows))

    def order(*paths, interval_s=None):
        table, moments = read_files(paths, Hints(), print, interval_s)
        names = [each.get("text") or each.get("id") or each["symbol"] for each in table.records()]
        return " ".join(f"{name}@{(at // 10**6 - START) // 60}" for name, at in zip(names, moments, strict=True))

    assert order(bars) == "M@1 M@2 M@3 F@5 F@10"
    assert order(others, bars) == "M@1 M@2 first@2 second@2 third@2 M@3 F@5 F@10"
    assert order(others, bars, interval_s=120) == "F@2 M@2 first@2 second@2 third@2 M@3 M@4 F@7"


def test_a_bars_length_is_found_across_files(tmp_path):
    days = [
        write_bars(tmp_path / f"{day}.jsonl", [bar(1440 * day).model_copy(update={"symbol": "A"})]) for day in (0, 1)
    ]
    assert (read_files(days, Hints(), print)[1] // 10**6 - START).tolist() == [86_400, 2 * 86_400]


def test_daily_bars_say_that_they_are_so_that_a_topic_can_carry_them(tmp_path):
    (file := tmp_path / "A.csv").write_text("date,close\n2024-03-01,1\n")
    ((_, record),) = Replay(*read_files([file], Hints(), print), interval="1d").records(0, 1)
    assert record == {"symbol": "A", "time": "2024-03-01T00:00:00Z", "close": 1, "interval": "1d"}
