"""The English wordings that plainly ask which way this session's price went over its window.

It matches lower-case words with single spaces between them, so "what's" arrives as "what s".
It has no word for a negation, the future, a date or any other quantity, and so cannot match one.
"""

import re

# Stands for the session's own symbol. Normalizing removes it from the question itself.
OWN_SYMBOL = "\t"


def any_of(*forms: str) -> str:
    return f"(?:{'|'.join(forms)})"


_IS = any_of("is", "are", "s", "was", "were")
_HAS = any_of("has", "have", "s")
# Not "latest": the latest price, or move, is one bar.
_RECENT = any_of("current", "overall", "recent", "general")
_WINDOW = rf"(?:(?:the|this) )?(?:{_RECENT} )?(?:price )?(?:window|data|prices|bars)"
_WHEN = any_of(
    "(?:right )?now|rn|currently|overall|lately|recently|of late|so far|here|at the moment",
    f"(?:over|in|across|for|during|from|based on|looking at) {_WINDOW}",
)
_NOUN = any_of(
    "(?:share |stock |closing )?prices?(?: action| movement)?", "market|stock|shares|series|chart|ticker|symbol"
)
_PRICE = any_of(
    rf"(?:the |this )?(?:{_RECENT} )?{_NOUN}(?: (?:of|for) {OWN_SYMBOL})?",
    rf"(?:the )?{OWN_SYMBOL}(?:(?: s)? {_NOUN})?",
    "it|this|this thing|we|things",
)
_TREND = (
    rf"(?:the |its |this )?(?:{OWN_SYMBOL} (?:s )?|{_NOUN} s )?(?:{_RECENT} |latest )?(?:{OWN_SYMBOL} )?(?:{_NOUN} )?"
    rf"(?:trend(?: direction)?|direction(?: of (?:the )?(?:{_RECENT} )?(?:trend|move|movement))?)"
    rf"(?: (?:of|in|for|on) {_PRICE})?"
)
_SUBJECT = any_of(_PRICE, _TREND)
# "Is heading" asks where the price will go. "Has been heading" does not.
_MOVING = any_of("going|moving|trending|drifting|ticking|pointing|leaning|sloping")
_HAS_MOVED = any_of("gone|moved|trended|drifted", f"been {_MOVING}", "been heading")
_MOVE = any_of("go|move|trend|drift")
_UP = any_of(
    rf"(?:{_MOVING} )?(?:up|upwards?|higher)",
    "(?:in )?(?:an )?uptrend|on the way up|rising|climbing|increasing|gaining|rise|risen|rose|increase|increased",
)
_DOWN = any_of(
    rf"(?:{_MOVING} )?(?:down|downwards?|lower)",
    "(?:in )?(?:a )?downtrend|on the way down|falling|dropping|declining|decreasing|sliding|losing(?: ground)?",
    "fall|fallen|fell|decrease|decreased",
)
_OR = "(?: or (?:is it )?| ?/ ?)"
_EITHER = any_of(f"{_UP}{_OR}{_DOWN}", f"{_DOWN}{_OR}{_UP}")
_WAY = any_of("(?:which|what) ways?", "(?:in )?(?:which|what) direction")
_LATELY = "(?: currently| recently| generally)?"

_QUESTION = any_of(
    rf"(?:(?:what|how) {_IS} |whats |hows )?{_TREND}(?: looking(?: like)?| like)?",
    rf"what {_TREND} is|what {_HAS} {_TREND} been|what does {_TREND} look like",
    rf"what (?:trend|direction) (?:does|do) {_WINDOW} show|what trend {_IS} {_PRICE} (?:in|showing)",
    rf"{_WAY} {_IS} {_TREND}|(?:how|where) {any_of(_IS, _HAS)} {_PRICE}(?: been)?{_LATELY} trending",
    rf"{_WAY} {_IS} {_SUBJECT}{_LATELY} {_MOVING}(?: in)?",
    rf"{_WAY} (?:{_HAS} {_SUBJECT}{_LATELY} {_HAS_MOVED}|did {_PRICE} {_MOVE})(?: in)?",
    rf"{_WAY} {_SUBJECT} (?:{_IS} {_MOVING}|{_HAS} {_HAS_MOVED}|went|moved)(?: in)?",
    rf"(?:(?:{_IS} )?{_SUBJECT}{_LATELY} )?{_EITHER}",
    rf"{_HAS} {_SUBJECT}{_LATELY}(?: {_HAS_MOVED}| been)? {_EITHER}|did {_PRICE}(?: {_MOVE})? {_EITHER}",
    rf"(?:if|whether) {_SUBJECT}(?: {_IS}| {_HAS}(?: {_HAS_MOVED}| been)?| went| moved)? {_EITHER}",
)
_MANNER = any_of("please|pls|thanks", "(?:answer )?(?:in |with )?(?:one|a) word(?: answer| only)?")
_OPENING = any_of(
    _WHEN,
    _MANNER,
    "hi|hey|hello|yo|ok|okay|so|just|quick (?:check|question|one)",
    "(?:can|could|would) you|do you know|i (?:d like|would like|want|need) to know",
    "(?:tell|give|show) me|let me know|get|report|check|show",
)
_CLOSING = any_of(_WHEN, _MANNER, _EITHER)

TREND_WORDING = re.compile(rf"(?:{_OPENING} ){{0,4}}{_QUESTION}(?: {_CLOSING}){{0,4}}")
