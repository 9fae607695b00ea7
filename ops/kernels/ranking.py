"""The positions of each row's best values.

numpy finds and sorts the best values themselves far faster than their positions, so a kernel finds those afterwards.
"""

from collections.abc import Iterable
from typing import Annotated

import numpy as np

from ops.kernels.arrays import Array
from ops.kernels.intrinsics import choose
from ops.kernels.jit import Buffer, Ids, IntsOut, Longs, LongsOut, helper, kernel

Keys = Annotated[Array, Buffer(("int32", "int64"), rank=2)]
KeysOut = Annotated[Array, Buffer(("int32", "int64"), writable=True, rank=2)]
# Some rows' numbers, and the length of the longest among them.
Groups = Iterable[tuple[Array, int]]
_INFINITY = {np.dtype(np.float32): 0xFF << 23, np.dtype(np.float64): 0x7FF << 52}
_BLOCK = 64
# Up to this length, sorting a row is quicker than partitioning it.
_SHORT_ROW = 256
_GROUP = 16


def best_positions(values: Array, offsets: Array, kept: Array, k: int, largest: bool, groups: Groups = ()) -> Array:
    """For int32, int64, float32 or float64. Row i's positions go from kept[i] to kept[i + 1]."""
    positions, bits = np.empty(kept[-1], np.int64), values.view(f"i{values.itemsize}")
    infinity = _INFINITY.get(values.dtype, 0)
    for rows, width in (groups or _of_like_length(offsets[1:] - offsets[:-1])) if len(positions) else ():
        keys, count = np.empty((len(rows), width), bits.dtype), min(k, width)
        _write_keys(bits, offsets, rows, infinity, largest, keys)
        _place(
            keys, np.sort(_shortlist(keys, count)), offsets, rows, kept, np.empty(count + _BLOCK, np.int32), positions
        )
    return positions


def _shortlist(keys: Array, count: int) -> Array:
    """Fewer keys, among which are each row's `count` least."""
    rows, width = keys.shape
    if width <= _SHORT_ROW:
        return keys
    if width >= 4 * _GROUP * count:
        # They all lie in the groups with the least minima.
        whole = width - width % _GROUP
        groups = keys[:, :whole].reshape(rows, _GROUP, -1)
        chosen = groups.min(1).argpartition(count - 1)[:, :count]
        keys = np.hstack([groups[np.arange(rows)[:, None], :, chosen].reshape(rows, -1), keys[:, whole:]])
    return np.partition(keys, count - 1)[:, :count]


def _of_like_length(counts: Array) -> Groups:
    """Groups of rows that lose little by being padded to the longest among them."""
    rows = counts.nonzero()[0]
    while len(rows):
        lengths = counts[rows]
        width = int(lengths.max())
        if width * len(rows) <= 2 * lengths.sum() + 4096:
            yield rows, width
            return
        is_long = 2 * lengths > width
        yield rows[is_long], width
        rows = rows[~is_long]


@kernel
def _write_keys(bits: Ids, offsets: Longs, rows: Longs, infinity: int, largest: bool, keys: KeysOut) -> None:
    """Integers that ascend from the best value to the worst. Floats come as their bits, with those of `infinity`."""
    narrow = keys.dtype.type
    worst, flip, limit = narrow(np.iinfo(keys.dtype).max), narrow(-1 if largest else 0), narrow(infinity)
    for number in range(len(rows)):
        row, written = bits[offsets[rows[number]] : offsets[rows[number] + 1]], keys[number]
        for i in range(len(row)):
            key = row[i]
            magnitude = narrow(key & worst)
            if infinity:
                key = narrow(-magnitude) if key < 0 else magnitude
            written[i] = worst if (infinity != 0) & (magnitude > limit) else narrow(key ^ flip)
        written[len(row) :] = worst


@helper
def _count_below(ordered: Array, span: int, key: int) -> int:
    below = 0
    while span > 1:
        half = span // 2
        below += choose(ordered[np.uint64(below + half - 1)] < key, half, 0)
        span -= half
    return below


@kernel
def _place(keys: Keys, best: Keys, offsets: Longs, rows: Longs, kept: Longs, spare: IntsOut, out: LongsOut) -> None:
    """Each key that is among the best goes where `best` has it, after any equal ones before it."""
    found, ties = spare[:_BLOCK], spare[_BLOCK:]
    for number in range(len(rows)):
        row, ordered = rows[number], best[number]
        places, length = out[kept[row] : kept[row + 1]], offsets[row + 1] - offsets[row]
        bound = ordered[len(places) - 1]
        ties[:] = 0
        for start in range(0, length, _BLOCK):
            block, count = keys[number, start : min(start + _BLOCK, length)], 0
            # This loop vectorises, and most blocks of a long row end with it.
            for i in range(len(block)):
                count += block[i] <= bound
            if count:
                count = 0
                for i in range(len(block)):
                    found[np.uint64(count)] = i
                    count += block[i] <= bound
            for i in found[:count]:
                first = np.uint64(_count_below(ordered, len(places), block[np.uint64(i)]))
                if first + np.uint64(ties[first]) < np.uint64(len(places)):
                    places[first + np.uint64(ties[first])] = start + i
                    ties[first] += 1
