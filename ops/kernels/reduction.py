"""Sums and maxima over runs of a table's rows."""

from math import prod
from typing import Annotated

import numpy as np

from ops.kernels.arrays import Array
from ops.kernels.intrinsics import LANES, add_lanes, prefetch, widen
from ops.kernels.jit import Buffer, Longs, kernel

_AHEAD = 24
_WIDE = 32
_BLOCK_ELEMENTS = 1 << 18

# numba has no float16, so such a table arrives as its bits.
_SOURCES = ("float32", "float64", "int64", "uint16")
_TOTALS = ("float32", "float64", "int64", "float32")
Matrix = Annotated[Array, Buffer(_SOURCES, rank=2)]
Weights = Annotated[Array, Buffer(_TOTALS)]
Totals = Annotated[Array, Buffer(_TOTALS, writable=True, rank=2)]

_IN_ORDER = np.empty(0, np.int64)


def reduce_rows(
    data: Array, indices: Array | None, weights: Array | None, offsets: Array, dtype: str, *, maximum: bool = False
) -> Array:
    """Reduce data[indices] (or data itself) over each segment, in `dtype`. Empty segments give 0."""
    width = prod(data.shape[1:])
    table = data.reshape(len(data), width)
    totals = np.zeros((len(offsets) - 1, width), dtype)
    picks = _IN_ORDER if indices is None else indices.astype(np.int64, copy=False)
    scales = np.empty(0, dtype) if weights is None else weights.astype(dtype, copy=False)
    count = int(offsets[-1]) if width else 0
    if table.dtype == np.float16 and dtype == "float32":
        _reduce(table.view(np.uint16), picks, scales, offsets, 0, count, maximum, totals)
    elif table.dtype == dtype:
        _reduce(table, picks, scales, offsets, 0, count, maximum, totals)
    else:
        # Convert only the rows that are used, a block at a time: the table may be huge.
        block = _BLOCK_ELEMENTS // (width + 1) + 1
        for start in range(0, count, block):
            span = slice(start, start + block)
            rows = (table[span] if indices is None else table.take(picks[span], axis=0)).astype(dtype)
            _reduce(rows, _IN_ORDER, scales[span], offsets, start, len(rows), maximum, totals)
    return totals.reshape(len(totals), *data.shape[1:])


@kernel
def _reduce(
    table: Matrix, picks: Longs, scales: Weights, offsets: Longs, first: int, count: int, maximum: bool, totals: Totals
) -> None:
    """Fold items `first` to `first + count` into the totals of their segments."""
    width = table.shape[1]
    # The compiler makes a better loop for wide rows, but leaves narrow ones to single elements.
    in_lanes, per_line = width - width % LANES if width % _WIDE else 0, 64 // table.itemsize
    lines = (width - 1) // per_line + 1 + (width % per_line > 0)
    one = totals.dtype.type(1)
    low, high = 0, len(totals)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if offsets[middle + 1] <= first else (low, middle)
    for segment in range(np.uint64(low), np.uint64(len(totals))):
        start, stop = offsets[segment] - first, offsets[segment + np.uint64(1)] - first
        if start >= count:
            break
        folded, items = totals[segment], range(max(start, 0), min(stop, count))
        if maximum:
            for item in items:
                row = table[np.uint64(picks[item] if len(picks) else item)]
                for column in range(width):
                    value, best = widen(row[column]), folded[column]
                    folded[column] = value if (item == start) | (value > best) | (value != value) else best
            continue
        for item in items:
            if len(picks):
                coming = picks[np.uint64(min(item + _AHEAD, count - 1))] * width
                for line in range(lines):
                    prefetch(table, coming + line * per_line)
            row = table[np.uint64(picks[np.uint64(item)] if len(picks) else item)]
            scale = scales[np.uint64(item)] if len(scales) else one
            for column in range(0, in_lanes, LANES):
                add_lanes(folded, column, row, column, scale)
            for column in range(np.uint64(in_lanes), np.uint64(width)):
                folded[column] += scale * widen(row[column])
