import pytest

from headstart.ingest.connectors.bars import History
from headstart.schemas.errors import InvalidInput
from headstart.schemas.sources import LiveSource
from headstart.sessions.expressions.evaluation import at_newest
from headstart.sessions.expressions.parser import parse
from headstart.sessions.expressions.timeline import Timeline
from tests.support.markets import DAY, START, Binance, Coinbase, candle

pytestmark = pytest.mark.slow
BTC, YESTERDAY = "BTC/USDT", START // DAY * DAY - DAY


@pytest.fixture
def connect(site, desk, paced):
    def connected(kind=Binance, **settings):
        exchange = site(kind)
        given = {"connect": f"ccxt:{kind.name}", "symbols": kind.symbols, "address": exchange.url}
        return exchange, desk(**given | settings)

    return connected


def finished(exchange, since=YESTERDAY - 120, step=60):
    return [[*candle(time), time] for time in exchange.times(since, exchange.now - step - 2, step)]


@pytest.mark.parametrize("kind", [Binance, Coinbase])
async def test_it_starts_with_the_history_that_indicators_need(connect, paced, kind):
    exchange, fed = connect(kind)
    await fed.run(0)
    assert fed.bars(BTC) == fed.bars("ETH/USDT") == finished(exchange)
    for text in ("sma(close, 1000)", "vwap", "prev_close", "daily(sma(close, 400))"):
        assert at_newest(parse(text), Timeline(fed.sessions[BTC]), {}).basis == "computed", text
    assert len(paced) == len(exchange.requests)


def test_the_history_grows_with_what_expressions_read(market_clock):
    source = LiveSource(connect="ccxt:binance", symbols=[BTC])
    assert History.of(source, ["sma(close, 3000) > 1"]).start("24/7", 60) == YESTERDAY - 2 * DAY
    assert History.of(source, ["rvol(20) > 2"]).start("24/7", 60) == YESTERDAY - 19 * DAY


@pytest.mark.parametrize("kind", [Binance, Coinbase])
async def test_a_hundred_disconnects_lose_and_double_no_bar(connect, kind):
    exchange, fed = connect(kind)
    exchange.fault_rate = 0.5
    while exchange.disconnects < 100:
        await fed.run(300, least=30)
    exchange.fault_rate = 0
    await fed.run(120)
    assert fed.bars(BTC) == fed.bars("ETH/USDT") == finished(exchange)
    assert (fed.outcomes["duplicates"], fed.outcomes["corrected"], exchange.too_early) == (0, 0, 0)
    assert exchange.faults["throttle"]
    assert exchange.faults["empty"]


async def test_a_restart_and_a_server_that_was_down_leave_no_gap(connect, market_clock):
    exchange, fed = connect()
    await fed.run(120)
    market_clock.seconds += 2 * DAY
    fed.restart()
    await fed.run(120)
    fed.down = True
    await fed.run(600)
    fed.down = False
    await fed.run(60)
    assert fed.bars(BTC) == finished(exchange)
    assert len(fed.sessions[BTC].days.past.loaded) == 404


async def test_a_bar_is_finished_by_the_exchanges_clock_too(connect):
    exchange, fed = connect()
    exchange.behind = 90
    await fed.run(200)
    assert fed.bars(BTC) == finished(exchange)
    assert fed.outcomes["corrected"] == 0


@pytest.mark.parametrize("trades", [False, True])
async def test_it_gets_past_a_span_with_no_trades(connect, market_clock, trades):
    exchange, fed = connect(Binance if trades else Coinbase, trades=trades)
    exchange.closed = START, START + 12 * 3600
    await fed.run(0)
    market_clock.seconds += 12 * 3600 + 600
    await fed.run(30)
    assert fed.bars(BTC) == finished(exchange)


async def test_trades_make_the_exchanges_own_bars_through_disconnects_and_restarts(connect):
    exchange, fed = connect(trades=True, symbols=[BTC])
    await fed.run(0)
    exchange.fault_rate = 0.5
    while exchange.disconnects < 100:
        await fed.run(300, least=13)
    assert fed.outcomes["duplicates"] == 0
    exchange.fault_rate = 0
    for _ in range(3):
        fed.restart()
        await fed.run(80, least=10)
    made = fed.bars(BTC)
    assert made == finished(exchange)[: len(made)]
    assert made[-1][-1] >= exchange.now - 130


async def test_trades_make_bars_of_a_length_that_the_exchange_lacks(connect, market_clock):
    exchange, fed = connect(trades=True, symbols=[BTC], interval="30s")
    await fed.run(40)
    market_clock.seconds += 3600
    fed.restart()
    await fed.run(0)
    assert [bar[4] for bar in fed.bars(BTC)] == [6, 4] * 120 + [6]
    assert not any(path.endswith("klines") and query["interval"] != "1d" for path, query, _ in exchange.requests)


async def test_a_delisted_market_does_not_hold_up_the_others(connect, caplog):
    exchange, fed = connect()
    await fed.run(0)
    exchange.delisted = "BTCUSDT"
    await fed.run(300)
    assert fed.bars("ETH/USDT") == finished(exchange)
    assert "BTC/USDT: binance refuses the request" in caplog.text


async def test_mistakes_are_named(connect, caplog):
    _, fed = connect(symbols=["BTCUSDT", "ETH/USDT"])
    with pytest.raises(InvalidInput, match=r"binance has no market 'BTCUSDT': did you mean BTC/USDT\?"):
        await fed.restart(strict=True).step()
    await fed.restart().step()
    assert "no market 'BTCUSDT'" in caplog.text
    assert fed.bars("ETH/USDT")
    with pytest.raises(InvalidInput, match=r"no exchange 'binanse': did you mean binance\?"):
        connect(connect="ccxt:binanse")
    with pytest.raises(InvalidInput, match="binance has no 7m candles, but 1s, 1m"):
        connect(interval="7m")
