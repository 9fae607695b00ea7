"""The frames and columns of pandas, polars and Arrow. This loads pyarrow, and neither of the other two."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ops.errors import Invalid, member, quote, unknown_name
from ops.values.arrow.frame import ArrowFrame
from ops.values.arrow.reading import ColumnReader
from ops.values.arrow.shapes import require_table
from ops.values.arrow.writing import to_table
from ops.values.dtypes import FLOATS
from ops.values.frames import Frame, Wanted
from ops.values.operands import Operand, Value
from ops.values.spec import ShapeLimits


def _is_frame_of(library: str, frame: object) -> bool:
    return isinstance(frame, getattr(sys.modules.get(library), "DataFrame", ()))


def is_ray_dataset(data: object) -> bool:
    return isinstance(data, getattr(sys.modules.get("ray.data"), "Dataset", ()))


def as_frame(frame: Any) -> Any:
    """What is not one of the known kinds becomes an Arrow table."""
    if isinstance(frame, pa.Table | pa.RecordBatch) or _is_frame_of("pandas", frame) or _is_frame_of("polars", frame):
        return frame
    try:
        return pa.table(frame)
    except (TypeError, ValueError):
        raise TypeError(f"Inputs go by name, in a mapping or a frame; got a bare {type(frame).__name__}.") from None


def names_in(frame: Any) -> list[Any]:
    return list(frame.column_names if isinstance(frame, pa.Table | pa.RecordBatch) else frame.columns)


def read_frame(frame: Any, wanted: Mapping[str, Wanted], limits: ShapeLimits) -> Frame:
    names = names_in(frame)
    return ArrowFrame(names, lambda positions: columns_of(frame, [names[at] for at in positions], wanted), limits)


def columns_of(frame: Any, names: list[str], wanted: Mapping[str, Wanted]) -> pa.Table:
    if _is_frame_of("pandas", frame):
        return pa.table({name: _from_pandas(frame[name], wanted[name], member("inputs", name)) for name in names})
    return pa.table(frame[names] if _is_frame_of("polars", frame) else frame.select(names))


def read_column(column: Any, wants: Wanted, field: str, limits: ShapeLimits) -> Operand:
    if type(column).__module__.startswith("pandas") and hasattr(column, "dtype"):
        column = _from_pandas(column, wants, field)
    if not isinstance(column, pa.ChunkedArray):
        column = pa.chunked_array([pa.array(column)] if hasattr(column, "__arrow_c_array__") else column)
    reader = ColumnReader(limits)
    reader.validate(pa.table({field: column}), "")
    return reader.read(column, wants, field)


def _from_pandas(column: Any, wants: Wanted, field: str) -> Any:
    """pandas marks a gap with NaN. It stays NaN only among floats that are to stay floats."""
    is_float = isinstance(column.dtype, np.dtype) and column.dtype.kind == "f"
    stays_float = is_float and (wants.declared is None or wants.declared.dtype in FLOATS)
    try:
        return _exactly(column, from_pandas=not stays_float)
    except (pa.ArrowException, OverflowError, TypeError, UnicodeEncodeError) as error:
        raise Invalid(f"The column has no one type that holds it exactly: {error}", field, code="wrong_type") from None


def _exactly(column: Any, *, from_pandas: bool) -> Any:
    try:
        array = pa.array(column, from_pandas=from_pandas)
    except OverflowError:
        # Arrow takes Python's integers for int64.
        array = pa.array(column, pa.uint64(), from_pandas=True)
    # Arrow would cut the fraction off a float16 among integers.
    if pa.types.is_integer(array.type) and sys.modules["pandas"].api.types.infer_dtype(column).startswith("mixed"):
        raise TypeError("it mixes integers with other values")
    return array


def write_outputs(outputs: Mapping[str, Value], like: Any, keep: Sequence[str]) -> Any:
    require_table(outputs)
    return write_frame(to_table(outputs), like, keep)


def write_frame(table: pa.Table, like: Any, keep: Sequence[str]) -> Any:
    """In the kind of frame that `like` is, with its columns in `keep`."""
    for name in keep:
        if name not in names_in(like):
            raise unknown_name("column", name, map(str, names_in(like)), "keep")
        if name in table.column_names or len(table) != len(like):
            raise Invalid(f"To keep {quote(name)}, the outputs must have other names, and a row for each row.", "keep")
    kept = {name: like[name] for name in keep}
    if _is_frame_of("polars", like):
        return sys.modules["polars"].from_arrow(table, rechunk=False).with_columns(**kept)
    columns = dict(zip(table.column_names, table.columns, strict=True))
    if _is_frame_of("pandas", like):
        arrays = {name: _to_pandas(each) for name, each in columns.items()} | {
            name: each.array for name, each in kept.items()
        }
        return sys.modules["pandas"].DataFrame(arrays, like.index if len(like) == len(table) or not columns else None)
    if isinstance(like, pa.RecordBatch):
        whole = {
            name: each.chunk(0) if each.num_chunks == 1 else each.combine_chunks() for name, each in columns.items()
        }
        return pa.record_batch(whole | kept)
    return pa.table(columns | kept) if kept else table


def _to_pandas(array: pa.ChunkedArray) -> Any:
    """numpy's dtypes would make floats of integers with gaps, and a Python object of each list."""
    has_gaps = array.null_count and (pa.types.is_integer(array.type) or pa.types.is_boolean(array.type))
    if has_gaps or pa.types.is_nested(array.type):
        return sys.modules["pandas"].arrays.ArrowExtensionArray(array)
    return array.to_pandas().array
