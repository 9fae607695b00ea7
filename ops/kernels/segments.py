"""What every operator on `lengths` shares: offsets, and moving runs of rows."""

import numpy as np

from ops.errors import Invalid
from ops.kernels.arrays import INT32_MAX, Array
from ops.kernels.intrinsics import copy_bytes
from ops.kernels.jit import Bytes, BytesOut, Ids, Longs, LongsOut, kernel


def checked_total(lengths: Array, field: str) -> int:
    total = _total(lengths)
    if total < 0:
        row = -total - 1
        raise Invalid(f"A length runs from 0 to {INT32_MAX}; got {lengths[row]}.", f"{field}[{row}]")
    return total


def check_positions(indices: Array, count: int, field: str, low: int = 0) -> None:
    position = _first_outside(indices.ravel(), low, count)
    if position >= 0:
        rule = f"Indices run from {low} to {count - 1}" if count else "There are no rows to pick from"
        raise Invalid(f"{rule}; got {indices.flat[position]}.", f"{field}[{position}]", code="out_of_range")


def offsets_of(lengths: Array) -> Array:
    """Row i spans offsets[i] to offsets[i + 1]."""
    offsets = np.empty(len(lengths) + 1, np.int64)
    _running_sum(lengths, offsets)
    return offsets


def join_runs(source: Array, starts: Array, counts: Array) -> Array:
    """Put counts[i] rows of `source`, from starts[i] on, end to end."""
    offsets = offsets_of(counts)
    joined = np.empty((offsets[-1], *source.shape[1:]), source.dtype)
    if joined.size:
        _copy_runs(joined.ravel().view("u1"), offsets, source.ravel().view("u1"), starts, source.nbytes // len(source))
    return joined


@kernel
def _total(lengths: Ids) -> int:
    """The sum, or -1 - row for the first row out of range."""
    total = all_bits = 0
    for row in range(len(lengths)):
        total += lengths[row]
        all_bits |= lengths[row]
    if not 0 <= all_bits <= INT32_MAX:
        for row in range(len(lengths)):
            if not 0 <= lengths[row] <= INT32_MAX:
                return -1 - row
    return total


@kernel
def _first_outside(indices: Ids, low: int, stop: int) -> int:
    # The first loop has no exit, so it vectorises.
    outside = 0
    for i in range(len(indices)):
        outside += (indices[i] < low) | (indices[i] >= stop)
    if outside:
        for i in range(len(indices)):
            if not low <= indices[i] < stop:
                return i
    return -1


@kernel
def _running_sum(lengths: Ids, offsets: LongsOut) -> None:
    offsets[0] = total = 0
    for row in range(len(lengths)):
        total += lengths[row]
        offsets[row + 1] = total


@kernel
def _copy_runs(target: BytesOut, offsets: Longs, source: Bytes, starts: Longs, row_bytes: int) -> None:
    for run in range(len(starts)):
        count = offsets[run + 1] - offsets[run]
        copy_bytes(target, offsets[run] * row_bytes, source, starts[run] * row_bytes, count * row_bytes)
