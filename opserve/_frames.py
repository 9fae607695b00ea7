"""The frames and columns of pandas, polars and Arrow. This loads pyarrow, and neither of the other two."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from ops.errors import Invalid, member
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

    def fetch(positions: list[int]) -> pa.Table:
        chosen = [names[position] for position in positions]
        if _is_frame_of("pandas", frame):
            return pa.table({name: _from_pandas(frame[name], wanted[name], member("inputs", name)) for name in chosen})
        return pa.table(frame[chosen] if _is_frame_of("polars", frame) else frame.select(positions))

    return ArrowFrame(names, fetch, limits)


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


def write_frame(outputs: Mapping[str, Value], like: Any) -> Any:
    require_table(outputs)
    table = to_table(outputs)
    if _is_frame_of("polars", like):
        return sys.modules["polars"].from_arrow(table)
    if _is_frame_of("pandas", like):
        columns = dict(zip(outputs, map(_to_pandas, table.columns), strict=True))
        return sys.modules["pandas"].DataFrame(columns, like.index if len(like) == len(table) or not columns else None)
    if isinstance(like, pa.RecordBatch):
        return pa.RecordBatch.from_arrays([column.chunk(0) for column in table.columns], list(outputs))
    return table


def _to_pandas(array: pa.ChunkedArray) -> Any:
    """numpy's dtypes would make floats of integers with gaps, and a Python object of each list."""
    has_gaps = array.null_count and (pa.types.is_integer(array.type) or pa.types.is_boolean(array.type))
    if has_gaps or pa.types.is_nested(array.type):
        return sys.modules["pandas"].arrays.ArrowExtensionArray(array)
    return array.to_pandas().array
