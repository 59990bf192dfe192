"""An unfinished candle is no bar, and a bar's time is its start, by every way in."""

from datetime import UTC, datetime

import pandas as pd
import pytest

from headstart.schemas.subscriptions import FieldMapping
from tests.ingest.recognition.ways_in import WAYS_IN, from_file, on_kafka
from tests.support.core import Driven

START = 1709562600


def iso(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat()


def long(close):
    return {"open": 100, "high": 106, "low": 99, "close": close, "volume": 10}


def short(close):
    return {name[0]: str(value) for name, value in long(close).items()}


def okx(at, close, done):
    return [f"{at}000", "100", "106", "99", str(close), "10", "1000", "1000", str(int(done))]


MARKED = {
    "okx": lambda *candle: {"arg": {"channel": "candle1m", "instId": "X"}, "data": [okx(*candle)]},
    "okx's reply": lambda *candle: {"code": "0", "msg": "", "data": [okx(*candle)]},
    "okx's bare row": okx,
    "okx's index": lambda at, close, done: {
        "arg": {"channel": "index-candle1m", "instId": "X"},
        "data": [[*okx(at, close, done)[:5], str(int(done))]],
    },
    "bybit": lambda at, close, done: {
        "topic": "kline.1.XY",
        "ts": at * 1000 + 59_500,
        "data": [
            {"start": at * 1000, "end": at * 1000 + 59_999, **long(close), "confirm": done, "timestamp": at * 1000 + 59}
        ],
    },
    "gate": lambda at, close, done: {
        "time": at + 60,
        "channel": "spot.candlesticks",
        "event": "update",
        "result": {"t": str(at), **short(close), "n": "1m_X", "w": done},
    },
    "binance's inner object": lambda at, close, done: {
        "t": at * 1000,
        "T": at * 1000 + 59_999,
        **short(close),
        "x": done,
    },
    "oanda": lambda at, close, done: {"complete": done, "volume": 10, "time": iso(at), "mid": short(close)},
    "tradestation": lambda at, close, done: {
        "TimeStamp": iso(at),
        **long(close),
        "BarStatus": ["Open", "Closed"][done],
    },
    "ours, with a mark": lambda at, close, done: {"time": at, **long(close), "is_closed": done},
    "ours, with a mark as text": lambda at, close, done: {"time": at, "close": close, "confirm": str(int(done))},
}
CANDLES = [(START, 100, True), (START + 60, 106, False), (START + 60, 105.5, False), (START + 60, 101, True)]
FINISHED = [(START, 100), (START + 60, 101)]


def closes(bars):
    return [(bar.time.timestamp(), bar.close) for bar in bars]


@pytest.mark.parametrize("way_in", WAYS_IN)
@pytest.mark.parametrize("vendor", MARKED)
def test_only_finished_candles_are_bars(vendor, way_in, tmp_path):
    assert closes(way_in([MARKED[vendor](*candle) for candle in CANDLES], tmp_path)) == FINISHED


@pytest.mark.parametrize("form", ["header", "no header", "columns", "parquet"])
def test_a_table_has_the_mark_in_a_column(form, tmp_path):
    names = "ts o h l c vol volCcy volCcyQuote confirm"
    frame, path = pd.DataFrame([okx(*candle) for candle in CANDLES], columns=names.split()), tmp_path / "X"
    frame.to_parquet(path) if form == "parquet" else frame.to_csv(path, index=False, header=form != "no header")
    assert closes(from_file(path, columns="time,open,high,low,close" if form == "columns" else None)) == FINISHED


@pytest.mark.parametrize(
    ("vendor", "mapping"),
    [
        ("okx", {"records": "data", "fields": {"time": "0", "close": "4"}}),
        ("gate", {"fields": {"time": "result.t", "close": "result.c"}}),
        ("oanda", {"fields": {"time": "time", "close": "mid.c"}}),
    ],
)
def test_a_mapping_needs_no_rule_for_the_mark(vendor, mapping):
    assert closes(on_kafka([MARKED[vendor](*candle) for candle in CANDLES], None, FieldMapping(**mapping))) == FINISHED


@pytest.mark.parametrize(("header", "rest"), [("time,open,high,low,close,closed\n", "false"), ("", "10,0,0,0")])
def test_a_column_that_finishes_no_bar_is_no_mark(header, rest, tmp_path):
    rows = [f"{(START + 60 * minute) * 1000},100,106,99,101,{rest}\n" for minute in range(6)]
    (path := tmp_path / "X.csv").write_text(header + "".join(rows))
    assert len(from_file(path)) == 6


@pytest.mark.parametrize("way_in", WAYS_IN)
def test_only_a_bar_can_be_unfinished(way_in, tmp_path):
    (found,) = way_in([{"time": START, "headline": "Acme may be sold", "confirm": False}], tmp_path)
    assert found.text == "Acme may be sold"


def test_a_tickers_highest_bid_is_no_bars_high():
    (found,) = on_kafka([{"time": START, "last": "101.5", "lowest_ask": "101.6", "highest_bid": "101.4"}], None)
    assert (type(found).__name__, found.price) == ("Trade", 101.5)


UPDATED = {
    "kraken": lambda at: {
        "channel": "ohlc",
        "type": "update",
        "data": [{"symbol": "X", **long(101), "timestamp": iso(at + 60), "interval_begin": iso(at)}],
    },
    "htx": lambda at: {"ch": "market.xy.kline.1min", "ts": at * 1000 + 59_000, "tick": {"id": at, **long(101)}},
    "mexc": lambda at: {"s": "X", "t": at * 1000 + 59_000, "d": {"k": {"t": at, "T": at + 60, **short(101)}}},
    "upbit": lambda at: {"timestamp": at * 1000 + 59_000, "candle_date_time_utc": iso(at), **long(101)},
    "short names": lambda at: {"ts": at + 59, "t": at, **short(101)},
    "ours, with a start": lambda at: {"time": at + 59, "start_time": at, **long(101)},
}


@pytest.mark.parametrize("way_in", WAYS_IN)
@pytest.mark.parametrize("vendor", UPDATED)
def test_a_candle_gets_its_start_and_not_its_updates_time(vendor, way_in, tmp_path):
    found = way_in([UPDATED[vendor](at) for at in (START, START + 60)], tmp_path)
    assert closes(found) == [(START, 101), (START + 60, 101)]


STREAMS = {
    "binance": lambda at, minutes: {
        "e": "kline",
        "E": 1,
        "k": {"t": at * 1000, "s": "X", "i": f"{minutes}m", **short(100 + minutes), "x": True},
    },
    "okx": lambda at, minutes: {
        "arg": {"channel": f"candle{minutes}m", "instId": "X"},
        "data": [okx(at, 100 + minutes, True)],
    },
    "bybit": lambda at, minutes: {"topic": f"kline.{minutes}.XY", "data": [{"start": at, **long(100 + minutes)}]},
    "htx": lambda at, minutes: {"ch": f"market.xy.kline.{minutes}min", "tick": {"id": at, **long(100 + minutes)}},
    "kraken": lambda at, minutes: {
        "channel": "ohlc",
        "data": [{"symbol": "X", **long(100 + minutes), "interval_begin": iso(at), "interval": minutes}],
    },
    "ours": lambda at, minutes: {"time": at, **long(100 + minutes), "interval": f"{minutes}m"},
    "another name": lambda at, minutes: {"time": at, "close": 100 + minutes, "timeframe": f"{minutes}Min"},
}


@pytest.mark.parametrize("way_in", WAYS_IN)
@pytest.mark.parametrize("vendor", STREAMS)
@pytest.mark.parametrize("order", [(1, 5), (5, 1)])
def test_of_two_intervals_a_session_keeps_the_shorter(vendor, way_in, order, tmp_path):
    sent = [STREAMS[vendor](START + 60 * minute, minutes) for minutes in order for minute in range(0, 10, minutes)]
    session = Driven()
    for bar in way_in(sent, tmp_path):
        session.push(bar)
        session.restart()
    assert closes(session.checkpoint.bars) == [(START + 60 * minute, 101) for minute in range(10)]


def test_a_profile_picks_among_the_intervals_and_daily_bars_go_beside_them():
    session, eve = Driven(profile={"interval_s": 300, "calendar": "XNYS"}), "2024-03-01"
    sent = [STREAMS["ours"](START, 5), STREAMS["ours"](START, 1), {"time": eve, "close": 99, "interval": "1d"}]
    session.push(*on_kafka(sent, None))
    assert (session.outcome.accepted, session.outcome.skipped) == (2, 1)
    assert (session.value("close"), session.value("prev_close")) == (105, 99)
