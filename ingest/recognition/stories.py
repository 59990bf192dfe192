"""Which field is a story's id. Headlines that share one become one story, so a doubtful id is left out."""

import re
from collections.abc import Sequence

from headstart.ingest.recognition.columns import Column
from headstart.ingest.recognition.names import plain

# The best name comes first.
ID_NAMES = "storyid", "rpstoryid", "newsid", "articleid", "headlineid", "guid", "uuid", "id"
OWN_HEADLINE = frozenset(("symbol", "symbols", "time", "text", "id"))
# A word, such as a ticker, a source or a category; or an ISIN or a FIGI.
_NO_STORY = re.compile(r"\D{0,24}|[A-Z]{2}[A-Z\d]{9}\d")


def find_id(columns: Sequence[Column]) -> Column | None:
    named = [each for each in columns if plain(each.name) in ID_NAMES and each.filled]
    return min(named, key=lambda each: ID_NAMES.index(plain(each.name)), default=None)


def may_be_id(cell: str) -> bool:
    return not _NO_STORY.fullmatch(cell)


def is_id_alone(cell: str, symbols: str) -> bool:
    """Judges an id with no other rows to compare. A small number may as well be a source's or a category's."""
    return may_be_id(cell) and not re.fullmatch(r"-?\d{1,3}", cell) and cell not in symbols.split(";")
