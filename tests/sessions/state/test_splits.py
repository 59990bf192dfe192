import numpy as np
import pytest

from headstart.schemas import mutations as kinds
from headstart.schemas.errors import InvalidInput
from headstart.schemas.records import Bar, Trade
from headstart.sessions.state import parts
from tests.sessions.state.test_days import STANDING, XNYS, bars_in, dailies, expected, figures, invented
from tests.support.core import Driven
from tests.support.data import START, bar, bars_of

AT = START + 3 * 60


def split(time=AT, ratio=4):
    return kinds.ApplySplit(time=time, ratio=ratio)


def held(session):
    return [(each.close, each.volume) for each in session.checkpoint.bars]


def raw():
    return [bar(minute, 400, volume=10) for minute in range(3)]


def test_it_is_one_commit_that_fires_nothing_and_is_safe_to_retry():
    session = Driven(["close < 200", "roc(close, 1) < -20", "volume > 2 * volume[1]"], raw())
    version = session.checkpoint.version
    session.apply(split())
    assert (session.outcome.version, session.outcome.corrected) == (version + 1, 3)
    session.restart()
    session.apply(split(AT + 3600))
    assert (session.outcome.version, session.outcome.duplicates) == (version + 1, 1)
    session.push(bar(3, 100, volume=40))
    assert (held(session), session.firings, session.checkpoint.warnings) == ([(100, 40)] * 4, [], ())


def test_another_ratio_corrects_it_and_1_undoes_it():
    session = Driven(bars=raw())
    for ratio, close in ((2, 200), (4, 100), (1, 400)):
        session.apply(split(ratio=ratio))
        assert held(session) == [(close, 4000 / close)] * 3


def test_records_from_before_it_may_come_again_in_old_shares_or_in_new():
    session = Driven(bars=raw())
    session.apply(split())
    session.push(*raw(), bar(2, 100, volume=40), bar(-1, 404, volume=1))
    assert (session.outcome.duplicates, held(session)[0]) == (4, (101, 4))


def test_an_open_bar_of_trades_is_adjusted_too():
    session = Driven(bars=[Trade(time=0, price=400, size=1), Trade(time=60, price=400, size=2)])
    session.apply(split(120))
    session.push(Trade(time=61, price=404, size=1), Trade(time=120, price=99, size=1))
    assert held(session) == [(100, 4), (101, 12)]


def test_one_that_would_make_a_jump_is_refused_and_the_real_jump_is_named():
    session = Driven(bars=bars_of(400, 401, 400, 401, 100, 101))
    with pytest.raises(InvalidInput, match=r"from 400 to 401, which is no such split.*4-for-1 split"):
        session.apply(split())
    with pytest.raises(InvalidInput, match="no such split"):
        Driven(bars=bars_in(invented("2024-03-04", "2024-03-12")), profile=XNYS).apply(split("2024-03-06"))


@pytest.mark.parametrize("announced", [True, False])
def test_the_days_figures_are_those_of_an_adjusted_history_also_after_a_rebuild(announced):
    frame, time = invented("2024-03-04", "2024-03-12 12:00"), "2024-03-12T00:00:00Z"
    before, sent = frame.time < time, frame.copy()
    sent.loc[before, ["open", "high", "low", "close"]] *= 4
    frame.loc[before, "volume"] *= 4
    session = Driven(bars=bars_in(sent[before] if announced else sent), profile=XNYS, standing=STANDING)
    session.apply(split(time))
    session.push(*bars_in(sent[~before]))
    session.restart()
    np.testing.assert_allclose(figures(session), expected(frame)[-1], rtol=1e-12)
    for feed in (sent, frame):
        session.apply(
            kinds.Restore(rebuilt=parts.whole(Driven(bars=bars_in(feed), profile=XNYS).checkpoint), read_to={})
        )
        np.testing.assert_allclose(figures(session), expected(frame)[-1], rtol=1e-12)


@pytest.mark.parametrize("last_close", [15, 60])
def test_loaded_daily_bars_are_adjusted_unless_their_vendor_has_done_so(last_close):
    feed = [Bar(time=f"2024-03-08T20:5{minute}Z", close=last_close) for minute in (8, 9)]
    session = Driven(bars=feed, profile=XNYS)
    session.push(*dailies("2024-03-04", 5))
    session.apply(split("2024-03-11"))
    assert session.value("daily(close) / close") == 1


def test_a_firing_names_a_jump_that_it_reads():
    session = Driven(["roc(close, 1) < -2"], bars_of(400, 401, 400, 401, 400, 401))
    jumped, later = session.push(bar(6, 100), bar(7, 100), bar(8, 95))
    assert ("4-for-1 split" in jumped.text, later.warnings) == (True, ())


@pytest.mark.parametrize(("close", "low"), [(25.5, None), (37.32, None), (34, 16.8)])
def test_a_real_jump_in_volatility_is_no_split(close, low):
    session = Driven(bars=[*bars_of(17, 17.1, 17, 17.1, 17, 17), bar(6, close, low=low)])
    (warning,) = session.checkpoint.warnings
    assert "split" not in warning
