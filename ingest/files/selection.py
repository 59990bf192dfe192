"""Which of a file's records count: by symbol, venue and time, and among bars that share a time."""

from collections.abc import Iterator
from datetime import timedelta

import numpy as np
from numpy.typing import NDArray

from headstart.ingest.files import blemishes
from headstart.ingest.files.adjustment import adjust
from headstart.ingest.files.context import FileContext
from headstart.ingest.files.raw_columns import SYMBOL_SEPARATOR, RawColumns
from headstart.ingest.files.symbols import NOBODY
from headstart.ingest.files.table import BAR, HEADLINE, QUOTE, TRADE, Table
from headstart.ingest.files.times import DAY, SECOND
from headstart.schemas.base import EPOCH
from headstart.schemas.records import EVERY_SYMBOL
from headstart.sessions.state.horizon import Horizon

# More bars than this with the time of another are no corrections, but a sign that the file was misread.
CORRECTIONS, CORRECTED_SHARE = 3, 0.02

Mask = NDArray[np.bool_]


def select(table: Table, cells: RawColumns, context: FileContext) -> None:
    """Drops the rows that do not count, and adjusts the rest for splits."""
    names, venue_of = cells.coded("venue")
    kept = _of_symbol(table, context) & _of_venue(venue_of, names, context)
    for why, rows in _unusable(table, cells, context):
        context.skip(why, cells.lines_of(kept & rows))
        kept &= ~rows
    earlier, later = _sharing_a_time(table, kept)
    if (apart := venue_of[earlier] != venue_of[later]).any():
        choices = f"give --venue with one of {', '.join(names[:20])}"
        raise context.refusal(
            f"several venues have a bar for one symbol and time: {choices}", cells.line_of(later[apart].min())
        )
    differing = np.zeros(len(later), bool)
    for column in (column for name, column in table.figures.items() if name != "offset"):
        differing |= ~np.isclose(column[earlier], column[later], rtol=0, atol=0, equal_nan=True)
    if cells.may_be_trades and _look_like_trades(table, int(differing.sum())):
        context.note("by their times the prices are trades; --columns close=… says otherwise")
        table.kinds[table.kinds == BAR] = TRADE
    elif differing.any():
        _judge_repeats(later[differing], int(kept.sum()), cells, context)
    context.skip("within the bar before it", cells.lines_of(extra := kept & blemishes.within_the_last_bar(table)))
    if not (kept := kept & ~extra).all():
        table.keep(kept)
    adjust(table, context)
    context.note_some(list(blemishes.jumps_in(table)))


def _unusable(table: Table, cells: RawColumns, context: FileContext) -> Iterator[tuple[str, Mask]]:
    if NOBODY in table.symbols:
        yield "no symbol", table.series == table.symbols.index(NOBODY)
    if "close" in table.figures:
        yield "no price", np.isnan(table.figures["close"]) & (table.kinds != HEADLINE)
        yield "a zero that stands for no price", blemishes.placeholders(table)
    if "interval" in cells.fields:
        yield "a bar of a second, longer interval", blemishes.of_longer_intervals(table, cells.coded("interval")[1])
    if (quotes := table.kinds == QUOTE).any():
        yield (
            "a quote of a symbol that has trades or bars",
            quotes & np.isin(table.series, table.series[table.kinds < QUOTE]),
        )
    if (seconds := context.hints.max_future_seconds) is not None:
        why = f"dated more than {seconds:.10g} s ahead: give --timezone, or else raise --max-future-seconds"
        yield why, _beyond(table, Horizon.from_now(seconds))


def _beyond(table: Table, horizon: Horizon) -> Mask:
    """Marks the rows that `Horizon.refusal` would refuse."""
    latest, latest_date = ((at - EPOCH) // timedelta(microseconds=1) for at in (horizon.latest, horizon.latest_date))
    ahead: Mask = table.times > latest
    if ahead.any():
        lengths = table.bar_lengths()[table.series]
        daily = (table.kinds == BAR) & (table.times % DAY == 0) & ((lengths == 0) | (lengths >= DAY))
        ahead &= ~daily | (table.times > latest_date)
    return ahead


def _of_symbol(table: Table, context: FileContext) -> Mask:
    if not (symbol := context.hints.symbol):
        return np.ones(len(table), bool)
    wanted = [bool({symbol, EVERY_SYMBOL} & set(each.split(SYMBOL_SEPARATOR))) for each in table.symbols]
    if not any(wanted):
        named = ", ".join(sorted(table.symbols)[:10])
        raise context.refusal(f"it names its symbols, and {symbol!r} is not among them: {named}")
    kept: Mask = np.array(wanted)[table.series]
    if not kept.all():
        context.note(f"left out {(~kept).sum()} record(s) of symbols other than {symbol}")
    table.symbols = [symbol if is_wanted else each for each, is_wanted in zip(table.symbols, wanted, strict=True)]
    return kept


def _of_venue(venue_of: NDArray[np.int32], names: list[str], context: FileContext) -> Mask | bool:
    if (venue := context.hints.venue) is None or not any(names):
        return True
    if venue not in names:
        raise context.refusal(f"--venue {venue} is not among its venues: {', '.join(names[:20])}")
    kept: Mask = venue_of == names.index(venue)
    context.note(f"left out {(~kept).sum()} record(s) of venues other than {venue}")
    return kept


def _sharing_a_time(table: Table, kept: Mask) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Gives the rows of each two bars in a row that have one symbol and time."""
    order = np.lexsort((table.series, table.times))
    order = order[(kept & (table.kinds == BAR))[order]]
    same = np.diff(table.times[order]) == 0
    same &= np.diff(table.series[order]) == 0
    return order[:-1][same], order[1:][same]


def _look_like_trades(table: Table, repeats: int) -> bool:
    """Judges lone prices by their times. Bars start on whole seconds, and only a few are corrected."""
    if (table.times % SECOND).any():
        return True
    return repeats > (0 if (table.times % (60 * SECOND)).any() else CORRECTED_SHARE * len(table))


def _judge_repeats(repeats: NDArray[np.int64], among: int, cells: RawColumns, context: FileContext) -> None:
    line, few = cells.line_of(int(repeats.min())), len(repeats) <= max(CORRECTIONS, CORRECTED_SHARE * among)
    what = f"{len(repeats)} bar(s) have the symbol and time of an earlier one"
    if cells.may_correct or context.hints.corrections or few:
        context.note(f"{what}, and will replace it, the first at {context.unit} {line}")
    else:
        raise context.refusal(
            f"{what}. If a column tells them apart, name it as the symbol, clock or venue in --columns. "
            "If the later ones are corrections, give --corrections",
            line,
        )
