"""The functions that read what is kept beside a session's bars: its stories, its earlier days, and other sessions."""

import re

from headstart.schemas.base import check_name
from headstart.sessions.expressions import series
from headstart.sessions.expressions.terms import Constant, Lookup, News, Reference, Source, Term
from headstart.sessions.expressions.vocabulary import Function, Mistake, whole, with_a_past

NAMING_A_QUERY = "count", "age"
"""These are told their `place`, for a mistake in the name."""
# A session keeps its stories for so long.
MAX_SPAN = 30 * 86_400
_UNITS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400}


def name_of(term: Term, wanted: str) -> str:
    try:
        return check_name(_text(term, wanted))
    except ValueError as error:
        raise Mistake(f"a name {error}") from None


def _text(term: Term, wanted: str) -> str:
    if not (isinstance(term, Constant) and term.kind == "text" and term.value.strip()):
        raise Mistake(wanted)
    return str(term.value)


def _span(term: Term) -> float:
    seconds = term.value if isinstance(term, Constant) and term.kind != "condition" else 0
    if isinstance(seconds, str):
        found = re.fullmatch(rf"([0-9]+(?:\.[0-9]+)?) ?({'|'.join(_UNITS)})", seconds)
        seconds = float(found[1]) * _UNITS[found[2]] if found else 0
    if not 0 < seconds <= MAX_SPAN:
        raise Mistake('a span of time is written as "90s", "30m", "2h" or "1d", and is at most "30d"')
    return float(seconds)


def _count(name: Term, choice: Term, span: Term, *, place: int, certified: Term | None = None) -> Term:
    wanted = f"count takes a question's name and one of its choices in quotes, as in {FUNCTIONS['count'].example}"
    if certified and not (isinstance(certified, Constant) and certified.kind == "condition"):
        raise Mistake("`certified` is true or false")
    text = _text(choice, wanted)
    only_certified = isinstance(certified, Constant) and bool(certified.value)
    reference = Reference("number", "count", Source(name_of(name, wanted)), place, [(text, place)])
    return News("number", "count", _span(span), text, reference, only_certified)


def _age(*names: Term, place: int) -> Term:
    """Every question about a headline has the same stories, and `news` stands for them even if there is none."""
    name = name_of(names[0], 'write age("news")') if names else "news"
    return News("number", "age", reference=None if name == "news" else Reference("number", "age", Source(name), place))


def _mentions(words: Term, span: Term) -> Term:
    text = _text(words, f"mentions takes words in quotes, as in {FUNCTIONS['mentions'].example}")
    return News("number", "mentions", _span(span), text)


def _looked_up(function: str, term: Term, kept: int) -> Term:
    leaves = list(with_a_past(term)[0].leaves())
    if any(isinstance(each, Lookup) and each.session for each, _ in leaves):
        raise Mistake(f'of(...) cannot stand inside {function}(...): put it outside, as in of("SPY", daily(close))')
    if (needed := max(bars for _, bars in leaves)) > kept:
        raise Mistake(f"this needs {needed:,} bars, and {function}(...) reads at most {kept}")
    return term


def _daily(term: Term) -> Term:
    return Lookup(term.kind, "daily", (series.DATE, series.OVER), _looked_up("daily", term, series.DAYS_KEPT))


def _of(session: Term, term: Term) -> Term:
    name = name_of(session, f"of takes a session's id in quotes, as in {FUNCTIONS['of'].example}")
    return Lookup(term.kind, "of", (series.TIME,), _looked_up("of", term, series.BARS_SURE), name)


def _rvol(days: Term) -> Term:
    whole(days, "the days of rvol", 1, series.VOLUMES_KEPT)
    return Lookup("number", "rvol", (series.DATE, series.DAY_VOLUME, series.ELAPSED), days)


FUNCTIONS = {
    "count": Function(_count, (3,), 'count("news", "bad", "30m")', options=("certified",)),
    "headlines": Function(lambda span: News("number", "headlines", _span(span)), (1,), 'headlines("1h")'),
    "mentions": Function(_mentions, (2,), 'mentions("guidance", "1d")'),
    "age": Function(_age, (0, 1), 'age("news")'),
    "daily": Function(_daily, (1,), "daily(sma(close, 200))"),
    "of": Function(_of, (2,), 'of("SPY", roc(close, 30))'),
    "rvol": Function(_rvol, (1,), "rvol(20)"),
}
