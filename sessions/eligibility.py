"""Which queries the gate may answer.

The ready distribution is computed before the question is known, so it would say "up" to "Is volume rising?".
Only a wording that this grammar matches from end to end is a trend query. In doubt, the engine answers.
"""

import re
from collections.abc import Collection

from headstart.schemas.queries import Question

# Stands for the session's own id. Being punctuation, it cannot come from the question itself.
_OWN = "@"
_PRICE = rf"(?:(?:the |this )?(?:price|prices|market|stock)|it|(?:the )?{_OWN}(?: s)?(?: price)?)"
_TREND = rf"(?:the )?(?:{_OWN} (?:s )?)?(?:current |overall |recent )?(?:price )?(?:trend|direction)"
_MOVING = "(?:going|moving|trending)"
_EITHER = "(?:up or down|down or up|rising or falling|falling or rising)"
_NOW = "(?: (?:now|right now|currently|overall|(?:over|in) (?:the|this) window))?"
_FORMS = (
    rf"(?:what is |what s |whats |tell me )?{_TREND}(?: (?:of|in|for) {_PRICE})?",
    rf"(?:which way|(?:in )?(?:which|what) direction) (?:is|are) {_PRICE} {_MOVING}",
    rf"(?:which way|(?:in )?(?:which|what) direction) did {_PRICE} (?:go|move)",
    rf"(?:is|are) (?:{_PRICE}|{_TREND})(?: {_MOVING})? {_EITHER}",
    rf"did {_PRICE} (?:go|move) {_EITHER}",
    _EITHER,
)
_TREND_WORDING = re.compile(rf"(?:please )?(?:{'|'.join(_FORMS)}){_NOW}(?: {_EITHER})?(?: please)?")
_PUNCTUATION = re.compile(r"[\s?!.,:;'\"\u2019\u2013\u2014()-]+")


def asks_for_trend(question: str, session_id: str) -> bool:
    if _OWN in question.replace(session_id, ""):
        return False
    # The id must be written exactly: for a session called `DOWN`, "down" is still a word.
    naming_itself = re.sub(rf"(?<!\w){re.escape(session_id)}(?!\w)", _OWN, question)
    return any(
        _TREND_WORDING.fullmatch(_PUNCTUATION.sub(" ", wording.casefold()).strip())
        for wording in (question, naming_itself)
    )


def is_trend_query(query: Question, session_id: str, trend_choices: Collection[str]) -> bool:
    if query.choices is not None and set(query.choices) != set(trend_choices):
        return False
    return query.question is None or asks_for_trend(query.question, session_id)
