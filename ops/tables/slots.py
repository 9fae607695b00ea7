"""From a key to its position in a dense array of keys, for integers and for strings."""

import secrets
from typing import Annotated, Any, Protocol

import numpy as np

from ops.kernels.arrays import Array, aligned_bytes
from ops.kernels.hashing import SEED, mix
from ops.kernels.intrinsics import WORDS_PER_LINE, mark_candidates, multiply_high, prefetch, trailing_zeros
from ops.kernels.jit import Buffer, IdColumn, IdColumnOut, Longs, LongsOut, helper, kernel
from ops.values.strings import batch_spans, in_batches

SLOTS_PER_KEY = 2
_AHEAD = 48
_END_OF_LINE = np.uint64(1 << WORDS_PER_LINE)
# Given to `find` when only positions are wanted.
NO_COLUMN = np.empty(0, np.int64)

Words = Annotated[Array, Buffer(("uint32",), writable=True)]
# In step with IdColumn, these give every pairing of key and value dtypes.
_VALUE_DTYPES = ("int32", "int32", "int64", "int64")
ValueColumn = Annotated[Array, Buffer(_VALUE_DTYPES, strided=True)]
ValuesOut = Annotated[Array, Buffer(_VALUE_DTYPES, writable=True)]


class Slots(Protocol):
    """`stored` is the dense array, and `size` the part of it in use."""

    @property
    def nbytes(self) -> int: ...

    def resized(self, stored: Array, size: int) -> "Slots":
        """New slots, for the same keys in a `stored` of another capacity."""

    def find(self, stored: Array, keys: Array, column: Array, absent: int) -> tuple[Array, Array]:
        """Give each key's position, and what an integer column holds there; or else -1 and `absent`."""

    def insert(self, stored: Array, size: int, keys: Array, positions: Array) -> int:
        """Append the keys that are new; fill in every key's position, and give the new size."""

    def swap(self, stored: Array, first: Array, second: Array) -> None:
        """Record that two disjoint sets of positions are about to trade places."""

    def forget(self, stored: Array, start: int, stop: int) -> None:
        """Drop the keys at a range of positions."""


class IntegerSlots:
    """Open addressing. A slot is 0 when free; else its low bits are a position plus one.

    The bits left over hold part of the hash, so a probe seldom reads the wrong key.
    """

    def __init__(self) -> None:
        self._slots = np.zeros(1, np.uint32)
        self._mask = 0

    @property
    def nbytes(self) -> int:
        return self._slots.nbytes

    def resized(self, stored: Array, size: int) -> "IntegerSlots":
        resized = IntegerSlots()
        resized._slots = aligned_bytes(len(stored) * SLOTS_PER_KEY * 4, np.zeros).view(np.uint32)
        resized._mask = (1 << len(stored).bit_length()) - 1
        resized.insert(stored, 0, stored[:size], np.empty(size, np.int64))
        return resized

    def find(self, stored: Array, keys: Array, column: Array, absent: int) -> tuple[Array, Array]:
        keys, positions = keys.astype(np.int64, copy=False), np.empty(len(keys), np.int64)
        values = column if column is NO_COLUMN else np.empty(len(keys), column.dtype)
        _find(self._slots, self._mask, SEED, stored, keys, positions, column, absent, values)
        return positions, values

    def insert(self, stored: Array, size: int, keys: Array, positions: Array) -> int:
        return _insert(self._slots, self._mask, SEED, stored, size, keys, positions)

    def swap(self, stored: Array, first: Array, second: Array) -> None:
        _swap(self._slots, self._mask, SEED, stored, first, second)

    def forget(self, stored: Array, start: int, stop: int) -> None:
        _forget(self._slots, self._mask, SEED, stored, start, stop)


class StringSlots:
    """Strings stand in an integer table by their hashes, and each match is then confirmed."""

    def __init__(self) -> None:
        self._codes = np.empty(0, np.int64)
        self._inner = IntegerSlots()
        # Strings whose hash another string had first, with the codes that they use instead.
        self._collided: dict[str, int] = {}

    @property
    def nbytes(self) -> int:
        return self._codes.nbytes + self._inner.nbytes

    def _codes_of(self, keys: Array) -> Array:
        codes = np.empty(len(keys), np.int64)
        for span, batch in in_batches(keys):
            hashes = map(self._collided.get, batch, map(hash, batch)) if self._collided else map(hash, batch)
            codes[span] = np.fromiter(hashes, np.int64, len(batch))
        return codes

    def resized(self, stored: Array, size: int) -> "StringSlots":
        resized = StringSlots()
        resized._codes, resized._collided = np.empty(len(stored), np.int64), self._collided
        resized._codes[:size] = self._codes[:size]
        resized._inner = self._inner.resized(resized._codes, size)
        return resized

    def find(self, stored: Array, keys: Array, column: Array, absent: int) -> tuple[Array, Array]:
        positions, values = self._inner.find(self._codes, self._codes_of(keys), column, absent)
        others = _mismatches(stored, positions, keys)
        positions[others] = -1
        if len(values):
            values[others] = absent
        return positions, values

    def insert(self, stored: Array, size: int, keys: Array, positions: Array) -> int:
        while True:
            grown = self._inner.insert(self._codes, size, self._codes_of(keys), positions)
            new = keys if grown - size == len(keys) else keys[first_sightings(positions) & (positions >= size)]
            for span in batch_spans(len(new)):
                stored[size:grown][span] = new[span]
            collided = keys[_mismatches(stored, positions, keys)] if new is not keys else ()
            if not len(collided):
                return grown
            self._inner.forget(self._codes, size, grown)
            self._collided |= {key: secrets.randbits(63) for key in collided}

    def swap(self, stored: Array, first: Array, second: Array) -> None:
        codes = self._codes[second], self._codes[first]
        self._inner.swap(self._codes, first, second)
        self._codes[first], self._codes[second] = codes

    def forget(self, stored: Array, start: int, stop: int) -> None:
        self._inner.forget(self._codes, start, stop)


def first_sightings(positions: Array) -> Array:
    """Mark the keys that were new when inserted: each got a position above all before it."""
    first = np.ones(len(positions), bool)
    first[1:] = positions[1:] > np.maximum.accumulate(positions)[:-1]
    return first


def _mismatches(stored: Array, positions: Array, keys: Array) -> Array:
    """Mark the keys whose position holds some other string."""
    other = positions >= 0
    if len(stored):
        for span in batch_spans(len(keys)):
            other[span] &= stored.take(positions[span]) != keys[span]
    return other


@helper
def _home(slots: Array, hashed: Any) -> Any:
    return multiply_high(hashed, np.uint64(len(slots)))


@helper
def _next(slots: Array, slot: Any) -> Any:
    slot += np.uint64(1)
    return slot if slot < np.uint64(len(slots)) else np.uint64(0)


@helper
def _tag(hashed: Any, mask: int) -> Any:
    return np.int64(np.uint32(hashed)) & ~mask


@helper
def _first_candidate(slots: Array, mask: int, hashed: Any) -> Any:
    """The first slot that is free or has the hash's tag. The rest of the home's line is tried without a branch."""
    slot, tag = _home(slots, hashed), _tag(hashed, mask)
    within = slot % np.uint64(WORDS_PER_LINE)
    if slot + np.uint64(WORDS_PER_LINE) < np.uint64(len(slots)):
        slot += trailing_zeros((mark_candidates(slots, slot - within, tag, mask) | _END_OF_LINE) >> within)
    while (slots[slot] != 0) & ((slots[slot] ^ tag) > mask):
        slot = _next(slots, slot)
    return slot


@helper
def _probe(slots: Array, mask: int, stored: Array, key: Any, hashed: Any) -> Any:
    """The slot that holds the key, or the free one where it belongs."""
    slot, tag = _first_candidate(slots, mask, hashed), _tag(hashed, mask)
    while slots[slot] and ((slots[slot] ^ tag) > mask or stored[np.uint64((slots[slot] & mask) - 1)] != key):
        slot = _next(slots, slot)
    return slot


@kernel
def _find(
    slots: Words,
    mask: int,
    seed: int,
    stored: IdColumn,
    keys: Longs,
    positions: LongsOut,
    column: ValueColumn,
    absent: int,
    values: ValuesOut,
) -> None:
    # Each key passes three stages, _AHEAD turns apart, so that its slot and then its row arrive in the meantime.
    count = np.uint64(len(keys))
    for turn in range(len(keys) + 2 * _AHEAD):
        i = np.uint64(turn)
        if i < count:
            hashed = mix(keys[i], seed)
            positions[i] = hashed
            prefetch(slots, _home(slots, hashed))
        i = np.uint64(turn - _AHEAD)
        if i < count:
            hashed = np.uint64(positions[i])
            positions[i] = (slots[_first_candidate(slots, mask, hashed)] & mask) - 1
            prefetch(stored, positions[i])
        i = np.uint64(turn - 2 * _AHEAD)
        if i < count:
            if positions[i] >= 0 and stored[np.uint64(positions[i])] != keys[i]:
                positions[i] = (slots[_probe(slots, mask, stored, keys[i], mix(keys[i], seed))] & mask) - 1
            if len(values):
                values[i] = column[np.uint64(positions[i])] if positions[i] >= 0 else absent


@kernel
def _insert(
    slots: Words, mask: int, seed: int, stored: IdColumnOut, size: int, keys: IdColumn, positions: LongsOut
) -> int:
    for i in range(len(keys)):
        if i + _AHEAD < len(keys):
            prefetch(slots, _home(slots, mix(keys[i + _AHEAD], seed)))
        hashed = mix(keys[i], seed)
        slot = _probe(slots, mask, stored, keys[i], hashed)
        if not slots[slot]:
            stored[size] = keys[i]
            size += 1
            slots[slot] = _tag(hashed, mask) | size
        positions[i] = (slots[slot] & mask) - 1
    return size


@kernel
def _swap(slots: Words, mask: int, seed: int, stored: IdColumn, first: Longs, second: Longs) -> None:
    for i in range(len(first)):
        left = _probe(slots, mask, stored, stored[first[i]], mix(stored[first[i]], seed))
        right = _probe(slots, mask, stored, stored[second[i]], mix(stored[second[i]], seed))
        difference = (slots[left] ^ slots[right]) & mask
        slots[left] ^= difference
        slots[right] ^= difference


@kernel
def _forget(slots: Words, mask: int, seed: int, stored: IdColumn, start: int, stop: int) -> None:
    for position in range(start, stop):
        if position + _AHEAD < stop:
            prefetch(slots, _home(slots, mix(stored[position + _AHEAD], seed)))
        hole = _probe(slots, mask, stored, stored[position], mix(stored[position], seed))
        # Pull later entries back over the hole, so that no tombstone slows later probes.
        slot = _next(slots, hole)
        while slots[slot]:
            home = _home(slots, mix(stored[(slots[slot] & mask) - 1], seed))
            if (home <= hole or home > slot) if hole < slot else (slot < home <= hole):
                slots[hole] = slots[slot]
                hole = slot
            slot = _next(slots, slot)
        slots[hole] = 0
