"""The English wordings that plainly ask for one figure of this session's bars.

Like the trend's grammar, it matches lower-case words with single spaces between them, from end to end. It has no
word for the future, a date, a day, another symbol or "all time", and so cannot match one.
"""

import re

from headstart.sessions.answers.trend_grammar import OWN_SYMBOL, any_of

_IT = any_of(OWN_SYMBOL, "it", "(?:the|this) (?:stock|symbol|ticker)")
_THE = rf"(?:{any_of('its', f'(?:the )?{OWN_SYMBOL}(?: s)?', 'the', '(?:the|this) stock s')} )?"
_OF_IT = rf"(?: (?:of|for|on) {_IT})?"
_OPENING = any_of(
    "please|pls|hi|hey|hello|ok|okay|so|just|quick (?:check|question|one)",
    "(?:can|could|would) you|do you know|i (?:d like|would like|want|need) to know",
    "(?:tell|give|show) me|let me know|get|report|show",
)
_WHAT_IS = r"(?:(?:what (?:is|s|was|has been)|whats|how much (?:is|was)) )?"
_CLOSING = "(?: (?:please|pls|thanks))?"
_OVER = "(?:over|in|across|for|during|of)"
_WINDOW = "(?:the|this|these) (?:current )?(?:window|data|bars)"
_COUNT = "([1-9][0-9]{0,8})"
_SPAN = rf"(?: {_OVER} (?:{_WINDOW}|(?:the )?(?:last|past) {_COUNT} (?:bars|candles)))?"
_NOW = "(?: (?:right )?now| currently| at the moment)?"

_LAST = any_of("last|latest|most recent|newest|current")
_LAST_BAR = rf"{_LAST} (?:bar|candle)"
_CLOSE = any_of("close|closing price|close price")
_PRICE = "(?:share |stock |traded |trade )?price"
_HIGHEST, _LOWEST, _AVERAGE = (
    any_of("highest|maximum|max|peak"),
    any_of("lowest|minimum|min"),
    any_of("average|mean|avg"),
)
_VOLUME = "(?:trading |traded )?volume"
_OPEN = any_of("open|opening price|open price")


def _of_last_bar(figure: str) -> str:
    return any_of(rf"{_LAST_BAR}(?: s)? {figure}", rf"{figure} (?:of|on|in|for) the {_LAST_BAR}")


def _wording(noun: str, when: str, *whole: str) -> re.Pattern[str]:
    """Matches a question for the noun, or one of the `whole` questions, followed by `when`."""
    named = rf"{_WHAT_IS}{_THE}(?:{noun}){_OF_IT}"
    return re.compile(rf"(?:{_OPENING} ){{0,4}}{any_of(named, *whole)}{when}{_CLOSING}")


def _over_a_span(noun: str, *whole: str) -> re.Pattern[str]:
    """The span comes after the noun, or before it as in "the 20-bar high", and never in both places."""
    return _wording(rf"(?:{_COUNT} (?:bar|period) (?!.* (?:bars|candles)))?(?:{noun})", _SPAN, *whole)


def _beside_average(side: str) -> re.Pattern[str]:
    """A moving average must name its bars: to a trader, "the moving average" is not the window's."""
    subject = any_of(rf"{_THE}(?:{_LAST} )?{any_of(_PRICE, _CLOSE)}{_OF_IT}", rf"{_IT}(?: trading)?")
    figure = rf"{_AVERAGE}(?: {any_of(_CLOSE, _PRICE)})?"
    average = any_of(rf"{_COUNT} (?:bar|period) (?:(?:simple )?moving )?{figure}", figure + _SPAN)
    question = rf"(?:(?:is|was) {subject}|did {_IT} close) (?:{side}) (?:its|the) {average}"
    return re.compile(rf"(?:{_OPENING} ){{0,4}}{question}{_NOW}{_CLOSING}")


CHANGE = "(close / close[{before}] - 1) * 100"

ABOUT_THE_LAST_BAR = {
    "close": _wording(
        any_of(rf"(?:{_LAST} )?(?:{OWN_SYMBOL} )?{any_of(_PRICE, _CLOSE)}", _of_last_bar(any_of(_PRICE, _CLOSE))),
        _NOW,
        rf"(?:what|where) (?:is|s) {_IT} trading(?: at)?",
        rf"(?:at )?what price (?:is {_IT}(?: trading)?|did {_IT} (?:last )?close)(?: at)?",
        rf"(?:what|where) did {_IT} (?:last )?close(?: at)?",
        rf"what {_THE}(?:{_LAST} )?{any_of(_PRICE, _CLOSE)}{_OF_IT} (?:is|was)",
    ),
    "open": _wording(any_of(rf"(?:last|latest|most recent) {_OPEN}", _of_last_bar(_OPEN)), _NOW),
    # Not "the last high": to a trader, that is the last peak.
    "high": _wording(_of_last_bar("high"), _NOW),
    "low": _wording(_of_last_bar("low"), _NOW),
    "volume": _wording(any_of(rf"{_LAST} {_VOLUME}", _of_last_bar(_VOLUME)), _NOW),
}
"""Each wording, by the expression that answers it."""

ABOUT_A_SPAN = {
    "highest(high, {bars})": _over_a_span(
        rf"high(?: price)?|{_HIGHEST} {any_of(_PRICE, 'high')}",
        rf"how high did {any_of(_IT, 'the price')} (?:go|get)",
    ),
    "lowest(low, {bars})": _over_a_span(
        rf"low(?: price)?|{_LOWEST} {any_of(_PRICE, 'low')}",
        rf"how low did {any_of(_IT, 'the price')} (?:go|get)",
    ),
    "highest(close, {bars})": _over_a_span(rf"{_HIGHEST} {_CLOSE}"),
    "lowest(close, {bars})": _over_a_span(rf"{_LOWEST} {_CLOSE}"),
    "sma(close, {bars})": _over_a_span(rf"{_AVERAGE}(?: {any_of(_CLOSE, _PRICE)})?"),
    "open[{before}]": _over_a_span(rf"(?:first )?{_OPEN}", rf"(?:what|where) did {_IT} open(?: at)?"),
    "close[{before}]": _over_a_span(rf"first {_CLOSE}"),
    "highest(high, {bars}) - lowest(low, {bars})": _over_a_span("(?:price |trading )?range"),
    "close > sma(close, {bars})": _beside_average("above|over|higher than"),
    "close < sma(close, {bars})": _beside_average("below|under|lower than"),
    CHANGE: _over_a_span("(?:percent|percentage|pct|%) change|change in percent"),
    "sma(volume, {bars}) * {bars}": _over_a_span(rf"total {_VOLUME}", "how many shares (?:were )?traded"),
    "sma(volume, {bars})": _over_a_span(rf"{_AVERAGE} {_VOLUME}"),
    "highest(volume, {bars})": _over_a_span(rf"{_HIGHEST} {_VOLUME}"),
    "lowest(volume, {bars})": _over_a_span(rf"{_LOWEST} {_VOLUME}"),
}
"""Each wording, by the expression that answers it, where `before` is one less than `bars`."""
