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
