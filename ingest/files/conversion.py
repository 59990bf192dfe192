"""From a file's cells to its records."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from headstart.ingest.files.context import FileContext
from headstart.ingest.files.numbers import decimal_marks, parse_column
from headstart.ingest.files.raw_columns import RawColumns, mask_of
from headstart.ingest.files.symbols import symbols_of, take_groups_as_symbols
from headstart.ingest.files.table import BAR, HEADLINE, QUOTE, TRADE, Table
from headstart.ingest.files.times import TimeColumn
from headstart.ingest.recognition.columns import BLANKS, Floats
from headstart.ingest.recognition.names import OHLC
from headstart.ingest.recognition.stories import doubt_about
from headstart.schemas.records import MAX_HEADLINE_LENGTH, MAX_ID_LENGTH

PRICES = *OHLC, "bid", "ask", "adjusted"
NUMBERS = *PRICES, "volume", "price", "size", *(f"ask_{field}" for field in OHLC)
NO_IDS = pa.array([*BLANKS, "true", "false"], pa.large_string())
# Databento counts prices in billionths, and writes the largest integer for none.
BILLION = 1e9
SMALLEST_FIXED_POINT = 1e6
NO_PRICE = float(2**63 - 1)


def convert(cells: RawColumns, context: FileContext) -> Table:
    figures = _figures(cells, context)
    present = [_present(cells, field) for field in ("close", "price", "bid")]
    kinds = np.select(present, np.array([BAR, TRADE, QUOTE], np.int8), np.int8(HEADLINE))
    symbols, series = symbols_of(cells, "symbol", kinds, context)
    times = (column := TimeColumn(cells, context)).parse(series, distinct=bool((kinds == BAR).all()))
    if column.offsets is not None:
        figures["offset"] = column.offsets
    table = Table(symbols, series, kinds, times, figures, _labels(cells, symbols, context))
    if cells.group and take_groups_as_symbols(table, cells, context):
        # The hour that the clocks repeat is told by each symbol's own rows.
        table.times = TimeColumn(cells, replace(context, say=len)).parse(
            table.series, distinct=bool((kinds == BAR).all())
        )
    return table


def _present(cells: RawColumns, field: str) -> NDArray[np.bool_]:
    return np.concatenate([mask_of(chunk.is_valid()) for chunk, _ in cells.column(field)])


def _figures(cells: RawColumns, context: FileContext) -> dict[str, Floats]:
    marks = decimal_marks(cells, [field for field in NUMBERS if field in cells.fields], context)
    figures = {field: parse_column(cells.column(field), mark, field, context) for field, mark in marks.items()}
    for field in OHLC:
        if (asks := figures.pop(f"ask_{field}", None)) is not None and field in figures:
            figures[field] = np.where(np.isnan(asks), figures[field], _mid(figures[field], asks))
    if "bid" in figures:
        figures["mid"] = _mid(figures["bid"], figures["ask"])
    for other, of_bar in (("price", "close"), ("mid", "close"), ("size", "volume")):
        if (values := figures.pop(other, None)) is not None:
            figures[of_bar] = (
                np.where(np.isnan(figures[of_bar]), values, figures[of_bar]) if of_bar in figures else values
            )
    prices, scale = [figures[field] for field in PRICES if field in figures], context.hints.price_scale
    if scale is None and cells.fixed_point and prices and _in_billionths(figures.get("bid", figures["close"])):
        context.note("prices are in billionths, as Databento writes them; --price-scale 1 says otherwise")
        scale = BILLION
        for column in prices:
            column[column >= NO_PRICE / 2] = np.nan
    for column in prices if scale else ():
        column /= scale or 1
    return figures


def _mid(bids: Floats, asks: Floats) -> Floats:
    """Gives the mid prices. A side at zero is missing, and so its mid is a placeholder too."""
    return np.where((bids == 0) | (asks == 0), 0, bids / 2 + asks / 2)


def _in_billionths(closes: Floats) -> bool:
    return not np.nan_to_num(closes % 1).any() and bool(np.nanmax(np.abs(closes)) >= SMALLEST_FIXED_POINT)


def _column(cells: RawColumns, field: str) -> pa.Array | None:
    if field not in cells.fields:
        return None
    return pa.concat_arrays([chunk.cast(pa.large_string()) for chunk, _ in cells.column(field)])


def _cut(texts: pa.Array, cells: RawColumns, context: FileContext) -> pa.Array:
    """Cuts articles to a headline's length. One long text of several lines may have swallowed the rows after it."""
    if not (long := mask_of(pc.greater(pc.utf8_length(texts), MAX_HEADLINE_LENGTH))).any():
        return texts
    if long.sum() == 1 and "\n" in texts[row := int(long.argmax())].as_py() and row == len(texts) - 1:
        raise context.flaw("a quotation mark is left open", cells.line_of(row))
    context.note(f"warning: {long.sum()} text(s) are cut to their first {MAX_HEADLINE_LENGTH:,} characters")
    return pc.utf8_slice_codeunits(texts, 0, MAX_HEADLINE_LENGTH)


def _labels(cells: RawColumns, symbols: list[str], context: FileContext) -> dict[str, pa.Array]:
    labels = {field: column for field in ("text", "id") if (column := _column(cells, field)) is not None}
    texts, ids = labels.get("text"), labels.get("id")
    if texts is not None:
        labels["text"] = _cut(texts, cells, context)
    if ids is not None:
        of_trades = ids if texts is None else pc.if_else(texts.is_valid(), None, ids)
        if (long := mask_of(pc.greater(pc.utf8_length(of_trades), MAX_ID_LENGTH))).any():
            raise context.flaw(f"id: it can have at most {MAX_ID_LENGTH} characters", cells.line_of(int(long.argmax())))
    if texts is not None and ids is not None:
        of_stories = pc.and_(texts.is_valid(), pc.invert(pc.is_in(pc.ascii_lower(ids), NO_IDS)))
        of_stories = pc.and_(of_stories, ids.is_valid())
        guessed = ids.filter(of_stories).to_pylist() if cells.ids_are_guessed else []
        if guessed and (doubt := doubt_about(guessed, texts.filter(of_stories).to_pylist(), symbols)):
            context.note(f"ignored the ids, since {doubt}; --columns id=… says that they are the stories'")
            of_stories = False
        labels["id"] = pc.if_else(of_stories, ids, of_trades)
    return labels
