"""Frames as Arrow streams, and back. Import it only when a call needs it: pyarrow is optional."""

import io
import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from opserve_client._encoding import LARGE_BYTES, Encoded, Piece
from opserve_client._errors import Invalid

_MEDIA_TYPE = "application/vnd.apache.arrow.stream"
# A definition may also use Caffe2's names and numbers.
_FLOATS = ("float16", "float32", "float64", "float", "double", "1", "12", "13")


class Frame(NamedTuple):
    """A caller's frame, whichever library made it."""

    names: list[Any]
    # Takes a position, and the dtype that the pipeline declares, if any.
    column_at: Callable[[int, object], Any]
    # Makes a table into a frame of the same kind.
    from_table: Callable[[pa.Table], Any]

    def write(self, dtypes: Mapping[str, object]) -> Encoded:
        """Only the columns that `dtypes` names are converted, so the others may hold anything."""
        chosen = {at: name for at, name in enumerate(self.names) if name in dtypes}
        table = pa.table([self._column(at, dtypes[name]) for at, name in chosen.items()], list(chosen.values()))
        sink = _Sink()
        with pa.ipc.new_stream(sink, table.schema) as stream:
            stream.write_table(table)
        return Encoded(_MEDIA_TYPE, sink.pieces(), accept=_MEDIA_TYPE)

    def read(self, body: memoryview) -> Any:
        try:
            table = pa.ipc.open_stream(pa.py_buffer(body)).read_all()
        except (pa.ArrowException, OSError) as error:
            raise msgspec.DecodeError(str(error)) from None
        return self.from_table(table)

    def _column(self, at: int, dtype: object) -> Any:
        try:
            return self.column_at(at, dtype)
        except (pa.ArrowException, OverflowError, TypeError, ValueError) as error:
            detail = f"Arrow cannot hold this column ({error}). Cast it first."
            raise Invalid(detail, "invalid_value", f"inputs.{self.names[at]}") from None


def adapt(frame: Any) -> Frame:
    if isinstance(frame, pa.Table | pa.RecordBatch):
        from_table = _to_batch if isinstance(frame, pa.RecordBatch) else lambda table: table
        return Frame(frame.column_names, lambda at, _: frame.column(at), from_table)
    if (pl := sys.modules.get("polars")) and isinstance(frame, pl.DataFrame):
        return Frame(frame.columns, lambda at, _: _from_polars(frame.to_series(at)), pl.from_arrow)
    if (pd := sys.modules.get("pandas")) and isinstance(frame, pd.DataFrame):
        from_table = partial(_to_pandas, index=frame.index)
        return Frame(list(frame), lambda at, dtype: _from_pandas(frame.iloc[:, at], dtype), from_table)
    raise TypeError(f"A frame is a pandas or polars DataFrame, or an Arrow table or batch; got {type(frame).__name__}.")


def _from_polars(column: Any) -> Any:
    if column.dtype.is_object():
        # polars would hand over the objects' addresses.
        raise TypeError("it holds Python objects")
    return column.to_arrow()


def _from_pandas(column: Any, declared: object) -> Any:
    """pandas marks a gap with NaN. It stays NaN only among floats that are to stay floats."""
    if isinstance(column.dtype, sys.modules["pandas"].SparseDtype):
        # Made dense, a gap among integers would become a number.
        has_gaps = column.dtype.kind != "f" and column.hasnans
        column = np.array(list(column), object) if has_gaps else column.sparse.to_dense()
    is_float = isinstance(column.dtype, np.dtype) and column.dtype.kind == "f"
    nan_is_a_value = is_float and (declared is None or str(declared).lower() in _FLOATS)
    try:
        array = pa.array(column, from_pandas=not nan_is_a_value)
    except OverflowError:
        # Arrow takes Python's integers for int64.
        array = pa.array(column, pa.uint64(), from_pandas=True)
    # Arrow would cut the fraction off a float16 among integers.
    if pa.types.is_integer(array.type) and sys.modules["pandas"].api.types.infer_dtype(column).startswith("mixed"):
        raise TypeError("it mixes integers with other values")
    return array


def _to_batch(table: pa.Table) -> pa.RecordBatch:
    columns = [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns]
    return pa.record_batch(columns, schema=table.schema)


def _to_pandas(table: pa.Table, index: Any) -> Any:
    columns = dict(zip(table.column_names, map(_to_pandas_array, table.columns), strict=True))
    return sys.modules["pandas"].DataFrame(columns, index if len(table) == len(index) or not columns else None)


def _to_pandas_array(column: pa.ChunkedArray) -> Any:
    """In numpy's dtypes, a null would turn the integers beside it into floats."""
    is_exact = pa.types.is_integer(column.type) or pa.types.is_boolean(column.type)
    if pa.types.is_nested(column.type) or (is_exact and column.null_count):
        return sys.modules["pandas"].arrays.ArrowExtensionArray(column)
    return column.to_pandas().array


class _Sink(io.RawIOBase):
    """Keeps large buffers where they lie, and joins what comes between them."""

    def __init__(self) -> None:
        self._written: list[bytearray | memoryview] = []

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        view = memoryview(data).cast("B")
        if len(view) >= LARGE_BYTES:
            self._written.append(view)
        elif self._written and isinstance(last := self._written[-1], bytearray):
            last.extend(view)
        else:
            self._written.append(bytearray(view))
        return len(view)

    def pieces(self) -> list[Piece]:
        return [memoryview(piece) for piece in self._written]
