import pytest

from headstart.schemas.errors import InvalidInput
from tests.support.markets import DAY, START, Alpaca, candle

pytestmark = pytest.mark.slow
TODAY = START // DAY * DAY


@pytest.fixture
def connect(site, desk):
    def connected(**settings):
        alpaca = site(Alpaca)
        return alpaca, desk(**{"connect": "alpaca", "symbols": alpaca.symbols, "address": alpaca.url} | settings)

    return connected


def split(alpaca, ratio):
    """From now on it gives all its bars in new shares."""
    bar = alpaca._bar
    alpaca._bar = lambda *at: (old := bar(*at)) | {name: old[name] / ratio for name in "ohlc"} | {"v": old["v"] * ratio}


def finished(alpaca):
    """A thousand bars reach back three trading days, and so over the weekend."""
    return [[*candle(time), time] for time in alpaca.times(TODAY - 5 * DAY, alpaca.now - 62, 60)]


async def test_a_hundred_disconnects_lose_and_double_no_bar_or_story(connect):
    alpaca, fed = connect()
    texts = [f"Earlier story {number}" for number in range(25)]
    for number, text in enumerate(texts):
        alpaca.publish(number, text, ["AAPL", "TSLA"], age=DAY - number)
    alpaca.fault_rate = 0.4
    while alpaca.disconnects < 100:
        texts.append(f"Story {len(texts)}")
        alpaca.publish(len(texts), texts[-1], ["AAPL"], age=30)
        await fed.run(100, least=30)
    alpaca.fault_rate = 0
    await fed.run(120)
    assert fed.bars("AAPL") == fed.bars("MSFT") == finished(alpaca)
    assert (fed.stories("AAPL"), fed.stories("MSFT")) == (texts, [])
    assert (fed.outcomes["duplicates"], fed.outcomes["corrected"], alpaca.too_early) == (0, 0, 0)


async def test_a_restart_days_later_fills_in_bars_and_news(connect, market_clock):
    alpaca, fed = connect()
    await fed.run(0)
    market_clock.seconds += 60
    alpaca.publish(1, "Apple&#39;s quarter beats", ["AAPL", "MSFT"])
    market_clock.seconds += 7 * DAY
    fed.restart()
    await fed.run(0)
    assert fed.bars("MSFT") == finished(alpaca)
    assert fed.stories("MSFT") == ["Apple's quarter beats"]
    assert fed.sessions["MSFT"].days.past.loaded.times[-1] == TODAY + 6 * DAY


async def test_a_corrected_bar_and_a_revised_story_are_sent_again(connect):
    alpaca, fed = connect()
    alpaca.publish(1, "Apple beats", ["AAPL"])
    await fed.run(30)
    alpaca.corrected[START - 60] = {"v": 11}
    alpaca.publish(1, "Apple beats by 3 cents", ["AAPL"])
    await fed.run(60)
    assert [bar[4] for bar in fed.bars("AAPL")[-3:]] == [10, 11, 10]
    assert fed.stories("AAPL") == ["Apple beats by 3 cents"]


@pytest.mark.parametrize(("ratio", "restart"), [(4, False), (1.5, True), (0.1, True)])
async def test_a_split_adjusts_what_the_session_holds(connect, market_clock, ratio, restart):
    alpaca, fed = connect(news=False)
    await fed.run(0)
    split(alpaca, ratio)
    market_clock.seconds += 3600
    if restart:
        fed.restart()
    await fed.run(10)
    session = fed.sessions["AAPL"]
    assert [each.ratio for each in session.splits] == [ratio]
    assert [bar[3] for bar in fed.bars("AAPL")] == pytest.approx([bar[3] / ratio for bar in finished(alpaca)])
    assert 100 < min(closes := session.days.past.loaded.rows[:, 3] * ratio) <= max(closes) < 118


async def test_a_daily_bar_has_its_date_and_waits_for_the_end_of_its_day(connect, market_clock):
    _, fed = connect(interval="1d", news=False)
    await fed.run(0)
    assert fed.bars("AAPL")[-1][-1] == TODAY - DAY
    market_clock.seconds = TODAY + 25 * 3600 + 3
    await fed.run(0)
    assert fed.bars("AAPL")[-1] == [*candle(TODAY + 4 * 3600), TODAY]


async def test_bars_go_on_while_the_news_fails(connect):
    alpaca, fed = connect()
    reply = alpaca.reply
    alpaca.reply = lambda path, *rest, **more: (503, b"") if "news" in path else reply(path, *rest, **more)
    await fed.run(130)
    assert fed.bars("AAPL") == finished(alpaca)


async def test_it_stops_asking_when_its_allowance_is_used_up(connect):
    alpaca, fed = connect()
    alpaca.remaining = 0
    assert (await fed.follower.step(), len(alpaca.requests)) == (30, 1)


@pytest.mark.parametrize(
    ("settings", "secret", "message"),
    [
        ({"symbols": ["AAPL", "APPL", "BTC/USD"]}, None, "no bars of 'APPL'.*no bars of 'BTC/USD'"),
        ({"feed": "sip"}, None, "your Alpaca plan lacks sip"),
        ({}, "wrong", "does not accept the key in APCA_API_KEY_ID and APCA_API_SECRET_KEY"),
        ({}, "", "the variable APCA_API_SECRET_KEY is not set"),
    ],
)
async def test_mistakes_are_named(connect, monkeypatch, settings, secret, message):
    if secret is not None:
        monkeypatch.setenv("APCA_API_SECRET_KEY", secret)
    with pytest.raises(InvalidInput, match=message):
        await connect(**settings)[1].restart(strict=True).step()
