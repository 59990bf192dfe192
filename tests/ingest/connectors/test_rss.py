import pytest

from headstart.ingest.connectors.mentions import Mentions
from headstart.schemas.errors import InvalidInput
from tests.support.markets import DAY, START, Feed

SYMBOLS = "AAPL", "IBM", "A", "ON", "AI", "ALL", "T", "BRK.B", "BTC/USD", "OPEN"
NAMES = {"AAPL": ["Apple"], "BTC/USD": ["bitcoin"], "T": ["AT&T"]}
ATOM = b"""<feed xmlns="http://www.w3.org/2005/Atom"><title>News</title><entry><id>urn:1</id>
<title type="html">&lt;b&gt;AT&amp;amp;T&lt;/b&gt; gains</title>
<updated>2024-03-12T09:00:00-04:00</updated></entry></feed>"""


@pytest.fixture
def connect(site, desk):
    def connected(*paths, **settings):
        feed = site(Feed)
        urls = [feed.url + path for path in paths or ["/news"]]
        return feed, desk(connect="rss", urls=urls, symbols=SYMBOLS, names=NAMES, **settings)

    return connected


@pytest.mark.parametrize(
    ("title", "tags", "expected"),
    [
        ("A rally on all fronts is open to AI, says T. Rowe", [], ""),
        ("Artificial intelligence (AI) is ON, and ALL of it is OPEN", [], ""),
        ("IBM'S NEW CHIEF: A BET ON AI", [], ""),
        ("An apple a day, a pineapple, and Applebee's", [], ""),
        ("Apple's deal with IBM lifts Bitcoin", [], "AAPL BTC/USD IBM"),
        ("APPLE FALLS", [], "AAPL"),
        ("$A and $BRK.B rise to US$ON; onsemi (Nasdaq: ON).", [], "A BRK.B ON"),
        ("AT&T sells BTC", [], "BTC/USD T"),
        ("Results", [("", "AI"), ("", "ALL"), ("", "on"), ("", "IBM")], "IBM"),
        ("Results", [("urn:stock", "ai"), ("", "NYSE:ALL"), ("tickers", "A, T"), ("", "Apple")], "A AAPL AI ALL T"),
    ],
)
def test_a_story_goes_to_the_symbols_that_it_names(title, tags, expected):
    assert sorted(Mentions(SYMBOLS, NAMES).in_story(title, "", tags)) == expected.split()


@pytest.mark.parametrize(
    ("address", "expected"),
    [
        ("/headline?s=t&region=US", "T"),
        ("/combined/AAPL.xml", "AAPL"),
        ("/search?q=IBM", "IBM"),
        ("/headline?s=AAPL,MSFT", ""),
        ("/headline?s=AAPL&s=MSFT", ""),
        ("/a/all/AI.xml?mode=ON", ""),
    ],
)
def test_an_address_may_name_the_symbol_of_a_whole_feed(address, expected):
    assert sorted(Mentions(SYMBOLS, NAMES).in_address(address)) == expected.split()


async def test_it_reads_tags_addresses_and_atom(connect):
    feed, fed = connect("/news", "/atom", "/of/IBM.xml")
    feed.documents["/atom"] = 200, ATOM
    feed.publish("One", more='<category domain="urn:stock-symbol">NYSE:A</category>')
    feed.publish("Two", more="<nasdaq:tickers>ON,A</nasdaq:tickers>")
    feed.publish("Three", more="<description>&lt;p&gt;Allstate (NYSE: ALL) said&lt;/p&gt;</description>")
    await fed.run(3)
    found = {symbol: fed.stories(symbol) for symbol in SYMBOLS if fed.stories(symbol)}
    assert found == {"A": ["One", "Two"], "ON": ["Two"], "ALL": ["Three"], "T": ["AT&T gains"]} | {
        "IBM": ["One", "Two", "Three"]
    }
    assert fed.received["T"][0].time.timestamp() == START - 3600


async def test_it_asks_politely_and_conditionally(connect):
    feed, fed = connect()
    feed.publish("Apple rises")
    await fed.run(250, least=5)
    conditions = [(headers["If-None-Match"], bool(headers["If-Modified-Since"])) for *_, headers in feed.requests]
    assert conditions == [(None, False), ('"1"', True), ('"1"', True)]
    feed.next_faults = ["throttle"]
    feed.throttled = lambda _: (429, b"", {"Retry-After": 1000})
    await fed.run(1000, least=10)
    assert len(feed.requests) == 4


@pytest.mark.slow
async def test_a_hundred_disconnects_lose_and_double_no_story(connect):
    (feed, fed), texts = connect(), []
    feed.fault_rate = 0.5
    while feed.disconnects < 100:
        texts.append(f"Apple story {len(texts)}")
        feed.publish(texts[-1])
        await fed.run(120, least=120)
    feed.fault_rate = 0
    await fed.run(240, least=120)
    assert [each.text for each in fed.received["AAPL"]] == fed.stories("AAPL") == texts
    assert any(query for _, query, _ in feed.requests)


async def test_a_restart_and_a_server_that_was_down_lose_and_double_no_story(connect, market_clock):
    feed, fed = connect()
    feed.publish("Apple has no date, and may be old", age=None)
    await fed.run(0, least=120)
    fed.down = True
    feed.publish("Apple is dated tomorrow", age=-DAY)
    feed.publish("Apple has no date, and is new", age=None)
    await fed.run(0, least=120)
    fed.down = False
    await fed.run(120, least=120)
    assert [each.time.timestamp() for each in fed.received["AAPL"]] == [START + 123] * 2
    market_clock.seconds += 3600
    for number in range(12):
        feed.publish(f"Apple story {number}")
    fed.restart()
    await fed.run(0)
    assert len(fed.stories("AAPL")) == 14


async def test_a_feed_that_fails_holds_up_no_other_and_shows_no_secret(connect, site, monkeypatch, caplog):
    private = site(Feed)
    private.documents["/hush"] = 403, b""
    monkeypatch.setenv("PRIVATE_FEED", f"{private.url}/hush?token=hush")
    feed, fed = connect(urls_env=["PRIVATE_FEED"])
    feed.publish("Apple rises")
    await fed.run(0)
    assert fed.stories("AAPL") == ["Apple rises"]
    assert "PRIVATE_FEED replies 403 Forbidden" in caplog.text
    assert "hush" not in caplog.text


async def test_it_follows_a_redirect_only_on_the_site_that_was_named(connect, site):
    (feed, fed), other = connect("/old"), site(Feed)
    feed.publish("Apple rises")
    feed.documents["/old"] = 301, b"", {"Location": "/news"}
    await fed.run(0)
    assert fed.stories("AAPL") == ["Apple rises"]
    feed.documents["/old"] = 301, b"", {"Location": f"{other.url}/news"}
    with pytest.raises(InvalidInput, match=r"has moved to 127\.0\.0\.1: give its new address"):
        await fed.restart(strict=True).step()
    assert other.requests == []


@pytest.mark.parametrize(
    ("body", "message"),
    [(b"<html>Welcome</html>", "gives no RSS or Atom feed"), (b" " * 2**21, "is over 1 MiB")],
    ids=len,
)
async def test_what_is_no_feed_is_named(connect, monkeypatch, body, message):
    monkeypatch.setattr("headstart.ingest.connectors.rss.MAX_BYTES", 2**20)
    feed, fed = connect()
    feed.documents["/news"] = 200, body
    with pytest.raises(InvalidInput, match=message):
        await fed.restart(strict=True).step()
