"""Parquet files."""

from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from opserve_client._files.source import Batch, Column, Source, position_of

MAGIC = b"PAR1"
_BATCH_ROWS = 1 << 20


def read_parquet(path: Path, key: str, value: str) -> Source:
    file = pq.ParquetFile(path, page_checksum_verification=True)
    schema = file.schema_arrow
    key_field, value_field = (schema.field(position_of(name, schema.names)) for name in (key, value))

    def batches() -> Iterator[Batch]:
        first = 1
        with file:
            for batch in file.iter_batches(_BATCH_ROWS, columns=[key_field.name, value_field.name]):
                keys, values = (batch[field.name].cast(_plain(field.type)) for field in (key_field, value_field))
                yield Batch(keys, values, np.arange(first, first + len(batch)))
                first += len(batch)

    return Source(_column(key_field), _column(value_field), batches(), file.metadata.num_rows)


def _plain(kind: pa.DataType) -> pa.DataType:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return pa.string() if kind in (pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary()) else kind


def _column(field: pa.Field) -> Column:
    kind = _plain(field.type)
    if kind == pa.string():
        return Column(field.name, "string")
    if not (pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)):
        raise ValueError(f"The column {field.name!r} must hold integers or text; got {kind}.")
    return Column(field.name, "int32" if kind == pa.int32() else "int64")


def write_parquet(table: pa.Table, output: BinaryIO) -> None:
    # Keys never repeat, so a dictionary would be wasted on them.
    pq.write_table(table, output, use_dictionary=False, write_page_checksum=True)
