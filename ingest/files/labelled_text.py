"""Reads headlines to teach on: a table with the columns text and label, and perhaps symbol."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import IO

from headstart.ingest.files import delimited
from headstart.ingest.files.archives import COLUMNAR, opened, starts_with
from headstart.ingest.files.context import FileContext, Hints
from headstart.ingest.files.encodings import as_text
from headstart.ingest.files.headers import Row
from headstart.ingest.files.layouts import SAMPLE_ROWS
from headstart.ingest.json_text import parse_json
from headstart.recognition.names import plain
from headstart.schemas.records import MAX_HEADLINE_LENGTH
from headstart.sessions.labels.history import LabelledText

MAX_ROWS = 50_000
NAMES = {"text": "text", "headline": "text", "label": "label", "symbol": "symbol", "ticker": "symbol"}
UNLABELLED = -1


def read_texts(
    paths: Iterable[Path], choices: Sequence[str], say: Callable[[str], object], *, labelled: bool = True
) -> list[LabelledText]:
    """A label is matched to the choices exactly, or else whatever its case. Without `labelled`, none is read."""
    numbers = {choice.casefold(): n for n, choice in enumerate(choices)} | {each: n for n, each in enumerate(choices)}
    rows: list[LabelledText] = []
    for name, file in (each for path in paths for each in opened(path, say)):
        context = FileContext(name, Hints(), say)
        for line, row in _rows(file, context, {"text", "label"} if labelled else {"text"}):
            text, label = row.get("text", ""), row.get("label", "")
            if not text or (labelled and not label):
                context.skip("no label" if text else "no text", [line])
                continue
            number = numbers.get(label, numbers.get(label.casefold())) if labelled else UNLABELLED
            if number is None:
                raise context.refusal(f"label: {label!r:.40} is not one of {', '.join(choices)}", line)
            if len(text) > MAX_HEADLINE_LENGTH:
                raise context.refusal(f"a text can have {MAX_HEADLINE_LENGTH} characters; is a quote left open?", line)
            if len(rows) == MAX_ROWS:
                raise context.refusal(f"a lesson can take {MAX_ROWS:,} rows", line)
            rows.append(LabelledText(" ".join(text.split()), row.get("symbol") or None, number))
        context.report_lines()
    return rows


def _rows(file: IO[bytes], context: FileContext, needed: set[str]) -> Iterator[tuple[int, dict[str, str]]]:
    if starts_with(file, COLUMNAR):
        raise context.refusal("this is Parquet or Feather: save it as CSV or JSON Lines")
    text = as_text(file, context)
    first = text.readline().strip()
    text.seek(0)
    if first.startswith("{"):
        yield from _objects(text, context)
        return
    rows: Iterator[Row]
    if NAMES.get(plain(first)) == "text":
        rows = ((number, [_unquoted(line.strip())]) for number, line in enumerate(text, 1) if line.strip())
    else:
        rows = chain(*delimited.split(text, context, _separator_of_header(text, needed))[1:])
    fields = next((found for _, row in rows if needed <= set(found := _fields(row))), None)
    if fields is None:
        raise context.refusal(f"it needs a header with the columns {' and '.join(sorted(needed, reverse=True))}")
    if twice := [field for field in NAMES.values() if fields.count(field) > 1]:
        raise context.refusal(f"two columns could be the {twice[0]}: rename one")
    for line, row in rows:
        if any(cell.strip() for cell in row[len(fields) :]):
            raise context.refusal("this row has more cells than the header; does its text need quotes?", line)
        if _fields(row) != fields:
            yield line, {field: cell.strip() for field, cell in zip(fields, row, strict=False) if field}


def _unquoted(line: str) -> str:
    """A lone column is one text to a line, commas and all."""
    return line[1:-1].replace('""', '"') if line.startswith('"') and line.endswith('"') else line


def _fields(names: Iterable[str]) -> list[str | None]:
    return [NAMES.get(plain(name)) for name in names]


def _separator_of_header(text: IO[str], needed: set[str]) -> str | None:
    """Prose is full of commas and spaces, so the header decides where it can."""
    lines = [text.readline() for _ in range(SAMPLE_ROWS)]
    text.seek(0)
    fitting = (each for line in lines for each in ",;\t|" if each in line and needed <= set(_fields(line.split(each))))
    return next(fitting, None)


def _objects(text: IO[str], context: FileContext) -> Iterator[tuple[int, dict[str, str]]]:
    for line, content in enumerate(text, 1):
        try:
            item = parse_json(content.encode()) if content.strip() else {}
        except ValueError as error:
            raise context.refusal(f"not valid JSON: {error}", line) from None
        if not isinstance(item, dict):
            raise context.refusal("this is no JSON object", line)
        if item:
            named = zip(_fields(item), item.values(), strict=True)
            yield line, {field: str(value).strip() for field, value in named if field and value is not None}
