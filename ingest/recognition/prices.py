"""Which columns are prices, by their values: a bar's high and low bound its open and close, and a price is steady."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, permutations

import numpy as np

from headstart.ingest.recognition.columns import EVIDENCE, Assignment, Column, NoRecord, Unsure
from headstart.ingest.recognition.names import OHLC

SHARE_IN_RANGE = 0.8
# One reading is chosen over another if its opens lie this much nearer to the closes before them.
CLEARLY_NEARER = 0.6
WIDEST_SPREAD = 0.02
# No usual bar's high is this many times its low.
WIDEST_RANGE = 50
MOST_CANDIDATES, MOST_APART = 16, 9

Four = tuple[Column, ...]
"""Open, high, low and close."""


def assigned(fields: Sequence[str], columns: Sequence[Column]) -> Assignment:
    return {field: column.index for field, column in zip(fields, columns, strict=False)}


def share_in_range(four: Four) -> float:
    prices = np.array([each.numbers for each in four])
    prices = prices[:, ~np.isnan(prices).any(0)]
    return float(((prices[1] == prices.max(0)) & (prices[2] == prices.min(0))).mean()) if prices.size else np.nan


@dataclass
class Bars:
    """Finds a bar's four prices, by how they bound each other and follow the bar before."""

    time: Column
    symbol: Column | None

    def named(self, found: dict[str, Column], others: Sequence[Column]) -> Assignment:
        """Checks the named prices against their values, and finds up to two with no name among the `others`."""
        missing = [field for field in OHLC if field not in found]
        if not missing and share_in_range(four := tuple(found[field] for field in OHLC)) < 0.5:
            others_hold = [each for each in _orders(four) if share_in_range(each) > SHARE_IN_RANGE]
            if others_hold and len(self.time.cells) >= EVIDENCE:
                readings = [assigned(OHLC, each) for each in (four, min(others_hold, key=self._gap))]
                raise Unsure("the names and the values disagree on which prices are the high and the low", readings)
        if len(missing) not in (1, 2) or len(self._pairs) < EVIDENCE:
            return {}
        tried = (
            found | dict(zip(missing, each, strict=True))
            for each in permutations(others[:MOST_CANDIDATES], len(missing))
        )
        fitting = [four for each in tried if self._fits(four := tuple(each[field] for field in OHLC))]
        best = self._clearly_best(fitting)
        return assigned(OHLC, best) if best else {}

    def unnamed(self, columns: Sequence[Column], *, usual_order: bool) -> Assignment:
        """Looks at prices in a row, and then apart. With `usual_order`, the first four need only be in range."""
        first = tuple(columns[:4])
        if usual_order and len(first) == 4 and share_in_range(first) >= SHARE_IN_RANGE and not _far_apart(first):
            swapped = first[3], first[1], first[2], first[0]
            refuted = len(self._pairs) >= 2 * EVIDENCE and self._gap(swapped) < self._gap(first) / 2
            return assigned(OHLC, swapped if refuted else first)
        steady = [each for each in columns if each.is_steady or self.symbol]
        fours = (tuple(steady[start : start + 4]) for start in range(len(steady) - 3))
        fitting = [order for four in fours for order in _orders(four) if self._fits(order)]
        if not fitting and not usual_order:
            apart = combinations(steady[:MOST_APART], 4)
            fitting = [order for four in apart for order in _orders(four) if self._fits(order)]
        if not (best := self._clearly_best(fitting)) and fitting:
            readings = [assigned(OHLC, each) for each in fitting[:2]]
            raise Unsure("the values do not tell the open from the close", readings, may_be_wide=not usual_order)
        return assigned(OHLC, best) if best else {}

    @cached_property
    def _pairs(self) -> list[tuple[int, int]]:
        """Gives the rows of each bar and of its symbol's next."""
        newest, pairs = dict[str, int](), []
        for row in range(len(self.time.cells))[:: self.time.direction] if self.time.direction else ():
            if (symbol := self.symbol.cells[row] if self.symbol else "") in newest:
                pairs.append((newest[symbol], row))
            newest[symbol] = row
        return pairs

    def _moves(self, before: Column, after: Column) -> list[float]:
        moves = (abs(after.numbers[later] - before.numbers[earlier]) for earlier, later in self._pairs)
        return [move for move in moves if not np.isnan(move)]

    def _gap(self, four: Four) -> float:
        return float(np.mean(moves)) if (moves := self._moves(four[3], four[0])) else np.inf

    def _fits(self, four: Four) -> bool:
        """Four stocks' closes can bound each other too, but lie much further apart than any of them moves."""
        if not share_in_range(four) >= SHARE_IN_RANGE:
            return False
        width = np.nanmean(four[1].numbers - four[2].numbers)
        if len(moves := self._moves(four[3], four[3])) < EVIDENCE:
            return bool(width < np.nanmean(four[2].numbers) / 2)
        return bool(width <= 8 * np.mean(moves))

    def _clearly_best(self, fitting: list[Four]) -> Four | None:
        distinct = {tuple(tuple(each.cells) for each in four): four for four in reversed(fitting)}
        fitting[:] = sorted(distinct.values(), key=self._gap)
        if len(fitting) > 1 and len(self._pairs) < EVIDENCE:
            return None
        rivals = [four for four in fitting[1:] if self._gap(four) * CLEARLY_NEARER <= self._gap(fitting[0])]
        return fitting[0] if fitting and not rivals else None


def _far_apart(four: Four) -> bool:
    """A volume, its cost and two prices bound each other as a bar's four do."""
    high, low = four[1].numbers, four[2].numbers
    return bool(((low > 0) & (high > WIDEST_RANGE * low)).mean() > 0.5)


def _orders(four: Four) -> Iterator[Four]:
    low, one, other, high = sorted(four, key=lambda each: float(each.values.mean()) if len(each.values) else 0)
    yield from sorted([(one, high, low, other), (other, high, low, one)], key=lambda each: each[0].index)


def volume_after(prices: Assignment, columns: Sequence[Column], *, daily: bool) -> Assignment:
    """Takes the column after the prices as the volume, passing over an average price or a day's adjusted close.

    If that is a row's number or a price's change, a volume elsewhere has to be borne out by its cost.
    """
    by_index = {each.index: each for each in columns}
    high, low = by_index[prices["high"]].numbers, by_index[prices["low"]].numbers
    rest = [each for each in columns if each.index > max(prices.values())]
    if len(rest) > 1:
        fifth = rest[0].numbers
        averaged = rest[0].values.any() and not ((fifth != 0) & ((fifth < low) | (fifth > high))).any()
        adjusted = daily and len(rest) == 2 and (rest[0].values % 1).any() and not rest[0].changes_sign
        rest = rest[bool(averaged or adjusted) :]
    if rest and (_counts_by_one(rest[0]) or (rest[0].values < 0).any()):
        return lone_volume(by_index[prices["close"]], columns, or_only=False)
    return assigned(["volume"], rest)


def lone_volume(close: Column, columns: Sequence[Column], *, or_only: bool) -> Assignment:
    """Takes as the volume a column whose product with the close is another column, or else the only one left."""
    sizes = [each for each in columns if not each.is_steady and (each.values >= 0).all() and "%" not in each.filled[0]]
    paid_for = [one for one, other in permutations(sizes[:MOST_CANDIDATES], 2) if _is_product(other, one, close, 0.05)]
    return assigned(["volume"], paid_for or (sizes if len(sizes) == 1 and or_only else []))


def ticks(columns: Sequence[Column], *, in_usual_order: bool, daily: bool) -> Assignment:
    """Reads what is no bar: a price, perhaps with its size, or a bid and an ask."""
    counters = [each for each in columns if each.is_counter or (len(columns) > 2 and _counts_by_one(each))]
    left = [each for each in columns if each not in counters][:MOST_CANDIDATES]
    if len(left) > 2:
        left = [each for each in left if not _is_code(each)]
        costs = [c for a, b, c in combinations(left, 3) if _is_product(c, a, b, 1e-3)]
        left = [each for each in left if each not in costs[:1]]
    if not left:
        raise NoRecord("no column holds the close" + ", only a counter" * bool(counters))
    fields = ("close", "volume") if daily else ("price", "size")
    steady = [each for each in left if each.is_steady and len(set(each.filled)) > 1]
    if len(steady) == 2 and not daily and (pair := bid_and_ask(*steady)):
        return pair
    if len(left) == 1:
        return assigned(["close"], left)
    if len(left) == 2 and len(left[0].values) >= EVIDENCE and len(steady) == 1 and left[left[0] in steady].step > 0.3:
        left.sort(key=lambda each: each not in steady)
    elif len(left) > 2 or not in_usual_order or (len(steady) == 2 and (bid_and_ask(*steady))):
        readings = [assigned(fields[:1], [each]) for each in (steady if len(steady) > 1 else left)[:2]]
        raise Unsure(
            "the numbers are not open, high, low and close, and several could be the price",
            readings,
            may_be_wide=len(steady) > 1 and not in_usual_order,
        )
    return assigned(fields, left) | ({} if daily else assigned(["id"], counters))


def _counts_by_one(column: Column) -> bool:
    return len(column.values) >= EVIDENCE and bool((np.abs(np.diff(column.values)) == 1).all())


def _is_code(column: Column) -> bool:
    """Such as a side that is written as 1 or 2."""
    return len(column.values) >= EVIDENCE and all(cell in ("-1", "0", "1", "2") for cell in column.filled)


def _is_product(product: Column, one: Column, other: Column, tolerance: float) -> bool:
    return bool(
        np.isclose(product.numbers, one.numbers * other.numbers, rtol=tolerance, atol=0).mean() > SHARE_IN_RANGE
    )


def bid_and_ask(one: Column, other: Column) -> Assignment:
    for bid, ask in ((one, other), (other, one)) if len(one.values) > 2 else ():
        if ((bid.numbers <= ask.numbers) & (ask.numbers < bid.numbers * (1 + WIDEST_SPREAD))).mean() > SHARE_IN_RANGE:
            return assigned(["bid", "ask"], [bid, ask])
    return {}
