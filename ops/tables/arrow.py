"""A map as an Arrow table with the columns `key` and `value`, and an index as one with `key` alone."""

import json
import re
import sys
from collections.abc import Callable
from typing import Any

import pyarrow as pa

from ops.errors import Invalid, clip, listing, quote
from ops.kernels.arrays import INT32_MAX
from ops.tables.shapes import FORMS, read_value_shape
from ops.tables.tables import Index, Map
from ops.values.arrow.reading import ColumnReader
from ops.values.arrow.writing import to_table
from ops.values.casting import convert
from ops.values.columns import Rows
from ops.values.dtypes import IDS, INTEGERS, KEYS, NAME_OF
from ops.values.frames import Wanted
from ops.values.operands import content_bytes, require_complete, spec_of, standalone
from ops.values.spec import Shape, ShapeLimits
from ops.values.strings import Tensor


def write_map(keys: Tensor, values: Tensor | Rows, value_shape: Shape | None) -> pa.Table:
    """The column's type tells any value_shape but that of single integers."""
    is_untold = value_shape == () and spec_of(values).dtype in INTEGERS
    return to_table({"key": keys, "value": values}, {"value_shape": "[]"} if is_untold else None)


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
    keys = _single(reader, _column(reader, table, "key"), "key", KEYS)
    reserve(content_bytes(keys) + 24 * len(keys))
    if table.num_columns == 2:
        return _read_map(reader, table, keys, reserve)
    max_elements = _setting(table, "max_elements", "[1-9][0-9]{0,18}", "a positive integer", INT32_MAX)
    frozen = _setting(table, "frozen", "true|false", "true or false", False)
    if max_elements >= 2**63:
        raise Invalid(f"max_elements must fit int64; got {max_elements}.", "max_elements", code="out_of_range")
    return Index.of(keys, max_elements, frozen=frozen, field="key")


def _read_map(reader: ColumnReader, table: pa.Table, keys: Tensor, reserve: Callable[[int], None]) -> Map:
    written = _setting(table, "value_shape", r"\[(null|[1-9][0-9]{0,18})?\]", FORMS, None)
    value_shape = read_value_shape(written, "value_shape")
    values = _column(reader, table, "value")
    spec = spec_of(values)
    if len(spec.shape) > 2:
        raise Invalid('The column "value" must not hold lists of lists.', "value", code="wrong_rank")
    if value_shape is None and len(spec.shape) == 1 and spec.dtype in INTEGERS:
        values = _single(reader, values, "value", IDS)
    elif value_shape is None:
        value_shape = read_value_shape(spec.written_shape[1:], "value")
    reserve(content_bytes(values) * 5 // 4 + 40 * len(keys))
    try:
        return Map.of(keys, values, field="key", value_shape=value_shape)
    except Invalid as refusal:
        refusal.field = "value" if refusal.field == "values" else refusal.field
        raise


def _column(reader: ColumnReader, table: pa.Table, name: str) -> Any:
    column = standalone(reader.read(table.column(name), Wanted(None, as_rows=False), name))
    require_complete(column, name, "A table")
    return column


def _single(reader: ColumnReader, column: Any, name: str, allowed: tuple[str, ...]) -> Any:
    if len(column.shape) != 1:
        raise Invalid(f"The column {quote(name)} must not hold lists.", name, code="wrong_rank")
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
