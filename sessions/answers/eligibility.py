"""Which queries the gate may answer, and which plainly ask for a figure.

The ready distribution is computed before the question is known, so it would say "up" to "Is volume rising?".
Only a wording that the grammar matches from end to end is a trend query. In doubt, the engine answers.
"""

import re
import unicodedata
from collections.abc import Collection
from functools import lru_cache

from headstart.schemas.queries import Question
from headstart.sessions.answers.fact_grammar import (
    ABOUT_A_SPAN,
    ABOUT_THE_DAY,
    ABOUT_THE_LAST_BAR,
    ASKS_FOR_A_FIGURE,
    UNKNOWN,
)
from headstart.sessions.answers.trend_grammar import OWN_SYMBOL, TREND_WORDING

_PUNCTUATION = re.compile(r"[\s?!.,:;'\"`*_()\[\]\u00a1\u00bf\u2013\u2014\u2018\u2019\u201c\u201d-]+")
_TICKER = re.compile(r"\b(?!OK\b)[A-Z]{2,}\b")
_LONGEST_WORDING = 300


def _normalized(text: str) -> str:
    return _PUNCTUATION.sub(" ", unicodedata.normalize("NFKC", text).casefold()).strip()


def _readings(wording: str, session_id: str) -> list[str]:
    # `SPY@1h` is also `SPY`, and `^GSPC` also `GSPC`.
    symbol = session_id.split("@")[0]
    names = [
        re.escape(name)
        for name in map(_normalized, (session_id, symbol, symbol.lstrip("^")))
        if name and name in wording
    ]
    # Both readings are tried, because a ticker can be an ordinary word: IT, NOW, UP.
    return [wording, *(re.sub(rf"(?<!\S)\$?{name}(?!\S)", OWN_SYMBOL, wording) for name in names)]


@lru_cache(1024)
def _asks_for_trend(wording: str, session_id: str) -> bool:
    return any(map(TREND_WORDING.fullmatch, _readings(wording, session_id)))


@lru_cache(1024)
def _asks_for_figure(reading: str) -> tuple[str, int | None] | None:
    for wordings, unnamed in ((ABOUT_THE_LAST_BAR, 1), (ABOUT_THE_DAY, 0), (ABOUT_A_SPAN, None)):
        for formula, grammar in wordings.items():
            if found := grammar.fullmatch(reading):
                return formula, next((int(count) for count in found.groups() if count), unnamed)
    return None


def figure_asked(query: Question, session_id: str, phrasings: Collection[str]) -> tuple[str, int | None] | None:
    """Gives the formula of a factual question, and the bars or days that it names: None is the window, 0 the day."""
    if not query.question or query.choices or len(query.question) > _LONGEST_WORDING:
        return None
    if (wording := _normalized(query.question)) in map(_normalized, phrasings):
        return None
    # A word in capitals may be a ticker, such as Lowe's, so "the LOW price" may be about another symbol.
    tickers = set(_TICKER.findall(query.question)) - {"VWAP", *_TICKER.findall(session_id.upper())}
    readings = _readings(wording, session_id) if query.question.isupper() or not tickers else ()
    if len(meanings := set(filter(None, map(_asks_for_figure, readings)))) == 1:
        return meanings.pop()
    asks = meanings or (ASKS_FOR_A_FIGURE.fullmatch(wording) and not _asks_for_trend(wording, session_id))
    return (UNKNOWN, 0) if asks else None


def keeps_to_choices(query: Question, trend_choices: Collection[str]) -> bool:
    if query.about != "window" or query.expression:
        return False
    return query.choices is None or set(query.choices) == set(trend_choices)


def is_trend_query(
    query: Question, session_id: str, trend_choices: Collection[str], phrasings: Collection[str] = ()
) -> bool:
    if not keeps_to_choices(query, trend_choices):
        return False
    if query.question is None:
        return True
    wording = _normalized(query.question)
    if wording and wording in map(_normalized, phrasings):
        return True
    return len(wording) <= _LONGEST_WORDING and _asks_for_trend(wording, session_id)
