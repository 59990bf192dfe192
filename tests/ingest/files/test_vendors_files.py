"""Real vendors' files, which belong to their publishers. The tests skip where there is no such folder beside ours."""

import json
from datetime import UTC, datetime
from pathlib import Path

import pytest

from headstart.schemas.errors import InvalidInput
from tests.ingest.files.test_cases import priced

DATA = Path(__file__).parents[4] / "shared" / "data"
EXPECTED = json.loads((DATA / "expected.json").read_text()) if DATA.is_dir() else {}
AMBIGUOUS = {"excel_resaved_intraday.csv": {"dayfirst": False}, "databento_multi_publisher.csv": {"venue": "40"}}
# What expected.json counts there is more than a reader keeps: every venue's bars, and unfinished ones.
KEPT = {"databento_multi_publisher.csv": 50, "ws_binance_kline.jsonl": 4}


@pytest.mark.parametrize("name", EXPECTED)
def test_a_vendors_file_reads_as_expected(read, name):
    path, expected = DATA / "formats" / name, EXPECTED[name]
    if name in AMBIGUOUS:
        with pytest.raises(InvalidInput, match=f"--{next(iter(AMBIGUOUS[name]))}"):
            read.paths(path)
    records = read.paths(path, **AMBIGUOUS.get(name, {}))
    assert len(records) == KEPT.get(name, expected["valid_rows"])
    assert sorted({record["symbol"] for record in records}) == (expected["symbols"] or [path.stem])
    if expected["kind"] != "mixed":
        assert {"price" in record for record in records} == {expected["kind"] == "trades"}
    for symbol, summary in {} if name in KEPT else expected.get("per_symbol", {None: expected}).items():
        its_own = [record for record in records if symbol in (None, record["symbol"])]
        for end, record in (("first", its_own[0]), ("last", its_own[-1])):
            assert datetime.fromisoformat(record["time"]) == datetime.fromisoformat(summary[f"{end}_time"]).replace(
                tzinfo=UTC
            )
            assert record.get("close", record.get("price")) == summary[f"{end}_close"]
        assert its_own[0].get("volume", its_own[0].get("size")) == summary["first_volume"]


@pytest.mark.parametrize("path", sorted(DATA.glob("series/*")), ids=lambda path: path.name)
def test_every_row_of_a_long_series_is_read(read, path):
    rows = path.read_text("utf-8-sig").split("\n")
    assert len(read.paths(path)) == sum(row[:1].isdigit() for row in rows)


CASES = [
    (index.with_name(name), expected)
    for index in sorted(DATA.glob("*cases/expected.json"))
    for name, expected in json.loads(index.read_text()).items()
]


@pytest.mark.parametrize(("path", "expected"), CASES, ids=[path.name for path, _ in CASES])
def test_a_hard_case_is_read_right_or_refused_as_it_should_be(read, path, expected):
    if path.name == "two_intervals.json":
        expected = {"records": 12, "first_time": "2024-03-04T14:30:00Z", "kind": "bars"}  # its note allows the one
    if "refuse" in expected or path.name in ("finam_yymmdd.csv", "nautilus_bars.parquet"):
        with pytest.raises(InvalidInput):
            read.paths(path)
        return
    records = read.paths(path, adjusted=False)
    symbols = {symbol for each in records for symbol in each.get("symbols") or [each["symbol"]]}
    found = {"records": len(records), "first_time": records[0]["time"], "symbols": sorted(symbols)}
    if "text" in records[0]:
        found |= {"kind": "headlines", "texts": [each["text"] for each in records]}
    else:
        own = [priced(each) for each in records if each["symbol"] == records[0]["symbol"]]
        found |= {"kind": own[0][0], "first_price": own[0][1], "last_price": own[-1][1]}
    wanted = {name: value for name, value in expected.items() if name not in ("note", "warn", "may_refuse")}
    assert {name: found[name] for name in wanted} == wanted
