"""Parquet and Feather. Their values go through the same judging as text, since a column may be stored as text there."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from headstart.ingest.files.archives import BLOCK, PARQUET, Allowance, starts_with
from headstart.ingest.files.context import FileContext
from headstart.ingest.files.layouts import SAMPLE_ROWS, describe, explained, layout_of
from headstart.ingest.files.raw_columns import ROWS_AT_ONCE, RawColumns, as_strings
from headstart.ingest.recognition.columns import Unsure
from headstart.ingest.recognition.names import holds_value
from headstart.ingest.recognition.nested import names_of
from headstart.ingest.recognition.tables import BySymbol

BYTES_A_ROW = 16
# How a frame of LZ4 or Zstandard starts. In Feather its unpacked length stands before it.
FRAMES, LONGEST_FRAME = (0x184D2204, 0xFD2FB528), 2**48


def read_columnar(file: IO[bytes], context: FileContext, cells: RawColumns) -> None:
    layout, done = None, 0
    with readable(file, context):
        for table in tables_in(file, context):
            columns = [column.combine_chunks() for column in table.columns]
            layout = layout or _layout(table.column_names, columns, context, cells)
            rows = range(done + 1, (done := done + len(table)) + 1)
            for symbol, places in layout.items():
                cells.add({field: as_strings(columns[place]) for field, place in places.items()}, rows, symbol)


def tables_in(file: IO[bytes], context: FileContext) -> Iterator[pa.Table]:
    """Yields the file's rows in parts, with nested columns flattened."""
    is_parquet, allowance = file.read(len(PARQUET)) == PARQUET, Allowance.of(file.seek(0, 2))
    context.unit = "row"
    for batch in (_of_parquet if is_parquet else _of_feather)(file, context, allowance):
        table = pa.table(batch)
        while any(pa.types.is_struct(field.type) for field in table.schema):
            table = table.flatten()
        allowance.spend(sum(_repeated_bytes(column.combine_chunks()) for column in table.columns), context.name)
        yield table


@contextmanager
def readable(file: IO[bytes], context: FileContext) -> Iterator[None]:
    kind = "Parquet" if starts_with(file, (PARQUET,)) else "Feather"
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise context.refusal(f"this {kind} file cannot be read: {error}. Write it again, or as CSV") from None


def _of_parquet(file: IO[bytes], context: FileContext, allowance: Allowance) -> Iterator[pa.RecordBatch]:
    about = pq.ParquetFile(file).metadata
    declared = sum(about.row_group(number).total_byte_size for number in range(about.num_row_groups))
    allowance.spend(max(declared, BYTES_A_ROW * about.num_rows), context.name)
    paths = [about.schema.column(number).path for number in range(about.num_columns)]
    yield from pq.ParquetFile(file, read_dictionary=paths).iter_batches(ROWS_AT_ONCE)


def _of_feather(file: IO[bytes], context: FileContext, allowance: Allowance) -> Iterator[pa.RecordBatch]:
    """Adds up the frames' lengths first, since Arrow unpacks a batch before it says how large it is."""
    file.seek(0)
    before = b""
    while block := file.read(BLOCK):
        words = np.frombuffer(before + block[: len(block) // 8 * 8], "<u8")
        lengths, before = words[:-1][np.isin(words[1:] & 0xFFFFFFFF, FRAMES)], block[-8:]
        allowance.spend(int(lengths[lengths < LONGEST_FRAME].sum()), context.name)
    reader = pa.ipc.open_file(file)
    for batch in map(reader.get_batch, range(reader.num_record_batches)):
        batch.validate(full=True)
        allowance.spend(max(0, BYTES_A_ROW * len(batch) - batch.nbytes), context.name)
        yield from (batch.slice(start, ROWS_AT_ONCE) for start in range(0, len(batch), ROWS_AT_ONCE))


def _repeated_bytes(column: pa.Array) -> int:
    """Counts what the long texts of a dictionary take when each row has its own copy."""
    if pa.types.is_list(column.type) or pa.types.is_large_list(column.type):
        return _repeated_bytes(column.flatten())
    if not pa.types.is_dictionary(column.type) or pa.types.is_primitive(column.type.value_type):
        return 0
    longest = pc.max_element_wise(pc.subtract(pc.binary_length(column.dictionary), 4 * BYTES_A_ROW), 0)
    return int(pc.sum(longest.take(column.indices)).as_py() or 0)


def _layout(labels: list[str], columns: list[pa.Array], context: FileContext, cells: RawColumns) -> BySymbol:
    nested = names_of(tuple(tuple(label.split(".")) if label.islower() else (label,) for label in labels))
    names = labels if context.hints.columns else nested
    sample = []
    for label, column in zip(labels, columns, strict=True):
        try:
            sample.append([cell or "" for cell in as_strings(column[:SAMPLE_ROWS]).to_pylist()])
        except pa.ArrowException:
            if holds_value([label]) and not context.hints.columns:
                stored = getattr(column.type, "value_type", column.type)
                raise context.refusal(
                    f"{label}: it is stored as {stored}, not as numbers or text: save it as CSV"
                ) from None
            sample.append([""] * len(column[:SAMPLE_ROWS]))
    try:
        layout = layout_of(names, list(zip(*sample, strict=True)), context)
    except Unsure as doubt:
        raise context.refusal(explained(doubt, labels)) from None
    describe(layout, labels, context, cells)
    return layout
