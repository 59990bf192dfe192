"""Each subscription has offsets of its own, also in a checkpoint that format 1 stored."""

import pytest

from headstart.schemas import mutations as kinds
from headstart.schemas.errors import Unavailable
from headstart.schemas.profile import Profile
from headstart.schemas.progress import Reader
from headstart.schemas.records import Delivery, Headline, Trade
from headstart.schemas.sessions import SessionDefaults
from headstart.sessions.state import parts
from headstart.sessions.state.checkpoint import Checkpoint
from headstart.sessions.state.mutations import apply
from tests.support.data import START, bar

NEW = Checkpoint(id="SPY")
FIRST, SECOND = Reader(id="first", decoding="a"), Reader(id="second", decoding="a")
UPGRADED = Reader(decoding="a")


def feed(name, *offsets, reader=FIRST, make=bar, **defaults):
    deliveries = [Delivery(topic="t", partition=0, offset=offset, records=[make(offset)]) for offset in offsets]
    return kinds.Feed(subscription=name, defaults=SessionDefaults(**defaults), deliveries=deliveries, reader=reader)


def news(offset):
    return Headline(time=START + offset, text=f"News {offset}")


def trade(offset):
    return Trade(time=START + offset, price=1, size=1)


def after(*mutations, state=NEW):
    for mutation in mutations:
        state = parts.read(parts.whole(apply(state, mutation)[0]), "the session")[0]
    return state


def in_format_1(state):
    return state.changed(progress={})


def taken(state, mutation):
    outcome = apply(state, mutation)[1]
    return outcome.accepted, outcome.duplicates


def test_a_second_subscription_to_a_topic_gets_all_its_records():
    state = after(feed("news", 99, make=news), feed("bars", *range(10)))
    assert (state.records, state.offsets) == (10, {"t:0": 99})


def test_a_subscription_that_is_made_again_skips_only_the_messages_that_it_took():
    state = after(feed("s", 5, 6, make=trade))
    assert taken(state, feed("s", *range(3, 9), reader=SECOND, make=trade)) == (4, 2)
    state = after(feed("s", 3, reader=SECOND, make=trade), state=state)
    assert taken(state, feed("s", *range(3, 9), reader=Reader(id="third", decoding="a"), make=trade)) == (3, 3)


def test_a_subscription_that_is_made_again_with_another_mapping_skips_nothing():
    state = after(feed("s", 0, 9, make=news))
    assert taken(state, feed("s", *range(10), reader=Reader(id="second", decoding="b"))) == (10, 0)


def test_a_changed_mapping_goes_on_where_the_old_one_was():
    state, changed = after(feed("s", 0, 1, make=trade)), Reader(id="first", revision=1, decoding="b")
    assert taken(state, feed("s", 1, 2, reader=changed, make=trade)) == (1, 1)


def test_a_consumer_that_has_yet_to_notice_an_update_does_not_undo_it():
    updated = feed("s", reader=Reader(id="first", revision=1, decoding="a"), profile=Profile(window=9))
    state = after(feed("s", 0), updated, feed("s", 1))
    assert (state.profile.window, state.records) == (9, 2)


def test_an_update_makes_no_session_and_joins_none():
    other = after(feed("other", 0))
    assert [after(feed("s", profile=Profile(window=9)), state=state) for state in (NEW, other)] == [NEW, other]


def test_format_1_offsets_go_to_the_one_subscription_that_took_them():
    state = in_format_1(after(feed("s", 0, 1, 2, make=trade)))
    assert taken(state, feed("s", 1, 2, 3, reader=UPGRADED, make=trade)) == (1, 2)
    state = after(feed("new", 0, make=news), state=state)
    assert (state.story_count, taken(state, feed("s", 2, 3, reader=UPGRADED, make=trade))) == (1, (1, 1))


@pytest.mark.parametrize("make", [bar, trade])
def test_format_1_offsets_that_two_subscriptions_shared_replay_nothing_and_skip_nothing(make):
    state = in_format_1(after(feed("prices", 0, 1, 2, make=make), feed("news", 9, make=news)))
    assert taken(state, feed("prices", *range(1, 12), reader=UPGRADED, make=make)) == (9, 2)
    assert taken(state, feed("news", 9, 10, reader=UPGRADED, make=news)) == (1, 1)


def test_a_session_that_format_1_deleted_stays_deleted_until_a_new_message():
    state = in_format_1(after(feed("s", 0, 1), kinds.DeleteSession()))
    assert not after(feed("s", 0, 1, reader=UPGRADED), state=state).exists
    assert after(feed("s", 0, 1, 2, reader=UPGRADED), state=state).records == 1


def test_a_rebuild_is_taken_only_if_it_has_read_all_that_the_session_has():
    state, rebuilt = after(feed("s", 3, 4)), after(feed("s", 0, 1, 2, 3))
    with pytest.raises(Unavailable, match="behind"):
        apply(state, kinds.Restore(rebuilt=parts.whole(rebuilt), read_to={"s/t:0": 4}))
    restored = after(
        kinds.Restore(rebuilt=parts.whole(after(feed("s", 4), state=rebuilt)), read_to={"s/t:0": 5}), state=state
    )
    assert (restored.records, restored.version, taken(restored, feed("s", 4, 5))) == (5, state.version + 1, (1, 1))
