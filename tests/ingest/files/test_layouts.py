"""The same two bars, as vendors, spreadsheets and people write them."""

import bz2
import gzip
import io
import json
import lzma
import zipfile
from datetime import datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

PLAIN = """Date,Open,High,Low,Close,Adj Close,Volume
2024-03-13,1200.5,1300,1100.25,1250.75,9,1500
2024-03-14,1250,1400,1200,1350.5,9,0
"""
FIELDS = "open", "high", "low", "close", "volume"
FIGURES = (1200.5, 1300, 1100.25, 1250.75, 1500), (1250, 1400, 1200, 1350.5, 0)
BARS = [
    {"symbol": "SPY", "time": f"2024-03-{day}T00:00:00Z", **dict(zip(FIELDS, figures, strict=True))}
    for day, figures in zip((13, 14), FIGURES, strict=True)
]
SECONDS = 1710288000, 1710374400


def lines(head, form, times=("2024-03-13", "2024-03-14"), number=str):
    rows = [form.format(*map(number, figures), t=time) for time, figures in zip(times, FIGURES, strict=True)]
    return "\n".join([*filter(None, [head]), *rows])


def german(value):
    return f"{value:,.2f}".translate(str.maketrans(",.", ".,"))


def zipped(**members):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return packed.getvalue()


def parquet(**columns):
    pq.write_table(pa.table(columns), packed := io.BytesIO())
    return packed.getvalue()


BY_FIELD = {field: [bar[field] for bar in BARS] for field in FIELDS}
SHORT = [{"t": 1000 * at, **{name[0]: bar[name] for name in FIELDS}} for at, bar in zip(SECONDS, BARS, strict=True)]
IN_TOKYO = [datetime.fromtimestamp(at, ZoneInfo("Asia/Tokyo")) for at in SECONDS]
SAVED = {
    "plain": PLAIN,
    "capitals, CRLF and a BOM": PLAIN.upper().replace("\n", "\r\n").encode("utf-8-sig"),
    "carriage returns": PLAIN.replace("\n", "\r"),
    "tabs in UTF-16": PLAIN.replace(",", "\t").encode("utf-16"),
    "UTF-16 without a BOM": PLAIN.encode("utf-16-le"),
    "padded semicolons": PLAIN.replace(",", " ; "),
    "bars": PLAIN.replace(",", "|"),
    "spaces": PLAIN.replace("Adj Close", "Adj").replace(",", "   "),
    "empty rows and columns": "\n" + PLAIN.replace("\n", ",\n,,,\n"),
    "newest first": "\n".join(PLAIN.splitlines()[index] for index in (0, 2, 1)),
    "titles and a footer": f"sep=,\nClose prices, daily\nExported,2024-03-15\n\n{PLAIN}\nTotal,,,,2601\nBy a vendor",
    "the header repeated": PLAIN.replace("2024-03-14", PLAIN.splitlines()[0] + "\n2024-03-14"),
    "null rows": PLAIN + "2024-03-15,null,null,null,null,null,null\n",
    "a row of units": PLAIN.replace("Volume\n", "Volume\n,USD,USD,USD,USD,USD,shares\n"),
    "an unnamed index": PLAIN.replace("Date", ""),
    "quantmod": lines("Index,SPY.Open,SPY.High,SPY.Low,SPY.Close,SPY.Volume", "{t},{},{},{},{},{}"),
    "German in Windows-1252": lines(
        "Datum;Eröffnung;Hoch;Tief;Schlusskurs (€);Volumen",
        "{t};{} €;{};{};{};{}",
        ("13.03.2024", "14.03.2024"),
        german,
    ).encode("cp1252"),
    "French": lines(
        "Date;Ouv.;Plus Haut;Plus Bas;Dernier;Vol.",
        "{t};{};{};{};{};{}",
        ("13 mars 2024", "14 mars 2024"),
        lambda value: german(value).replace(".", "\N{NARROW NO-BREAK SPACE}"),
    ),
    "Russian in Windows-1251": lines("Дата;Откр.;Макс.;Мин.;Цена;Объём", "{t};{};{};{};{};{}").encode("cp1251"),
    "Chinese in GBK": lines(
        "日期,开盘,最高,最低,收盘,成交量", "{t},{},{},{},{},{}", ("2024年3月13日", "2024年3月14日")
    ).encode("gbk"),
    "Investing.com": lines(
        '"Date","Price","Open","High","Low","Vol.","Change %"',
        '"{t}","{3}","{0}","{1}","{2}","{4}","1%"',
        ("Mar 13, 2024", "Mar 14, 2024"),
        lambda value: "1.5K" if value == 1500 else f"{value:,}",
    ),
    "Nasdaq": lines("Date,Close/Last,Volume,Open,High,Low", "{t},${3},{4},${0},${1},${2}", ("3/13/24", "3/14/24")),
    "a spreadsheet's day counts": lines("Date,Open,High,Low,Close,Volume", "{t},{},{},{},{},{}", (45364, 45365)),
    "day counts and a clock": lines("Date,Time,Open,High,Low,Close,Volume", "{t},0:00,{},{},{},{},{}", (45364, 45365)),
    "a date in three columns": lines(
        "Year,Month,Day,Open,High,Low,Close,Volume", "2024,3,{t},{},{},{},{},{}", (13, 14)
    ),
    "MetaTrader 4": lines("", "{t},00:00,{},{},{},{},{}", ("2024.03.13", "2024.03.14")),
    "MetaTrader 5": lines(
        "<DATE>\t<TIME>\t<OPEN>\t<HIGH>\t<LOW>\t<CLOSE>\t<TICKVOL>\t<VOL>", "{t}\t00:00:00\t{}\t{}\t{}\t{}\t{}\t0"
    ),
    "Stooq": lines(
        "<TICKER>,<PER>,<DATE>,<TIME>,<OPEN>,<HIGH>,<LOW>,<CLOSE>,<VOL>",
        "SPY,D,{t},0,{},{},{},{},{}",
        (20240313, 20240314),
    ),
    "NinjaTrader": lines("", "{t} 000000;{};{};{};{};{}", (20240313, 20240314)),
    "Kraken": lines("", "{t},{},{},{},{},{},7", SECONDS),
    "Kraken, with an average price": lines("", "{t},{},{},{},{},1250,{},7", SECONDS),
    "Binance": lines("", "{t}000000,{},{},{},{},{},{t}999999,1.5,7,1,1,0", SECONDS),
    "Databento": lines(
        "ts_event,publisher_id,open,high,low,close,volume",
        "{t}000000000,1,{},{},{},{},{}",
        SECONDS,
        lambda value: value if value in (0, 1500) else int(value * 10**9),
    ),
    "yfinance": lines("Price,Open,High,Low,Close,Volume\nTicker,SPY,SPY,SPY,SPY,SPY\nDate,,,,,", "{t},{},{},{},{},{}"),
    "gzip": gzip.compress(PLAIN.encode()),
    "bzip2": bz2.compress(PLAIN.encode()),
    "xz": lzma.compress(PLAIN.encode()),
    "zstd": pa.compress(PLAIN.encode(), "zstd", asbytes=True),
    "zip": zipped(**{"data/SPY.csv.gz": gzip.compress(PLAIN.encode()), "report.txt": "ok", "__MACOSX/._SPY.csv": "x"}),
    "JSON Lines": "".join(f"{json.dumps(bar)}\n\n" for bar in BARS),
    "a JSON array": json.dumps(BARS, indent=2),
    "a REST reply": json.dumps({"ticker": "SPY", "status": "OK", "results": SHORT}),
    "a REST reply by symbol": json.dumps({"bars": {"SPY": SHORT}, "next_page_token": None}),
    "JSON rows": json.dumps([[at, *map(str, figures)] for at, figures in zip(SECONDS, FIGURES, strict=True)]),
    "JSON columns": json.dumps({"t": SECONDS, "s": "ok", **{name[0]: values for name, values in BY_FIELD.items()}}),
    "JSON by date": json.dumps(
        {"Meta": {"a": "b"}, "Series": {b["time"][:10]: {f"1. {name}": str(b[name]) for name in FIELDS} for b in BARS}}
    ),
    "pandas' JSON": json.dumps({name: dict(zip(SECONDS, values, strict=True)) for name, values in BY_FIELD.items()}),
    "pandas' JSON with a schema": json.dumps({"schema": {"fields": [{"name": "t"}]}, "data": SHORT}),
    "Parquet": parquet(timestamp=IN_TOKYO, **BY_FIELD | {"close": [Decimal("1250.75"), Decimal("1350.50")]}),
    "pandas' Parquet": parquet(**BY_FIELD, __index_level_0__=[datetime.fromisoformat(b["time"][:10]) for b in BARS]),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_a_file_gives_the_same_bars_however_it_was_saved(read, content):
    assert read(content) == BARS


def test_it_says_what_it_detected_and_what_it_skipped(read):
    read("Prices\n" + SAVED["German in Windows-1252"].decode("cp1252") + "\n15.03.2024;;;;;\n18.03.2024;;;;;")
    for expected in (
        "separated by semicolons",
        "columns time=Datum,open=Eröffnung",
        "decimal comma",
        "day first",
        "taken as UTC",
        "skipped 1 (title or header) at line 1",
        "skipped 2 (no price) at lines 5, 6",
        "2 bars of SPY, 2024-03-13T00:00:00Z to 2024-03-14T00:00:00Z",
    ):
        assert expected in read.said


def test_real_blemishes_are_kept(read):
    blemished = "date,open,high,low,close,volume\n2020-04-20,99,17.85,-40.32,(37.63),0\n2020-04-21,,,,0,\n"
    assert [list(record.values())[2:] for record in read(blemished)] == [[99, 17.85, -40.32, -37.63, 0], [0]]


def test_symbols_come_from_a_column_a_header_a_flag_or_the_files_name(read):
    named = read.save("ticker,date,close\nNA,2024-03-13,1\nQQQ,2024-03-15,1\n", "two.csv")
    assert [each["symbol"] for each in read.paths(read.save(PLAIN, "BRK.B.csv"), named)] == [
        "BRK.B",
        "NA",
        "BRK.B",
        "QQQ",
    ]
    assert [each["symbol"] for each in read.paths(read.save(PLAIN), named, symbol="QQQ")] == ["QQQ"] * 3
    assert "left out 1 record(s)" in read.said
    assert read.column("symbol", "ticker,date,close\nA,2024-03-13,1\n,2024-03-14,1") == ["A"]
    assert "skipped 1 (no symbol) at line 3" in read.said
    side_by_side = "Price,Close,Close,Volume,Volume\nTicker,A,B,A,B\nDate,,,,\n2024-03-13,1,2,3,4\n2024-03-14,,5,,6"
    assert [(r["symbol"], r["close"], r["volume"]) for r in read(side_by_side)] == [
        ("A", 1, 3),
        ("B", 2, 4),
        ("B", 5, 6),
    ]


@pytest.mark.parametrize(
    ("content", "id"),
    [
        ("1710288000,1.5,2\n1710288000,1.25,3", None),
        ("time,price,volume\n1710288000,1.5,2\n1710288000,1.25,3", None),
        ("timestamp,side,size,price,trade_id\n1710288000,buy,2,1.5,7\n1710288000,buy,3,1.25,8", "7"),
        ("7,1.5,2,3.0,1710288000000,True,True\n8,1.25,3,3.75,1710288000000,True,True", "7"),
        ("7,1.5,2,70,71,1710288000000000,true\n8,1.25,3,72,72,1710288000000000,false", "7"),
        ('{"time":1710288000,"price":1.5,"size":2,"id":7}\n{"time":"2024-03-13","price":1.25,"size":3}', "7"),
    ],
)
def test_trades_keep_their_order_within_a_moment(read, content, id):
    first, second = read(content)
    assert (first["price"], first["size"], first.get("id"), second["price"]) == (1.5, 2, id, 1.25)
    assert first["time"] == second["time"] == BARS[0]["time"]


def test_a_lone_price_is_a_close_unless_its_times_are_those_of_trades(read):
    daily = "".join(f"{SECONDS[0] + 86400 * day},{day}\n" for day in range(100))
    assert read.column("close", f"time,price\n{daily}{SECONDS[0]},7\n")[:3] == [0, 7, 1]
    assert read.column("price", f"time,price\n{SECONDS[0]}.25,1\n{SECONDS[1]},2\n") == [1, 2]


def test_a_headline_comes_after_the_bars_that_had_closed_and_before_the_others(read):
    news = 'time,symbols,headline\n2024-03-13 15:00,"SPY, QQQ","Rates held, for now"\n2024-03-14,,Markets shut'
    records = read.paths(read.save(PLAIN), read.save(news, "news.csv"))
    assert [record.get("symbols") or record["close"] for record in records] == [["SPY", "QQQ"], 1250.75, ["*"], 1350.5]


def test_a_few_bars_with_the_time_of_another_are_corrections_and_are_reported(read):
    assert read.column("close", "date,close\n2024-03-01,1\n2024-03-01,2\n") == [1, 2]
    assert "1 bar(s) have the symbol and time of an earlier one, and will replace it, the first at line 3" in read.said


def test_two_files_that_interleave_one_symbol_are_reported(read):
    read.paths(read.save(PLAIN), read.save("symbol,date,close\nSPY,2024-04-01,1\n", "april.csv"))
    assert "both hold" not in read.said
    read.paths(read.save(PLAIN), read.save("symbol,time,close\nSPY,2024-03-13T15:00,1\n", "hourly.csv"))
    assert "hourly.csv both hold SPY at the same dates" in read.said
