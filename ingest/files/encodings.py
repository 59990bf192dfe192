"""Finds a text file's encoding."""

import codecs
import io
import re
from typing import IO

from headstart.ingest.files.context import FileContext
from headstart.ingest.files.headers import known_names

MARKS = {codecs.BOM_UTF32_LE: "utf-32", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}
# Any bytes are valid in most of these, so the column names decide. In a tie the first is taken.
CODE_PAGES = "cp1252", "cp1251", "gb18030", "cp932", "mac-roman"
SAMPLE_BYTES = 4096


def as_text(file: IO[bytes], context: FileContext) -> IO[str]:
    sample = file.read(SAMPLE_BYTES)
    if not (encoding := _unicode(file, sample)):
        encoding = max(
            CODE_PAGES, key=lambda page: known_names(re.split("[,;\t|\r\n]", sample.decode(page, "replace")))
        )
    if "\0" in sample.decode(encoding, "replace"):
        raise context.refusal("this is not text, and neither Parquet, gzip nor zip")
    if encoding != "utf-8-sig":
        context.note(f"encoded as {encoding}")
    file.seek(0)
    return io.TextIOWrapper(file, encoding, errors="replace", newline="")


def _unicode(file: IO[bytes], sample: bytes) -> str | None:
    for mark, encoding in MARKS.items():
        if sample.startswith(mark):
            return encoding
    for encoding, high_bytes in (("utf-16-le", sample[1::2]), ("utf-16-be", sample[::2])):
        if high_bytes.count(0) > len(sample) / 4:
            return encoding
    file.seek(0)
    decoder = codecs.getincrementaldecoder("utf-8")()
    try:
        while block := file.read(2**20):
            decoder.decode(block)
    except UnicodeDecodeError:
        return None
    return "utf-8-sig"
