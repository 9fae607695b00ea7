"""pandas, polars and Arrow data as arrays or rows.

Their own `__array__` picks one dtype for a whole frame and fills gaps, which rounds ids or swaps them.
So each column is converted by its own type, without its gaps, which are then put back under a mask.
"""

import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from opserve_client._errors import Invalid
from opserve_client._gaps import first_present, with_gaps
from opserve_client._values import Array, FlatRows, Rows, split

# Gives the field that names the element at a position, such as "inputs.x[2][0]".
Place: TypeAlias = Callable[[int], str]
Converted: TypeAlias = Array | Rows | FlatRows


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
    missing = np.zeros(len(column), bool) if nan_is_a_value else np.asarray(column.isna())
    if pd.api.types.is_object_dtype(dtype):
        array = np.asarray(column).copy()
        array[missing] = None
    else:
        present = column[~missing] if missing.any() else column
        dense = pd.array(present).to_dense() if isinstance(dtype, pd.SparseDtype) else present
        array = with_gaps(np.asarray(dense), missing)
    if array.dtype == object and isinstance(first_present(array), list | tuple | np.ndarray):
        return Rows(array.tolist())
    return array


def _from_polars(column: Any, place: Place) -> Converted:
    pl, dtype = sys.modules["polars"], column.dtype
    if dtype == pl.Struct:
        return _matrix(column.struct.unnest().get_columns(), len(column), _from_polars, place)
    if dtype in (pl.List, pl.Array):
        lists = column.arr.to_list() if dtype == pl.Array else column
        lengths = lists.list.len().fill_null(0)
        # An empty list may explode into a null.
        elements = lists.filter(lengths > 0).explode()
        return _lists(elements, lengths.to_numpy(), dtype.size if dtype == pl.Array else None, _from_polars, place)
    if dtype in (pl.String, pl.Categorical, pl.Enum):
        column, dtype = column.cast(pl.String), pl.String
    integers = (pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.UInt8, pl.UInt16, pl.UInt32, pl.UInt64)
    if dtype in (*integers, pl.Boolean, pl.String, pl.Object) or dtype.is_float():
        return with_gaps(np.asarray(column.drop_nulls().to_numpy()), column.is_null().to_numpy())
    return _of_another_type(len(column), column.null_count(), dtype, place)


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
    if types.is_string_view(kind):
        # Nor can it drop the nulls among them.
        return _from_arrow(column.cast(pa.large_string()), place)
    if types.is_struct(kind):
        return _matrix(column.flatten(), len(column), _from_arrow, place)
    if isinstance(kind, pa.ListType | pa.LargeListType | pa.ListViewType | pa.LargeListViewType | pa.FixedSizeListType):
        width = kind.list_size if types.is_fixed_size_list(kind) else None
        lengths = np.asarray(pc.list_value_length(column).fill_null(0))
        return _lists(pc.list_flatten(column), lengths, width, _from_arrow, place)
    is_text = kind in (pa.string(), pa.large_string())
    if is_text or types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind):
        if not column.null_count:
            return np.asarray(column)
        return with_gaps(np.asarray(column.drop_null()), np.asarray(column.is_null()))
    return _of_another_type(len(column), column.null_count, kind, place)


def _of_another_type(length: int, null_count: int, kind: object, place: Place) -> Array:
    if null_count == length:
        # Such as a column whose type is null, or the elements of lists that are all empty.
        return np.full(length, None, object)
    detail = f"A column holds integers, floats, booleans, text or lists of them; got {kind}. Cast it first."
    raise Invalid(detail, "invalid_value", place(0))


def _lists(
    elements: Any, lengths: Array, width: int | None, convert: Callable[[Any, Place], Converted], place: Place
) -> Converted:
    """Lists of a fixed `width` are a matrix, and others are rows. A null list has the length 0."""
    starts = np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])

    def place_in_row(position: int) -> str:
        row = int(np.searchsorted(starts, position, "right")) - 1
        return f"{place(row)}[{position - starts[row]}]"

    flat = convert(elements, place_in_row)
    if isinstance(flat, FlatRows):
        return Rows(split(flat.tolist(), lengths), flat.values.dtype)
    if isinstance(flat, Rows):
        return Rows(split(list(flat.rows), lengths), flat.dtype)
    if width is not None:
        missing = lengths != width
        return with_gaps(flat.reshape(len(lengths) - missing.sum(), width, *flat.shape[1:]), missing)
    if flat.dtype == object and not len(flat):
        # Lists that are all empty may have no type. The server then picks one to suit the operator.
        return Rows(split([], lengths))
    return FlatRows(lengths, flat)


def _matrix(columns: Sequence[Any], height: int, convert: Callable[[Any, Place], Converted], place: Place) -> Array:
    def place_in_column(at: int) -> Place:
        return lambda row: f"{place(row)}[{at}]"

    arrays: list[Array] = []
    for at, column in enumerate(columns):
        array = convert(column, place_in_column(at))
        if not isinstance(array, np.ndarray) or array.ndim != 1 or array.dtype.kind not in "biufO":
            detail = "A frame's columns hold numbers, booleans or text; pass a column of lists by itself."
            raise Invalid(detail, "invalid_value", place_in_column(at)(0))
        arrays.append(array)
    if not arrays:
        return np.empty((height, 0))
    # A column with nothing in it goes with either.
    firsts = {at: first_present(array) if array.dtype == object else 0 for at, array in enumerate(arrays) if height}
    is_text = {at: isinstance(first, str) for at, first in firsts.items() if first is not None}
    if odd := [at for at in is_text if is_text[at] != next(iter(is_text.values()))]:
        detail = "A frame is one tensor, so its columns are all text or all numbers."
        raise Invalid(detail, "invalid_value", place_in_column(odd[0])(0))
    filled = [np.asarray(array) for array in arrays]
    matrix = np.stack(filled, axis=1, dtype=_shared_dtype(filled, place_in_column), casting="unsafe")
    if any(map(np.ma.is_masked, arrays)):
        return np.ma.MaskedArray(matrix, np.stack([np.ma.getmaskarray(array) for array in arrays], axis=1))
    return matrix


def _shared_dtype(arrays: list[Array], place_in_column: Callable[[int], Place]) -> np.dtype[Any]:
    dtype = np.result_type(*{array.dtype for array in arrays})
    if dtype.kind != "f":
        return dtype
    # numpy also makes floats of uint64 beside a signed integer.
    has_floats = any(array.dtype.kind == "f" for array in arrays)
    if not has_floats and all(array.min(initial=0) >= 0 for array in arrays):
        return np.dtype(np.uint64)
    dtype, largest = (dtype, 2**53) if has_floats else (np.dtype(np.int64), 2**63 - 1)
    for at, array in enumerate(arrays):
        if array.dtype.kind in "iu" and array.itemsize == 8:
            wrong = (array > largest) | (array < -largest if has_floats else False)
            if wrong.any():
                row = int(wrong.argmax())
                detail = f"The frame's columns share the dtype {dtype}, which cannot be trusted with {array[row]}."
                raise Invalid(f"{detail} Pass this column by itself.", "invalid_value", place_in_column(at)(row))
    return dtype
