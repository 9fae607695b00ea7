"""Kernels for a heap: each key's value is a run of items, whose span is the second cell of the key's row.

Items are moved as bytes, `size` for each. A position of -1 stands for a key that is absent.
"""

from typing import Any

import numpy as np

from ops.kernels.intrinsics import copy_bytes, leading_zeros, move_bytes, prefetch
from ops.kernels.jit import Bytes, BytesOut, Ints, IntsOut, Longs, LongsOut, helper, kernel
from ops.kernels.text import length_of, span_of, start_of, u64
from ops.tables.slots import Cells

_AHEAD = 8
_ALL_BITS = u64(2**64 - 1)
_LINE_BYTES, _PREFETCHED_BYTES = 64, 512


@helper
def _room_for(length: Any) -> Any:
    """The items that a run may grow to where it lies: its length, rounded up to four significant bits."""
    low_bits = np.int64(_ALL_BITS >> leading_zeros(u64(length | 1))) >> 4
    return (length + low_bits) & ~low_bits


@kernel
def spans_at(rows: Cells, positions: Longs, spans: LongsOut, lengths: IntsOut) -> None:
    for i in range(len(positions)):
        spans[i] = rows[u64(positions[i]), 1] if positions[i] >= 0 else 0
        lengths[i] = length_of(spans[i])


@kernel
def read(heap: Bytes, size: int, spans: Longs, counts: Ints, out: BytesOut) -> None:
    """The first counts[i] items of each run, end to end. The places that a run is too short for stay as they are."""
    at = 0
    for i in range(len(spans)):
        later = spans[min(i + _AHEAD, len(spans) - 1)]
        for offset in range(0, min(length_of(later) * size, _PREFETCHED_BYTES), _LINE_BYTES):
            prefetch(heap, start_of(later) * size + offset)
        copy_bytes(out, at, heap, start_of(spans[i]) * size, min(counts[i], length_of(spans[i])) * size)
        at += counts[i] * size


@kernel
def measure(lengths: Ints, kept: Ints, counts: Ints) -> tuple[int, int, int]:
    """What `splice` will take at the heap's end, and what it will add to the runs' room and to their items."""
    taken = room = items = 0
    for i in range(len(lengths)):
        length = np.int64(kept[i]) + counts[i]
        before, after = _room_for(np.int64(lengths[i])), _room_for(length)
        taken += after if after > before else 0
        room += after - before
        items += length - lengths[i]
    return taken, room, items


@kernel
def splice(
    heap: BytesOut,
    size: int,
    end: int,
    rows: Cells,
    positions: Longs,
    kept: Ints,
    counts: Ints,
    items: Bytes,
    in_front: bool,
) -> int:
    """Each run keeps its last kept[i] items, and gets counts[i] after them; or `in_front`, before its first kept[i].

    Positions are distinct. A run that outgrows its room moves to the heap's end, and the new end is given.
    """
    at = 0
    for i in range(len(positions)):
        later = rows[u64(positions[min(i + _AHEAD, len(positions) - 1)]), 1]
        for offset in range(0, min(length_of(later) * size, _PREFETCHED_BYTES), _LINE_BYTES):
            prefetch(heap, start_of(later) * size + offset)
        span, keep, count = rows[u64(positions[i]), 1], kept[i], counts[i]
        start = start_of(span)
        source = start if in_front else start + length_of(span) - keep
        if keep + count > _room_for(length_of(span)):
            start, end = end, end + _room_for(keep + count)
        old_at, new_at = (start + count, start) if in_front else (start, start + keep)
        if keep and old_at != source:
            move_bytes(heap, old_at * size, heap, source * size, keep * size)
        copy_bytes(heap, new_at * size, items, at * size, count * size)
        rows[u64(positions[i]), 1] = span_of(start, keep + count) if keep + count else 0
        at += count
    return end


@kernel
def repack(heap: Bytes, size: int, spans: LongsOut, packed: BytesOut) -> None:
    """Put the runs end to end, each with its room, and set their spans."""
    end = 0
    for i in range(len(spans)):
        prefetch(heap, start_of(spans[min(i + _AHEAD, len(spans) - 1)]) * size)
        length = length_of(spans[i])
        copy_bytes(packed, end * size, heap, start_of(spans[i]) * size, length * size)
        spans[i] = span_of(end, length) if length else 0
        end += _room_for(length)


@kernel
def last_of_each(tagged: Longs, most: int, positions: LongsOut, counts: IntsOut, picks: LongsOut) -> tuple[int, int]:
    """`tagged` is sorted, with a position in the high half and a place in a batch in the low.

    Fills in the distinct positions and the last `most` places of each, and gives how many there are of both.
    """
    groups = picked = first = 0
    for stop in range(1, len(tagged) + 1):
        if stop == len(tagged) or tagged[stop] >> 32 != tagged[first] >> 32:
            positions[groups], counts[groups] = tagged[first] >> 32, min(stop - first, most)
            for i in range(stop - counts[groups], stop):
                picks[picked] = tagged[i] & 0xFFFFFFFF
                picked += 1
            groups, first = groups + 1, stop
    return groups, picked
