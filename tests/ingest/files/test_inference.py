"""Columns that no list of names has are told by their values, and a doubt is refused with its cures."""

import json
import re
import shlex
from itertools import pairwise

import pytest

from headstart.schemas.errors import InvalidInput
from tests.support.data import random_walk

WALK = random_walk(40)
OHLC = "open", "high", "low", "close"


def bars(scale=1):
    closes = [round(bar.close * scale, 2) for bar in WALK]
    for day, (before, close) in enumerate(pairwise(closes)):
        opening, size = round(before + 0.01 * (day % 3), 2), 100 + day * 7919 % 900
        high, low = round(max(opening, close) + 0.3, 2), round(min(opening, close) - 0.2, 2)
        time = f"2024-{1 + day // 20:02}-{1 + day % 20:02}"
        yield {"time": time, "open": opening, "high": high, "low": low, "close": close, "volume": size, "n": 5000 + day}


BARS = list(bars())


def table(header, form, rows=BARS):
    return "\n".join(
        [*filter(None, [header]), *(form.format(**row, paid=row["close"] * row["volume"]) for row in rows)]
    )


def figures(records, fields):
    return [[record.get(field) for field in fields] for record in records]


@pytest.mark.parametrize(
    ("header", "form"),
    [
        ("when,a1,b1,c2,d2,e3", "{time},{open},{high},{low},{close},{volume}"),
        ("seq,tag,zu,mx,mn,auf,stk,geldwert", "{n},{time},{close},{high},{low},{open},{volume},{paid}"),
        ("Tag,Anfang,High,Low,Ende,Volume", "{time},{open},{high},{low},{close},{volume}"),
        (
            "Date,Open,High,Low,Close,No. of Shares,Turnover,% Qty",
            "{time},{open},{high},{low},{close},{volume},{paid},{n}",
        ),
        ("Prices of a fund,,,,,\nwhen,a1,b1,c2,d2,e3", "{time},{open},{high},{low},{close},{volume}"),
        ("Open,High,Low,Close,Volume", "{time},{open},{high},{low},{close},{volume}"),
        ("", "{time},{close},{high},{low},{open},{volume}"),
    ],
)
def test_bars_are_found_by_how_their_prices_bound_and_follow_each_other(read, header, form):
    assert figures(read(table(header, form)), (*OHLC, "volume")) == figures(BARS, (*OHLC, "volume"))


@pytest.mark.parametrize("names", ["Highest,Lowest", "Highest Price,Lowest Price"])
def test_the_highest_and_the_lowest_are_known_where_too_few_rows_show_them(read, names):
    found = read(table(f"Date,Open,Close,{names}", "{time},{open},{close},{high},{low}", BARS[:2]))
    assert figures(found, OHLC) == figures(BARS[:2], OHLC)


def test_with_no_header_neither_a_rows_number_nor_a_change_is_the_volume(read):
    assert set(read.column("volume", table("", "{time},{open},{high},{low},{close},{n}"))) == {None}
    rows = [row | {"change": round(row["close"] - row["open"], 2)} for row in BARS]
    content = table("", "{time},{volume},{paid},{open},{high},{low},{close},{change:+},1{volume}", rows)
    assert figures(read(content), (*OHLC, "volume")) == figures(BARS, (*OHLC, "volume"))


def test_a_price_is_told_from_a_counter_and_from_a_size(read):
    rows = [row | {"time": f"2024-03-01 10:00:{second:02}.5"} for second, row in enumerate(BARS)]
    found = read(table("", "{time},{n},{volume},{close}", rows))
    assert figures(found, ("price", "size", "id")) == [[row["close"], row["volume"], str(row["n"])] for row in rows]
    with pytest.raises(InvalidInput, match="only a counter"):
        read(table("time,seq", "{time},{n}", [row | {"n": row["n"] + 10**7} for row in rows]))


@pytest.mark.parametrize(
    ("header", "form", "cause"),
    [
        ("date,fixing,indicative", "{time},{close},{high}", "several could be the price"),
        ("Date,Open,Low,High,Close", "{time},{open},{high},{low},{close}", "the names and the values disagree"),
        (
            "booked,posted,agreed,close",
            "{time},2023-01-{volume!s:.1},2022-01-{volume!s:.1},{close}",
            "could be the time",
        ),
    ],
)
def test_a_doubt_names_two_flags_that_each_settle_it_differently(read, header, form, cause):
    with pytest.raises(InvalidInput, match=cause) as refusal:
        read(content := table(header, form))
    flags = [shlex.split(each)[0].rstrip(",") for each in re.findall(r"--columns (\S+)", str(refusal.value))]
    one, other = (read(content, columns=each, corrections=True) for each in flags)
    assert len(one) == len(BARS)
    assert one != other


def test_columns_of_closes_need_a_flag_unless_they_are_named_like_tickers(read):
    content = table("date,gold,silver", "{time},{close},{low}")
    with pytest.raises(InvalidInput, match="--wide"):
        read(content)
    assert read.column("symbol", content, wide=True) == ["gold", "silver"] * len(BARS)
    assert read.column("symbol", content.replace("gold,silver", "GLD,SLV")) == ["GLD", "SLV"] * len(BARS)


@pytest.mark.parametrize(
    "header",
    ["Date,A.Close,A.Volume,B.Close,B.Volume", ",A,,B,\nDates,PX_LAST,VOLUME,PX_LAST,VOLUME"],
)
def test_several_symbols_fields_can_stand_side_by_side(read, header):
    first = read(table(header, "{time},{close},{volume},{low},{n}"))[:2]
    row = BARS[0]
    assert figures(first, ("symbol", "close", "volume")) == [
        ["A", row["close"], row["volume"]],
        ["B", row["low"], 5000],
    ]


def test_returns_are_no_prices(read):
    rows = [row | {"close": round(row["close"] - row["open"], 2)} for row in BARS]
    with pytest.raises(InvalidInput, match="as returns do"):
        read(table("date,AAA,BBB", "{time},{close},{close}", rows))


def test_a_column_of_any_name_holds_the_symbols_only_if_it_tells_series_apart(read):
    two = table("date,Name,close", "{time},AA,{close}") + "\n" + table("", "{time},BB,{low}")
    assert read.column("symbol", two) == ["AA", "BB"] * len(BARS)
    rolled = [row | {"n": "H24" if number < 20 else "M24"} for number, row in enumerate(BARS)]
    assert set(read.column("symbol", table("date,contract,close", "{time},{n},{close}", rolled))) == {"SPY"}


def test_a_row_with_no_symbol_is_never_given_one_of_another(read):
    content = "ticker,date,close\nA,2024-03-13,1\nB,2024-03-13,2\n,2024-03-14,3"
    assert read.column("close", content, symbol="A") == [1]
    only_first = "ticker,date,close\nA,2024-03-13,1\n,2024-03-14,1.1\n,2024-03-15,1.2"
    with pytest.raises(InvalidInput, match=r"most rows have none.*--symbol"):
        read(only_first)
    assert read.column("symbol", only_first, symbol="A") == ["A"] * 3


def test_only_the_trades_among_a_tables_events_are_read(read):
    rows = "time,type,price,size", "1710288000,quote,9,1", "1710288001,trade,10,2", "1710288002,cancel,11,3"
    assert read.column("price", "\n".join(rows)) == [10]
    assert "skipped 2 (no trade) at lines 2, 4" in read.said


def test_a_heartbeats_number_is_no_price_and_quotes_do_not_mix_with_trades(read):
    messages = [
        {"at": 1710288000, "seq": 7},
        {"sym": "A", "at": 1710288001, "bid": 9, "ask": 11},
        {"sym": "B", "at": 1710288001, "bid": 19, "ask": 21},
        *({"sym": "A", "at": 1710288002 + n, "px": 10, "qty": 1} for n in range(2)),
    ]
    records = read("\n".join(map(json.dumps, messages)))
    assert figures(records, ("symbol", "bid", "price")) == [["B", 19, None], ["A", None, 10], ["A", None, 10]]
    assert "skipped 1 (no time or no price) at line 1" in read.said


@pytest.mark.parametrize(
    "document",
    [
        {"bpi": {"2024-03-13": 1.5, "2024-03-14": 1.6}, "time": {"updated": "2024-04-01T10:00:00Z"}},
        {"prices": [[1710288000000, 1.5], [1710374400000, 1.6]], "market_caps": [[1710288000000, 9e9]] * 2},
        {"result": [{"timestamp": [1710288000, 1710374400], "indicators": {"quote": [{"close": [1.5, 1.6]}]}}]},
        {
            "result": {
                "X": [[1710288000, 1, 2, 1, 1.5, 1.2, 9, 3], [1710374400, 1, 2, 1, 1.6, 1.2, 9, 3]],
                "last": 1710374400,
            }
        },
        {
            "title": "Prices of X",
            "date": "20240301",
            "fields": ["date", "close"],
            "data": [[20240313, 1.5], [20240314, 1.6]],
        },
        [{"meta": {"date": f"2024-03-{day}"}, "bar": {"close": close}} for day, close in ((13, 1.5), (14, 1.6))],
    ],
)
def test_records_are_found_wherever_a_document_nests_them(read, document):
    expected = [["2024-03-13T00:00:00Z", 1.5], ["2024-03-14T00:00:00Z", 1.6]]
    assert figures(read(json.dumps(document)), ("time", "close")) == expected


@pytest.mark.parametrize(
    ("cell", "time"),
    [
        ("Mon Mar 04 14:30:05 +0100 2024", "2024-03-04T13:30:05Z"),
        ("Mon Mar 04 14:30:05 2024", "2024-03-04T14:30:05Z"),
        ("Mar-04-24 02:30PM", "2024-03-04T14:30:00Z"),
        ("March 4 2024 at 2:30 p.m.", "2024-03-04T14:30:00Z"),
        ("2:30 PM ET 4 March 2024", "2024-03-04T19:30:00Z"),
    ],
)
def test_the_time_of_day_may_come_before_the_year(read, cell, time):
    assert read.column("time", f"created,close\n{cell},1") == [time]


def test_an_epoch_in_january_1970_is_no_change_of_unit_if_the_years_after_follow(read):
    times = read.column("time", "time,close\n1728000000,1\n157766400000,1\n1710288000000,1")
    assert [time[:10] for time in times] == ["1970-01-21", "1975-01-01", "2024-03-13"]


def test_zeros_are_placeholders_only_where_they_cannot_be_prices(read):
    assert read.column(
        "close", "date,close\n" + "\n".join(f"2024-03-1{n},{c}" for n, c in enumerate([100, 101, 0, 102]))
    ) == [100, 101, 102]
    rates = [0.02, 0.01, 0, -0.01]
    assert read.column("close", "date,close\n" + "\n".join(f"2024-03-1{n},{c}" for n, c in enumerate(rates))) == rates
    (untraded,) = read("date,open,high,low,close\n2024-03-13,0,0,0,5")
    assert untraded == {"symbol": "SPY", "time": "2024-03-13T00:00:00Z", "close": 5}


def test_a_headlines_list_of_symbols_may_have_a_separator_too_many(read):
    lists = "AAPL;MSFT;", ", AAPL,,MSFT", ";"
    rows = [f'2024-03-0{day},"{each}",Shares rise on strong results' for day, each in enumerate(lists, 4)]
    found = read("\n".join(["date,tickers,headline", *rows]))
    assert [record["symbols"] for record in found] == [["AAPL", "MSFT"], ["AAPL", "MSFT"], ["*"]]


@pytest.mark.parametrize(
    "content",
    [
        '{"meta": {"zone": "US\\/Eastern"}, "rows": [{"time": "2024-03-04CLOCK", "close": 3.5}]}',
        "time,close,tz\n2024-03-04CLOCK,3.5,US/Eastern",
        "All times are US/Eastern\ntime,close\n2024-03-04CLOCK,3.5",
    ],
)
def test_times_with_no_zone_are_not_taken_for_utc_in_a_file_that_names_another(read, content):
    with pytest.raises(InvalidInput, match="--timezone US/Eastern or --timezone UTC"):
        read(local := content.replace("CLOCK", " 09:30"))
    assert read.column("time", local, timezone="US/Eastern") == ["2024-03-04T14:30:00Z"]
    assert read.column("time", content.replace("CLOCK", "T09:30Z")) == ["2024-03-04T09:30:00Z"]
    assert read.column("time", content.replace("CLOCK", "")) == ["2024-03-04T00:00:00Z"]


def test_dates_that_were_saved_as_floats_are_dates(read):
    times = read.column("time", "date,close\n20240304.0,3.5\n20240305.0,3.6")
    assert times == ["2024-03-04T00:00:00Z", "2024-03-05T00:00:00Z"]


@pytest.mark.parametrize(
    ("header", "form"),
    [
        ("time,side,price,qty,first_update_id,last_update_id", "{at},{side},{close},{volume},{n},{n}"),
        ("time,side,update_type,price,qty", "{at},{side[0]},set,{close},{volume}"),
        ("time,side,price,size", "{at},{side},{close},{left}"),
    ],
)
def test_an_order_books_updates_are_no_trades(read, header, form):
    rows = [row | {"at": 1710288000 + n, "side": ("buy", "sell")[n % 2], "left": n % 3} for n, row in enumerate(BARS)]
    with pytest.raises(InvalidInput, match="order book"):
        read(table(header, form, rows))
    assert len(read(table("time,side,price,size", "{at},{side},{close},{volume}", rows))) == len(rows)


def test_only_the_shortest_of_a_symbols_intervals_is_read(read):
    def candles(step, start=1710288000):
        return [[start + step * n, 2, 3, 1, 2, step] for n in range(6)]

    in_column = [f"{step},{at},2,{step}" for step in (86400, 60) for at, *_ in candles(step)]
    for content in (
        json.dumps({"day": candles(86400), "minute": candles(60)}),
        "\n".join(["interval,time,close,volume", *in_column]),
    ):
        assert read.column("volume", content) == [60] * 6
        assert "skipped 6 (a bar of a second, longer interval)" in read.said
    assert len(read(json.dumps({"first": candles(60), "second": candles(60, 1710289000)}))) == 12


@pytest.mark.parametrize(
    ("times", "extra", "regular"),
    [
        ([f"2024-01-{day:02}" for day in (1, 8, 16, 22, 29)] + ["2024-02-05"], "2024-02-09", "2024-02-12"),
        ([f"2024-{month:02}-01" for month in range(1, 8)], "2024-07-31", "2024-08-01"),
        ([f"2024-01-02 {hour}:30" for hour in range(10, 16)], "2024-01-02 16:00", "2024-01-03 10:30"),
    ],
)
def test_a_last_row_within_the_bar_before_it_is_no_bar(read, times, extra, regular):
    content = "date,close\n" + "".join(f"{time},1\n" for time in times)
    assert len(read(f"{content}{regular},1")) == len(times) + 1
    assert len(read(f"{content}{extra},1")) == len(times)
    assert "skipped 1 (within the bar before it)" in read.said


def test_the_last_of_bars_with_gaps_is_kept(read):
    minutes = 0, 10, 20, 35, 45, 55, 60
    assert len(read("date,close\n" + "".join(f"2024-01-02 {10 + at // 60}:{at % 60:02},1\n" for at in minutes))) == 7


@pytest.mark.parametrize(
    ("name", "volume"),
    [("Wol.", True), ("Bid_Size,Ask_Size,Volume", True), ("Bid_Size,Ask_Size", False), ("volume_trend", False)],
)
def test_only_what_was_traded_is_a_volume(read, name, volume):
    found = read(table(f"time,price,{name}", "{time},{close}," + "{n}," * name.count(",") + "{volume}"))
    assert figures(found, ("close", "volume")) == [[row["close"], row["volume"] if volume else None] for row in BARS]


def test_a_last_traded_price_is_known_by_its_initials(read):
    found = read("Time,LTP,LTQ\n2024-03-04 10:00:01,14.5,50\n2024-03-04 10:00:01,14.6,2")
    assert figures(found, ("price", "size")) == [[14.5, 50], [14.6, 2]]


def test_one_price_in_two_spellings_is_no_doubt(read):
    content = table("Date,Price Text,Price Float", "{time},${close:.2f},{close}")
    assert read.column("close", content) == [row["close"] for row in BARS]


def test_a_pairs_halves_are_joined(read):
    content = "date,fromSymbol,toSymbol,close\n2024-03-04,ETH,BTC,0.05\n2024-03-04,ETH,USD,3000\n2024-03-04,SOL,,90"
    assert read.column("symbol", content) == ["ETH/BTC", "ETH/USD", "SOL"]


def test_other_venues_rows_do_not_make_many_repeats_few(read):
    rows = [f"2024-03-04,X,A,{1 + n}" for n in range(6)] + [f"2024-03-04,Y,B{n},1" for n in range(500)]
    with pytest.raises(InvalidInput, match="--corrections"):
        read("\n".join(["date,exchange,symbol,close", *rows]), venue="X")


def test_whole_units_and_billionths_are_one_price(read):
    prices = {"open": {"nano": 740000000, "units": "124"}, "high": {"units": 125}, "low": {"nanos": 900000000}}
    bar = prices | {"close": {"currency": "rub", "units": 124, "nano": 50000000}, "time": "2022-05-06T07:00:00Z"}
    assert figures(read(json.dumps({"candles": [bar]})), OHLC) == [[124.74, 125, 0.9, 124.05]]


def test_a_symbol_is_found_in_a_replys_header_and_under_other_names(read):
    reply = {"meta": {"symbol": "ACME"}, "timestamp": [1710288000], "indicators": {"quote": [{"close": [1.5]}]}}
    assert read.column("symbol", json.dumps({"chart": {"result": [reply]}})) == ["ACME"]
    for name in ("Stock", "Name", "Index Name", "Company"):
        assert set(read.column("symbol", content := table(f"date,{name},close", "{time},ACME,{close}"))) == {"ACME"}
    assert set(read.column("symbol", content, symbol="MINE")) == {"MINE"}
    assert set(read.column("symbol", table("date,currency,close", "{time},USD,{close}"))) == {"SPY"}
    assert read.column("symbols", "title,date,stock\nSales rise,2024-03-04,A\nSales fall,2024-03-05,B") == [
        ["A"],
        ["B"],
    ]


def test_a_title_comes_before_a_body_and_a_companys_name_stays_whole(read):
    (record,) = read(
        'news_date,news_text,news_title,company\n2024-03-04,It was a long day,Acme wins an order,"Acme, Inc."'
    )
    assert (record["text"], record["symbols"]) == ("Acme wins an order", ["Acme, Inc."])


def test_a_dealers_buying_and_selling_prices_are_a_quote(read):
    rows = [row | {"high": row["low"] + 0.25} for row in BARS]
    found = read(table("date,sell_price,buy_price", "{time},{high},{low}", rows))
    assert figures(found, ("bid", "ask")) == figures(rows, ("low", "high"))


def test_a_storys_title_and_tickers_are_found_beside_its_body(read):
    story = {"date": "2024-03-04", "text": "It was a long day", "title": "Up", "ticker_sentiment": [{"ticker": "A"}]}
    assert figures(read(json.dumps({"feed": [story]})), ("text", "symbols")) == [["Up", ["A"]]]


def test_a_yield_curve_is_no_bar(read):
    header = "Date," + ",".join(f"{years} Yr" for years in range(1, 10))
    content = table(header, "{time},{open},{high},{low},{close},{close},{open},{high},{low},{close}")
    with pytest.raises(InvalidInput, match="--wide"):
        read(content)
    assert len(read(content, wide=True)) == 9 * len(BARS)


def test_the_header_tells_the_separator_from_what_a_cell_holds(read):
    assert read.column("text", "date,news,votes\n2024-03-04,Acme wins an order,a:1;b:0;c:1") == ["Acme wins an order"]


def test_a_real_jump_is_not_called_a_split(read):
    rows = [f"2024-02-0{day},20,21,19,20" for day in range(1, 9)]
    read("\n".join(["date,open,high,low,close", *rows, "2024-02-09,21,32,20,30"]))
    assert "from 20 to 30, which may be a real move" in read.said
