from pathlib import Path

import pytest

from headstart.schemas.queries import Question
from headstart.sessions.expressions.facts import NOT_COMPUTED, asked_by
from headstart.sessions.expressions.timeline import Timeline
from tests.support.data import bar, session

CLOSES = 90, 10, 14, 11, 12
BARS = [bar(n, close, open=close - 0.5, high=close + 1, low=close - 2, volume=n + 1) for n, close in enumerate(CLOSES)]
STATE = session("SPY@1m", BARS, window=4)


def answer(question, state=STATE):
    fact, timeline = asked_by(Question(question=question), state), Timeline(state)
    return fact and fact.at(timeline, timeline.newest)


@pytest.mark.parametrize(
    ("question", "value", "bars"),
    [
        ("what's the last price", 12, 1),
        ("What is SPY's current price?", 12, 1),
        ("Price of $SPY right now, please", 12, 1),
        ("What was the last close?", 12, 1),
        ("Where is it trading?", 12, 1),
        ("What was the volume of the last bar?", 5, 1),
        ("last bar's high", 13, 1),
        ("What was the high in the window?", 15, 4),
        ("WHAT WAS THE LOW OF THE LAST 4 BARS", 8, 4),
        ("How high did SPY go in this window?", 15, 4),
        ("Lowest close?", 10, 4),
        ("Can you tell me the highest closing price in the window?", 14, 4),
        ("highest close over the last 5 bars", 90, 5),
        ("What's the average close?", 11.75, 4),
        ("What was the first open?", 9.5, 4),
        ("first close", 10, 4),
        ("What was the range of these bars?", 7, 4),
        ("What is the percent change over the window?", 20, 4),
        ("Total volume in the past 3 bars", 12, 3),
        ("average volume", 3.5, 4),
        ("What's the 2-bar high?", 13, 2),
        ("5 period average", 27.4, 5),
        ("lowest close of last 2 candles", 11, 2),
        ("Tell me what the last close was", 12, 1),
        ("At what price is SPY trading?", 12, 1),
        ("latest open", 11.5, 1),
        ("percent change over the last 3 bars", 20, 4),
        ("How many shares traded in the window?", 14, 4),
    ],
)
def test_a_plain_question_gets_its_figure_and_its_span(question, value, bars):
    result = answer(question)
    assert (result.value, result.answer, result.basis) == (pytest.approx(value), f"{value:g}", "computed")
    assert (result.span.bars, result.span.first, result.span.last) == (bars, BARS[-bars].time, BARS[-1].time)


@pytest.mark.parametrize(
    ("question", "value", "bars"),
    [
        ("Is the close above its average?", True, 4),
        ("Is SPY trading below its 5-bar moving average right now?", True, 5),
        ("Did it close above the 5 period average?", False, 5),
        ("Is the last price under the average close of the last 2 bars?", False, 2),
    ],
)
def test_a_close_is_compared_with_its_average(question, value, bars):
    result = answer(question)
    assert (result.value is value, result.answer, result.span.bars) == (True, "yes" if value else "no", bars)


def test_one_bar_has_no_change():
    result = answer("% change in the window", session("SPY", BARS[:1]))
    assert (result.basis, "needs 2 bar" in result.reason) == ("no_data", True)


@pytest.mark.parametrize(
    "question",
    [
        "What is the next close?",
        "What's the price target?",
        "What is the all-time high?",
        "What's the 52-week low?",
        "What's the market cap?",
        "How much did it fall last week?",
        "What was the high yesterday?",
        "What was the high in 2020?",
        "highest close in the last 999999 bars",
        "What was the last high?",
        "What's the last price of AAPL?",
        "what is the price of gold",
        "What is the LOW price?",
        "What is the second highest close?",
        "When was the high?",
        "What is the price in euros?",
        "What was the high and the low?",
        "What was the high so far this year?",
        "What's the 500-day average?",
    ],
)
def test_a_figure_that_cannot_be_computed_is_not_left_to_the_model(question):
    assert answer(question) is NOT_COMPUTED


@pytest.mark.parametrize(
    "question",
    [
        "What will the price be?",
        "Why was the close so low?",
        "Is the price high?",
        "What is the price doing?",
        "What's the price trend?",
        "What is driving the volume?",
        "What is a closing price?",
        "Describe the last few prices.",
        "last price + 1",
        "the 2-bar high over the last 5 bars",
        "average true range",
        "Is the close above its moving average?",
        "Is the close above its 2-bar exponential moving average?",
        "Is AAPL above its average?",
        "Will it close above its average?",
        "Is the close above its 2-bar average over the last 5 bars?",
        "Where will it open?",
        "highest close in the next 5 bars",
    ],
)
def test_a_forecast_or_a_judgement_is_left_to_the_model(question):
    assert answer(question) is None


@pytest.mark.parametrize("question", ["What was the open?", "What's the volume?", "How much is SPY up today?"])
def test_without_a_calendar_a_question_about_the_day_says_so(question):
    assert (answer(question).basis, "calendar" in answer(question).reason) == ("no_data", True)


def test_choices_and_a_profiles_phrasing_leave_it_to_the_model_and_an_ambiguous_ticker_to_nobody():
    assert asked_by(Question(question="Price?", choices=["high", "low"]), STATE) is None
    assert asked_by(Question(question="Price?"), session(gate={"phrasings": ["price"]})) is None
    assert answer("What is the low price?", session("LOW")) is NOT_COMPUTED


def test_of_the_trends_wordings_and_near_misses_only_plain_figures_are_computed():
    files = (Path(__file__).parents[1] / "answers").glob("*phrasings.tsv")
    questions = [line.split("\t")[1] for file in files for line in file.read_text().splitlines() if "\t" in line]
    facts = {question for question in questions if answer(question) not in (None, NOT_COMPUTED)}
    assert facts == {"What is the current price?", "What is the price?"}
