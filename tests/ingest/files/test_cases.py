"""Small files in the layouts of real vendors, with invented prices."""

from pathlib import Path

import pytest

from headstart.schemas.errors import InvalidInput

CASES = Path(__file__).with_name("cases")
# The kind, the count, the first time, and the first symbol's first and last price.
EXPECTED = {
    "ABC_USDT-1m.feather": ("bars", 12, "2024-03-04T14:30:00Z", 100.0, 105.5),
    "binance_ms_then_us.csv": ("bars", 12, "2024-12-31T23:54:00Z", 100.0, 105.5),
    "coingecko.csv": ("bars", 12, "2024-03-04T00:00:00Z", 100.0, 105.5),
    "eikon_wide.csv": ("bars", 35, "2024-03-04T00:00:00Z", 100.0, 105.5),
    "excel_prices.xlsx": ("bars", 12, "2024-03-04T00:00:00Z", 100.0, 105.5),
    "finam_yymmdd.csv": ("bars", 12, "2024-03-04T10:00:00Z", 100.0, 105.5),
    "freqtrade_trades.json": ("trades", 12, "2024-03-04T14:30:00Z", 100.0, 105.5),
    "fxcm_bid_ask_bars.csv": ("bars", 12, "2024-03-04T22:00:00Z", 100.25, 105.75),
    "netease_suspended_gbk.csv": ("bars", 9, "2024-03-04T00:00:00Z", 100.0, 105.0),
    "nikkei_sjis.csv": ("bars", 12, "2024-03-04T00:00:00Z", 100.0, 105.5),
    "r_zoo_rownames.csv": ("bars", 12, "2024-03-04T00:00:00Z", 100.0, 105.5),
    "tardis_quotes.csv": ("quotes", 12, "2024-03-04T14:30:00.099000Z", 100.25, 105.75),
    "truefx_ticks.csv": ("quotes", 12, "2024-03-04T14:30:00Z", 1.0801, 1.0823),
    "ws_bitget.jsonl": ("trades", 12, "2024-03-04T14:30:00Z", 100.0, 105.5),
    "ws_bitstamp.jsonl": ("trades", 12, "2024-03-04T14:30:00Z", 100.0, 105.5),
    "ws_kraken.jsonl": ("trades", 12, "2024-03-04T14:30:00Z", 100.0, 105.5),
    "ws_kraken_futures.jsonl": ("trades", 12, "2024-03-04T14:30:00Z", 100.0, 105.5),
    "ws_okx.jsonl": ("trades", 12, "2024-03-04T14:30:00Z", 100.0, 105.5),
    "yahoo_split_unadjusted.csv": ("bars", 12, "2024-03-04T00:00:00Z", 100.0, 105.5),
}
HINTS = {"finam_yymmdd.csv": {"date_format": "%y%m%d"}}
REFUSED = {
    "tardis_book_l2.csv": "this is an order book",
    "20240304_trade.zip": "milliseconds since midnight, and no column holds the date",
    "nautilus_bars.parquet": "stored as fixed_size_binary",
    "finam_yymmdd.csv": "--date-format",
}


def priced(record):
    if "bid" in record:
        return "quotes", pytest.approx((record["bid"] + record["ask"]) / 2)
    return ("bars", record["close"]) if "close" in record else ("trades", record["price"])


@pytest.mark.parametrize("name", EXPECTED)
def test_a_vendors_layout_reads_right(read, name):
    kind, count, time, first, last = EXPECTED[name]
    records = read.paths(CASES / name, **HINTS.get(name, {}))
    own = [record for record in records if record["symbol"] == records[0]["symbol"]]
    assert (len(records), own[0]["time"], priced(own[0]), priced(own[-1])) == (count, time, (kind, first), (kind, last))


@pytest.mark.parametrize("name", REFUSED)
def test_what_cannot_be_read_right_is_refused_as_what_it_is(read, name):
    with pytest.raises(InvalidInput, match=REFUSED[name]):
        read.paths(CASES / name)


def test_headlines_with_the_clock_before_the_date(read):
    records = read.paths(CASES / "cnbc_headlines.csv")
    assert (len(records), records[0]["time"]) == (12, "2024-03-05T00:10:00Z")
    assert "Café Union names a new auditor" in [record["text"] for record in records]


@pytest.mark.parametrize(
    ("name", "symbols"),
    [
        ("netease_suspended_gbk.csv", {"600999"}),
        ("eikon_wide.csv", {"AAA.O", "BBB.N", ".IDX"}),
        ("ws_bitget.jsonl", {"ABCUSDT"}),
        ("ws_bitstamp.jsonl", {"abcusd"}),
        ("ws_kraken.jsonl", {"ABC/EUR"}),
        ("ws_okx.jsonl", {"ABC-USDT"}),
        ("excel_prices.xlsx", {"excel_prices"}),
    ],
)
def test_the_symbol_is_found_wherever_it_stands(read, name, symbols):
    assert {record["symbol"] for record in read.paths(CASES / name)} == symbols


def test_the_reader_says_what_it_took_and_ignored_and_skipped(read):
    read.paths(CASES / "coingecko.csv")
    assert "columns time=snapped_at,close=price,volume=total_volume" in read.said
    assert "ignored the column(s) market_cap" in read.said
    read.paths(CASES / "netease_suspended_gbk.csv")
    assert "skipped 3 (a zero that stands for no price) at lines 2," in read.said


def test_a_file_whose_adjusted_closes_show_a_split_is_read_adjusted(read):
    first = read.paths(path := CASES / "yahoo_split_unadjusted.csv")[0]
    assert [first[field] for field in ("open", "high", "low", "close", "volume")] == [99.9375, 100.25, 99.75, 100, 9000]
    assert "read adjusted, for a 4-for-1 split on 2024-03-14. Its volume was adjusted already" in read.said
    assert "warning" not in read.said
    assert read.paths(path, adjusted=False)[0]["close"] == 400
    assert "from 414 to 104, which looks like a 4-for-1 split" in read.said


@pytest.mark.parametrize("adjusted", [None, True])
@pytest.mark.parametrize("ratio", [4, 1.25, 0.1])
def test_volume_is_adjusted_for_splits_and_not_for_dividends(read, tmp_path, adjusted, ratio):
    rows = ["Symbol,Date,Close,Adj Close,Volume"]
    for day in range(9, 0, -1):
        shares, paid = (ratio if day < 6 else 1), (0.99 if day < 3 else 1)
        rows += [f"A,2024-03-0{day},{100 * shares},{'' if day == 4 else 100 * paid},{1000 / shares}"]
        rows += [f"B,2024-03-0{day},50,{50 * paid},70"]
    (path := tmp_path / "two.csv").write_text("\n".join(rows))
    found = {(each["symbol"], each["close"], each["volume"]) for each in read.paths(path, adjusted=adjusted)}
    assert found == {("A", 99, 1000), ("A", 100, 1000), ("B", 50, 70), ("B", 49.5 if adjusted else 50, 70)}
