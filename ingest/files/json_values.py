"""The values of a JSON file: one for each of its lines, or else the one document that it is."""

from collections.abc import Iterator
from itertools import chain, islice
from typing import IO, Any

from headstart.ingest.files.archives import MAX_DOCUMENT_BYTES
from headstart.ingest.files.context import FileContext
from headstart.ingest.json_text import parse_json


def values_in(text: IO[str], context: FileContext) -> Iterator[tuple[int, Any, bool]]:
    """Gives each value with its line's number, and whether it is the whole file."""
    lines = ((number, line) for number, line in enumerate(text, 1) if line.strip())
    head = list(islice(lines, 2))
    try:
        parse_json(head[0][1].encode())
    except ValueError:
        text.seek(0)
        if len(document := text.read(MAX_DOCUMENT_BYTES + 1)) > MAX_DOCUMENT_BYTES:
            raise context.refusal(f"a JSON document can have {MAX_DOCUMENT_BYTES >> 20} MiB: use JSON Lines") from None
        head = [(1, document)]
    whole = len(head) == 1
    for number, line in chain(head, lines):
        try:
            parsed = parse_json(line.encode())
        except ValueError as error:
            raise context.refusal(f"not valid JSON: {error}", None if whole else number) from None
        yield number, parsed, whole
