"""Takes flat records out of a JSON value: from a message's envelope, or from the shapes in which a table is written."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import lru_cache
from typing import Any

from headstart.ingest.recognition import names
from headstart.ingest.recognition.columns import form_of, is_time
from headstart.ingest.recognition.stories import ID_NAMES
from headstart.schemas.records import seconds_in

Path = tuple[str, ...]
Cells = dict[Path, Any]

MAX_DEPTH = 6
KINDS_OF_SERIES = {*names.SIDES, "bars", "candles", "trades", "quotes", "news", "data", "items", "feed"}
AMOUNT_KEYS = {"units", "nano", "nanos", "currency", "currencyCode"}
LISTS_SYMBOLS, SYMBOL_KEYS = re.compile("(?i)symbols|ticker|stocks|currencies"), ("ticker", "symbol", "code", "name")


@dataclass(frozen=True)
class Item:
    """A record's scalars by their paths, and those of the message around it."""

    cells: Cells
    around: Cells = field(default_factory=dict)
    within: Path = ()
    """Where the message lists its records."""
    positional: bool = False
    key: str = ""
    """That of its list, where several stand side by side and may each be one symbol's."""


@lru_cache(4096)
def name_of(path: Path) -> str:
    return " ".join(path[-2:]) if len(path) > 1 and names.plain(path[-2]) in ("bid", "ask") else path[-1]


@lru_cache(1024)
def names_of(paths: tuple[Path, ...]) -> tuple[str, ...]:
    """Names a record's fields. A time or an id that does not stand beside its close or its text is another thing's."""
    called = [name_of(path) for path in paths]
    closes = names.matches(called, "close")
    if not closes and names.matches(called, "price"):
        return tuple(called)
    home = next((paths[place][:-1] for place in closes or names.matches(called, "text")), ())
    if closes and ("tick", "id") in paths:
        called[paths.index(("tick", "id"))] = "start"  # HTX's
    times = [place for place, name in enumerate(called) if names.plain(name) in names.SYNONYMS["time"]]
    others = times if home and any(paths[place][:-1] == home for place in times) else []
    others += [place for place, name in enumerate(called) if not closes and names.plain(name) in ID_NAMES]
    for place in others:
        if paths[place][:-1] != home:
            called[place] = f"other {called[place]}"
    return tuple(called)


def items_of(value: Any, outer: Item | None = None, depth: int = MAX_DEPTH) -> Iterator[Item]:
    outer = outer or Item({})
    if isinstance(value, dict):
        yield from _of_object(value, outer, depth)
    elif is_flat(value) or not depth:
        yield replace(
            outer, cells={(str(n),): cell for n, cell in enumerate(value) if _is_scalar(cell)}, positional=True
        )
    else:
        # Kraken names the channel and the pair in strings beside the rows.
        channel = "@".join(each for each in value if isinstance(each, str))
        outer = replace(outer, around={("channel",): channel} | outer.around) if channel else outer
        for each in value:
            if isinstance(each, dict | list):
                yield from items_of(each, outer, depth - 1)


def is_book(value: Any) -> bool:
    return isinstance(value, dict) and any(isinstance(value.get(side), list) for side in ("bids", "asks"))


def _of_object(value: dict[str, Any], outer: Item, depth: int) -> Iterator[Item]:
    if is_book(value):
        yield replace(outer, cells={("channel",): "book"})
        return
    value = value | {name: _amount(inner) for name, inner in value.items() if isinstance(inner, dict)}
    nested = {name: inner for name, inner in value.items() if isinstance(inner, dict | list) and inner}
    scalars: Cells = {(name,): cell for name, cell in value.items() if _is_scalar(cell)}
    valued = [name for (name,) in scalars if value[name] is not None and names.holds_value([name])]
    priced = bool(valued)
    whole = priced and any(is_time(str(cell)) for (name,), cell in scalars.items() if name not in valued)
    # A table may have a title and a date.
    titled = len(valued) == 1 and bool(names.matches(valued, "text"))
    if (titled or not whole) and depth and (rows := _as_table(value, nested)):
        whole = False
        header = {
            name: inner for name, inner in nested.items() if names.plain(name).startswith(("meta", "head", "info"))
        }
        scalars |= dict(_scalars(header, ()))
        nested = {"data": rows}
    lists = {name: inner for name, inner in nested.items() if not whole and depth and _holds_records(name, inner)}
    inner = {path: cell for name in nested.keys() - lists.keys() for path, cell in _scalars(nested[name], (name,))}
    inner = {path: inner[path] for path in sorted(inner, key=lambda path: list(nested).index(path[0]))}
    if not lists:
        if priced or any(path[-2:-1] == ("mid",) for path in inner):
            inner = {p: cell for p, cell in inner.items() if "mid" in p or not names.holds_value([name_of(p)])}
        yield replace(outer, cells=scalars | inner)
        return
    around = {outer.within + path: cell for path, cell in (scalars | inner).items()} | outer.around
    # CoinGecko lists other series beside its prices, and pandas a schema beside its data.
    keys = ["prices"] if "prices" in lists else [name for name in lists if name != "schema"]
    may_be_symbols = len(keys) > 1 and not any(map(_is_kind_of_series, keys))
    for name in keys:
        symbol = {("symbol",): name} if name.isupper() else {}
        key = outer.key or (name if may_be_symbols and not symbol else "")
        yield from items_of(lists[name], Item({}, symbol | around | symbol, (*outer.within, name), key=key), depth - 1)


def _amount(value: dict[str, Any]) -> Any:
    """Joins the whole units and the billionths in which gRPC services write a price. Either is left out if zero."""
    if value.keys() <= AMOUNT_KEYS and value.keys() & {"units", "nano", "nanos"}:
        with suppress(ArithmeticError, ValueError):
            billionths = Decimal(str(value.get("nano", value.get("nanos", 0))))
            return float(Decimal(str(value.get("units", 0))) + billionths.scaleb(-9))
    return value


def _is_kind_of_series(key: str) -> bool:
    return bool(key.isdecimal() or seconds_in(key[:20]) or names.plain(key) in KINDS_OF_SERIES or is_time(key))


def _holds_records(name: str, value: dict[str, Any] | list[Any]) -> bool:
    """What stands under a key in capitals is one symbol's."""
    if isinstance(value, list):
        return not is_flat(value)
    if is_book(value) or (name.isupper() and names.holds_value(list(value))) or _as_table(value, value):
        return True
    return any(_holds_records(*each) for each in value.items() if isinstance(each[1], dict | list) and each[1])


def _scalars(value: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    if isinstance(value, dict) and len(path) < MAX_DEPTH:
        for name, inner in value.items():
            yield from _scalars(inner, (*path, name))
    elif _is_scalar(value):
        yield path, value
    elif isinstance(value, list) and LISTS_SYMBOLS.search(path[-1]):
        named = (
            next(filter(None, map(each.get, SYMBOL_KEYS)), "") if isinstance(each, dict) else each for each in value
        )
        yield path, list(named)


def _is_scalar(value: object) -> bool:
    return not isinstance(value, dict | list)


def is_flat(value: Any) -> bool:
    return all(map(_is_scalar, value.values() if isinstance(value, dict) else value))


def hold_at_most(values: Iterable[Any], most: int) -> bool:
    """Counts JSON values with all that are nested in them, and stops once they are too many."""
    found = list(values)
    for value in found:
        inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
        if len(found) + len(inner) > most:
            return False
        found += inner
    return True


def _as_table(value: dict[str, Any], nested: dict[str, Any]) -> list[dict[str, Any]] | None:
    """Reads rows with their header beside them, records by their times, and columns."""
    lists = {name: inner for name, inner in nested.items() if isinstance(inner, list) and inner}
    rows = next((inner for inner in lists.values() if all(isinstance(row, list) for row in inner)), [])
    for header in lists.values() if rows else ():
        if len(header) == len(rows[0]) and all(isinstance(name, str) and _is_name(name) for name in header):
            index = [{"": at} for at in lists.get("index", ())] or [{}] * len(rows)
            return [at | dict(zip(header, row, strict=False)) for at, row in zip(index, rows, strict=False)]
    if value and all(isinstance(inner, dict) and is_time(name) for name, inner in value.items()):
        return [{"date": time} | inner for time, inner in value.items()]
    if len(value) > 1 and all(_is_scalar(price) and is_time(name) for name, price in value.items()):
        return [{"date": time, "close": price} for time, price in value.items()]
    return _from_columns(nested)


def _is_name(cell: str) -> bool:
    return form_of(cell) in ("word", "prose", "side")


def _from_columns(nested: dict[str, Any]) -> list[dict[str, Any]] | None:
    columns = {name: inner for name, inner in nested.items() if inner and not _is_scalar(inner) and is_flat(inner)}
    # Yahoo keeps the times apart from the other columns.
    columns |= dict(_columns_within(nested.get("indicators"), MAX_DEPTH)) if columns else {}
    keyed = {name: inner if isinstance(inner, dict) else dict(enumerate(inner)) for name, inner in columns.items()}
    if not (valued := next((inner for name, inner in keyed.items() if names.holds_value([name])), None)):
        return None
    keyed = {name: inner for name, inner in keyed.items() if 2 * len(inner.keys() & valued.keys()) >= len(valued)}
    firsts = [next(iter(valued)), *(next(iter(inner.values())) for inner in keyed.values())]
    if not any(is_time(str(first)) for first in firsts):
        return None
    return [{"": key} | {name: inner.get(key) for name, inner in keyed.items()} for key in valued]


def _columns_within(value: Any, depth: int) -> Iterator[tuple[str, list[Any]]]:
    for name, inner in value.items() if isinstance(value, dict) and depth else ():
        if isinstance(inner, list) and inner:
            yield from [(name, inner)] if is_flat(inner) else _columns_within(inner[0], depth - 1)
