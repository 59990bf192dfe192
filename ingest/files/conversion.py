"""From a file's cells to its records."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from headstart.ingest.files.archives import stem_of
from headstart.ingest.files.context import FileContext
from headstart.ingest.files.numbers import Floats, decimal_marks, parse_column
from headstart.ingest.files.raw_columns import Codes, RawColumns, flags
from headstart.ingest.files.table import BAR, HEADLINE, SYMBOL_SEPARATOR, TRADE, Table
from headstart.ingest.files.times import TimeColumn
from headstart.schemas.base import check_name
from headstart.schemas.records import EVERY_SYMBOL, MAX_HEADLINE_LENGTH, MAX_ID_LENGTH

NUMBERS = "open", "high", "low", "close", "volume", "price", "size"
PRICES = NUMBERS[:4]
# Databento counts prices in billionths, and writes the largest integer for none.
BILLION, SMALLEST_FIXED_POINT, NO_PRICE = 1e9, 1e6, float(2**63 - 1)


def convert(cells: RawColumns, context: FileContext) -> Table:
    figures = _figures(cells, context)
    kinds = np.where(_present(cells, "close"), BAR, np.where(_present(cells, "price"), TRADE, HEADLINE)).astype(np.int8)
    symbols, series = _symbols(cells, kinds, context)
    times = TimeColumn(cells, context).parse(series, distinct=bool((kinds == BAR).all()))
    return Table(symbols, series, kinds, times, figures, _labels(cells, context))


def _present(cells: RawColumns, field: str) -> NDArray[np.bool_]:
    return np.concatenate([flags(chunk.is_valid()) for chunk, _ in cells.column(field)])


def _figures(cells: RawColumns, context: FileContext) -> dict[str, Floats]:
    marks = decimal_marks(cells, [field for field in NUMBERS if field in cells.fields], context)
    figures = {field: parse_column(cells.column(field), mark, field, context) for field, mark in marks.items()}
    for of_trade, of_bar in (("price", "close"), ("size", "volume")):
        if (values := figures.pop(of_trade, None)) is not None:
            figures[of_bar] = (
                np.where(np.isnan(figures[of_bar]), values, figures[of_bar]) if of_bar in figures else values
            )
    prices, scale = [figures[field] for field in PRICES if field in figures], context.hints.price_scale
    if scale is None and cells.fixed_point and prices and _in_billionths(figures["close"]):
        context.note("prices are in billionths, as Databento writes them; --price-scale 1 says otherwise")
        scale = BILLION
        for column in prices:
            column[column == NO_PRICE] = np.nan
    for column in prices if scale else ():
        column /= scale or 1
    return figures


def _in_billionths(closes: Floats) -> bool:
    return not np.nan_to_num(closes % 1).any() and bool(np.nanmax(np.abs(closes)) >= SMALLEST_FIXED_POINT)


def _symbols(cells: RawColumns, kinds: NDArray[np.int8], context: FileContext) -> tuple[list[str], NDArray[np.int32]]:
    """A row that names none takes --symbol. Failing that, a price takes the file's name, and a headline is for all."""
    codes, given, parts, start = Codes(), context.hints.symbol, [], 0
    for chunk, lines in cells.column("symbol"):
        news = kinds[start : (start := start + len(lines))] == HEADLINE
        listed = pc.replace_substring_regex(chunk, r"\s*[,;|]\s*", SYMBOL_SEPARATOR) if news.any() else chunk
        if "symbol" in cells.fields and not given:
            context.remark(
                f"no symbol, so taken as {stem_of(context.name)}", lines[flags(chunk.is_null()) & ~news].tolist()
            )
        unnamed = pc.if_else(news, given or EVERY_SYMBOL, given or stem_of(context.name))
        parts.append(codes.of(pc.coalesce(pc.if_else(news, listed, chunk), unnamed), lines))
    for symbols, line in codes.first_lines.items():
        for symbol in re.split(SYMBOL_SEPARATOR, symbols or ""):
            try:
                check_name(symbol)
            except ValueError as error:
                raise context.refusal(f"symbol: {symbol!r:.40} {error}", line) from None
    return [symbol or "" for symbol in codes.first_lines], np.concatenate(parts)


def _labels(cells: RawColumns, context: FileContext) -> pa.Array | None:
    if not cells.fields & {"id", "text"}:
        return None
    for field, longest in (("id", MAX_ID_LENGTH), ("text", MAX_HEADLINE_LENGTH)):
        for chunk, lines in cells.column(field):
            if (long := flags(pc.greater(pc.utf8_length(chunk), longest))).any():
                raise context.refusal(f"{field}: it can have at most {longest} characters", int(lines[long.argmax()]))
    pairs = zip(cells.column("text"), cells.column("id"), strict=True)
    return pa.concat_arrays([pc.coalesce(text, ids).cast(pa.large_string()) for (text, _), (ids, _) in pairs])
