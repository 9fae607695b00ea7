"""SipHash-2-4, which TensorFlow hashes strings with when it is given a salt.

Each step waits for the last, so a block of strings of like length goes in step, in loops that vectorise.
"""

from typing import Any

import numpy as np

from ops.kernels.arrays import Array
from ops.kernels.bits import modulus_of, remainder, rotate_left
from ops.kernels.intrinsics import load_word
from ops.kernels.jit import Bytes, Longs, LongsOut, helper, kernel
from ops.kernels.text import length_of, start_of, u64, word_at

_BLOCK = 64
# Scratch has a stretch of _BLOCK cells for each of the four words of state, then these.
_WORDS, _LENGTHS = 4 * _BLOCK, 5 * _BLOCK


def siphash_buckets(text: Array, spans: Array, key: tuple[int, int], buckets: int, hashed: Array) -> None:
    _hash_blocks(text, spans, *key, buckets, np.empty(_LENGTHS + _BLOCK, np.int64), hashed)


@helper
def _round(state: Any) -> Any:
    a, b, c, d = state
    a, c = a + b, c + d
    b, d = rotate_left(b, 13) ^ a, rotate_left(d, 16) ^ c
    a, c = rotate_left(a, 32) + d, c + b
    return a, rotate_left(b, 17) ^ c, rotate_left(c, 32), rotate_left(d, 21) ^ a


@helper
def _absorb(state: Any, word: Any) -> Any:
    a, b, c, d = state
    a, b, c, d = _round(_round((a, b, c, d ^ word)))
    return a ^ word, b, c, d


@helper
def _last_word(tail: Any, length: int) -> Any:
    return tail & (u64(1) << u64(8 * (length & 7))) - u64(1) | u64(length) << u64(56)


@helper
def _finish(state: Any) -> Any:
    a, b, c, d = state
    a, b, c, d = _round(_round(_round(_round((a, b, c ^ u64(0xFF), d)))))
    return a ^ b ^ c ^ d


@helper
def _hash_one(text: Array, span: int, state: Any) -> Any:
    at, length = start_of(span), length_of(span)
    for word in range(length >> 3):
        state = _absorb(state, load_word(text, at + 8 * word))
    return _finish(_absorb(state, _last_word(word_at(text, at + (length & ~7), 8), length)))


@helper
def _load(scratch: Array, i: int) -> Any:
    return u64(scratch[i]), u64(scratch[i + _BLOCK]), u64(scratch[i + 2 * _BLOCK]), u64(scratch[i + 3 * _BLOCK])


@helper
def _store(scratch: Array, i: int, state: Any) -> None:
    scratch[i], scratch[i + _BLOCK], scratch[i + 2 * _BLOCK], scratch[i + 3 * _BLOCK] = state


@helper
def _hash_in_step(text: Array, spans: Array, longest: int, initial: Any, scratch: Array) -> None:
    """The hashes are left in the scratch's words. Each string must have eight bytes of text after it."""
    for i in range(_BLOCK):
        _store(scratch, i, initial)
        scratch[_LENGTHS + i] = length_of(spans[i])
    for done in range(0, longest + 1, 8):
        for i in range(_BLOCK):
            scratch[_WORDS + i] = load_word(text, start_of(spans[i]) + min(done, length_of(spans[i])))
        for i in range(_BLOCK):
            state, word, length = _load(scratch, i), u64(scratch[_WORDS + i]), scratch[_LENGTHS + i]
            absorbed = _absorb(state, word if done + 8 <= length else _last_word(word, length))
            _store(scratch, i, absorbed if done <= length else state)
    for i in range(_BLOCK):
        scratch[_WORDS + i] = _finish(_load(scratch, i))


@kernel
def _hash_blocks(
    text: Bytes, spans: Longs, k0: int, k1: int, buckets: int, scratch: LongsOut, hashed: LongsOut
) -> None:
    modulus = modulus_of(buckets)
    initial = (
        u64(k0) ^ u64(0x736F6D6570736575),
        u64(k1) ^ u64(0x646F72616E646F6D),
        u64(k0) ^ u64(0x6C7967656E657261),
        u64(k1) ^ u64(0x7465646279746573),
    )
    for first in range(0, len(spans), _BLOCK):
        block, longest, total, end = spans[first : first + _BLOCK], 0, 0, 0
        for i in range(len(block)):
            length = length_of(block[i])
            longest, total, end = max(longest, length), total + length, max(end, start_of(block[i]) + length)
        # In step, each string costs as much as the longest.
        if len(block) == _BLOCK and end + 8 <= len(text) and longest <= 32 + 3 * total // _BLOCK:
            _hash_in_step(text, block, longest, initial, scratch)
        else:
            for i in range(len(block)):
                scratch[_WORDS + i] = _hash_one(text, block[i], initial)
        for i in range(len(block)):
            hashed[u64(first + i)] = remainder(scratch[_WORDS + i], modulus)
