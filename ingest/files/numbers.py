"""Numbers as people write them: currency signs, thousands marks, decimal commas, and K, M and B."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from headstart.ingest.files.context import Decimal, FileContext
from headstart.ingest.files.raw_columns import Chunk, RawColumns, mask_of
from headstart.ingest.recognition.columns import Floats

SUFFIXES = {"k|tsd\\.?": 3, "mn?|mio\\.?|mln": 6, "bn?|mrd\\.?|mld": 9, "t": 12, "万": 4, "亿|億": 8}
CODES = "usdt?|eur|gbp|gbx|jpy|chf|cad|aud|nzd|inr|cny|hkd|brl|sek|nok|dkk|pln|rub|krw|zar|mxn|rs\\.?|kr\\.?|zł"
CURRENCY = rf"(?i)(us|r|c|a|hk|nz)?\p{{Sc}}|{CODES}"
SPACING = r"[\s\p{Zs}'\x{2019}]"
EXPONENT = r"([eE][-+]?\d+)?"
# Groups of two are India's.
SPELLINGS: dict[Decimal, str] = {
    ".": rf"^[-+]?(([1-9]\d{{0,2}}(,\d{{2,3}})*,\d{{3}}|\d+)(\.\d*)?|\.\d+){EXPONENT}$",
    ",": rf"^[-+]?(([1-9]\d{{0,2}}(\.\d{{3}})+|\d+)(,\d*)?|,\d+){EXPONENT}$",
}
NAMES = {".": "point", ",": "comma"}


def decimal_marks(cells: RawColumns, fields: Iterable[str], context: FileContext) -> dict[str, Decimal]:
    """Finds each column's mark. One that shows none follows the others, and then the custom of its format."""
    if context.hints.decimal:
        return dict.fromkeys(fields, context.hints.decimal)
    found = {field: _evidence(cells.column(field)) for field in fields}
    proven = {mark for mark, _ in found.values() if mark}
    marks: dict[str, Decimal] = {}
    for field, (mark, doubtful) in found.items():
        if not mark and doubtful and len(proven) != 1:
            cell, line = doubtful
            if "," in cell or not cells.usual_decimal or proven:
                question = f"{field}: is the mark in {cell!r} a decimal or a thousands one?"
                raise context.refusal(f"{question} Give --decimal point or --decimal comma", line)
            context.note(f"{field}: the mark in {cell!r} is taken as a decimal point; --decimal comma says otherwise")
        marks[field] = mark or (min(proven) if len(proven) == 1 else ".")
    if "," in proven:
        context.note("numbers have a decimal comma")
    return marks


def parse_column(chunks: Iterable[Chunk], mark: Decimal, field: str, context: FileContext) -> Floats:
    """Converts a column of numbers. A blank becomes NaN."""
    parts = []
    for cells, lines in chunks:
        values = _as_they_stand(cells) if mark == "." else None
        if values is None:
            bare = _bare(cells)
            digits = pc.replace_substring(pc.replace_substring(bare, "," if mark == "." else ".", ""), ",", ".")
            values = _floats(pc.if_else(pc.match_substring_regex(bare, SPELLINGS[mark]), digits, None))
        if (wrong := ~np.isfinite(values) & mask_of(cells.is_valid())).any():
            row = int(wrong.argmax())
            reason = f"{cells[row].as_py()!r:.40} is not a number with a decimal {NAMES[mark]}, as its column has"
            raise context.flaw(f"{field}: {reason}", int(lines[row]))
        parts.append(values)
    return np.concatenate(parts)


def _evidence(chunks: Iterable[Chunk]) -> tuple[Decimal | None, tuple[str, int] | None]:
    """Gives the mark that some cell proves, or else a cell that depends on it. Converting checks all the others."""
    doubtful = None
    for cells, lines in chunks:
        if not mask_of(pc.match_substring_regex(cells, "[.,]")).any():
            continue
        bare = _bare(cells)
        fits: Mapping[Decimal, NDArray[np.bool_]] = {
            mark: mask_of(pc.match_substring_regex(bare, spelling)) for mark, spelling in SPELLINGS.items()
        }
        if (deciding := fits["."] ^ fits[","]).any():
            return ("." if (deciding & fits["."]).sum() >= (deciding & fits[","]).sum() else ","), None
        if not doubtful and (marked := fits["."] & mask_of(pc.match_substring_regex(bare, "[.,]"))).any():
            doubtful = cells[row := int(marked.argmax())].as_py(), int(lines[row])
    return None, doubtful


def _as_they_stand(cells: Any) -> Floats | None:
    with suppress(pa.ArrowInvalid):
        return _floats(cells)
    return None


def _floats(cells: Any) -> Floats:
    return np.asarray(cells.cast(pa.float64()).to_numpy(zero_copy_only=False))


def _bare(cells: Any) -> Any:
    """Strips numbers of their dress. A suffix becomes an exponent, so that 32.88M is as exact as 32880000."""
    bare = pc.replace_substring_regex(cells, f"{CURRENCY}|{SPACING}|%$", "")
    bare = pc.replace_substring_regex(
        pc.replace_substring(bare, "\N{MINUS SIGN}", "-"), r"^\((.*)\)$|^(.*\d)-$", r"-\1\2"
    )
    if mask_of(pc.match_substring_regex(bare, r"\D$")).any():
        for suffix, power in SUFFIXES.items():
            bare = pc.replace_substring_regex(bare, rf"(?i)(\d)(?:{suffix})$", rf"\1e{power}")
    return bare
