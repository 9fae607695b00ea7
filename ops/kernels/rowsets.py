"""Set operations within each row, on one small hash table that all rows reuse.

A slot holds a position in `values` plus one. Positions only grow, so slots left by earlier rows
count as free and the table is never cleared.
"""

from typing import Any

import numpy as np

from ops.kernels.arrays import Array
from ops.kernels.hashing import SEED, mix
from ops.kernels.intrinsics import multiply_high, prefetch
from ops.kernels.jit import FlagsOut, Ids, IdsOut, IntsOut, Longs, helper, kernel

_AHEAD = 16
# Short rows get a sparse table, where probes seldom collide; long ones a table that stays in cache.
_SPARSE_SLOTS = 4096
_SLOTS_PER_VALUE = 3


def keep_first_in_rows(values: Array, offsets: Array) -> tuple[Array, Array]:
    """Work in place on `values`; give the new lengths and the part of `values` that is left."""
    lengths = np.empty(len(offsets) - 1, np.int32)
    return lengths, values[: _keep_first(values, offsets, _table_for(offsets), SEED, lengths)]


def is_in_row(values: Array, offsets: Array, others: Array, other_offsets: Array) -> Array:
    mask = np.empty(len(values), bool)
    _is_in(values, offsets, others, other_offsets, _table_for(other_offsets), SEED, mask)
    return mask


def _table_for(offsets: Array) -> Array:
    longest = int((offsets[1:] - offsets[:-1]).max(initial=0))
    return np.zeros(_SPARSE_SLOTS + longest * _SLOTS_PER_VALUE, np.int32)


@helper
def _home(value: Any, seed: int, size: int) -> Any:
    return multiply_high(mix(value, seed), np.uint64(size))


@helper
def _probe(table: Array, size: int, seed: int, values: Array, row_start: int, value: Any) -> Any:
    slot = _home(value, seed, size)
    while table[slot] > row_start and values[np.uint64(table[slot] - 1)] != value:
        slot = slot + np.uint64(1) if slot < np.uint64(size - 1) else np.uint64(0)
    return slot


@kernel
def _keep_first(values: IdsOut, offsets: Longs, table: IntsOut, seed: int, lengths: IntsOut) -> int:
    kept = 0
    for row in range(len(lengths)):
        first, stop = kept, offsets[row + 1]
        size = _SPARSE_SLOTS + (stop - offsets[row]) * _SLOTS_PER_VALUE
        for i in range(offsets[row], stop):
            if size > 4 * _SPARSE_SLOTS and i + _AHEAD < stop:
                prefetch(table, _home(values[i + _AHEAD], seed, size))
            value = values[np.uint64(i)]
            slot = _probe(table, size, seed, values, first, value)
            if table[slot] <= first:
                values[np.uint64(kept)] = value
                kept += 1
                table[slot] = kept
        lengths[row] = kept - first
    return kept


@kernel
def _is_in(values: Ids, offsets: Longs, others: Ids, spans: Longs, table: IntsOut, seed: int, mask: FlagsOut) -> None:
    for row in range(len(offsets) - 1):
        first = spans[row]
        size = _SPARSE_SLOTS + (spans[row + 1] - first) * _SLOTS_PER_VALUE
        for i in range(first, spans[row + 1]):
            table[_probe(table, size, seed, others, first, others[np.uint64(i)])] = i + 1
        for i in range(offsets[row], offsets[row + 1]):
            mask[np.uint64(i)] = table[_probe(table, size, seed, others, first, values[np.uint64(i)])] > first
