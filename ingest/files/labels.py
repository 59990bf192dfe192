"""Reads a user's own labels: a table whose rows give the right answer for the window that ends at a bar."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import IO

from headstart.ingest.files.archives import opened
from headstart.ingest.files.context import FileContext, Hints
from headstart.ingest.files.conversion import convert
from headstart.ingest.files.reader import cells_of
from headstart.ingest.recognition.stories import plain_text
from headstart.lessons.rules.history import Labeller
from headstart.schemas.errors import InvalidInput
from headstart.schemas.records import EVERY_SYMBOL, Bar


def read_labels(
    path: Path, choices: Sequence[str], bars: Sequence[Bar], hints: Hints, say: Callable[[str], object]
) -> Labeller:
    """The file's times are read as the prices' are, so `hints` apply to them too."""
    # A label loses its markup on being read, as a headline does.
    spellings = {plain_text(each).casefold(): each for each in choices} | {each: each for each in choices}
    symbols = {bar.symbol for bar in bars}
    labels: dict[tuple[str | None, datetime], int] = {}
    for name, file in opened(path, say):
        context = FileContext(name, replace(hints, symbol=None, columns="text=label", wide=False), say)
        for line, symbol, time, written in _rows(file, context):
            label = spellings.get(written, spellings.get(written.casefold(), written))
            if label not in choices:
                raise context.refusal(f"label: {label!r:.40} is not one of {', '.join(choices)}", line)
            if symbol == EVERY_SYMBOL and len(symbols) > 1:
                raise InvalidInput(f"{path} needs a symbol column, because the history holds several symbols")
            key = next(iter(symbols)) if symbol == EVERY_SYMBOL else symbol, time
            if labels.setdefault(key, choices.index(label)) != choices.index(label):
                raise context.flaw("an earlier line gives this bar another label", line)
    known = {(bar.symbol, bar.time) for bar in bars}
    if len(unmatched := [key for key in labels if key not in known]) == len(labels):
        raise InvalidInput(f"no label in {path} has the symbol and the time of a bar in the history")
    if unmatched:
        example = f"{unmatched[0][0]} at {unmatched[0][1].isoformat()}"
        say(f"{path}: {len(unmatched):,} of {len(labels):,} labels are for no bar in the history, such as {example}")
    return lambda window: labels.get((window[-1].symbol, window[-1].time))


def _rows(file: IO[bytes], context: FileContext) -> Iterator[tuple[int, str, datetime, str]]:
    """A label is read as a headline is: a text, with a time and perhaps a symbol."""
    with cells_of(file, context) as cells:
        context.report_lines()
        for row, record in enumerate(convert(cells, context).records() if len(cells) else ()):
            yield cells.line_of(row), record["symbols"][0], datetime.fromisoformat(record["time"]), record["text"]
