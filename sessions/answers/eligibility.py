"""Which queries the gate may answer.

The ready distribution is computed before the question is known, so it would say "up" to "Is volume rising?".
Only a wording that the grammar matches from end to end is a trend query. In doubt, the engine answers.
"""

import re
import unicodedata
from collections.abc import Collection
from functools import lru_cache

from headstart.schemas.queries import Question
from headstart.sessions.answers.trend_grammar import OWN_SYMBOL, TREND_WORDING

_PUNCTUATION = re.compile(r"[\s?!.,:;'\"`*_()\[\]\u00a1\u00bf\u2013\u2014\u2018\u2019\u201c\u201d-]+")
_LONGEST_WORDING = 300


def _normalized(text: str) -> str:
    return _PUNCTUATION.sub(" ", unicodedata.normalize("NFKC", text).casefold()).strip()


@lru_cache(1024)
def _asks_for_trend(wording: str, session_id: str) -> bool:
    # `SPY@1h` is also `SPY`, and `^GSPC` also `GSPC`.
    symbol = session_id.split("@")[0]
    names = [re.escape(name) for name in map(_normalized, (session_id, symbol, symbol.lstrip("^"))) if name]
    # Both readings are tried, because a ticker can be an ordinary word: IT, NOW, UP.
    readings = [wording, *(re.sub(rf"(?<!\S)\$?{name}(?!\S)", OWN_SYMBOL, wording) for name in names)]
    return any(map(TREND_WORDING.fullmatch, readings))


def keeps_to_choices(query: Question, trend_choices: Collection[str]) -> bool:
    return query.about == "window" and (query.choices is None or set(query.choices) == set(trend_choices))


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
