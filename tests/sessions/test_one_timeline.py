"""The central promise: disorder, batches, kills and the way in change no bar, story, answer or firing.

The only other firings are those that were right for the records known when they were sent. What is right comes from
`Plain`, which shares no code with the product.
"""

import random
from itertools import pairwise
from statistics import mean
from typing import NamedTuple

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.core import NEWS
from tests.support.ways_in import WAYS, Settings

NOON = 1_710_331_200
STANDING = {
    "news": NEWS,
    "mean": {"expression": "sma(close, 3)"},
    "gloomy": {"expression": 'answer("news") == "bad" and close < value("mean")'},
}
# Each with what it means, for the last three closes and whether the story that it reads is bad.
ALERTS = {
    "close < 97": lambda closes, _: closes[-1:] == [95],
    "close > close[1]": lambda closes, _: len(closes) > 1 and closes[-1] > closes[-2],
    'answer("news") == "bad"': lambda _, bad: bad,
    'close < 100 and answer("news") == "bad"': lambda closes, bad: bad and bool(closes) and closes[-1] < 100,
    'value("gloomy")': lambda closes, bad: bad and len(closes) == 3 and closes[-1] < mean(closes),
    'close < 100 and count("news", "bad", "100s") > 0': lambda closes, bad: bad and bool(closes) and closes[-1] < 100,
}
PRICES, VERDICTS = (95, 98, 104), ("bad", "good")
SEEDS = st.integers(0, 2**32)
EVERY_WAY = pytest.mark.parametrize("way", WAYS)


class Firing(NamedTuple):
    alert: str
    bar: float | None
    story: str | None
    """Its text."""
    time: float


class Plain:
    """What some records amount to. Of those with one time, the last is a bar's correction, or the newest story."""

    def __init__(self, records, profile, *, ended=False):
        """Once a feed has `ended`, its last trades' bar is closed too."""
        bars = {each["time"]: (each["close"], each["volume"]) for each in records if "close" in each}
        trades = sorted({(each["time"], each["id"], each["price"]) for each in records if "price" in each})
        for time, _, price in trades:
            start = time - time % 60
            if ended or start + 60 <= trades[-1][0] - profile.get("lateness_s", 0):
                bars[start] = price, bars.get(start, (0, 0))[1] + 1
        self.bars = [(time, *bars[time]) for time in sorted(bars)]
        steps = [later - earlier for earlier, later in pairwise(sorted(bars))]
        self.interval = profile.get("interval_s") or (60 if trades else min(steps, default=0))
        copies = {}
        for each in (each for each in records if "text" in each):
            copies.setdefault(number_of(each["text"]), []).append((each["time"], each["text"]))
        self.stories = sorted(((min(each)[0], max(each)[1]) for each in copies.values()), key=lambda story: story[0])

    def firings(self, cooldown_s=0):
        """Gives each with whether it is at a story's moment."""
        moments = [(time + self.interval, False, time, close) for time, close, _ in self.bars]
        moments += [(time, True, time, text) for time, text in self.stories]
        found = {}
        for number, (when, holds) in enumerate(ALERTS.items()):
            closes, bar, story, held, bars = [], None, None, False, set()
            told = counted = last = 0
            for now, by_story, time, content in sorted(moments, key=lambda moment: moment[:2]):
                if "count" in when and story and now - counted > 100:
                    story, held = None, False
                if not by_story:
                    closes, bar = [*closes[-2:], content], time
                elif '"' in when:
                    told = time
                    if "count" not in when or content.startswith("bad"):
                        story, counted = content, time
                before, held = held, holds(closes, bool(story) and story.startswith("bad"))
                due = by_story if when == 'answer("news") == "bad"' else not before and bar not in bars
                if held and due and (time := max(bar or 0, told)) - last >= cooldown_s:
                    found[Firing(f"a{number}", bar, story, last := time)] = by_story
                    bars.add(bar)
        return found

    def answers(self):
        closes, news = [close for _, close, _ in self.bars[-3:]], self.stories[-1][1] if self.stories else ""
        gloomy = ALERTS['value("gloomy")'](closes, news.startswith("bad"))
        return news.partition(" ")[0], pytest.approx(mean(closes)) if len(closes) == 3 else None, gloomy


def number_of(text):
    return text and text.split()[1]


def moment_of(record):
    return record["time"] + 60 * ("close" in record), "text" in record


def feed_of(draws, minutes, *, trading, revised=False):
    """Gives records in the order of their moments. Minutes may be missing, and headlines repeat or share a time."""
    records = []
    for start in range(NOON, NOON + 60 * minutes, 60):
        if draws.random() < 0.85 or start == NOON:
            seconds = sorted(draws.choices([0, 5, 5, 59], k=draws.randint(1, 3))) if trading else ()
            for second in seconds:
                records.append({"time": start + second, "price": draws.choice(PRICES), "size": 1, "id": len(records)})
            for _ in range(0 if trading else draws.choice([1, 1, 1 + revised])):
                records.append({"time": start, "close": draws.choice(PRICES), "volume": len(records)})
        for second in draws.sample([0, 2, 30, 59], draws.choice([0, 0, 1, 2])):
            story = {"time": start + second, "text": f"{draws.choice(VERDICTS)} {len(records)}"}
            other = f"{draws.choice(VERDICTS)} {len(records)}"
            later = {"time": start + second + draws.choice([1, 45, 130])}
            named = story | {"id": f"story-{len(records)}"}
            records += draws.choice(
                [
                    [story],
                    [story],
                    [story, story | {"text": f"{other}b"}],
                    [story, story | later],
                    [named, named | later | ({"text": other} if revised else {})],
                ]
            )
    closing = [{"time": NOON + 60 * (minutes + 5), "price": 100, "size": 1, "id": len(records)}] * trading
    return sorted(records + closing, key=moment_of)


def in_disorder(records, draws):
    """Delays each by up to 8 places, and repeats some. Bars and headlines of one time keep their order."""
    records = [each for record in records for each in [record] * draws.choice([1, 1, 1, 1, 2])]
    alike = {}
    for record in records:
        alike.setdefault(moment_of(record), []).append(record)
    delayed = sorted(enumerate(records), key=lambda placed: placed[0] + draws.uniform(0, 9))
    return [record if "price" in record else alike[moment_of(record)].pop(0) for _, record in delayed]


def without_stories_in_a_gap(records, profile):
    """Leaves out each story that comes between a bar's end and the trade that closes it. That bar is a late record."""
    kept, trades, lateness = [], [], profile.get("lateness_s", 0)
    for record in records:
        if "price" in record:
            trades.append(record["time"])
        elif any(trades[-1] - lateness < time - time % 60 + 60 <= record["time"] for time in trades[-20:]):
            continue
        kept.append(record)
    return kept


def described(event):
    bar, story = event.as_of and event.as_of.timestamp(), event.headline and event.headline.text
    return Firing(event.name, bar, story, event.time.timestamp())


def taken(way, records, profile, draws, folders, cooldown_s=0):
    """Checks the bars, the stories and the answers. Gives the result, and the feed's plain meaning."""
    result = WAYS[way](records, Settings(profile, STANDING, list(ALERTS), cooldown_s), draws, folders.mktemp("way"))
    plain, state, answers = Plain(records, profile, ended=way == "back-test"), result.checkpoint, result.answers
    assert [(bar.time.timestamp(), bar.close, bar.volume) for bar in state.bars] == plain.bars[-1000:]
    assert [(story.seconds, story.headline.text) for story in state.stories] == plain.stories
    assert all(story.headline.text.startswith(story.judgements["news"].result.answer) for story in state.stories)
    assert (answers["news"].answer, answers["mean"].value, answers["gloomy"].value is True) == plain.answers()
    assert len({each.id for each in result.firings}) == len(result.firings)
    return result, plain


def assert_the_same_firings(result, plain, cooldown_s=0):
    assert sorted(map(described, result.firings), key=repr) == sorted(plain.firings(cooldown_s), key=repr)


@EVERY_WAY
@settings(max_examples=30)
@given(SEEDS, st.integers(1, 10), st.booleans(), st.sampled_from([0, 10]), st.sampled_from([0, 150]))
def test_in_order_the_firings_are_the_same(tmp_path_factory, way, seed, minutes, trading, lateness_s, cooldown_s):
    draws, profile = random.Random(seed), {"interval_s": 60, "lateness_s": lateness_s}
    records = feed_of(draws, minutes, trading=trading)
    if way != "back-test":
        records = without_stories_in_a_gap(records, profile)
    assert_the_same_firings(*taken(way, records, profile, draws, tmp_path_factory, cooldown_s), cooldown_s)


@EVERY_WAY
@pytest.mark.slow
def test_so_they_are_for_more_bars_than_a_session_keeps_and_no_stated_interval(tmp_path_factory, way):
    first = [{"time": NOON - 60 * minutes, "close": 104, "volume": 1} for minutes in (2, 1)]
    records = first + feed_of(draws := random.Random(0), 1300, trading=False)
    result, plain = taken(way, records, {}, draws, tmp_path_factory)
    assert len(plain.bars) > 1100
    assert_the_same_firings(result, plain)


@EVERY_WAY
@settings(max_examples=50)
@given(SEEDS, st.integers(1, 10), st.booleans(), st.sampled_from([{}, {"interval_s": 60}, {"lateness_s": 10}]))
def test_in_disorder_none_is_missed_or_doubled_and_any_other_was_right_when_it_was_sent(
    tmp_path_factory, way, seed, minutes, trading, profile
):
    draws = random.Random(seed)
    records = in_disorder(feed_of(draws, minutes, trading=trading, revised=True), draws)
    result, plain = taken(way, records, profile, draws, tmp_path_factory)
    due, sent = plain.firings(), []
    for firing, known in zip(map(described, result.firings), result.known, strict=True):
        states = [Plain(known, profile)] if known else beginnings(records, profile)
        then = next((firings for state in states if firing in (firings := state.firings())), None)
        assert then, firing
        sent.append((firing, then[firing]))
    moments = [moment_key(*each) for each in sent]
    assert len(set(moments)) == len(moments)
    # An alert that reads prices fires once for a bar, whichever of that bar's moments was known first.
    bars = [(firing.alert, firing.bar) for firing, _ in sent if firing.alert != "a2"]
    assert len(set(bars)) == len(bars)
    for firing, by_story in due.items():
        assert moment_key(firing, by_story) in moments or (firing.alert, firing.bar) in bars


@EVERY_WAY
def test_a_feed_of_trades_that_is_sent_twice_counts_once(tmp_path_factory, way):
    draws = random.Random(0)
    trades = [each for each in feed_of(draws, 5, trading=True) if "price" in each]
    assert_the_same_firings(*taken(way, trades * 2, {}, draws, tmp_path_factory))


def beginnings(records, profile):
    """A back-test takes its files in the order of time, so it has known some first part of them."""
    interval = Plain(records, profile).interval
    ordered = sorted(records, key=lambda each: (each["time"] + interval * ("close" in each), "text" in each))
    return (Plain(ordered[:count], profile, ended=True) for count in range(len(ordered), 0, -1))


def moment_key(firing, by_story):
    return firing.alert, number_of(firing.story) if by_story else firing.bar
