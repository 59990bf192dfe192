"""A file's text, in the encoding that chardet finds or --encoding gives."""

import io
import re
from itertools import islice
from typing import IO

import chardet

from headstart.ingest.files.archives import BLOCK
from headstart.ingest.files.context import FileContext

# Fewer candidates make fewer mistakes on a header's few words.
ENCODINGS = """utf-8 utf-8-sig utf-16 utf-16-le utf-16-be utf-32 cp1250 cp1251 cp1252 cp1254 mac-roman gb18030 big5hkscs
    cp932 cp949"""
# Only words tell encodings apart, and among a file's numbers they are too few to count.
WORDS = re.compile(rb"\0|[\x80-\xff][A-Za-z\x80-\xff]|[A-Za-z][\x80-\xff]")
SAMPLE_LINES = 500


def as_text(file: IO[bytes], context: FileContext) -> IO[str]:
    blocks = (
        each for each in iter(lambda: file.read(BLOCK) + file.readline(), b"") if b"\0" in each or not each.isascii()
    )
    lines = list(
        islice((line for each in blocks for line in each.splitlines(True) if WORDS.search(line)), SAMPLE_LINES)
    )
    encoding = (
        context.hints.encoding
        or chardet.detect(b"".join(lines), include_encodings=ENCODINGS.split(), empty_input_encoding="cp1252")[
            "encoding"
        ]
    )
    if not encoding:
        raise context.refusal("this is not text, nor any other format that can be read. If it is text, give --encoding")
    if lines and not context.hints.encoding and not encoding.lower().startswith("utf-8"):
        whole = sum(not line.isascii() and "\ufffd" not in line.decode(errors="replace") for line in lines)
        if whole >= len(lines) / 2:
            raise context.refusal(f"only some of its lines are UTF-8: give --encoding utf-8 or --encoding {encoding}")
        context.note(f"encoded as {encoding}; --encoding says otherwise")
    file.seek(0)
    return io.TextIOWrapper(file, encoding, errors="replace", newline="")
