"""Write a stored map out."""

import secrets
import sys
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa

from opserve_client import Map, Session
from opserve_client._files.delimited import write_csv
from opserve_client._files.parquet import write_parquet


def dump(session: Session, name: str, path: Path | None) -> int:
    """Give the number of keys written. Without a path, CSV goes to standard output."""
    stored = session.get(name)
    if not isinstance(stored, Map):
        raise ValueError(f"The blob {name!r} is not a map.")
    table = table_of(stored)
    if path is None:
        write_csv(table, sys.stdout.buffer, mark_encoding=False)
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


def table_of(stored: Map) -> pa.Table:
    keys = pa.array(stored.keys, pa.string() if stored.keys.dtype == object else None)
    return pa.table({"key": keys, "value": stored.values})


def _write(table: pa.Table, output: BinaryIO, path: Path) -> None:
    if path.suffix.lower() in (".parquet", ".pq"):
        write_parquet(table, output)
    elif path.suffix == ".gz":
        with pa.CompressedOutputStream(output, "gzip") as compressed:
            write_csv(table, compressed, mark_encoding=True)
    else:
        write_csv(table, output, mark_encoding=True)
