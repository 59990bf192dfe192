"""Says what an unknown word may have meant. It offers only another spelling of the same thing."""

from collections.abc import Collection, Iterable

from headstart.schemas.answers import OVERDUE
from headstart.sessions.expressions.indicators import is_in_ta_lib

# Other systems' words, with ours for the same.
_SYNONYMS = {
    "std": "stdev",
    "stddev": "stdev",
    "mean": "sma",
    "ln": "log",
    "corr": "correl",
    "correlation": "correl",
    "bollinger": "bbands",
    "price": "close",
    "previous_close": "prev_close",
    "smma": "rma",
}
# Among shorter words, one other letter often makes another meaning, as in `ema` and `hma`.
_LONG = 5
_LISTED = 20


def hint(word: str, known: Collection[str], others: Collection[str]) -> str:
    """Suggests a name or a function of the language. `others` are those of the other kind."""
    if (meant := _SYNONYMS.get(word.lower(), word.lower())) in known or meant in others:
        return f"did you mean {meant!r}?"
    if word == OVERDUE:
        return "it can only be an alert's whole condition"
    if is_in_ta_lib(word):
        return "of TA-Lib's functions, only those in the reference on expressions are offered"
    if meant := _respelt(word, [*known, *others]):
        return f"did you mean {meant!r}?"
    return _listed(known) if len(known) <= _LISTED else "the reference on expressions lists them"


def suggestion(word: str, known: Iterable[str]) -> str:
    """Suggests a standing query's name or choice."""
    known = list(known)
    return f"did you mean {meant!r}?" if (meant := _respelt(word, known)) else _listed(known)


def _listed(known: Iterable[str]) -> str:
    return f"use one of {', '.join(map(repr, sorted(known)[:_LISTED]))}"


def _respelt(word: str, known: Collection[str]) -> str:
    same = [each for each in known if each.lower() == word.lower()]
    found = same or [each for each in known if _is_slip(word.lower(), each.lower())]
    return found[0] if len(found) == 1 else ""


def _is_slip(word: str, meant: str) -> bool:
    """Finds two letters swapped, the last one doubled, or after a long word's first one too many or too few."""
    if len(word) == len(meant):
        return any(word[:at] + word[at + 1] + word[at] + word[at + 2 :] == meant for at in range(len(word) - 1))
    shorter, longer = sorted((word, meant), key=len)
    if len(longer) < _LONG:
        return word == meant + meant[-1:]
    return any(longer[:at] + longer[at + 1 :] == shorter and not longer[at].isdigit() for at in range(1, len(longer)))
