"""Frames as Arrow streams, and back. Import it only when a call needs it: pyarrow is optional."""

import io
import sys
from collections.abc import Callable, Collection
from functools import partial
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from opserve_client._encoding import LARGE_BYTES, Encoded, Piece
from opserve_client._errors import Invalid

_MEDIA_TYPE = "application/vnd.apache.arrow.stream"


class Frame(NamedTuple):
    """A caller's frame, whichever library made it."""

    names: list[Any]
    column_at: Callable[[int], Any]
    # Makes a table into a frame of the same kind.
    from_table: Callable[[pa.Table], Any]

    def write(self, wanted: Collection[str]) -> Encoded:
        """Other columns are never converted, so they may hold anything."""
        positions = [at for at, name in enumerate(self.names) if name in wanted]
        table = pa.table([self._column(at) for at in positions], [self.names[at] for at in positions])
        sink = _Sink()
        with pa.ipc.new_stream(sink, table.schema) as stream:
            stream.write_table(table)
        return Encoded(_MEDIA_TYPE, sink.pieces())

    def read(self, body: memoryview) -> Any:
        try:
            table = pa.ipc.open_stream(pa.py_buffer(body)).read_all()
        except (pa.ArrowException, OSError) as error:
            raise msgspec.DecodeError(str(error)) from None
        return self.from_table(table)

    def _column(self, at: int) -> Any:
        try:
            return self.column_at(at)
        except (pa.ArrowException, OverflowError, TypeError, ValueError) as error:
            detail = f"Arrow cannot hold this column ({error}). Cast it first."
            raise Invalid(detail, "invalid_value", f"inputs.{self.names[at]}") from None


def adapt(frame: Any) -> Frame:
    if isinstance(frame, pa.Table | pa.RecordBatch):
        return Frame(frame.column_names, frame.column, _to_batch if isinstance(frame, pa.RecordBatch) else pa.table)
    if (pl := sys.modules.get("polars")) and isinstance(frame, pl.DataFrame):
        return Frame(frame.columns, lambda at: _from_polars(frame.to_series(at)), partial(pl.from_arrow, rechunk=False))
    if (pd := sys.modules.get("pandas")) and isinstance(frame, pd.DataFrame):
        return Frame(list(frame), lambda at: _from_pandas(frame.iloc[:, at]), partial(_to_pandas, index=frame.index))
    raise TypeError(f"A frame is a pandas or polars DataFrame, or an Arrow table or batch; got {type(frame).__name__}.")


def _from_polars(column: Any) -> Any:
    if column.dtype.is_object():
        # polars would hand over the objects' addresses.
        raise TypeError("it holds Python objects")
    return column.to_arrow()


def _from_pandas(column: Any) -> Any:
    if isinstance(column.dtype, sys.modules["pandas"].SparseDtype):
        column = column.sparse.to_dense()
    nan_is_a_value = isinstance(column.dtype, np.dtype) and column.dtype.kind == "f"
    try:
        return pa.array(column, from_pandas=not nan_is_a_value)
    except OverflowError:
        # Arrow takes Python's integers for int64.
        return pa.array(column, pa.uint64(), from_pandas=True)


def _to_batch(table: pa.Table) -> pa.RecordBatch:
    columns = [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns]
    return pa.record_batch(columns, schema=table.schema)


def _to_pandas(table: pa.Table, index: Any) -> Any:
    pd = sys.modules["pandas"]
    # In numpy's dtypes, a null would turn the integers beside it into floats.
    columns = {
        name: column.to_pandas(types_mapper=pd.ArrowDtype if _has_nulls(column) else None)
        for name, column in zip(table.column_names, table.columns, strict=True)
    }
    frame = pd.DataFrame(columns)
    return frame.set_axis(index) if len(frame) == len(index) else frame


def _has_nulls(column: pa.ChunkedArray) -> bool:
    def in_array(array: pa.Array) -> bool:
        return bool(array.null_count) or (pa.types.is_nested(array.type) and in_array(array.flatten()))

    return any(map(in_array, column.chunks))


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
