"""The English wordings that plainly ask for one figure of this session's bars.

Like the trend's grammar, it matches lower-case words with single spaces between them, from end to end. It has no
word for the future, a date, another symbol or "all time", and so cannot match one.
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
_HIGHEST = any_of("highest|maximum|max|peak")
_LOWEST = any_of("lowest|minimum|min")
_AVERAGE = any_of("average|mean|avg")
_VOLUME = "(?:trading |traded )?volume"
_OPEN = any_of("open|opening price|open price")
_TODAY = any_of("today|so far(?: today)?|today so far|(?:on|for|of) the day")
_HIGH = rf"high(?: price)?|{_HIGHEST} {any_of(_PRICE, 'high')}", rf"how high did {any_of(_IT, 'the price')} (?:go|get)"
_LOW = rf"low(?: price)?|{_LOWEST} {any_of(_PRICE, 'low')}", rf"how low did {any_of(_IT, 'the price')} (?:go|get)"
_DID_OPEN = rf"(?:what|where) did {_IT} open(?: at)?"
_RANGE = "(?:price |trading )?range"
_PERCENT = "(?:percent|percentage|pct|%) change|change in percent"
_SHARES = "how many shares (?:were |have )?traded"


def _of_last_bar(figure: str) -> str:
    return any_of(rf"{_LAST_BAR}(?: s)? {figure}", rf"{figure} (?:of|on|in|for) the {_LAST_BAR}")


def _wording(noun: str, when: str, *whole: str) -> re.Pattern[str]:
    """Matches a question for the noun, or one of the `whole` questions, followed by `when`."""
    named = rf"{_WHAT_IS}{_THE}(?:{noun}){_OF_IT}"
    return re.compile(rf"(?:{_OPENING} ){{0,4}}{any_of(named, *whole)}{when}{_CLOSING}")


def _over_a_span(noun: str, *whole: str) -> re.Pattern[str]:
    """The span comes after the noun, or before it as in "the 20-bar high", and never in both places."""
    return _wording(rf"(?:{_COUNT} (?:bar|period) (?!.* (?:bars|candles)))?(?:{noun})", _SPAN, *whole)


def _of_the_day(noun: str, *whole: str) -> re.Pattern[str]:
    return _wording(rf"(?:(?:today s|day s|day|session s|session) )?(?:{noun})", f"(?: {_TODAY})?{_NOW}", *whole)


def _beside_average(side: str) -> re.Pattern[str]:
    """A moving average must name its bars: to a trader, "the moving average" is not the window's."""
    subject = any_of(rf"{_THE}(?:{_LAST} )?{any_of(_PRICE, _CLOSE)}{_OF_IT}", rf"{_IT}(?: trading)?")
    figure = rf"{_AVERAGE}(?: {any_of(_CLOSE, _PRICE)})?"
    average = any_of(rf"{_COUNT} (?:bar|period) (?:(?:simple )?moving )?{figure}", figure + _SPAN)
    question = rf"(?:(?:is|was) {subject}|did {_IT} close) (?:{side}) (?:its|the) {average}"
    return re.compile(rf"(?:{_OPENING} ){{0,4}}{question}{_NOW}{_CLOSING}")


CHANGE = "roc(close, {before})"
MOVE_TODAY = "(close - prev_close) / abs(prev_close) * 100"
MOVE_SINCE_OPEN = "(close - day_open) / abs(day_open) * 100"
MOVES = MOVE_TODAY, MOVE_SINCE_OPEN
"""These are answered in words, as "down 1.65%"."""
UNKNOWN = ""
"""Stands for the formula of a figure that no wording here covers."""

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

_DAYS_AVERAGE = rf"{_COUNT} day (?:(?:simple )?moving )?{_AVERAGE}"
_MOVED = any_of(rf"(?:is|s) {_IT} (?:up|down)(?: or (?:up|down))?", rf"(?:has|did) {_IT} (?:moved?|changed?)")
ABOUT_THE_DAY = {
    "day_open": _of_the_day(_OPEN, _DID_OPEN),
    "day_high": _of_the_day(*_HIGH),
    "day_low": _of_the_day(*_LOW),
    "day_high - day_low": _of_the_day(_RANGE),
    "day_volume": _of_the_day(rf"(?:total )?{_VOLUME}", _SHARES),
    "vwap": _of_the_day("vwap|volume weighted average price"),
    "prev_close": _wording(rf"(?:previous|prior|yesterday s|previous day s) {_CLOSE}", ""),
    MOVE_TODAY: _of_the_day("change|move|return", rf"(?:by )?how (?:much|far) {_MOVED}"),
    MOVE_SINCE_OPEN: _wording("change|move|return", " (?:since|from) the open", rf"(?:by )?how (?:much|far) {_MOVED}"),
    f"+{MOVE_TODAY}": _of_the_day(_PERCENT),
    "close > prev_close": re.compile(rf"is {_IT} (?:up|higher|green) (?:today|on the day)"),
    "close < prev_close": re.compile(rf"is {_IT} (?:down|lower|red) (?:today|on the day)"),
    "close > vwap": re.compile(rf"is {_IT}(?: trading)? above (?:its |the )?vwap{_NOW}"),
    "close < vwap": re.compile(rf"is {_IT}(?: trading)? below (?:its |the )?vwap{_NOW}"),
    "daily(sma(close, {days}))": _wording(_DAYS_AVERAGE, _NOW),
    "close > daily(sma(close, {days}))": re.compile(rf"is {_IT}(?: trading)? above (?:its|the) {_DAYS_AVERAGE}{_NOW}"),
    "close < daily(sma(close, {days}))": re.compile(rf"is {_IT}(?: trading)? below (?:its|the) {_DAYS_AVERAGE}{_NOW}"),
}
"""The same. With no span named, "the high" is the day's."""

ABOUT_A_SPAN = {
    "highest(high, {bars})": _over_a_span(*_HIGH),
    "lowest(low, {bars})": _over_a_span(*_LOW),
    "highest(close, {bars})": _over_a_span(rf"{_HIGHEST} {_CLOSE}"),
    "lowest(close, {bars})": _over_a_span(rf"{_LOWEST} {_CLOSE}"),
    "sma(close, {bars})": _over_a_span(rf"{_AVERAGE}(?: {any_of(_CLOSE, _PRICE)})?"),
    "open[{before}]": _over_a_span(rf"(?:first )?{_OPEN}", _DID_OPEN),
    "close[{before}]": _over_a_span(rf"first {_CLOSE}"),
    "highest(high, {bars}) - lowest(low, {bars})": _over_a_span(_RANGE),
    "close > sma(close, {bars})": _beside_average("above|over|higher than"),
    "close < sma(close, {bars})": _beside_average("below|under|lower than"),
    CHANGE: _over_a_span(_PERCENT),
    "sum(volume, {bars})": _over_a_span(rf"(?:total )?{_VOLUME}", _SHARES),
    "sma(volume, {bars})": _over_a_span(rf"{_AVERAGE} {_VOLUME}"),
    "highest(volume, {bars})": _over_a_span(rf"{_HIGHEST} {_VOLUME}"),
    "lowest(volume, {bars})": _over_a_span(rf"{_LOWEST} {_VOLUME}"),
}
"""Each wording, by the expression that answers it, where `before` is one less than `bars`."""

_FIGURE = any_of(
    "prices?|close|closing|open|opening|high|highest|low|lowest|volume|turnover|vwap|range|average|change|return|gain",
    "loss|gap|spread|bid|ask|volatility|rsi|macd|atr|sma|ema|beta|market cap|p/e|eps|earnings|revenue|dividend|yield",
)
_JUDGEMENT = any_of(
    "trend(?:s|ing)?|direction|doing|like|action|pattern|behaviou?r|outlook|mood|sentiment|story|happening|going|why",
    "reason|cause|causing|driving|behind|mean(?:s|ing)|think|opinion|view|take|say(?:ing)?|tell(?:ing)? (?:us|you)",
)
ASKS_FOR_A_FIGURE = re.compile(
    rf"(?!.*\b{_JUDGEMENT}\b)(?:{_OPENING} ){{0,4}}"
    rf"(?:how (?:much|many|high|low|far)|(?:at )?what price|what time|when (?:was|did)"
    rf"|(?:what (?:is|s|was|were|has been)|whats|(?:what|where) did)(?! an? ).*\b{_FIGURE})\b.*"
)
"""Matches other questions for a figure, to which a small model would make up the answer."""
