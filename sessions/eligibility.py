"""Which queries the gate may answer.

The ready distribution is computed before the question is known, so it would say "up" to "Is volume rising?".
Only a wording that this grammar matches from end to end is a trend query. In doubt, the engine answers.
"""

import re
import unicodedata
from collections.abc import Collection
from functools import lru_cache

from headstart.schemas.queries import Question

# Stands for the session's own symbol. Normalizing removes it from the question itself.
_OWN = "\t"
_NOUN = r"(?:(?:share |stock |closing )?prices?(?: action)?|market|stock|series|chart|ticker|symbol)"
_PRICE = rf"(?:(?:the |this )?{_NOUN}(?: of {_OWN})?|it|this|(?:the )?{_OWN}(?:(?: s)? {_NOUN})?)"
_TREND = (
    rf"(?:the |its |this )?(?:(?:{_OWN}|{_NOUN}) (?:s )?)?(?:(?:current|overall|recent|general|latest) )?"
    rf"(?:(?:price|market) )?(?:trend(?: direction)?|direction)(?: (?:of|in|for|on) {_PRICE})?"
)
# "Heading" and "headed" are left out: they ask where the price will go.
_MOVING = "(?:going|moving|trending)"
_PAIRS = (
    ("up", "down"),
    ("upwards?", "downwards?"),
    ("higher", "lower"),
    ("rising", "falling"),
    ("increasing", "decreasing"),
    ("(?:an |in an )?uptrend", "(?:a |in a )?downtrend"),
)
_EITHER = "(?:" + "|".join(f"{a} or {b}|{b} or {a}" for a, b in _PAIRS) + ")"
_WAY = "(?:(?:which|what) way|(?:in )?(?:which|what) direction)"
_NOW = "(?: (?:now|right now|currently|overall|at the moment|(?:over|in|across) (?:the|this|the current) window))?"
_IS = "(?:is|are|s|was|were)"
_FORMS = (
    rf"(?:what {_IS} |whats |how {_IS} |hows |(?:give|show) me )?{_TREND}",
    rf"what {_TREND} is",
    rf"(?:what {_IS} |whats )?the direction of {_TREND}",
    rf"(?:{_WAY}|how|where) {_IS} {_PRICE} (?:currently )?trending",
    rf"{_WAY} {_IS} (?:{_PRICE}|{_TREND}) (?:currently )?{_MOVING}(?: in)?",
    rf"{_WAY} {_IS} {_TREND}",
    rf"{_WAY} {_PRICE} (?:{_IS} {_MOVING}|went|moved)",
    rf"{_WAY} (?:did {_PRICE} (?:go|move|trend)|ha(?:s|ve) {_PRICE} (?:gone|moved|trended|been {_MOVING}))",
    rf"(?:{_IS} )?(?:{_PRICE}|{_TREND})(?: currently)?(?: {_MOVING})? {_EITHER}",
    rf"(?:did {_PRICE} (?:go|move|trend)|ha(?:s|ve) {_PRICE} (?:gone|moved|trended|been {_MOVING})) {_EITHER}",
    rf"did {_PRICE} (?:rise or fall|fall or rise)|ha(?:s|ve) {_PRICE} (?:risen or fallen|fallen or risen)",
    rf"(?:{_MOVING} )?{_EITHER}",
)
_ASKING = "(?:(?:can|could) you )?(?:please )?(?:tell me )?"
_ONE_WORD = "(?: (?:answer )?(?:in |with )?one word)?"
_TREND_WORDING = re.compile(rf"{_ASKING}(?:{'|'.join(_FORMS)}){_NOW}{_ONE_WORD}(?: {_EITHER}| up/down)?(?: please)?")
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
    readings = [wording, *(re.sub(rf"(?<!\S)\$?{name}(?!\S)", _OWN, wording) for name in names)]
    return any(map(_TREND_WORDING.fullmatch, readings))


def keeps_to_choices(query: Question, trend_choices: Collection[str]) -> bool:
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
