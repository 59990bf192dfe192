from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from headstart.schemas.profile import Profile
from headstart.sessions.state import window
from tests.support.data import bar, session

shapes = st.tuples(st.sampled_from(["SPY", "^GSPC", "BTC/USD", "A"]), st.integers(2, 9), st.integers(1, 12))


@given(shapes)
def test_the_window_stays_full_and_then_drops_a_hop_at_a_time(shape):
    session_id, size, hop = shape
    counts = [window.visible_count(session_id, Profile(window=size, hop=hop), records) for records in range(80)]
    assert counts[: size + 1] == list(range(size + 1))
    assert all(size <= count < size + hop for count in counts[size:])
    assert {after - before for before, after in pairwise(counts[size + hop :])} <= {1, 1 - hop}


def test_symbols_do_not_all_hop_together():
    assert len({window.visible_count(f"S{number}", Profile(), 1000) for number in range(64)}) > 8


@given(shapes, st.integers(9, 40))
def test_the_window_built_ahead_starts_the_next_one(shape, count):
    session_id, size, hop = shape
    now, *later = (session(session_id, map(bar, range(count + more)), window=size, hop=hop) for more in range(hop + 1))
    hopped = next(window.visible(state) for state in later if window.visible(state)[0] != window.visible(now)[0])
    assert window.after_next_hop(now) == tuple(each for each in hopped if each in now.bars)
