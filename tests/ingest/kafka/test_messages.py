import json

import pytest

from headstart.ingest.kafka.messages import entries
from headstart.schemas.records import Bar, Headline, Trade
from headstart.schemas.subscriptions import FieldMapping

AT, ISO = 1710288000000, "2024-03-13T00:00:00Z"
BAR = Bar(time=AT, open=1, high=4, low=0.5, close=2, volume=9)
MINUTE_BAR = BAR.model_copy(update={"interval": "1m"})
TRADE = Trade(time=AT, price=1.5, size=3, id="7")
SHORT = {"o": "1", "h": "4", "l": "0.5", "c": "2", "v": "9"}
BINANCE = {"E": AT + 5, "s": "X", "p": "1.5", "q": "3", "T": AT}
COINBASE = {"trade_id": 7, "size": "3", "price": "1.5", "product_id": "X", "time": ISO}


def decode(key, value, mapping=None):
    found = list(entries(key, value, mapping))
    return [each for each in found if isinstance(each, tuple)], [each for each in found if isinstance(each, str)]


def decoded(message, key=None, **mapping):
    records, problems = decode(key, json.dumps(message).encode(), FieldMapping(**mapping) if mapping else None)
    return [(*symbols, record) for symbols, record in records], problems


def kline(finished):
    return {
        "e": "kline",
        "E": AT + 60_000,
        "s": "X",
        "k": {"t": AT, "T": AT + 59_999, "s": "X", "x": finished, **SHORT},
    }


@pytest.mark.parametrize(
    ("message", "record"),
    [
        ({"symbol": "X", "time": ISO, "price": 1.5, "size": 3, "id": "7", "type": "open"}, TRADE),
        ({"stream": "x@trade", "data": BINANCE | {"e": "trade", "t": 7}}, TRADE),
        (BINANCE | {"e": "aggTrade", "a": 7}, TRADE),
        (kline(True), BAR),
        (COINBASE | {"type": "match"}, TRADE),
        ({"channel": "market_trades", "events": [{"type": "update", "trades": [COINBASE]}]}, TRADE),
        ([{"T": "t", "S": "X", "i": 7, "x": "D", "p": 1.5, "s": 3, "t": ISO}], TRADE.model_copy(update={"id": "D:7"})),
        ([{"T": "q", "S": "X"}, {"T": "b", "S": "X", "t": ISO, **SHORT}], BAR),
        (
            [{"T": "n", "headline": "Up", "created_at": ISO, "symbols": ["X"]}],
            Headline(symbols=["X"], time=AT, text="Up"),
        ),
        (
            [{"ev": "T", "sym": "X", "i": "7", "x": 4, "p": 1.5, "s": 3, "t": AT}],
            TRADE.model_copy(update={"id": "4:7"}),
        ),
        ([{"ev": "AM", "sym": "X", "s": AT, "e": AT + 60_000, **SHORT}], MINUTE_BAR),
        ([{"ev": "XA", "pair": "X", "s": AT, **SHORT}], MINUTE_BAR),
    ],
)
def test_a_vendors_message_gives_its_record(message, record):
    assert decoded(message) == ([("X", record)], [])


@pytest.mark.parametrize(
    "message",
    [
        {"result": None, "id": 1},
        {"stream": "x@bookTicker", "data": {"u": 1, "b": "1"}},
        kline(False),
        {"type": "subscriptions", "channels": []},
        COINBASE | {"type": "open"},
        {"channel": "heartbeats", "events": [{"heartbeat_counter": 1}]},
        [{"T": "success", "msg": "connected"}],
        [{"T": "d", "S": "X", "t": ISO, **SHORT}],
        [{"ev": "status", "status": "connected"}],
        [],
    ],
)
def test_control_messages_and_unfinished_bars_are_passed_over(message):
    assert decoded(message, b"X") == ([], [])


def test_any_other_json_goes_through_a_mapping():
    mapping = {
        "records": "data",
        "fields": {
            "symbol": "arg.instId",
            "time": "0",
            "open": "1",
            "high": "2",
            "low": "3",
            "close": "4",
            "volume": "5",
        },
        "where": {"arg.channel": "candle1m", "6": "1"},
    }
    rows = [[str(AT), *SHORT.values(), finished] for finished in "10"]
    message = {"arg": {"channel": "candle1m", "instId": "X"}, "data": rows}
    assert decoded(message, **mapping) == ([("X", BAR)], [])
    assert decoded({"event": "subscribe"}, **mapping) == ([], [])
    assert "close" in decoded({"at": AT}, b"X", fields={"time": "at", "close": "px.last"})[1][0]


def test_one_bad_record_in_a_message_spoils_no_other():
    message = [
        {"time": 1, "close": 2},
        {"time": 2},
        7,
        {"e": "trade", "E": 1},
        {"symbol": "OWN", "time": 3, "text": "Up"},
    ]
    records, problems = decoded(message, b"KEY")
    assert ([symbol for symbol, _ in records], len(problems)) == (["KEY", "OWN"], 3)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        (None, b'{"time":1,"close":2}'),
        (b"\xff", b'{"time":1,"close":2}'),
        (b"A", b'{"time":1,"close":2,"symbol":7}'),
        (b"A", b'{"e":"kline","E":1,"k":7}'),
        (b"A", b"\xff"),
        (b"A", b"[" * 100_000),
        (b"A", b'{"time":1,"close":2}' + b" " * 2**22),
    ],
    ids=["no symbol", "binary key", "numeric symbol", "hollow kline", "binary value", "nested", "too large"],
)
def test_a_bad_message_is_a_problem_and_never_an_exception(key, value):
    records, problems = decode(key, value)
    assert (records, len(problems)) == ([], 1)


def test_nan_in_a_field_that_is_ignored_spoils_no_record():
    assert decoded({"symbol": "X", "time": AT, "close": 2, "vwap": float("nan")}) == (
        [("X", Bar(time=AT, close=2))],
        [],
    )


def test_a_trade_id_past_64_bits_keeps_every_digit():
    ((_, trade),), _ = decoded({"symbol": "X", "time": AT, "price": 1.5, "id": 2**70 + 1})
    assert trade.id == str(2**70 + 1)


def test_a_time_nested_too_deep_to_print_is_a_bad_record():
    records, (problem,) = decode(b"X", b'{"close": 1, "time": %s}' % (b"[" * 1020 + b"]" * 1020))
    assert (records, problem[:14]) == ([], "not valid JSON")


@pytest.mark.parametrize("stray", [7, None, "text", True])
@pytest.mark.parametrize("place", [0, 1])
def test_a_stray_value_among_records_is_a_problem_wherever_it_stands(stray, place):
    message = [{"time": AT, "close": 2}]
    message.insert(place, stray)
    records, problems = decoded(message, b"X")
    assert (records, len(problems)) == ([("X", Bar(time=AT, close=2))], 1)
