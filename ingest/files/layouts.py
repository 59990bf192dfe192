"""Which of a file's columns holds which field: what --columns says, what is recognized, and how a doubt is settled."""

import shlex
from collections.abc import Sequence

from headstart.ingest.files.context import FileContext
from headstart.ingest.files.raw_columns import RawColumns
from headstart.ingest.recognition.books import OrderBook
from headstart.ingest.recognition.candles import find_mark
from headstart.ingest.recognition.columns import Assignment, Unsure, columns_of
from headstart.ingest.recognition.names import LAST_PRICES, OHLC, SYNONYMS, plain
from headstart.ingest.recognition.tables import VALUES, BySymbol, recognize

SAMPLE_ROWS = 200
FIELDS = "symbol", "time", "clock", *OHLC, "volume", "price", "size", "id", "bid", "ask", "text", "venue", "adjusted"
# A pair's two halves, where each has a column.
PAIRS = {"fromsymbol": "tosymbol", "basesymbol": "quotesymbol"}
HOW_TO_NAME = "name them with --columns, such as time,open,high,low,close,-,volume or close=Last"
# With no high or low beside it, a column that is not called a close may hold closes or trades.
CLOSES = set(SYNONYMS["close"]) - LAST_PRICES


def layout_of(
    names: Sequence[str], rows: Sequence[Sequence[str]], context: FileContext, *, alone: bool = False
) -> BySymbol:
    given = _named_by_user(names, context)
    if given and "=" not in (context.hints.columns or ""):
        if "time" not in given or not given.keys() & set(VALUES):
            raise Unsure(f"no column holds the {'close' if 'time' in given else 'time'}")
        columns = columns_of(names, rows)
        mark = find_mark(columns, columns[given["time"]]) if "close" in given else None
        return {None: given | ({"finished": mark.index} if mark and mark.index not in given.values() else {})}
    layout = recognize(columns_of(names, rows), given, alone=alone, wide=context.hints.wide)
    plains = list(map(plain, names))
    for base, counter in PAIRS.items() if None in layout and "symbol" not in given else ():
        if base in plains and counter in plains and layout[None].get("symbol") == plains.index(base):
            layout[None]["counter"] = plains.index(counter)
    return layout


def explained(doubt: Unsure, labels: Sequence[str]) -> str:
    """Names each reading that remains by the flag that chooses it."""
    flags = [
        "--columns " + shlex.quote(",".join(f"{field}={_label(labels, place)}" for field, place in each.items()))
        for each in doubt.readings
    ]
    if isinstance(doubt, OrderBook):
        return doubt.reason + "".join(f". To read it all the same, give {flag}" for flag in flags)
    cure = f"give {' or '.join(flags)}" if flags else HOW_TO_NAME
    wide = ", or --wide if each column is a symbol's" * doubt.may_be_wide
    among = f", among {', '.join(labels)!r:.150}" if any(labels) else ", and there is no header"
    return f"{doubt.reason}{among}: {cure}{wide}"


def describe(layout: BySymbol, labels: Sequence[str], context: FileContext, cells: RawColumns) -> None:
    """Says which column was taken for what, and notes what the names imply for their values."""
    first, used = next(iter(layout.values())), {place for each in layout.values() for place in each.values()}
    cells.fixed_point |= plain(labels[first["time"]]).endswith("tsevent")
    if "close" in first and "high" not in first and not context.hints.columns and None in layout:
        cells.may_be_trades |= plain(labels[first["close"]]) not in CLOSES
    if "text" in first and "id" in first and "id" not in _named_by_user(labels, context):
        cells.ids_are_guessed = True
    if "group" in first:
        cells.group = _label(labels, first["group"])
    shown = {field: place for field, place in first.items() if field != "group"}
    pairs = ",".join(f"{field}={_label(labels, shown[field])}" for field in sorted(shown, key=shown.__getitem__))
    others = f", and likewise for {len(layout) - 1} more symbol(s)" * (len(layout) > 1)
    context.note(f"columns {pairs:.300}{others}")
    if ignored := [_label(labels, place) for place in range(len(labels)) if place not in used]:
        context.note(f"ignored the column(s) {', '.join(ignored):.300}")


def _label(labels: Sequence[str], place: int) -> str:
    """Names a column as --columns takes it: by its name, or failing that by its number."""
    name = labels[place]
    return name if name and labels.count(name) == 1 and "," not in name else str(place + 1)


def _named_by_user(names: Sequence[str], context: FileContext) -> Assignment:
    """Reads --columns: every column's field in order, or some fields with their column's name or number."""
    columns, folded = {}, [name.strip().casefold() for name in names]
    for position, part in enumerate((context.hints.columns or "").split(",")):
        field, _, wanted = (each.strip() for each in part.partition("="))
        if (field := field.casefold()) in ("", "-", "_"):
            continue
        if field == "date" or (field == "time" and "time" in columns):
            field = "clock" if "time" in columns else "time"
        if field not in FIELDS or field in columns:
            raise context.refusal(f"--columns takes each of {', '.join(FIELDS)} at most once, not {field!r}")
        if wanted in names and wanted:
            position = names.index(wanted)
        elif wanted := wanted.casefold():
            position = folded.index(wanted) if wanted in folded else int(wanted[:9]) - 1 if wanted.isdecimal() else -1
        if not 0 <= position < len(names):
            known = f"a number up to {len(names)}" + f", or one of {', '.join(names):.150}" * any(names)
            raise context.refusal(f"there is no column {wanted or position + 1} for the {field}: give {known}")
        columns[field] = position
    if ("bid" in columns) != ("ask" in columns):
        raise context.refusal("--columns takes bid and ask together")
    return columns
