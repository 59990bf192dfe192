"""Finds which of some symbols a story is about. A story that goes to the wrong symbol is worse than one missed."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from urllib.parse import parse_qsl, unquote, urlsplit

_TICKER = r"[A-Z0-9]+(?:\.[A-Z]{1,2}\b)?"
_EXCHANGE = r"(?i:nyse(?: american| arca)?|nasdaq(?:gs|gm|cm)?|amex|cboe|otc\w{0,4}|tsxv?|lse|asx|crypto)"
_MARKED = re.compile(rf"(?:(?<!\w)\$(?=[A-Z])|\b{_EXCHANGE} ?: ?)({_TICKER})(?!\w)")
_BARE = re.compile(rf"(?<![\w$&]){_TICKER}(?![\w&])")
_OF_SYMBOLS = re.compile("symbol|ticker|stock", re.IGNORECASE)
SHORTEST_BARE = 3
# Headlines write these in capitals too, as abbreviations or for emphasis.
_WORDS = frozenset(
    """ALL AND ANY APP ARE BIG BUY CAN CAR CEO CFO COO CPI DOJ DOW EPS ESG ETF EUR FDA FED FOR FTC FUN GAS GDP GPU HAS
    HOT IMF IPO IRS KEY LNG LOW MAN NET NEW NOT NOW OFF OIL ONE OUT PMI PPI PRO RUN SEC SEE THE TOP TWO USA USD WAR WHO
    WIN YOU BEAT BEST CASH COST DATA DEAL EDIT FAST FREE GOLD GOOD HOLD JUST LIFE LINK LIVE LOVE MOVE NEAR NEWS NEXT
    OPEC OPEN PLAY PLUS POST REAL SAFE SELL TECH TRUE WELL ALERT FLASH TRUMP VIDEO WATCH""".split()  # noqa: SIM905
)


class Mentions:
    def __init__(self, symbols: Sequence[str], names: Mapping[str, Sequence[str]]) -> None:
        self._by_ticker = defaultdict[str, set[str]](set)
        for symbol in symbols:
            # News about BTC/USDT speaks of BTC.
            self._by_ticker[symbol.partition("/")[0].upper()].add(symbol)
        self._names = {symbol: _pattern(its) for symbol, its in names.items() if its}

    def in_story(self, title: str, summary: str, tags: Iterable[tuple[str, str]]) -> set[str]:
        """Each tag comes with the name of its scheme, which may say that it is a symbol."""
        tickers = {*_MARKED.findall(f"{title} {summary}"), *([] if title.isupper() else _bare(_BARE.findall(title)))}
        texts = [title]
        for scheme, tag in tags:
            texts.append(tag)
            parts = [part.strip() for part in tag.split(",")]
            if _OF_SYMBOLS.search(scheme):
                tickers.update(part.rpartition(":")[2].strip().upper() for part in parts)
            tickers.update(_MARKED.findall(tag), _bare(parts))
        return self._of(tickers) | {symbol for symbol, name in self._names.items() if any(map(name.search, texts))}

    def in_address(self, url: str) -> set[str]:
        """Gives the symbol that a whole feed is about, if its address names just one."""
        parts = urlsplit(url)
        query = parse_qsl(parts.query)
        tickers = [value.upper() for key, value in query if key in ("s", "t") or _OF_SYMBOLS.search(key)]
        steps = [re.sub(r"\.(xml|rss|atom)$", "", unquote(step)) for step in parts.path.split("/")]
        tickers = tickers or _bare([*steps, *(value for key, value in query if key == "q")])
        return self._of(tickers) if len(tickers) == 1 else set()

    def _of(self, tickers: Iterable[str]) -> set[str]:
        return {symbol for ticker in tickers for symbol in self._by_ticker.get(ticker, ())}


def _bare(words: Iterable[str]) -> list[str]:
    """Picks the words that count as tickers with nothing to mark them."""
    return [word for word in words if len(word) >= SHORTEST_BARE and word.isupper() and word not in _WORDS]


def _pattern(names: Sequence[str]) -> re.Pattern[str]:
    """A name with a capital matches as it is written or in capitals, so that Apple is no apple."""
    forms = (
        f"(?i:{re.escape(name)})" if name.islower() else f"{re.escape(name)}|{re.escape(name.upper())}"
        for name in names
    )
    return re.compile(rf"(?<![A-Za-z0-9])(?:{'|'.join(forms)})(?![A-Za-z0-9])")
