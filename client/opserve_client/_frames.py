"""pandas, polars and Arrow data as arrays or rows.

Their own `__array__` picks one dtype for a whole frame and fills gaps, which rounds ids or swaps them.
So each column is converted by its own type, once it is known to have no gap.
"""

import sys
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from opserve_client._errors import Invalid
from opserve_client._values import Array, Rows

# Gives the field that names the element at a position, such as "inputs.x[2][0]".
Place: TypeAlias = Callable[[int], str]
Converted: TypeAlias = Array | Rows


def convert_frame(value: Any, field: str | None) -> Converted | None:
    """Convert a frame or a column. Gives None for any other value."""

    def place(position: int) -> str:
        return f"{field or 'data'}[{position}]"

    # A library that the caller has not imported cannot have made the value.
    if pd := sys.modules.get("pandas"):
        if isinstance(value, pd.MultiIndex):
            value = value.to_frame(allow_duplicates=True)
        if isinstance(value, pd.DataFrame):
            return _matrix([column for _, column in value.items()], len(value), _from_pandas, place)
        if isinstance(value, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
            return _from_pandas(value, place)
    if pl := sys.modules.get("polars"):
        if isinstance(value, pl.DataFrame):
            return _matrix(value.get_columns(), len(value), _from_polars, place)
        if isinstance(value, pl.Series):
            return _from_polars(value, place)
    if pa := sys.modules.get("pyarrow"):
        if isinstance(value, pa.Table | pa.RecordBatch):
            return _matrix(value.columns, len(value), _from_arrow, place)
        if isinstance(value, pa.Array | pa.ChunkedArray):
            return _from_arrow(value, place)
    return None


def _from_pandas(column: Any, place: Place) -> Converted:
    pd, dtype = sys.modules["pandas"], column.dtype
    if isinstance(dtype, pd.ArrowDtype):
        return _from_arrow(sys.modules["pyarrow"].array(column), place)
    nan_is_a_value = dtype.kind == "f" and getattr(dtype, "na_value", None) is not pd.NA
    if not nan_is_a_value:
        _refuse_missing(np.asarray(column.isna()), place)
    if isinstance(dtype, pd.SparseDtype):
        return np.asarray(pd.array(column).to_dense())
    array = np.asarray(column)
    if array.dtype == object and len(array) and isinstance(array[0], list | tuple | np.ndarray):
        return Rows(list(array))
    return array


def _from_polars(column: Any, place: Place) -> Converted:
    pl, dtype = sys.modules["polars"], column.dtype
    if column.null_count():
        _refuse_missing(column.is_null().to_numpy(), place)
    if dtype == pl.Struct:
        return _matrix(column.struct.unnest().get_columns(), len(column), _from_polars, place)
    if dtype in (pl.List, pl.Array):
        lists = column.arr.to_list() if dtype == pl.Array else column
        lengths = lists.list.len()
        # An empty list may explode into a null.
        elements = lists.filter(lengths > 0).explode()
        return _lists(elements, lengths.to_numpy(), dtype.size if dtype == pl.Array else None, _from_polars, place)
    if dtype in (pl.String, pl.Categorical, pl.Enum):
        return np.asarray(column.cast(pl.String).to_numpy())
    integers = (pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.UInt8, pl.UInt16, pl.UInt32, pl.UInt64)
    if dtype in (*integers, pl.Boolean, pl.Object) or dtype.is_float():
        return np.asarray(column.to_numpy())
    return _of_another_type(column, dtype, place)


def _from_arrow(column: Any, place: Place) -> Converted:
    import pyarrow as pa
    import pyarrow.compute as pc

    kind, types = column.type, pa.types
    if types.is_run_end_encoded(kind):
        return _from_arrow(pc.run_end_decode(column), place)
    if types.is_dictionary(kind):
        # Arrow cannot decode into string views. Decoding also brings out a null in the dictionary itself.
        plain = pa.large_string() if types.is_string_view(kind.value_type) else kind.value_type
        return _from_arrow(column.cast(pa.dictionary(kind.index_type, plain)).cast(plain), place)
    if column.null_count:
        _refuse_missing(np.asarray(column.is_null()), place)
    if types.is_struct(kind):
        return _matrix(column.flatten(), len(column), _from_arrow, place)
    if isinstance(kind, pa.ListType | pa.LargeListType | pa.ListViewType | pa.LargeListViewType | pa.FixedSizeListType):
        width = kind.list_size if types.is_fixed_size_list(kind) else None
        return _lists(pc.list_flatten(column), np.asarray(pc.list_value_length(column)), width, _from_arrow, place)
    is_text = kind in (pa.string(), pa.large_string(), pa.string_view())
    if is_text or types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind):
        return np.asarray(column)
    return _of_another_type(column, kind, place)


def _of_another_type(column: Any, kind: object, place: Place) -> Array:
    if not len(column):
        # Such as the elements of lists that are all empty, whose type is null.
        return np.empty(0, object)
    detail = f"A column holds integers, floats, booleans, text or lists of them; got {kind}. Cast it first."
    raise Invalid(detail, "invalid_value", place(0))


def _refuse_missing(missing: Array, place: Place) -> None:
    if missing.any():
        detail = "This element is missing, and the server has no missing values; fill or drop it first."
        raise Invalid(detail, "invalid_value", place(int(missing.argmax())))


def _lists(
    elements: Any, lengths: Array, width: int | None, convert: Callable[[Any, Place], Converted], place: Place
) -> Converted:
    """Lists of a fixed `width` are a matrix, and others are rows."""
    starts = np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])

    def place_in_row(position: int) -> str:
        row = int(np.searchsorted(starts, position, "right")) - 1
        return f"{place(row)}[{position - starts[row]}]"

    flat = convert(elements, place_in_row)
    if width is not None and not isinstance(flat, Rows):
        return flat.reshape(len(lengths), width, *flat.shape[1:])
    items = list(flat.rows) if isinstance(flat, Rows) else flat.tolist()
    # Lists that are all empty may have no type. The server then picks one to suit the operator.
    dtype = None if flat.dtype == np.dtype(object) and not items else flat.dtype
    return Rows([items[start:end] for start, end in pairwise(starts.tolist())], dtype)


def _matrix(columns: Sequence[Any], height: int, convert: Callable[[Any, Place], Converted], place: Place) -> Array:
    def place_in_column(at: int) -> Place:
        return lambda row: f"{place(row)}[{at}]"

    arrays: list[Array] = []
    for at, column in enumerate(columns):
        array = convert(column, place_in_column(at))
        if isinstance(array, Rows) or array.ndim != 1 or array.dtype.kind not in "biufO":
            detail = "A frame's columns hold numbers, booleans or text; pass a column of lists by itself."
            raise Invalid(detail, "invalid_value", place_in_column(at)(0))
        arrays.append(array)
    if not arrays:
        return np.empty((height, 0))
    is_text = [array.dtype == object and isinstance(next(iter(array), None), str) for array in arrays]
    if any(is_text) and not all(is_text):
        detail = "A frame is one tensor, so its columns are all text or all numbers."
        raise Invalid(detail, "invalid_value", place_in_column(is_text.index(not is_text[0]))(0))
    dtype = np.result_type(*{array.dtype for array in arrays})
    if dtype.kind == "f":
        # numpy also makes floats of uint64 beside a signed integer.
        has_floats = any(array.dtype.kind == "f" for array in arrays)
        dtype, largest = (dtype, 2**53) if has_floats else (np.dtype(np.int64), 2**63 - 1)
        for at, array in enumerate(arrays):
            if array.dtype.kind in "iu" and array.itemsize == 8:
                wrong = (array > largest) | (array < -largest if has_floats else False)
                if wrong.any():
                    row = int(wrong.argmax())
                    detail = f"The frame's columns share the dtype {dtype}, which cannot be trusted with {array[row]}."
                    raise Invalid(f"{detail} Pass this column by itself.", "invalid_value", place_in_column(at)(row))
    return np.stack(arrays, axis=1, dtype=dtype, casting="unsafe")
