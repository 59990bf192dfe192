import pytest

from headstart.schemas.profile import Profile
from headstart.sessions.answers import rules
from headstart.sessions.prompt import wording
from tests.support.data import bar, bars_of


@pytest.mark.parametrize(
    ("closes", "figure"),
    [
        ((100, 103.1), "+3.1%"),
        ((100, 99.988), "-0.012%"),
        ((100, 225), "+125.0%"),
        ((100, 100), "0.0%"),
        ((0.00003, 0.0000303), "+1.0%"),
        ((-10, -5), "+50.0%"),
        ((20, -37.63), "-288.2%"),
        ((0, 4), "+4.0"),
        ((1e-300, 1e300), "+1.000000e+602%"),
        ((1, 50, 60, 70, 100), "+100.0%"),
    ],
)
def test_the_summary_gives_the_change_over_the_last_window_bars(closes, figure):
    assert wording.summary(bars_of(*closes), Profile(window=4)) == f"\nOverall change: {figure}\n"


def test_there_is_no_summary_when_it_is_off_or_undefined():
    assert wording.summary(bars_of(1, 2), Profile(summary=False)) == ""
    assert wording.summary(bars_of(1), Profile()) == ""
    assert wording.summary(bars_of(1, 2), Profile(figures=["volume"])) == ""


@pytest.mark.parametrize(
    ("close", "line"), [(0.00002854, "0.00002854\n"), (129815.00000000001, "129815\n"), (97230000, "97230000\n")]
)
def test_a_price_keeps_its_digits_at_any_scale(close, line):
    assert wording.bar_line(bar(0, close), Profile()) == line


def test_a_bar_can_be_written_in_full():
    assert wording.bar_line(bar(0, 2, open=1, high=3, volume=40), Profile(bar_format="ohlcv")) == "1 3 ? 2 40\n"


def test_the_summary_carries_the_figures_that_the_rules_judge_by():
    closes, volumes = (10, 14, 10, 11, 12), (50, 50, 0, 75, 75)
    bars = [bar(minute, close, volume=volumes[minute]) for minute, close in enumerate(closes[:-1])]
    bars.append(bar(4, 11.5, volume=75))
    profile = Profile(window=5, figures=["volatility", "volume", "range"])
    assert wording.summary(bars, profile).splitlines()[1:] == [
        "Change in volatility: -81.2%",
        "Change in volume: +50.0%",
        "Last price against the middle of the range: -25.0%",
    ]
    named = {rule: rules.classes(rule, profile)[rules.label(rule, bars, profile)] for rule in rules.FIGURES}
    assert named == {"trend": "up", "volatility": "falling", "volume": "rising", "range": "low"}


@pytest.mark.parametrize(
    ("closes", "band", "label"), [((100, 100), 0, None), ((100, 100), 1, 2), ((100, 99), 1, 2), ((100, 98.9), 1, 1)]
)
def test_ties_are_left_out_unless_there_is_a_flat_class(closes, band, label):
    assert rules.label("trend", bars_of(*closes), Profile(flat_band=band)) == label
