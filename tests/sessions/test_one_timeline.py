"""The central promise, on the core alone: disorder, batches and kills change no bar, story, answer or firing."""

from hypothesis import given, settings
from hypothesis import strategies as st

from headstart.schemas.records import Trade
from tests.support.core import NEWS, Driven, headline
from tests.support.data import START, bar

STANDING = {
    "news": NEWS,
    "mean": {"expression": "sma(close, 3)"},
    "gloomy": {"expression": 'answer("news") == "bad" and close < value("mean")'},
}
ALERTS = ["close < 97", 'answer("news") == "bad"', 'close < 100 and answer("news") == "bad"', 'value("gloomy")']
PRICES = st.sampled_from([95, 98, 102])


@st.composite
def feeds(draw):
    """Gives records in the order of their moments. Prices are bars or trades, and headlines repeat."""
    trading, records = draw(st.booleans()), []
    for minute in range(draw(st.integers(1, 10))):
        for second in draw(st.lists(st.integers(0, 59), max_size=2, unique=True).map(sorted)):
            text = draw(st.sampled_from(["bad", "good"])) + f" {draw(st.integers(0, 20))}"
            records.append(headline(text, minute + (second - 30) / 60))
        if trading:
            times = (START + 60 * minute + second for second in (5, 25, 45))
            records += [Trade(time=time, price=draw(PRICES), size=0.1, id=time) for time in times]
        else:
            records.append(bar(minute, draw(PRICES)))
    records.sort(key=lambda each: (each.time.timestamp() + 60 * hasattr(each, "close"), hasattr(each, "text")))
    return [*records, *[Trade(time=START + 3600, price=100)] * trading]


def new_session():
    return Driven(ALERTS, standing=STANDING, profile={"interval_s": 60})


def all_at_once(records):
    session = new_session()
    session.push(*records)
    session.judge()
    return session


def in_steps(records, data):
    """Also gives, for each firing, the records that were known when it was sent."""
    session, known, sent = new_session(), [], 0
    while sent < len(records):
        count = data.draw(st.integers(1, 6))
        session.push(*records[sent : sent + count])
        sent += count
        for step in data.draw(st.lists(st.sampled_from(["kill", 1, None]), max_size=3)):
            session.restart() if step == "kill" else session.judge(step)
        known += [records[:sent]] * (len(session.firings) - len(known))
    session.judge()
    return session, known + [records] * (len(session.firings) - len(known))


def timeline(session):
    state = session.checkpoint
    stories = [(story.headline, story.judgements) for story in state.stories]
    return state.bars[:], stories, {name: session.state.answers.results[name] for name in STANDING}


def moments(session):
    return {(each.name, each.time) for each in session.firings}


@settings(max_examples=60)
@given(feeds(), st.data())
def test_in_order_the_firings_are_the_same_for_any_batches_and_kills(records, data):
    expected, (found, _) = all_at_once(records), in_steps(records, data)
    assert timeline(found) == timeline(expected)
    described = [sorted((each.id, each.time, each.inputs) for each in one.firings) for one in (found, expected)]
    if not any(isinstance(each, Trade) for each in records):
        assert described[0] == described[1]


@settings(max_examples=120)
@given(feeds(), st.data())
def test_in_any_disorder_no_firing_is_missed_or_doubled_and_any_other_was_right_when_it_was_sent(records, data):
    repeated = records + data.draw(st.lists(st.sampled_from(records[:-1] or records), max_size=3))
    delays = [data.draw(st.integers(0, 8)) for _ in repeated]
    arriving = [record for _, _, record in sorted((at + delays[at], at, each) for at, each in enumerate(repeated))]
    expected, (found, known) = all_at_once(records), in_steps(arriving, data)
    assert timeline(found) == timeline(expected)
    assert len({each.id for each in found.firings}) == len(found.firings)
    for firing, so_far in zip(found.firings, known, strict=True):
        assert (firing.name, firing.time) in moments(all_at_once(so_far))
    assert {each.id for each in expected.firings} <= {each.id for each in found.firings}
