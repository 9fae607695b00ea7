"""The Arrow types that a value can come in, and their buffers as numpy sees them."""

from typing import Any

import numpy as np
import pyarrow as pa

from ops.errors import Invalid, TooLarge, clip
from ops.kernels.arrays import Array
from ops.values.dtypes import NUMBERS, NUMPY

# Types go by their ids, which are far quicker to hash than they are.
NULL, BOOL, STRING, LARGE_STRING, STRING_VIEW = (
    each.id for each in (pa.null(), pa.bool_(), pa.string(), pa.large_string(), pa.string_view())
)
LIST, LARGE_LIST, LIST_VIEW, LARGE_LIST_VIEW = (
    make(pa.null()).id for make in (pa.list_, pa.large_list, pa.list_view, pa.large_list_view)
)
FIXED_LIST = pa.list_(pa.null(), 1).id
DICTIONARY, RUN_ENDS = pa.dictionary(pa.int32(), pa.null()).id, pa.run_end_encoded(pa.int32(), pa.null()).id

NUMERIC = {pa.from_numpy_dtype(NUMPY[name]).id: NUMPY[name] for name in NUMBERS}
FLAT = frozenset({NULL, BOOL, STRING, LARGE_STRING, STRING_VIEW, *NUMERIC})
LISTS = frozenset({LIST, LARGE_LIST, LIST_VIEW, LARGE_LIST_VIEW, FIXED_LIST})
OFFSETS: dict[int, np.dtype[Any]] = {
    **dict.fromkeys((STRING, LIST, LIST_VIEW), NUMPY["int32"]),
    **dict.fromkeys((LARGE_STRING, LARGE_LIST, LARGE_LIST_VIEW), NUMPY["int64"]),
}


def element_type(column_type: pa.DataType, max_rank: int, field: str) -> int:
    """What is within a column's lists and coding. Refuses a type that no value can come in."""
    inner, rank = column_type, 1
    while inner.id in LISTS:
        inner, rank = inner.value_type, rank + 1
    if rank > max_rank:
        raise TooLarge(f"A tensor has at most {max_rank} dimensions (--max-rank); got {rank}.", field)
    if inner.id in (DICTIONARY, RUN_ENDS):
        inner = inner.value_type
    if inner.id not in FLAT:
        detail = f"A column holds numbers, bools, strings or lists of them; got {clip(str(column_type))}, so cast it."
        raise Invalid(detail, field, code="unknown_dtype")
    return int(inner.id)


def numbers_in(buffer: pa.Buffer | None, dtype: np.dtype[Any], start: int, count: int) -> Array:
    if not count:
        return np.empty(0, dtype)
    numbers = np.frombuffer(buffer, dtype, count, start * dtype.itemsize)  # type: ignore[arg-type]
    return numbers if numbers.flags.aligned else numbers.copy()


def bits_in(buffer: pa.Buffer | None, start: int, count: int) -> Array:
    skipped = start % 8
    packed = numbers_in(buffer, NUMPY["uint8"], start // 8, count and (skipped + count + 7) // 8)
    return np.unpackbits(packed, bitorder="little")[skipped : skipped + count].view(bool)


def validity_of(array: pa.Array) -> Array | None:
    return bits_in(array.buffers()[0], array.offset, len(array)) if array.null_count else None


def viewed_bytes(array: pa.Array) -> int:
    """Of the string views in an array whose content is not yet validated. Any number of them may share one text."""
    while array.type.id != STRING_VIEW:
        array = array.dictionary if array.type.id == DICTIONARY else array.values
    words = numbers_in(array.buffers()[1], NUMPY["uint32"], 4 * array.offset, 4 * len(array))
    return int(words[::4].sum(dtype=np.uint64))
