"""From a key to its position among a table's rows, by open addressing.

A row is int64 cells, the key's first. A key is an integer, or the span of a string if its `text` is not None; each
kernel is compiled both ways. A slot is 0 when free; else its low bits are a position plus one. The bits left over
hold part of the hash, so a probe seldom reads the wrong key.
"""

from typing import Annotated, Any

import numpy as np

from ops.kernels.arrays import Array
from ops.kernels.hashing import mix
from ops.kernels.intrinsics import (
    WORDS_PER_LINE,
    array_at,
    choose,
    mark_candidates,
    multiply_high,
    prefetch,
    trailing_zeros,
)
from ops.kernels.jit import Buffer, Flags, Longs, LongsOut, helper, kernel
from ops.kernels.text import append_text, hash_text, length_of, same_text, span_of, start_of, u64

SLOTS_PER_KEY = 2
_AHEAD, _BLOCK = 48, 128
_LAST_OF_LINE = u64(1 << WORDS_PER_LINE - 1)
_CACHED_KEYS = 4096
# What `find` needs of a table: the address and length of its slots, rows and text, its mask and its rows' width.
LOCATION_CELLS = 8

Slots = Annotated[Array, Buffer(("uint32",), writable=True)]
Cells = Annotated[Array, Buffer(("int64",), writable=True, rank=2)]
Text = Annotated[Any, Buffer(("uint8", None))]
TextOut = Annotated[Any, Buffer(("uint8", None), writable=True)]
# In step with Text, these give every pairing of a kind of key and a value dtype.
ValuesOut = Annotated[Array, Buffer(("int32", "int32", "int64", "int64"), writable=True)]


def first_sightings(positions: Array) -> Array:
    """Mark the keys that were new when inserted: each got a position above all before it."""
    first = np.ones(len(positions), bool)
    first[1:] = positions[1:] > np.maximum.accumulate(positions)[:-1]
    return first


@helper
def _hash(key: int, text: Any, seed: int) -> Any:
    if text is None:
        return mix(key, seed)
    return hash_text(text, key, seed)


@helper
def _is_same(stored: int, stored_text: Any, key: int, text: Any) -> Any:
    if text is None:
        return stored == key
    return same_text(stored_text, stored, text, key)


@helper
def _home(slots: Array, hashed: Any) -> Any:
    return multiply_high(hashed, u64(len(slots)))


@helper
def _next(slots: Array, slot: Any) -> Any:
    slot += u64(1)
    return slot if slot < u64(len(slots)) else u64(0)


@helper
def _tag(hashed: Any, mask: int) -> Any:
    return np.int64(np.uint32(hashed)) & ~mask


@helper
def _first_candidate(slots: Array, mask: int, hashed: Any) -> Any:
    """The first slot that is free or has the hash's tag. The rest of the home's line is tried without a branch."""
    slot, tag = _home(slots, hashed), _tag(hashed, mask)
    within = slot % u64(WORDS_PER_LINE)
    if slot - within + u64(WORDS_PER_LINE) <= u64(len(slots)):
        slot += trailing_zeros((mark_candidates(slots, slot - within, tag, mask) | _LAST_OF_LINE) >> within)
    while choose(slots[slot] != 0, slots[slot] ^ tag, 0) > mask:
        slot = _next(slots, slot)
    return slot


@helper
def _probe(slots: Array, mask: int, rows: Array, stored_text: Any, key: int, text: Any, hashed: Any) -> Any:
    """The slot that holds the key, or the free one where it belongs."""
    slot, tag = _first_candidate(slots, mask, hashed), _tag(hashed, mask)
    while slots[slot] and (
        (slots[slot] ^ tag) > mask or not _is_same(rows[u64((slots[slot] & mask) - 1), 0], stored_text, key, text)
    ):
        slot = _next(slots, slot)
    return slot


@helper
def _slot_at(slots: Array, mask: int, hashed: Any, position: int) -> Any:
    slot = _home(slots, hashed)
    while slots[slot] & mask != position + 1:
        slot = _next(slots, slot)
    return slot


@kernel
def find(
    locations: Longs,
    seed: int,
    keys: Longs,
    text: Text,
    usable: Flags,
    positions: LongsOut,
    absent: int,
    values: ValuesOut,
) -> None:
    """Each table in turn is asked for an equal share of the keys. `usable` and `values` may be empty."""
    tables = len(locations) // LOCATION_CELLS
    count = len(keys) // tables
    for table in range(tables):
        where = locations[table * LOCATION_CELLS :]
        slots, mask = array_at(where[0], (where[1],), np.uint32), where[6]
        rows = array_at(where[2], (where[3], where[7]), np.int64)
        stored_text = array_at(where[4], (where[5],), np.uint8)
        is_large = len(rows) > _CACHED_KEYS
        # A block passes each stage before the next, so that its slots, rows and text arrive meanwhile.
        # No branch depends on whether a key is found, or missing.
        for start in range(table * count, (table + 1) * count, _BLOCK):
            block = range(u64(start), u64(min(start + _BLOCK, (table + 1) * count)))
            for i in block:
                hashed = _hash(keys[i], text, seed)
                positions[i] = hashed
                prefetch(slots, _home(slots, hashed))
            for i in block:
                position = (slots[_first_candidate(slots, mask, u64(positions[i]))] & mask) - 1
                positions[i] = position
                prefetch(rows, position * rows.shape[1])
            if text is not None and is_large:
                for i in block:
                    prefetch(stored_text, start_of(rows[u64(max(positions[i], 0)), 0]))
            for i in block:
                position = positions[i]
                stored = choose(position >= 0, rows[u64(max(position, 0)), 0], 0)
                if choose(_is_same(stored, stored_text, keys[i], text), -1, position) >= 0:
                    slot = _probe(slots, mask, rows, stored_text, keys[i], text, _hash(keys[i], text, seed))
                    positions[i] = (slots[slot] & mask) - 1
            if len(usable):
                for i in block:
                    positions[i] |= np.int64(usable[i]) - 1
            if len(values):
                for i in block:
                    values[i] = choose(positions[i] >= 0, rows[u64(max(positions[i], 0)), 1], absent)


@kernel
def insert(
    slots: Slots,
    mask: int,
    seed: int,
    rows: Cells,
    size: int,
    stored_text: TextOut,
    text_used: int,
    keys: Longs,
    text: Text,
    positions: LongsOut,
) -> tuple[int, int]:
    """Append the keys that are new, and fill in every key's position. Give the new size and end of the text."""
    for turn in range(len(keys) + _AHEAD):
        if turn < len(keys):
            hashed = _hash(keys[turn], text, seed)
            positions[turn] = hashed
            prefetch(slots, _home(slots, hashed))
        i = turn - _AHEAD
        if i >= 0:
            hashed = u64(positions[i])
            slot = _probe(slots, mask, rows, stored_text, keys[i], text, hashed)
            if not slots[slot]:
                rows[size, 0] = keys[i]
                if text is not None:
                    rows[size, 0] = span_of(text_used, length_of(keys[i]))
                    text_used = append_text(stored_text, text_used, text, keys[i])
                size += 1
                slots[slot] = _tag(hashed, mask) | size
            positions[i] = (slots[slot] & mask) - 1
    return size, text_used


@kernel
def place(slots: Slots, mask: int, seed: int, rows: Cells, size: int, text: Text) -> None:
    """Fill empty slots for rows that are there."""
    for position in range(size):
        if position + _AHEAD < size:
            prefetch(slots, _home(slots, _hash(rows[position + _AHEAD, 0], text, seed)))
        hashed = _hash(rows[position, 0], text, seed)
        slot = _home(slots, hashed)
        while slots[slot]:
            slot = _next(slots, slot)
        slots[slot] = _tag(hashed, mask) | (position + 1)


@kernel
def swap(slots: Slots, mask: int, seed: int, rows: Cells, text: Text, first: Longs, second: Longs) -> None:
    """Two disjoint sets of rows trade places."""
    for i in range(len(first)):
        left = _slot_at(slots, mask, _hash(rows[first[i], 0], text, seed), first[i])
        right = _slot_at(slots, mask, _hash(rows[second[i], 0], text, seed), second[i])
        difference = (slots[left] ^ slots[right]) & mask
        slots[left] ^= difference
        slots[right] ^= difference
        for cell in range(rows.shape[1]):
            rows[first[i], cell], rows[second[i], cell] = rows[second[i], cell], rows[first[i], cell]


@kernel
def forget(slots: Slots, mask: int, seed: int, rows: Cells, text: Text, start: int, stop: int) -> None:
    """Drop the keys at a range of positions."""
    for position in range(start, stop):
        if position + _AHEAD < stop:
            prefetch(slots, _home(slots, _hash(rows[position + _AHEAD, 0], text, seed)))
        hole = _slot_at(slots, mask, _hash(rows[position, 0], text, seed), position)
        # Pull later entries back over the hole, so that no tombstone slows later probes.
        slot = _next(slots, hole)
        while slots[slot]:
            home = _home(slots, _hash(rows[(slots[slot] & mask) - 1, 0], text, seed))
            if (home <= hole or home > slot) if hole < slot else (slot < home <= hole):
                slots[hole] = slots[slot]
                hole = slot
            slot = _next(slots, slot)
        slots[hole] = 0


@kernel
def keys_at(rows: Cells, positions: Longs, keys: LongsOut) -> None:
    """A position of -1 gives 0, which is also the span of the empty string."""
    for i in range(len(positions)):
        prefetch(rows, positions[min(i + _AHEAD, len(positions) - 1)] * rows.shape[1])
        keys[i] = rows[u64(positions[i]), 0] if positions[i] >= 0 else 0
