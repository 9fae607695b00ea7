"""Sort every row of a ragged batch and drop its repeats.

Short rows are grouped by length and sorted LANES at a time by a sorting network, one row in each
SIMD lane. A network has no branches, so its speed does not depend on the ids. Long rows go to
numpy one by one.
"""

from typing import Annotated

import numpy as np

from ops.kernels.arrays import Array
from ops.kernels.intrinsics import LANES, choose, copy_bytes, order_lanes, transpose_square
from ops.kernels.jit import Buffer, IdsOut, IntsOut, Longs, helper, kernel

_WIDEST = 256
_SQUARE = LANES * LANES
_GROUPS = _WIDEST // LANES + 1

Comparators = Annotated[Array, Buffer(("uint16",))]
# For each group: the rows that wait for its lanes to fill, and then their count.
Waiting = Annotated[Array, Buffer(("int64",), writable=True, rank=2)]


def _batcher_network(width: int) -> Array:
    """Pairs of positions to put in order, one after another (odd-even merge sort)."""
    position = np.arange(width)
    stages = []
    for merged in (2**power for power in range(1, width.bit_length())):
        half = gap = merged // 2
        while gap:
            starts = (position & gap == 0) if gap == half else (position & gap != 0)
            low = position[starts & (position // merged == (position + gap) // merged)]
            stages.append(np.stack([low, low + gap], axis=1))
            gap //= 2
    return np.concatenate(stages)


def _networks() -> tuple[Array, Array]:
    """A network for each multiple of LANES, end to end, and where each starts."""
    networks = []
    full = {2**power: _batcher_network(2**power) for power in range(1, _WIDEST.bit_length())}
    for width in range(0, _WIDEST + 1, LANES):
        network = full[min(size for size in full if size >= width)]
        networks.append((network[network[:, 1] < width] * LANES).ravel())
    return np.concatenate(networks).astype(np.uint16), np.cumsum([0, *map(len, networks)])


_COMPARATORS, _NETWORK_STARTS = _networks()


def sort_unique_rows(values: Array, offsets: Array) -> tuple[Array, Array]:
    """Work in place on `values`; give the new lengths and the part of `values` that is left."""
    lanes, waiting = np.empty((_WIDEST + 2) * LANES, values.dtype), np.zeros((_GROUPS, 1 + LANES), np.int64)
    padding = (1 << 8 * values.itemsize - 1) - 1
    if _sort_short_rows(values, offsets, _COMPARATORS, _NETWORK_STARTS, padding, lanes, waiting):
        long_rows = np.flatnonzero(np.diff(offsets) > _WIDEST)
        for start, stop in zip(offsets[long_rows].tolist(), offsets[long_rows + 1].tolist(), strict=True):
            values[start:stop].sort()
    lengths = np.empty(len(offsets) - 1, np.int32)
    return lengths, values[: _drop_repeats(values, offsets, lengths)]


@helper
def _lay_out(lanes: Array, lane: int, values: Array, start: int, stop: int, padding: int) -> None:
    """Spread a row over the same line of each square. Only its last piece can be short."""
    at = lane * LANES
    while start + LANES < stop:
        copy_bytes(lanes, at, values, start, LANES * values.itemsize)
        at, start = at + _SQUARE, start + LANES
    for i in range(LANES):
        lanes[np.uint64(at + i)] = choose(start + i < stop, values[np.uint64(min(start + i, stop - 1))], padding)


@helper
def _take_back(lanes: Array, lane: int, values: Array, start: int, stop: int) -> None:
    at = lane * LANES
    while start + LANES < stop:
        copy_bytes(values, start, lanes, at, LANES * values.itemsize)
        at, start = at + _SQUARE, start + LANES
    for i in range(LANES):
        within = min(i, stop - 1 - start)
        values[np.uint64(start + within)] = lanes[np.uint64(at + within)]


@kernel
def _sort_short_rows(
    values: IdsOut,
    offsets: Longs,
    comparators: Comparators,
    starts: Longs,
    padding: int,
    lanes: IdsOut,
    waiting: Waiting,
) -> int:
    """Count the rows that are too long."""
    counts = waiting[:, LANES]
    # Start on a cache line, so that no vector straddles two.
    lanes = lanes[(64 - np.int64(lanes.ctypes.data) % 64) // lanes.itemsize :]
    rows = len(offsets) - 1
    too_long = 0
    # One turn for each row, then one for each group that is left partly filled.
    for turn in range(rows + _GROUPS):
        if turn < rows:
            length = offsets[turn + 1] - offsets[turn]
            too_long += length > _WIDEST
            if not 1 < length <= _WIDEST:
                continue
            group = (length + LANES - 1) // LANES
            waiting[group, counts[group]] = turn
            counts[group] += 1
            if counts[group] < LANES:
                continue
        else:
            group = turn - rows
            if not counts[group]:
                continue
        for lane in range(counts[group]):
            row = waiting[group, lane]
            _lay_out(lanes, lane, values, offsets[row], offsets[row + 1], padding)
        for square in range(group):
            transpose_square(lanes, square * _SQUARE)
        for i in range(np.uint64(starts[group]), np.uint64(starts[group + 1]), np.uint64(2)):
            order_lanes(lanes, comparators[i], comparators[i + np.uint64(1)])
        for square in range(group):
            transpose_square(lanes, square * _SQUARE)
        for lane in range(counts[group]):
            row = waiting[group, lane]
            _take_back(lanes, lane, values, offsets[row], offsets[row + 1])
        counts[group] = 0
    return too_long


@kernel
def _drop_repeats(values: IdsOut, offsets: Longs, lengths: IntsOut) -> int:
    kept = np.uint64(0)
    for row in range(len(lengths)):
        first = kept
        start, stop = np.uint64(offsets[row]), np.uint64(offsets[row + 1])
        previous = ~values[start] if start < stop else 0
        for i in range(start, stop):
            value = values[i]
            values[kept] = value
            kept += np.uint64(value != previous)
            previous = value
        lengths[row] = kept - first
    return int(kept)
