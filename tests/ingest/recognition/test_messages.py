"""The file reader's rules, for a message that is judged alone."""

import json

import pytest

from headstart.ingest.files.context import Hints
from headstart.ingest.files.reader import read_files
from headstart.ingest.kafka.messages import entries
from headstart.ingest.recognition.pushed import RecordBatch
from headstart.ingest.recognition.vendors import BOOK, CONTROL, OFF_BOOK
from headstart.schemas.records import Headline, Quote, Trade
from tests.ingest.files.test_cases import CASES
from tests.ingest.kafka.test_messages import AT, BAR, BINANCE, ISO, MINUTE_BAR, SHORT, TRADE, decode, decoded, kline

NAMED = {"open": 1, "high": 4, "low": 0.5, "close": 2, "volume": 9}
QUOTE = Quote(time=AT, bid=1, ask=2)


@pytest.mark.parametrize(
    ("message", "record"),
    [
        ({"Ticker": "X", "snapped_at": ISO, **{name.title(): value for name, value in NAMED.items()}}, BAR),
        ({"payload": {"sym": "X", "ts": AT, "px": 1.5, "qty": 3, "trade_id": 7}}, TRADE),
        ({"symbol": "X", "time": AT, "bid": 1, "ask": 2}, QUOTE),
        ({"type": "quote", "symbol": "X", "time": AT, "price": 9, "bidPrice": 1, "askPrice": 2}, QUOTE),
        ({"ticker": "X", "published": ISO, "headline": "Up"}, Headline(symbols=["X"], time=AT, text="Up")),
        (kline(True) | {"e": "continuous_kline", "ps": "X", "ct": "PERPETUAL"}, BAR),
        ({"channel": "candles", "events": [{"candles": [{"start": AT // 1000, "product_id": "X", **NAMED}]}]}, BAR),
        (
            {"ev": "T", "sym": "X", "i": "7", "x": 4, "trfi": 201, "p": 1.5, "s": 3, "t": AT},
            TRADE.model_copy(update={"id": "4/201:7"}),
        ),
        ({"topic": "kline.1", "symbol": "X", "data": [{"start": AT, "confirm": True, **SHORT}]}, MINUTE_BAR),
    ],
)
def test_a_record_is_found_under_other_names_and_in_envelopes(message, record):
    ((symbol, found),), problems = decoded(message)
    assert (symbol, found.model_dump(exclude={"symbols"}), problems) == (
        "X",
        record.model_dump(exclude={"symbols"}),
        [],
    )


@pytest.mark.parametrize(
    ("message", "passed"),
    [
        ({"type": "quote", "symbol": "X", "time": AT, "price": 1}, CONTROL),
        ({"u": 1, "s": "X", "b": "1", "B": "2", "a": "3", "A": "4"}, CONTROL),
        ({"T": "subscription", "news": ["*"]}, CONTROL),
        ({"event": "heartbeat", "time": AT, "seq": 5}, CONTROL),
        ({"lastUpdateId": 1, "bids": [["1", "2"]], "asks": [["3", "4"]]}, BOOK),
        (BINANCE | {"e": "trade", "X": "INSURANCE_FUND"}, OFF_BOOK),
        (BINANCE | {"e": "trade", "p": "0", "q": "0", "X": "NA"}, OFF_BOOK),
    ],
)
def test_what_is_no_price_is_passed_over_as_what_it_is(message, passed):
    assert list(entries(b"X", json.dumps(message).encode())) == [passed]


def test_a_doubt_is_a_problem_that_names_the_mappings_that_settle_it():
    message = {"at": AT, "price_a": 1, "price_b": 2}
    records, (problem,) = decoded(message, b"X")
    mappings = [json.loads(each) for each in problem.partition(" such as ")[2].split(" or ")]
    assert records == []
    assert [decoded(message, b"X", **each)[0][0][1].price for each in mappings] == [1, 2]


def test_a_key_that_was_written_as_json_loses_its_quotes():
    assert decoded({"time": AT, "price": 1}, b'"SPY"') == ([("SPY", Trade(time=AT, price=1))], [])


@pytest.mark.parametrize("path", sorted(CASES.glob("ws_*")), ids=lambda path: path.name)
def test_a_log_of_messages_gives_on_kafka_what_it_gives_as_a_file(path):
    in_file = read_files([path], Hints(), len)[0].records()
    found = [decode(None, line) for line in path.read_bytes().splitlines()]
    assert [problem for _, problems in found for problem in problems] == []
    on_kafka = [record.model_copy(update={"symbol": symbols[0]}) for records, _ in found for symbols, record in records]
    assert on_kafka == [Trade(**record) for record in in_file]


def test_a_push_may_be_one_bare_record_or_a_list():
    alert = {"ticker": "X", "exchange": "NASDAQ", "time": ISO, **{name: str(value) for name, value in NAMED.items()}}
    for body in (alert, [alert]):
        assert [each.model_copy(update={"symbol": None}) for each in RecordBatch.model_validate(body).records] == [BAR]
