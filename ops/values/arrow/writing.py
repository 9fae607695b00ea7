"""From values to Arrow's arrays, sharing their memory where the layout allows."""

from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np
import pyarrow as pa

from ops.kernels.arrays import INT32_MAX, Array
from ops.values.columns import Column, Rows, unmasked
from ops.values.strings import Strings


def to_table(columns: Mapping[str, Any], metadata: Mapping[str, str] | None = None) -> pa.Table:
    """Of values that `require_table` has passed."""
    return pa.Table.from_arrays(list(map(to_array, columns.values())), list(columns), metadata=metadata or None)


def to_array(value: Column | Rows) -> pa.Array:
    if isinstance(value, Rows):
        items = to_array(value.values)
        list_of, offsets = _narrowest(value.lengths.offsets, pa.list_, pa.large_list)
        return pa.Array.from_buffers(list_of(items.type), len(value), [None, offsets], children=[items])
    array = _flat(value.ravel())
    for axis in range(len(value.shape) - 1, 0, -1):
        list_type = pa.list_(array.type, value.shape[axis])
        array = pa.Array.from_buffers(list_type, prod(value.shape[:axis]), [None], children=[array])
    return array


def _flat(column: Column) -> pa.Array:
    values, valid = unmasked(column)
    validity = None if valid is None else _bits(valid)
    if isinstance(values, Strings):
        between, text = values.packed()
        string_type, offsets = _narrowest(between, pa.string, pa.large_string)
        return pa.Array.from_buffers(string_type(), len(values), [validity, offsets, pa.py_buffer(text)])
    data = _bits(values) if values.dtype == bool else pa.py_buffer(values)
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [validity, data])


def _bits(flags: Array) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def _narrowest(offsets: Array, usual: Any, large: Any) -> tuple[Any, pa.Buffer]:
    """Not every reader of Arrow knows the large types."""
    if offsets[-1] > INT32_MAX:
        return large, pa.py_buffer(offsets)
    return usual, pa.py_buffer(offsets.astype(np.int32))
