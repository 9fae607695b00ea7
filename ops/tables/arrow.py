"""A map as an Arrow table with the columns `key` and `value`, and an index as one with `key` alone."""

import json
import re
import sys
from collections.abc import Callable
from typing import Any

import pyarrow as pa

from ops.errors import Invalid, clip, listing, quote
from ops.kernels.arrays import INT32_MAX
from ops.tables.tables import Index, Map
from ops.values.arrow.reading import ColumnReader
from ops.values.arrow.writing import to_table
from ops.values.casting import convert
from ops.values.dtypes import IDS, INTEGERS, KEYS, NAME_OF
from ops.values.frames import Wanted
from ops.values.operands import content_bytes, require_complete, standalone
from ops.values.spec import ShapeLimits
from ops.values.strings import Tensor


def write_map(keys: Tensor, values: Tensor) -> pa.Table:
    return to_table({"key": keys, "value": values})


def write_index(keys: Tensor, max_elements: int, *, frozen: bool) -> pa.Table:
    return to_table({"key": keys}, {"frozen": json.dumps(frozen), "max_elements": str(max_elements)})


def read_columns(frame: Any, names: list[str]) -> Map | Index:
    """For a program's own frame, whose other columns are ignored."""
    table = pa.table(frame)
    for name in names:
        if name not in table.column_names:
            raise Invalid(f"The table needs the column {quote(name)}.", name, code="missing")
    return read_table(table.select(names), ShapeLimits(max_rank=32, max_bytes=sys.maxsize))


def read_table(table: pa.Table, limits: ShapeLimits, reserve: Callable[[int], None] = lambda size: None) -> Map | Index:
    # Ignoring other columns would turn a map whose `value` is misspelt into an index.
    if sorted(table.column_names) not in (["key"], ["key", "value"]):
        got = clip(json.dumps(table.column_names[:8], ensure_ascii=False))
        raise Invalid(f'A map has the columns "key" and "value", and an index only "key"; got {got}.', code="missing")
    reader = ColumnReader(limits, reserve)
    reader.validate(table, "")
    keys = _column(reader, table, "key", KEYS)
    reserve(content_bytes(keys) + 24 * len(keys))
    if table.num_columns == 2:
        return Map.of(keys, _column(reader, table, "value", IDS), field="key")
    max_elements = _setting(table, "max_elements", "[1-9][0-9]{0,18}", "a positive integer", INT32_MAX)
    frozen = _setting(table, "frozen", "true|false", "true or false", False)
    if max_elements >= 2**63:
        raise Invalid(f"max_elements must fit int64; got {max_elements}.", "max_elements", code="out_of_range")
    return Index.of(keys, max_elements, frozen=frozen, field="key")


def _column(reader: ColumnReader, table: pa.Table, name: str, allowed: tuple[str, ...]) -> Any:
    column: Any = standalone(reader.read(table.column(name), Wanted(None, as_rows=False), name))
    if len(column.shape) != 1:
        raise Invalid(f"The column {quote(name)} must not hold lists.", name, code="wrong_rank")
    require_complete(column, name, "A table")
    dtype = NAME_OF[column.dtype]
    if dtype in allowed:
        return column
    if dtype not in INTEGERS:
        raise Invalid(f"A {name} is {listing(allowed)}; got {dtype}.", name, code="dtype_mismatch")
    reader.admit(8 * len(column), name)
    return convert(column, "int32" if column.dtype.itemsize < 4 else "int64", name)


def _setting(table: pa.Table, name: str, pattern: str, meaning: str, default: object) -> Any:
    written = (table.schema.metadata or {}).get(name.encode())
    if written is None:
        return default
    if not re.fullmatch(pattern, text := written.decode(errors="replace")):
        raise Invalid(f"In the schema's metadata, {name} is {meaning}; got {quote(text)}.", name)
    return json.loads(text)
