"""Parquet. Its values go through the same judging as text, since a column may be stored as text there too."""

from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from headstart.ingest.files import delimited, headers
from headstart.ingest.files.archives import MAX_EXPANSION, SMALL_BYTES
from headstart.ingest.files.context import FileContext
from headstart.ingest.files.raw_columns import ROWS_AT_ONCE, RawColumns
from headstart.ingest.files.table import SYMBOL_SEPARATOR

BYTES_A_ROW = 16


def read_parquet(file: IO[bytes], context: FileContext, cells: RawColumns) -> None:
    context.unit, size = "row", file.seek(0, 2)
    allowed = max(SMALL_BYTES, MAX_EXPANSION * size)
    try:
        table = pq.ParquetFile(file)
        groups = (table.metadata.row_group(number) for number in range(table.num_row_groups))
        declared = max(sum(group.total_byte_size for group in groups), BYTES_A_ROW * table.metadata.num_rows)
        if declared > allowed:
            raise context.refusal(
                f"it unpacks to over {MAX_EXPANSION} times its size: if that is right, save it as CSV"
            )
        names, columns, done = table.schema_arrow.names, None, 0
        for batch in table.iter_batches(ROWS_AT_ONCE):
            if columns is None:
                sample = [str(column[0].cast(pa.string())) if _is_plain(column) else "" for column in batch.columns]
                columns = headers.columns_by_name(names, sample, context, 1)
                headers.check_complete(columns, names, context, None)
                delimited.describe(columns, names, context, cells)
            rows = range(done + 1, (done := done + len(batch)) + 1)
            cells.add({field: _as_text(batch.column(index)) for field, index in columns.items()}, rows)
    except (pa.ArrowException, OSError) as error:
        raise context.refusal(f"this Parquet file cannot be read: {error}") from None


def _is_plain(column: pa.Array) -> bool:
    return not (pa.types.is_nested(column.type) or pa.types.is_binary(column.type) or _has_zone(column))


def _has_zone(column: pa.Array) -> bool:
    return bool(pa.types.is_timestamp(column.type) and column.type.tz)


def _as_text(column: pa.Array) -> pa.Array:
    if pa.types.is_list(column.type) or pa.types.is_large_list(column.type):
        return pc.binary_join(column.cast(pa.list_(pa.string())), SYMBOL_SEPARATOR)
    if _has_zone(column):
        # It is stored in UTC, whatever zone it is shown in.
        return pc.binary_join_element_wise(column.cast(pa.timestamp(column.type.unit)).cast(pa.string()), "Z", "")
    return column.cast(pa.string())
