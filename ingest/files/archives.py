"""Unpacks a file or stdin onto disk, within limits, so that it can be read more than once."""

import bz2
import gzip
import lzma
import re
import shutil
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import IO, Any, Self

import pyarrow as pa

from headstart.ingest.files.workbooks import cells_spanned, sheets
from headstart.schemas.errors import InvalidInput

STDIN = Path("-")
BLOCK = 2**20
MAX_LINE_BYTES = 2**20
# A JSON document is parsed whole, and may stand on one line.
MAX_DOCUMENT_BYTES = 48 * 2**20
# Prices compress about tenfold, and a bomb a thousandfold.
MAX_EXPANSION, SMALL_BYTES = 150, 16 * 2**20
MAX_NESTING, MAX_MEMBERS = 3, 10_000
PARQUET = b"PAR1"
COLUMNAR = PARQUET, b"ARROW1"
DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda file: pa.input_stream(file, "zstd"),
}
XLS = b"\xd0\xcf\x11\xe0"
BINARY = *COLUMNAR, XLS, b"PK\x03\x04", b"PK\x05\x06", *DECOMPRESSORS
FOREIGN = {b"FEA1": "Feather of version 1", b"%PDF": "a PDF", b"<html": "HTML", b"<!DOCTYPE": "HTML", b"<?xml": "XML"}
SUFFIXES = re.compile(
    r"(\.(csv|tsv|txt|json|jsonl|ndjson|parquet|pq|feather|arrow|xls[xm]?|dat|gz|zip|bz2|xz|zst))+$", re.I
)
DAMAGED = EOFError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, RuntimeError, OSError, UnicodeError


def stem_of(name: str) -> str:
    """Strips a file's name of its folder and formats: BRK.B.csv.gz holds BRK.B."""
    return SUFFIXES.sub("", PurePosixPath(name).name)


class Allowance:
    """How many more bytes may be unpacked."""

    def __init__(self, size: float) -> None:
        self._left = size

    @classmethod
    def of(cls, packed: int) -> Self:
        return cls(max(SMALL_BYTES, MAX_EXPANSION * packed))

    def spend(self, size: int, name: str) -> None:
        self._left -= size
        if self._left < 0:
            cure = "if that is right, unpack it first, or save it as CSV"
            raise InvalidInput(f"{name} unpacks to over {MAX_EXPANSION} times its size: {cure}")


def opened(path: Path, say: Callable[[str], object]) -> Iterator[tuple[str, IO[bytes]]]:
    """Yields each file or sheet inside, with its name. It stays open until the next is asked for."""
    name = "stdin" if path == STDIN else str(path)
    try:
        with sys.stdin.buffer if path == STDIN else path.open("rb") as given, tempfile.TemporaryFile() as copy:
            size = _copy(given, copy, name, Allowance(float("inf")))
            yield from _unpacked(name, copy, Allowance.of(size), say, MAX_NESTING)
    except DAMAGED as error:
        reason = getattr(error, "strerror", None) or f"{error}. If another program can unpack it, give what it holds"
        raise InvalidInput(f"cannot read {name}: {reason}") from None


def starts_with(file: IO[bytes], marks: tuple[bytes, ...]) -> bool:
    file.seek(0)
    start = file.read(8)
    file.seek(0)
    return start.startswith(marks)


def _unpacked(
    name: str, file: IO[bytes], allowance: Allowance, say: Callable[[str], object], depth: int
) -> Iterator[tuple[str, IO[bytes]]]:
    if starts_with(file, COLUMNAR) or not starts_with(file, BINARY):
        yield name, file
        return
    if xlsx := starts_with(file, (b"PK",)) and "xl/workbook.xml" in (archive := zipfile.ZipFile(file)).namelist():
        allowance.spend(sum(member.file_size for member in archive.infolist()), name)
        allowance.spend(sum(cells_spanned(archive.read(each)) for each in archive.namelist() if "sheet" in each), name)
    if starts_with(file, (XLS,)) or xlsx:
        yield from sheets(name, file, say)
        return
    if not depth:
        raise InvalidInput(f"{name} is packed more than {MAX_NESTING} times over: unpack it first")
    for inner_name, packed in _members(name, file):
        with packed, tempfile.TemporaryFile() as inner:
            _copy(packed, inner, inner_name, allowance)
            yield from _unpacked(inner_name, inner, allowance, say, depth - 1)


def _members(name: str, file: IO[bytes]) -> Iterator[tuple[str, IO[bytes]]]:
    for magic, decompressor in DECOMPRESSORS.items():
        if starts_with(file, (magic,)):
            yield name, decompressor(file)
            return
    with zipfile.ZipFile(file) as archive:
        names = archive.namelist()
        if {"[Content_Types].xml", "mimetype"} & set(names):
            raise InvalidInput(f"{name} is an office document other than xls or xlsx: save it as xlsx or CSV")
        files = [each for each in names if not each.endswith("/") and not re.search(r"(^|/)(\.|__MACOSX/)", each)]
        if not 0 < len(files) <= MAX_MEMBERS:
            raise InvalidInput(f"{name} holds {len(files)} files, and 1 to {MAX_MEMBERS} can be read: unpack it first")
        # HistData, for one, packs a report as .txt beside the prices.
        tables = [each for each in files if SUFFIXES.search(each) and not each.lower().endswith(".txt")]
        for member in tables or [each for each in files if SUFFIXES.search(each)] or files:
            yield f"{name}/{member}", archive.open(member)


def _copy(source: IO[bytes], target: IO[bytes], name: str, allowance: Allowance) -> int:
    start = block = source.read(BLOCK)
    for magic, what in FOREIGN.items():
        if start.startswith(magic):
            raise InvalidInput(f"{name} is {what}: give it as CSV, plain or gzipped")
    is_json = start.lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n").startswith((b"{", b"["))
    longest = MAX_DOCUMENT_BYTES if is_json else MAX_LINE_BYTES
    line = 0
    while block:
        allowance.spend(len(block), name)
        last_break = max(block.rfind(b"\n"), block.rfind(b"\r"))
        line = line + len(block) if last_break < 0 else len(block) - last_break
        if line > longest and not start.startswith(BINARY):
            raise InvalidInput(f"{name} has a line of over {longest >> 20} MiB: put one record on each line")
        if shutil.disk_usage(tempfile.gettempdir()).free < 16 * BLOCK:
            raise InvalidInput(f"there is no room to unpack {name} in {tempfile.gettempdir()}: set TMPDIR")
        target.write(block)
        block = source.read(BLOCK)
    return target.tell()
