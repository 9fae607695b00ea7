"""Moving elements of any dtype, as their bits, where numpy takes a branch or a call for each few."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np

from ops.kernels.arrays import Array
from ops.kernels.intrinsics import array_at
from ops.kernels.jit import Buffer, Flags, Longs, kernel

_WIDTHS = ("uint8", "uint16", "uint32", "uint64")
Bits = Annotated[Array, Buffer(_WIDTHS)]
BitRowsOut = Annotated[Array, Buffer(_WIDTHS, writable=True, rank=2)]
_BITS_OF = {np.dtype(name).itemsize: np.dtype(name) for name in _WIDTHS}
# Below this, calling a kernel costs more than it saves.
_FEW = 1024
_TILE_ROWS = 128


def select(keep: Array, cells: Array, others: Array) -> Array:
    """As np.where, for cells and others of one dtype."""
    rows = others.size
    one_for_each_row = rows == 1 or others.shape == (*cells.shape[:-1], 1)
    if cells.size < _FEW or keep.shape != cells.shape or others.ndim > cells.ndim or not one_for_each_row:
        return np.where(keep, cells, others)
    chosen, bits = np.empty(cells.shape, cells.dtype), _BITS_OF[cells.itemsize]
    _select(keep.ravel(), cells.ravel().view(bits), others.ravel().view(bits), chosen.reshape(rows, -1).view(bits))
    return chosen


@kernel
def _select(keep: Flags, cells: Bits, others: Bits, chosen: BitRowsOut) -> None:
    for row in range(len(chosen)):
        first, other, written = row * chosen.shape[1], others[row], chosen[row]
        flags, given = keep[first:], cells[first:]
        for i in range(len(written)):
            cell = given[i]
            written[i] = cell if flags[i] else other


def side_by_side(columns: Sequence[Array] | Array) -> Array:
    """From contiguous 1-D arrays of one length and dtype, or the rows of a matrix, to the columns of a matrix."""
    first = columns[0]
    if len(first) < _FEW:
        return np.asarray(columns).T.copy()
    matrix = np.empty((len(first), len(columns)), first.dtype)
    _interleave(np.array([each.ctypes.data for each in columns]), matrix.view(_BITS_OF[first.itemsize]))
    return matrix


@kernel
def _interleave(addresses: Longs, matrix: BitRowsOut) -> None:
    """A few rows at a time, so that each line of the matrix is finished while it is in the cache."""
    for start in range(0, len(matrix), _TILE_ROWS):
        tile = matrix[start : start + _TILE_ROWS]
        for column in range(len(addresses)):
            source = array_at(addresses[column] + start * matrix.itemsize, (len(tile),), matrix.dtype)
            for row in range(len(tile)):
                tile[row, column] = source[row]
