"""A headline as feeds write it: its text, its list of symbols, and its story's id.

Headlines that share an id become one story, so a doubtful id is left out.
"""

import html
import re
from collections import defaultdict
from collections.abc import Sequence
from html.entities import html5
from itertools import pairwise
from typing import Any

from headstart.ingest.recognition.columns import EVIDENCE, Column
from headstart.ingest.recognition.names import plain
from headstart.schemas.records import MAX_HEADLINE_LENGTH, Headline, kind_of

# The best name comes first.
ID_NAMES = "storyid", "rpstoryid", "newsid", "articleid", "headlineid", "guid", "uuid", "id"
OWN_HEADLINE = frozenset(("symbol", "symbols", "time", "text", "id"))
# A word, such as a ticker, a source or a category; or an ISIN or a FIGI.
_NO_STORY = re.compile(r"\D{0,24}|[A-Z]{2}[A-Z\d]{9}\d")
# A revision keeps at least this share of the words that it and its original have between them.
ALIKE = 1 / 3
# Feeds often escape a text twice.
_ENTITY = re.compile(r"&(?:amp;|#0*38;)*(#\d{1,7};|#[xX][\da-fA-F]{1,6};|\w{2,32};)")
# Only HTML's own, since wires put tickers in angle brackets. <A>, <B> and <BR> are tickers too, unless they are closed.
_TAG = re.compile(
    r"(?!<([A-Z]{1,4})>(?!.{0,200}</\1>))(?i:</?(?:(?P<breaks>br|p|div|li|[ou]l|h[1-6r]|t[dhr]|table|blockquote|img)"
    r"|[abiu]|em|strong|span|font|su[bp]|small|mark|cite|abbr|nobr)(?:\s+[\w-]+=[^<>]*|\s*/?)>)"
)
_CDATA = re.compile(r"^\s*<!\[CDATA\[(.*)]]>\s*$", re.DOTALL)
_SYMBOL_IN_OBJECT = re.compile(r"""["'](?:symbol|ticker|name)["']: ?["']([^"']+)""")
_BETWEEN_SYMBOLS = re.compile(r""",(?! (?:Inc|Ltd|Corp|Co|LLC|L\.P)\b)|[;|\n]|["'] +["']| (?=\$)""")
_NO_SYMBOL = "", "nan", "NaN", "None", "null", "N/A", "-", "set()"


def plain_text(text: str) -> str:
    """Decodes HTML entities, and drops tags. An entity must end in a semicolon, so that "R&D" and "cut&copy" stay."""
    text = _ENTITY.sub(
        lambda it: html.unescape(f"&{it[1]}") if it[1][0] == "#" else html5.get(it[1], f"&{it[1]}"), text
    )
    if not _TAG.search(text := _CDATA.sub(r"\1", text)):
        return text
    return " ".join(_TAG.sub(lambda it: " " * bool(it["breaks"]), text).split())


def symbols_in(cell: str) -> list[str]:
    """Splits a list of symbols, as people, Python, NumPy, JSON or Postgres write one."""
    if found := _SYMBOL_IN_OBJECT.findall(cell):
        return found
    inner = cell[1:-1] if cell[:1] + cell[-1:] in ("[]", "{}", "()") else cell
    parts = (part.strip().strip("'\"") for part in _BETWEEN_SYMBOLS.split(inner))
    return [part for part in parts if part not in _NO_SYMBOL]


def tidied(record: Any) -> Any:
    """Gives a message's record with its text plain and its symbols listed, if it is a headline."""
    if not isinstance(record, dict) or not isinstance(text := record.get("text"), str):
        return record
    if kind_of(record) is not Headline or len(text) > 10 * MAX_HEADLINE_LENGTH:
        return record
    cell = record.get("symbol")
    if isinstance(cell, str) and not record.get("symbols") and (listed := symbols_in(cell[:20_000])) != [cell]:
        record = record | {"symbol": None, "symbols": listed or None}
    return record | {"text": plain_text(text)}


def find_id(columns: Sequence[Column]) -> Column | None:
    named = [each for each in columns if plain(each.name) in ID_NAMES and each.filled]
    return min(named, key=lambda each: ID_NAMES.index(plain(each.name)), default=None)


def may_be_id(cell: str) -> bool:
    return not _NO_STORY.fullmatch(cell)


def is_id_alone(cell: str, symbols: str) -> bool:
    """Judges an id with no other rows to compare. A small number may as well be a source's or a category's."""
    return may_be_id(cell) and not re.fullmatch(r"-?\d{1,3}", cell) and cell not in symbols.split(";")


def doubt_about(ids: Sequence[str], texts: Sequence[str], symbols: Sequence[str]) -> str | None:
    """Says why these are no stories' ids, if they are not."""
    versions: dict[str, dict[str, None]] = defaultdict(dict)
    for story, text in zip(ids, texts, strict=True):
        versions[story][text] = None
    if 2 * sum(map(may_be_id, versions.keys() - set(symbols))) <= len(versions):
        return "they are symbols or words"
    numbers = [story.removesuffix(".0") for story in ids]
    if numbers[0] in ("0", "1") and all(each == str(row) for row, each in enumerate(numbers, int(numbers[0]))):
        return "they only number the rows"
    revisions = [_alike(*pair) for each in versions.values() for pair in pairwise(each)]
    crowded = len(revisions) >= max(EVIDENCE, 2 * len(versions))
    if crowded or 2 * sum(revisions) < len(revisions):
        return "different headlines share them"
    return None


def _alike(one: str, other: str) -> bool:
    first, second = _words(one), _words(other)
    return len(first & second) >= ALIKE * len(first | second)


def _words(text: str) -> set[str]:
    """In scripts that put no space between words, each character counts as one."""
    return set(re.findall(r"[^\W\u3000-\u9fff]+|\w", text.casefold()))
