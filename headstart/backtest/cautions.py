"""Says what could mislead the reader of one back-test."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from headstart.backtest.market import Market
from headstart.backtest.returns import FEWEST_APART, Returns
from headstart.backtest.run import Run
from headstart.backtest.stamps import Stamps
from headstart.lessons.rules.overlap import overlap
from headstart.schemas.lessons import Lesson
from headstart.schemas.queries import Question
from headstart.schemas.records import Headline
from headstart.sessions.answers import covers
from headstart.sessions.expressions.series import time_of

if TYPE_CHECKING:
    from headstart.backtest.model import Answerer
    from headstart.lessons.rules.certification import Rate

# A split of 3 for 2 moves the price by more.
SUSPECT_RATIO = 1.45
NAMED = 3
CERTIFIED_WRONG = "wrong, of the certified"


def of_method(figures: Sequence[Returns]) -> Iterator[str]:
    yield (
        "A return starts at the open of the first bar after the signal, or at that bar's close if it has no open. "
        "It has no costs and no dividends. The base is every bar of the same symbols over the same span."
    )
    if any(each.count and each.low is None for each in figures):
        yield (
            f"Too few: with under {FEWEST_APART} returns that are apart, which is to say share no time with each "
            "other on any symbol, there is no interval, and the difference says little."
        )
    if tested := [(each.low, each.high) for each in figures if each.low is not None and each.high is not None]:
        clear = sum(low > 0 or high < 0 for low, high in tested)
        yield (
            f"{clear} of {len(tested)} intervals leave out 0 (*). They allow for returns that overlap, and by luck "
            "alone 1 in 20 would. Count the variants that you tried before this one, too."
        )


def of_prices(markets: Mapping[str, Market]) -> Iterator[str]:
    jumps, stale, unpriced = [], [], []
    if barless := [symbol for symbol, market in markets.items() if not len(market)]:
        yield f"These symbols have headlines and no bars, so no returns: {_some(barless)}. Check their spelling."
    for symbol, market in markets.items():
        closes = market.closes
        if (closes <= 0).any():
            unpriced.append(symbol)
            continue
        if len(far := np.flatnonzero(np.abs(np.diff(np.log(closes))) > np.log(SUSPECT_RATIO))):
            jumps.append(f"{symbol} on {time_of(market.times[far[0] + 1]).date()}")
        if market.dates is not None and (market.opens[1:] == closes[:-1]).mean() > 0.25:
            stale.append(symbol)
    if jumps:
        yield f"The close jumps as at a split, which would spoil signals and returns: check {_some(jumps)}."
    if stale:
        yield (
            f"Many daily opens of {_some(stale)} equal the close before. Unless that market never shuts, "
            "nobody could trade at them, and a return then includes the night's move."
        )
    if unpriced:
        yield f"Returns are left out where there is no price above 0: {_some(unpriced)}."


def of_stamps(runs: Sequence[Run], markets: Mapping[str, Market], stamps: Stamps) -> Iterator[str]:
    if stamps.moved:
        yield f"The bars of {_some(sorted(stamps.moved))} look stamped at their end, so each opened before its time."
    headlines = _headlines(runs)
    if dated := sum(each.time.timestamp() in stamps.days for each in headlines):
        yield (
            f"{dated:,} of {len(headlines):,} headlines have only a day, and may have come out after its close. "
            "As in a replay, they come before that day's bars and meet the prices of the day before. Their returns "
            "start only on the day after."
        )
    timed = (run for run in runs if any(each and each.time.timestamp() not in stamps.days for each in run.headlines))
    if not stamps.calendar and (daily := [run.symbol for run in timed if markets[run.symbol].dates is not None]):
        yield (
            f"There is no calendar to say when the days of {_some(daily)} open. So news from before an open is acted "
            "on a day late, and misses that day's move: give --calendar, such as XNYS."
        )


def of_answers(runs: Sequence[Run], choices: Mapping[str, Sequence[str]]) -> Iterator[str]:
    results = {name: [each for run in runs for each in run.answers[name]] for name in runs[0].answers}
    for rule in dict.fromkeys(rule for run in runs for rule in run.rules):
        results[f"Alert {rule.name}"] = [each for run in runs for each in run.conditions.get(rule.name, ())]
    for name, given in results.items():
        if given and all(each.basis == "no_data" for each in given):
            yield f"{name} never had an answer. {given[-1].reason}"
    if silent := [name for name, each in choices.items() if not each]:
        yield f"A number or free text cannot fire, so these are only in answers.csv: {', '.join(silent)}."


def of_model(runs: Sequence[Run], answerer: "Answerer", questions: Mapping[str | None, Question]) -> Iterator[str]:
    interpreter, state = answerer.interpreter, runs[0].state
    for name, query in questions.items():
        source = interpreter.source(state, query)
        if name and (reason := interpreter.why_uncovered(state, query)):
            yield f"The answers of {name} are unverified. {reason}"
        if isinstance(source, Lesson):
            yield from _of_lesson(name or "the trend", source, runs)
        elif source:
            yield f"{name or 'the trend'} was calibrated. If that was on these files, it looks better here than it is."


def of_certificates(run: Run, answerer: "Answerer", scores: Mapping[str, Mapping[str, "Rate"]]) -> Iterator[str]:
    for name, found in scores.items():
        if name in run.formulas.steps or not (wrong := found.get(CERTIFIED_WRONG)):
            continue
        source = answerer.interpreter.source(run.state, run.state.standing[name])
        risk = max((each.risk_bound or 0 for each in run.answers[name]), default=0)
        risk = risk or (source.certificate.risk if source and source.certificate else 1)
        if wrong.wilson[0] > risk:
            yield (
                f"The certificate of {name} does not hold here: {wrong.share:.0%} of the certified answers are wrong, "
                f"and it allows {risk * 100:g}%. Teach it on examples like these."
            )


def _of_lesson(name: str, lesson: Lesson, runs: Sequence[Run]) -> Iterator[str]:
    flattered = "It looks better here than it will on new ones: test it on what came later."
    if lesson.about == "headline":
        shared = overlap((each.text for each in _headlines(runs)), lesson.text_sample)
        if shared.count:
            yield (
                f"About {shared.rate:.0%} of these headlines taught the lesson of {name}, going by a sample of "
                f"{shared.of:,}. {flattered}"
            )
        unlike = sum(each.reason in (covers.UNLIKE, covers.UNSEEN) for run in runs for each in run.answers[name])
        if unlike:
            yield (
                f"{unlike:,} answers of {name} are unverified, because their symbol's stories were unlike those "
                "that it was certified on, or too few to tell."
            )
    elif lesson.taught_until:
        times = np.concatenate([run.as_of for run in runs])
        if (early := times <= lesson.taught_until.timestamp()).any():
            yield (
                f"The lesson of {name} was taught on bars up to {lesson.taught_until.date()}, and "
                f"{early.mean():.0%} of these are no later. {flattered}"
            )


def _headlines(runs: Sequence[Run]) -> list[Headline]:
    """Lists the headlines. One that names several symbols is listed for each."""
    return [headline for run in runs for headline in set(run.headlines) if headline]


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:NAMED]) + (f" and {len(names) - NAMED:,} more" if len(names) > NAMED else "")
