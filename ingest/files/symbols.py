"""Finds the symbol of each row in a file."""

import re
from collections import Counter
from collections.abc import Callable

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from headstart.ingest.files.archives import stem_of
from headstart.ingest.files.context import FileContext
from headstart.ingest.files.raw_columns import SYMBOL_SEPARATOR, Codes, RawColumns, mapped
from headstart.ingest.files.table import BAR, HEADLINE, QUOTE, TRADE, Table
from headstart.ingest.recognition.names import HOLDERS, plain
from headstart.ingest.recognition.stories import symbols_in
from headstart.ingest.recognition.tables import TICKER
from headstart.schemas.base import check_name
from headstart.schemas.records import EVERY_SYMBOL
from headstart.sessions.state import jumps

NOBODY = ""
KEYS = "of the lists' keys"
"""Stands for a column's name, where a JSON object has several lists of records."""
LONGEST_TICKER = 5
# Two series are two symbols' if prices change this many times more between them than within them.
APART = 10
SPELLINGS_NAMED = 5


def symbols_of(
    cells: RawColumns, field: str, kinds: NDArray[np.int8], context: FileContext
) -> tuple[list[str], NDArray[np.int32]]:
    """Gives the symbols, and each row's place among them.

    Where no price names one, they take --symbol or the file's name. A headline that names none is for all.
    """
    codes = Codes()
    given = context.hints.symbol
    parts = []
    start = 0
    for chunk, lines in cells.column(field):
        news = kinds[start : (start := start + len(lines))] == HEADLINE
        listed = mapped(chunk, news, lambda cell: SYMBOL_SEPARATOR.join(symbols_in(cell)) or None)
        unnamed = pc.if_else(news, given or EVERY_SYMBOL, NOBODY)
        parts.append(codes.of(pc.coalesce(listed, unnamed), lines))
    symbols, series = [symbol or NOBODY for symbol in codes.first_lines], np.concatenate(parts)
    priced = {symbols[number] for number in np.flatnonzero(np.bincount(series[kinds != HEADLINE]))}
    if NOBODY in priced and priced <= {NOBODY, given}:
        symbols[symbols.index(NOBODY)] = given or stem_of(context.name)
    elif NOBODY in priced and 2 * (series == symbols.index(NOBODY)).sum() > len(series):
        cure = "fill them in, or if they are all one symbol's, give --symbol"
        raise context.refusal(f"symbol: most rows have none: {cure}", codes.first_lines[NOBODY])
    for listed, line in zip(symbols, codes.first_lines.values(), strict=True):
        for symbol in listed.split(SYMBOL_SEPARATOR) if listed else ():
            try:
                check_name(symbol)
            except ValueError as error:
                raise context.flaw(f"symbol: {symbol!r:.40} {error}", line) from None
    distinct = {symbol: number for number, symbol in enumerate(dict.fromkeys(symbols))}
    return list(distinct), np.array([distinct[symbol] for symbol in symbols], np.int32)[series]


def match_spellings(table: Table, say: Callable[[str], object]) -> None:
    """Gives a headline whose symbol has no prices to the one that does, and differs only in case and punctuation."""
    priced = set(table.symbols_of(BAR, TRADE, QUOTE))
    shared = Counter(map(_plain, priced))
    by_plain = {_plain(symbol): symbol for symbol in priced if shared[_plain(symbol)] == 1}
    named = {symbol for listed in table.symbols for symbol in listed.split(SYMBOL_SEPARATOR)} - priced
    if not (matched := {symbol: by_plain[_plain(symbol)] for symbol in sorted(named) if _plain(symbol) in by_plain}):
        return
    table.symbols = [
        SYMBOL_SEPARATOR.join(matched.get(each, each) for each in listed.split(SYMBOL_SEPARATOR))
        for listed in table.symbols
    ]
    pairs = [f"{symbol} as {other}" for symbol, other in matched.items()]
    more = f", and {len(pairs) - SPELLINGS_NAMED:,} more" if pairs[SPELLINGS_NAMED:] else ""
    say(f"The headlines' symbols are read as the prices spell them: {', '.join(pairs[:SPELLINGS_NAMED])}{more}")


def _plain(symbol: str) -> str:
    """Gives a symbol's spelling without case and marks: BRK.B, brk-b and $BRK/B are one. BRKB may be another's."""
    return re.sub(r"[-./_ ]", ".", symbol.upper().removeprefix("$"))


def take_groups_as_symbols(table: Table, cells: RawColumns, context: FileContext) -> bool:
    """Takes a column as the symbols if its name says so, or it tells apart the bars of one time or price levels."""
    names, groups = cells.coded("group")
    called = plain(cells.group)
    named = called in HOLDERS or (called == "name" and all(map(TICKER.fullmatch, names)) and table.kinds[0] != HEADLINE)
    named = named or (cells.group == KEYS and table.kinds[0] == HEADLINE and max(map(len, names)) <= LONGEST_TICKER)
    found = (
        (named or _tells_apart(groups, table, cells))
        if len(names) > 1
        else named and not (context.hints.symbol or names[0].isdecimal())
    )
    if taken := found and "group" in cells.fields and "symbol" not in cells.fields:
        table.symbols, table.series = symbols_of(cells, "group", table.kinds, context)
    context.note(f"{'the symbols are in' if taken else 'ignored'} the column {cells.group}")
    return taken


def _tells_apart(groups: NDArray[np.int32], table: Table, cells: RawColumns) -> bool:
    by_time, by_group = np.argsort(table.times, kind="stable"), np.lexsort((table.times, groups))
    crossing = np.diff(groups[by_time]) != 0
    repeated = (np.diff(table.times[by_time]) == 0) & (table.kinds[by_time][1:] == BAR)
    if repeated.any() and crossing[repeated].all() and not cells.may_be_trades:
        return True
    closes = np.nan_to_num(table.figures.get("close", np.zeros(len(table))))
    between = jumps.move(closes[by_time][:-1], closes[by_time][1:])[crossing]
    within = jumps.move(closes[by_group][:-1], closes[by_group][1:])[np.diff(groups[by_group]) == 0]
    # One crossing may be a contract's roll, unless it is a jump.
    usual = np.median(within[within > 0]) if within.any() and len(between) > jumps.FEWEST_MOVES else np.inf
    return bool(np.median(between) > min(APART * usual, jumps.SMALLEST_JUMP))
