"""Write a stored map or index out."""

import codecs
import secrets
import sys
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv
import pyarrow.parquet as pq

from opserve_client import Index, Map, Session
from opserve_client._reader.escaping import escape

_WRITE_ROWS = 1 << 20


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
    keys = pa.array(stored.keys, pa.string() if stored.keys.dtype == object else None)
    values = stored.values if isinstance(stored, Map) else np.arange(1, len(stored) + 1, dtype=np.int64)
    return pa.table({"key": keys, "value": values})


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
    is_text = table.schema[0].type == pa.string()
    if mark_encoding and is_text and not pc.all(pc.string_is_ascii(table[0]), min_count=0).as_py():
        # Without it, Excel assumes a legacy encoding.
        output.write(codecs.BOM_UTF8)
    headings = (field.name if field.type == pa.int64() else f"{field.name}:{field.type}" for field in table.schema)
    output.write(f"{','.join(headings)}\n".encode())
    for batch in table.to_batches(_WRITE_ROWS):
        written = batch.set_column(0, "key", escape(batch[0])) if is_text else batch
        arrow_csv.write_csv(written, output, arrow_csv.WriteOptions(include_header=False, batch_size=1 << 16))
