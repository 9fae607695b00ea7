"""Write a stored map or index out."""

import codecs
import json
import secrets
import sys
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv
import pyarrow.parquet as pq

from opserve_client import FlatRows, Index, Map, Session
from opserve_client._files.values import stated_type
from opserve_client._reader.cells import is_list
from opserve_client._reader.escaping import escape
from opserve_client._values import Array

# In Parquet's metadata, it says that floats which are whole, or strings of digits, are not meant as integers.
EXACT_TYPES = {b"opserve.value_type": b"exact"}
_WRITE_BYTES = 1 << 24


def dump(session: Session, name: str, path: Path | None) -> int:
    """Give the number of keys written. Without a path, CSV goes to standard output."""
    stored = session.get(name)
    if not isinstance(stored, Map | Index):
        raise ValueError(f"The blob {name!r} is not a map or an index.")
    table = table_of(stored)
    if path is None:
        _write_csv(table, sys.stdout.buffer, mark_encoding=False)
        return len(stored)
    if path.exists() and not path.is_file():
        raise ValueError(f"{path} must be a regular file; leave it out to write to standard output.")
    target = path.resolve()
    if not target.parent.is_dir():
        raise ValueError(f"The folder {path.parent} does not exist.")
    # Half a CSV file would load without complaint, so it gets its name only when it is whole.
    partial = target.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with partial.open("xb") as output:
            _write(table, output, path)
        if target.exists():
            partial.chmod(target.stat().st_mode)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
    return len(stored)


def table_of(stored: Map | Index) -> pa.Table:
    if isinstance(stored, Index):
        return pa.table({"key": _array(stored.keys), "value": np.arange(1, len(stored) + 1, dtype=np.int64)})
    values = stored.values
    if isinstance(values, FlatRows):
        offsets = np.concatenate([[0], np.cumsum(values.lengths)])
        column = pa.LargeListArray.from_arrays(offsets, _array(values.values))
    elif values.ndim > 1:
        column = pa.FixedSizeListArray.from_arrays(_array(values.ravel()), values.shape[1])
    else:
        column = _array(values)
    metadata = None if stored.value_shape is None else EXACT_TYPES
    return pa.table({"key": _array(stored.keys), "value": column}, metadata=metadata)


def _array(flat: Array) -> pa.Array:
    return pa.array(flat, pa.string() if flat.dtype == object else None)


def _write(table: pa.Table, output: BinaryIO, path: Path) -> None:
    if path.suffix.lower() in (".parquet", ".pq"):
        # Keys never repeat, so a dictionary would be wasted on them.
        pq.write_table(table, output, use_dictionary=False, write_page_checksum=True)
    elif path.suffix == ".gz":
        with pa.CompressedOutputStream(output, "gzip") as compressed:
            _write_csv(table, compressed, mark_encoding=True)
    else:
        _write_csv(table, output, mark_encoding=True)


def _write_csv(table: pa.Table, output: BinaryIO, *, mark_encoding: bool) -> None:
    texts = [column for column in table.columns if column.type == pa.string()]
    if mark_encoding and not all(pc.all(pc.string_is_ascii(each), min_count=0).as_py() for each in texts):
        # Without it, Excel assumes a legacy encoding.
        output.write(codecs.BOM_UTF8)
    types = {field.name: str(stated_type(field.type)) for field in table.schema}
    headings = (name if kind == "int64" else f"{name}:{kind}" for name, kind in types.items())
    output.write(f"{','.join(headings)}\n".encode())
    for batch in table.to_batches(max(_WRITE_BYTES * len(table) // max(table.nbytes, 1), 1)):
        written = pa.table(list(map(_as_cells, batch.columns)), table.column_names)
        arrow_csv.write_csv(written, output, arrow_csv.WriteOptions(include_header=False, batch_size=1 << 16))


def _as_cells(column: pa.Array) -> pa.Array:
    """A vector or a list is a JSON array. Its strings are in ASCII, so that no terminal acts on them."""
    if not is_list(column.type):
        return escape(column) if column.type == pa.string() else _widened(column)
    if column.type.value_type == pa.string():
        return pa.array(map(json.dumps, column.to_pylist()), pa.string())
    offsets = np.concatenate([[0], np.cumsum(pc.list_value_length(column))])
    lists = pa.LargeListArray.from_arrays(offsets, _widened(column.flatten()).cast(pa.string()))
    return pc.binary_join_element_wise("[", pc.binary_join(lists, ","), "]", "")


def _widened(numbers: pa.Array) -> pa.Array:
    return numbers.cast(pa.float32()) if numbers.type == pa.float16() else numbers
