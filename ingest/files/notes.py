"""Reads notes from a table with the column text, and perhaps id, symbols and time."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path

from headstart.ingest.files.archives import opened
from headstart.ingest.files.context import FileContext, Hints
from headstart.ingest.files.text_rows import Columns, named_rows
from headstart.ingest.recognition.stories import symbols_in
from headstart.schemas.base import validated
from headstart.schemas.errors import InvalidInput
from headstart.schemas.notes import MAX_NOTES, NewNote, Note

NAMES = {
    "text": (("text", "note", "notes"),),
    "symbols": (("symbols", "symbol", "tickers", "ticker"),),
    "time": (("time", "date", "datetime", "timestamp"),),
    "id": (("id",),),
}


def read_notes(paths: Iterable[Path], say: Callable[[str], object]) -> list[Note]:
    notes: dict[str, Note] = {}
    for name, file in (each for path in paths for each in opened(path, say)):
        context, before = FileContext(name, Hints(), say), len(notes)
        for line, row in named_rows(file, context, Columns(NAMES, {"text"}, context)):
            if not row.get("text"):
                context.skip("no text", [line] if any(row.values()) else [])
                continue
            symbols = symbols_in(row.get("symbols", ""))
            time = row.get("time") or None
            # A spreadsheet's number for a day would pass for seconds in 1970.
            if time and re.fullmatch(r"\d{1,7}([.,]\d*)?", time):
                raise context.refusal(f"time: write {time!r} as a date, such as 2024-03-01", line)
            fields = {"id": row.get("id") or None, "text": row["text"], "symbols": symbols, "time": time}
            try:
                note = validated(NewNote, fields).named()
            except InvalidInput as error:
                raise context.flaw(str(error), line) from None
            if notes.setdefault(note.id, note) != note:
                raise context.flaw(f"an earlier note has the id {note.id!r} too", line)
            if len(notes) > MAX_NOTES:
                raise context.refusal(f"there can be {MAX_NOTES:,} notes", line)
        context.report_lines()
        if len(notes) == before:
            context.note("it holds no new notes")
    return list(notes.values())
