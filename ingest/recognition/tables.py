"""Which of a table's columns holds which field. Names are hints, values decide, and a doubt is refused."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from headstart.ingest.recognition import books, candles, prices, stories
from headstart.ingest.recognition.columns import EVIDENCE, Assignment, Column, NoRecord, Unsure
from headstart.ingest.recognition.names import KNOWN, OHLC, QUALIFIERS, SYNONYMS, matches, plain, side_of, words
from headstart.ingest.recognition.times import find_time

BySymbol = dict[str | None, Assignment]
"""Several symbols may stand side by side. None is where the header names no symbol."""

VALUES = "close", "price", "bid", "text"
NUMBERS = *OHLC, "price", "volume", "size", "adjusted"
OF_KIND = {
    "close": {*OHLC, *(f"ask_{field}" for field in OHLC), "volume", "adjusted", "interval"},
    "price": {"price", "size", "id"},
    "bid": {"bid", "ask"},
    "text": {"text"},
}
OF_ANY_KIND = {"time", "clock", "year", "month", "symbol", "group", "venue", "kind"}
TICKER = re.compile(r"[\^.$]?[A-Z\d][A-Z\d.=/:&_-]{0,19}( [A-Z]{1,2})?( Equity| Index| Curncy| Comdty)?")
# A bar has its four, and perhaps an adjusted, a previous or an average one. A yield curve has more.
MOST_PRICES = 7
# Binance's dumps of trades, by where their first true or false stands.
BINANCE = {5: {"id": 0, "price": 1, "size": 2, "time": 4}, 6: {"id": 0, "price": 1, "size": 2, "time": 5}}


def recognize(columns: Sequence[Column], given: Assignment, *, alone: bool = False, wide: bool = False) -> BySymbol:
    """Assigns the columns that the user has not `given`. A record that comes `alone` has no neighbours to go by."""
    flag = next((each.index for each in columns if each.form == "flag" and not each.name), 0)
    if not given and (binance := BINANCE.get(flag)) and columns[binance["time"]].form == "epoch":
        return {None: binance}
    found = (find_time(columns) if "time" not in given else {}) | given
    table = _Table(columns, found, alone)
    if wide:
        return table.by_ticker(table.unused_numbers())
    if given.keys() & set(VALUES):
        return {None: table.of_kind(next(field for field in VALUES if field in given), given)}
    return table.by_names() or table.by_values()


@dataclass
class _Table:
    """The columns of a sample, and the fields that have been `found` among them so far."""

    columns: Sequence[Column]
    found: Assignment
    alone: bool

    def __post_init__(self) -> None:
        self._id_is_given = "id" in self.found
        self._named = {field: self._matching(field) for field in SYNONYMS if field not in ("time", "kind", "group")}
        self.found = {field: each[0].index for field, each in self._named.items() if each} | self.found
        self._time = self.columns[self.found["time"]]
        self._daily = "clock" not in self.found and self._time.form != "epoch" and ":" not in "".join(self._time.cells)
        self._headerless = not self._time.name and not any(each.name for each in self.columns if each.is_numeric)
        if "symbol" not in self.found:
            self._find_symbol()
        series = self.found.get("symbol", self.found.get("group"))
        self._bars = prices.Bars(self._time, None if series is None else self.columns[series])

    @property
    def _times(self) -> Assignment:
        return {field: index for field, index in self.found.items() if field in ("time", "clock", "year", "month")}

    def by_names(self) -> BySymbol | None:
        """Reads a table in which a name shows the price or the text."""
        value = next((field for field in ("close", "price") if self._is_priced(field)), "")
        if not value and (sides := books.by_side(self.columns)):
            self.found = {field: index for field, index in self.found.items() if field not in OHLC} | sides
            return {None: self.of_kind("bid" if "bid" in sides else "close")}
        if not (value := value or next((field for field in ("close", "price", "text") if field in self.found), "")):
            return None
        if value == "text":
            return {None: self.of_kind(value)}
        if len(rivals := _of_one_rank(self._named[value])) > 1:
            return self._among_rivals(value, rivals)
        if value == "price" and (not self._is_traded() or {"high", "low"} <= self.found.keys()):
            value, self.found["close"] = "close", self.found["price"]
        if value == "close":
            self._complete_bars()
        return {None: self.of_kind(value) if "high" in self.of_kind(value) else self._trades_or_quotes(value)}

    def _is_priced(self, field: str) -> bool:
        """Says whether a column holds real prices: not zeros beside quotes, nor one side as in "Bid Price"."""
        column = self.columns[self.found[field]] if field in self.found else None
        return bool(column and not side_of(column.name) and not column.is_blank)

    def _is_traded(self) -> bool:
        sided = any(each.form == "side" or plain(each.name) in ("side", "tradeid") for each in self.columns)
        return sided or self.alone or "size" in self.found

    def _named_prices(self) -> dict[str, Column]:
        return {field: self.columns[self.found[field]] for field in OHLC if field in self.found}

    def _complete_bars(self) -> None:
        close = self.columns[self.found["close"]]
        if len(plain(close.name)) == 1 and "high" not in self.found and len(close.values) >= EVIDENCE:
            # A lone C may be the third of A, B, C and D.
            self.found |= self._unnamed_bars(sorted([close, *self.unused_numbers()], key=lambda each: each.index))
        self.found |= self._bars.named(self._named_prices(), self.unused_numbers())
        if "high" in self.found and not self.alone and "volume" not in self.of_kind("close"):
            self.found |= prices.lone_volume(self.columns[self.found["close"]], self.unused_numbers(), or_only=False)

    def _trades_or_quotes(self, value: str) -> Assignment:
        """Reads rows with one price, which may be of several kinds, and refuses an order book."""
        if (kind := books.kind_of_rows(self.columns, self.found)) is None:
            if not (kind := books.by_side(self.columns)):
                raise books.OrderBook(books.OrderBook.REASON, [{"price": self.found[value]}])
            value = "bid" if "bid" in kind else "close"
        self.found |= kind
        return self.of_kind(value)

    def by_values(self) -> BySymbol:
        """Reads a table in which no name does."""
        self._find_bare_clock()
        numbers, prose = self.unused_numbers(), [each for each in self._unused() if each.form == "prose"]
        for hints in ({"headline", "title"}, {"news", "tweet"}):
            prose = [each for each in prose if hints & set(words(each.name))] or prose
        named = self._named_prices()
        if self.alone and not self._headerless:
            raise NoRecord("no field holds the close, the price, the bid and ask, or the text")
        if bars := self._bars.named(named, numbers) or (not named and self._unnamed_bars(numbers)):
            self.found = bars | self.found
            return {None: self.of_kind("close")}
        if len(numbers) > 1 and "symbol" not in self.found and _are_tickers(numbers):
            return self.by_ticker(numbers)
        if prose and (len(numbers) != 1 or len(set(prose[0].filled)) > len(prose[0].filled) / 2):
            if len(prose) > 1:
                raise Unsure("two columns could be the text", [{"text": each.index} for each in prose[:2]])
            self.found["text"] = prose[0].index
            return {None: self.of_kind("text")}
        others = numbers or [each for each in self._unused() if each.is_numeric and each.name]
        dealt = [each for each in others if {"buy", "sell"} & set(words(each.name))]
        if len(dealt) == 2 and not named and (quote := prices.bid_and_ask(*dealt)):
            self.found |= quote
            return {None: self.of_kind("bid")}
        if named or not numbers:
            raise NoRecord("no column holds the close", [{"close": each.index} for each in others[:2]])
        ticks = prices.ticks(self._price_and_size(numbers), in_usual_order=self._headerless, daily=self._daily)
        _refuse_returns([self.columns[index] for field, index in ticks.items() if field in VALUES])
        self.found = ticks | self.found
        value = next(field for field in VALUES if field in ticks)
        if value == "price" and books.kind_of_rows(self.columns, self.found) is None:
            raise books.OrderBook(books.OrderBook.REASON, [ticks])
        return {None: self.of_kind(value)}

    def by_ticker(self, numbers: Sequence[Column]) -> BySymbol:
        """Reads each column as a symbol's closes. One that is empty at first is of a symbol that was listed later."""
        _refuse_returns(numbers)
        tickers = [each for each in self.columns if each in numbers or (each in self._unused() and not each.filled)]
        if not numbers or len({each.name for each in tickers if each.name}) < sum(
            bool(each.name or each.filled) for each in tickers
        ):
            raise Unsure("with one column for each symbol, each needs a name of its own")
        return {each.name: self._times | {"close": each.index} for each in tickers if each.name}

    def of_kind(self, value: str, given: Assignment | None = None) -> Assignment:
        """Gives those of the found fields that go with a close, a price, a bid or a text."""
        found = dict(self.found)
        if value == "price" and "volume" in found:
            found.setdefault("size", found["volume"])
        if value == "close" and "size" in found and "amount" not in words(self.columns[found["size"]].name):
            found.setdefault("volume", found["size"])
        if found.get("adjusted") == found.get("close"):
            found.pop("adjusted", None)
        kept = OF_KIND[value] | (OF_ANY_KIND - ({"venue"} if value == "text" else set()))
        found = {field: index for field, index in found.items() if field in kept or field in (given or ())}
        used = {index for field, index in found.items() if field != "group"}
        if value == "close" and (mark := candles.find_mark(self.columns, self._time)) and mark.index not in used:
            found["finished"] = mark.index
        if value == "text" and self._id_is_given:
            found["id"] = self.found["id"]
        elif value == "text" and (story := stories.find_id([each for each in self.columns if each.index not in used])):
            found["id"] = story.index
        return found

    def unused_numbers(self) -> list[Column]:
        numbers = [
            each for each in self._unused() if each.is_numeric and not QUALIFIERS & set(words(each.name)) - {"adjusted"}
        ]
        if self._headerless:
            return numbers
        return [each for each in numbers if (each.name or not each.is_counter) and not each.is_blank]

    def _unused(self) -> list[Column]:
        used = {index for field, index in self.found.items() if field != "adjusted"}
        return [each for each in self.columns if each.index not in used]

    def _matching(self, field: str) -> list[Column]:
        """Gives the columns that are named for a field. A short or partial name needs values that bear it out."""
        free = [each for each in self.columns if each.index not in self.found.values()]
        found = []
        for each in (free[index] for index in matches([each.name for each in free], field)):
            doubtful = (len(plain(each.name)) < 2 and each.name.isascii()) or plain(each.name) not in KNOWN
            if field in NUMBERS and doubtful and each.filled and not each.is_numeric:
                continue
            if field == "symbol" and doubtful and each.form != "word" and not "".join(each.filled).startswith("["):
                continue
            if field == "interval" and len(set(each.filled)) > prices.MOST_CANDIDATES:
                continue
            if field == "id" and self._is_shared(each):
                continue
            found.append(each)
        return found

    def _is_shared(self, ids: Column) -> bool:
        """Unlike rows share an instrument's id, and not a trade's. A row that is repeated whole shows neither."""
        filled = set(ids.filled)
        rows = {row for row in zip(*(each.cells for each in self.columns), strict=True) if row[ids.index] in filled}
        return len(ids.filled) >= EVIDENCE and len(filled) <= len(rows) / 2

    def _find_symbol(self) -> None:
        """A `group` becomes the symbol if the whole file shows that it tells series apart."""
        names = [each for each in self._unused() if plain(each.name) in SYNONYMS["group"] and each.filled]
        names = [each for each in names if not each.is_numeric or each.filled[0].isdecimal()]
        names.sort(key=lambda each: not TICKER.fullmatch(each.filled[0]))
        texts = [each for each in self._unused() if each.form == "word" and plain(each.name) not in SYNONYMS["kind"]]
        if self._headerless and texts and texts[0].index == 0 < self._time.index:
            self.found["symbol"] = 0
        elif names := names + [
            each for each in texts if TICKER.fullmatch(each.filled[0]) and not each.filled[0][0].isdigit()
        ]:
            self.found["group"] = names[0].index

    def _find_bare_clock(self) -> None:
        """With no header, digits after the date are a time of day if bars follow them, and they are no bar's open."""
        after = self.columns[self._time.index + 1 : self._time.index + 6]
        if not self._headerless or not self._daily or len(after) < 5:
            return
        digits = all(re.fullmatch(r"0|\d{4}|\d{6}", cell) for cell in after[0].cells)
        with_it, without_it = (prices.share_in_range(tuple(four)) for four in (after[:4], after[1:]))
        if digits and without_it >= prices.SHARE_IN_RANGE > with_it:
            self.found["clock"], self._daily = after[0].index, False

    def _unnamed_bars(self, numbers: Sequence[Column]) -> Assignment:
        after = [each for each in numbers if each.index > self._time.index or each.name]
        if self._headerless:
            bars = self._bars.unnamed(after, usual_order=True)
            return bars and bars | prices.volume_after(bars, after, daily=self._daily)
        if sum(each.is_steady for each in after) > MOST_PRICES:
            return {}
        bars = self._bars.unnamed(after, usual_order=False)
        others = [each for each in after if each.index not in bars.values()]
        return bars and bars | prices.lone_volume(self.columns[bars["close"]], others, or_only=True)

    def _price_and_size(self, numbers: list[Column]) -> list[Column]:
        """With no header, exactly two numbers right after the time are the price and the size. The rest are ignored."""
        start = max(self._time.index, self.found.get("clock", 0)) + 1
        run = [
            each
            for place, each in enumerate(each for each in numbers if each.index >= start)
            if each.index == start + place
        ]
        return run if self._headerless and len(run) == 2 and not run[0].is_counter else numbers

    def _among_rivals(self, value: str, rivals: Sequence[Column]) -> BySymbol:
        """Reads columns that vie for one field: as symbols', like AAPL.Close, or else as a bar's four prices."""
        symbols = [_without_field(each.name) for each in rivals]
        if all(map(TICKER.fullmatch, symbols)) and len(set(symbols)) == len(symbols) and "symbol" not in self.found:
            return {
                symbol: one_symbols_fields(
                    self.columns, [_without_field(each.name) == symbol for each in self.columns], self._times
                )
                for symbol in symbols
            }
        if not self.alone and (bars := self._bars.unnamed(rivals, usual_order=False)):
            self.found |= bars
            return {None: self.of_kind("close")}
        raise Unsure(f"two columns could be the {value}", [{value: each.index} for each in rivals[:2]])


def one_symbols_fields(columns: Sequence[Column], chosen: Sequence[bool], times: Assignment) -> Assignment:
    """Reads one symbol's columns, of several that stand side by side."""
    names = [each.name if wanted else "" for each, wanted in zip(columns, chosen, strict=True)]
    found = {field: places[0] for field in (*OHLC, "volume", "adjusted") if (places := matches(names, field))}
    if "close" not in found and not (lone := matches(names, "price") or matches(names, "adjusted")):
        raise NoRecord("no column holds the close")
    return times | (found if "close" in found else found | {"close": lone[0]})


def _are_tickers(numbers: Sequence[Column]) -> bool:
    """A table of returns is one too, and is then refused as such."""
    steady = sum(each.is_steady for each in numbers) >= 0.9 * len(numbers)
    return all(TICKER.fullmatch(each.name) for each in numbers) and (steady or any(c.changes_sign for c in numbers))


def _of_one_rank(found: Sequence[Column]) -> list[Column]:
    best = plain(found[0].name)
    return [
        each
        for each in found
        if (plain(each.name) == best or best not in KNOWN)
        and (each.name == found[0].name or len(each.cells) < EVIDENCE or list(each.values) != list(found[0].values))
    ]


def _without_field(name: str) -> str:
    field = r"(?i:(?:adj(?:usted)?[ ._]?)?(?:open|high|low|close|price|volume|adjusted))"
    return re.sub(rf"^\W*{field}[\W_]+?(?=[\w^])|[\W_]+{field}\W*$", "", name).strip("('\")")


def _refuse_returns(columns: Sequence[Column]) -> None:
    if returns := [each for each in columns if each.changes_sign]:
        raise Unsure("these numbers change sign as returns do, and are no prices", [{"close": returns[0].index}])
