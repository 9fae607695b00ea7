"""From a key to its position in a dense array of keys, for integers and for strings."""

import secrets
from typing import Annotated, Any, Protocol

import numpy as np

from ops.dtypes import Array
from ops.hashing import SEED, mix
from ops.intrinsics import multiply_high, prefetch
from ops.jit import Buffer, IdColumn, IdColumnOut, Longs, LongsOut, helper, kernel
from ops.strings import batch_spans, in_batches

SLOTS_PER_KEY = 2
_BLOCK = 128
_AHEAD = 16

Words = Annotated[Array, Buffer(("uint32",), writable=True)]


class Slots(Protocol):
    """`stored` is the dense array, and `size` the part of it in use."""

    @property
    def nbytes(self) -> int: ...

    def resize(self, stored: Array, size: int) -> None:
        """Follow `stored` to a new capacity."""

    def find(self, stored: Array, keys: Array) -> Array:
        """Give each key's position, or -1."""

    def insert(self, stored: Array, size: int, keys: Array) -> tuple[Array, int]:
        """Append the keys that are new; give every key's position, and the new size."""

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

    def resize(self, stored: Array, size: int) -> None:
        self._slots = np.zeros(len(stored) * SLOTS_PER_KEY, np.uint32)
        self._mask = (1 << len(stored).bit_length()) - 1
        self.insert(stored, 0, stored[:size])

    def find(self, stored: Array, keys: Array) -> Array:
        positions = np.empty(len(keys), np.int64)
        _find(self._slots, self._mask, SEED, stored, keys.astype(np.int64, copy=False), positions)
        return positions

    def insert(self, stored: Array, size: int, keys: Array) -> tuple[Array, int]:
        positions = np.empty(len(keys), np.int64)
        return positions, _insert(self._slots, self._mask, SEED, stored, size, keys, positions)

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

    def resize(self, stored: Array, size: int) -> None:
        codes, self._codes = self._codes, np.empty(len(stored), np.int64)
        self._codes[:size] = codes[:size]
        self._inner.resize(self._codes, size)

    def find(self, stored: Array, keys: Array) -> Array:
        positions = self._inner.find(self._codes, self._codes_of(keys))
        positions[_mismatches(stored, positions, keys)] = -1
        return positions

    def insert(self, stored: Array, size: int, keys: Array) -> tuple[Array, int]:
        while True:
            positions, grown = self._inner.insert(self._codes, size, self._codes_of(keys))
            new = keys if grown - size == len(keys) else keys[first_sightings(positions) & (positions >= size)]
            for span in batch_spans(len(new)):
                stored[size:grown][span] = new[span]
            collided = keys[_mismatches(stored, positions, keys)] if new is not keys else ()
            if not len(collided):
                return positions, grown
            self._inner.forget(self._codes, size, grown)
            self._collided |= {key: secrets.randbits(63) for key in collided}

    def swap(self, stored: Array, first: Array, second: Array) -> None:
        self._inner.swap(self._codes, first, second)
        self._codes[first], self._codes[second] = self._codes[second], self._codes[first]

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
def _probe(slots: Array, mask: int, stored: Array, key: Any, hashed: Any) -> Any:
    """The slot that holds the key, or the free one where it belongs."""
    slot, tag = _home(slots, hashed), _tag(hashed, mask)
    while slots[slot] and ((slots[slot] ^ tag) > mask or stored[np.uint64((slots[slot] & mask) - 1)] != key):
        slot = _next(slots, slot)
    return slot


@kernel
def _find(slots: Words, mask: int, seed: int, stored: IdColumn, keys: Longs, positions: LongsOut) -> None:
    # Three passes over a block let its cache misses overlap: slots first, then keys.
    for start in range(0, len(keys), _BLOCK):
        block = range(np.uint64(start), np.uint64(min(start + _BLOCK, len(keys))))
        for i in block:
            hashed = mix(keys[i], seed)
            positions[i] = hashed
            prefetch(slots, _home(slots, hashed))
        for i in block:
            hashed = np.uint64(positions[i])
            slot, tag = _home(slots, hashed), _tag(hashed, mask)
            while slots[slot] and (slots[slot] ^ tag) > mask:
                slot = _next(slots, slot)
            positions[i] = (slots[slot] & mask) - 1
            prefetch(stored, positions[i])
        for i in block:
            if positions[i] >= 0 and stored[np.uint64(positions[i])] != keys[i]:
                positions[i] = (slots[_probe(slots, mask, stored, keys[i], mix(keys[i], seed))] & mask) - 1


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
