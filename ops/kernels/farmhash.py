"""FarmHash's Fingerprint64, which TensorFlow hashes strings with.

A string of up to 32 bytes is hashed from the words at its two ends. Those of a block of strings are gathered first,
so that the arithmetic vectorises, with no branch on the lengths.
"""

from typing import Any

import numpy as np

from ops.kernels.arrays import Array
from ops.kernels.bits import modulus_of, remainder, rotate_left
from ops.kernels.intrinsics import load_word
from ops.kernels.jit import Bytes, Longs, LongsOut, helper, kernel
from ops.kernels.text import LONGEST_STRING, length_of, start_of, u64, word_at

_K0, _K1, _K2 = u64(0xC3A5C85C97CB3127), u64(0xB492B66FBE98F273), u64(0x9AE16A3B2F90404F)
_BYTE, _HALF = u64(0xFF), u64(0xFFFFFFFF)
_BLOCK = 256
_FIRST, _SECOND, _BEFORE_LAST, _LAST = range(0, 4 * _BLOCK, _BLOCK)


def fingerprint_buckets(text: Array, spans: Array, buckets: int, hashed: Array) -> None:
    _hash_blocks(text, spans, buckets, np.empty(4 * _BLOCK, np.int64), hashed)


@helper
def fold(word: Any) -> Any:
    return word ^ word >> u64(47)


@helper
def _rotate(word: Any, bits: int) -> Any:
    return rotate_left(word, 64 - bits)


@helper
def _pair(u: Any, v: Any, multiplier: Any) -> Any:
    return fold((v ^ fold((u ^ v) * multiplier)) * multiplier) * multiplier


@helper
def _quad(a: Any, b: Any, c: Any, d: Any, extra: Any) -> tuple[Any, Any]:
    return _rotate(a + b, 43) + _rotate(c, 30) + d, a + _rotate(b + extra, 18) + c


@helper
def _half_block(text: Array, at: int, a: Any, b: Any) -> tuple[Any, Any]:
    first, last = a + load_word(text, at), load_word(text, at + 24)
    three = first + load_word(text, at + 8) + load_word(text, at + 16)
    return three + last, _rotate(b + first + last, 21) + _rotate(three, 44) + first


@helper
def _block(text: Array, at: int, state: Any, multiplier: Any, factor: Any) -> Any:
    x, y, z, v0, v1, w0, w1 = state
    x = _rotate(x + y + v0 + load_word(text, at + 8), 37) * multiplier ^ factor * w1
    y = _rotate(y + v1 + load_word(text, at + 48), 42) * multiplier + factor * v0 + load_word(text, at + 40)
    z = _rotate(z + w0, 33) * multiplier
    v0, v1 = _half_block(text, at, v1 * multiplier, x + w0)
    w0, w1 = _half_block(text, at + 32, z + w1, y + load_word(text, at + 16))
    return z, y, x, v0, v1, w0, w1


@helper
def _over_64_bytes(text: Array, at: int, length: int) -> Any:
    y, zero = u64(81) * _K1 + u64(113), u64(0)
    state = u64(81) * _K2 + load_word(text, at), y, fold(y * _K2 + u64(113)) * _K2, zero, zero, zero, zero
    for block in range((length - 1) >> 6):
        state = _block(text, at + 64 * block, state, _K1, u64(1))
    x, y, z, v0, v1, w0, w1 = state
    multiplier = _K1 + u64(2) * (z & _BYTE)
    w0 += u64((length - 1) & 63)
    v0 += w0
    x, y, z, v0, v1, w0, w1 = _block(text, at + length - 64, (x, y, z, v0, v1, w0 + v0, w1), multiplier, u64(9))
    return _pair(_pair(v0, w0, multiplier) + fold(y) * _K0 + z, _pair(v1, w1, multiplier) + x, multiplier)


@helper
def _from_33_to_64_bytes(text: Array, at: int, length: int) -> Any:
    stop, multiplier, first = at + length, _K2 + u64(2 * length), load_word(text, at) * _K2
    last, before_last = load_word(text, stop - 8), load_word(text, stop - 16)
    u, v = _quad(first, load_word(text, at + 8), last * multiplier, before_last * _K2, _K2)
    third = (u + load_word(text, stop - 32)) * multiplier
    fourth = (_pair(u, v, multiplier) + load_word(text, stop - 24)) * multiplier
    u, v = _quad(load_word(text, at + 16) * multiplier, load_word(text, at + 24), third, fourth, first)
    return _pair(u, v, multiplier)


@helper
def _under_4_bytes(length: Any, word: Any) -> Any:
    first, middle = word & _BYTE, word >> u64(8) * (length >> u64(1)) & _BYTE
    last = word >> u64(8) * (length - u64(1)) & _BYTE
    return fold((first + u64(256) * middle) * _K2 ^ (length + u64(4) * last) * _K0) * _K2


@helper
def _up_to_32_bytes(length: Any, ends: Array, i: int) -> Any:
    first, second = u64(ends[_FIRST + i]), u64(ends[_SECOND + i])
    before_last, last, multiplier = u64(ends[_BEFORE_LAST + i]), u64(ends[_LAST + i]), _K2 + u64(2) * length
    if length > u64(16):
        u, v = _quad(first * _K1, second, last * multiplier, before_last * _K2, _K2)
    elif length >= u64(8):
        u, v = _rotate(last, 37) * multiplier + first + _K2, (_rotate(first + _K2, 25) + last) * multiplier
    elif length >= u64(4):
        u, v = length + u64(8) * (first & _HALF), first >> u64(8) * (length - u64(4)) & _HALF
    else:
        return _under_4_bytes(length, first) if length else _K2
    return _pair(u, v, multiplier)


@helper
def _gather(text: Array, spans: Array, depth: int, near_end: bool, from_start: Array, from_end: Array) -> None:
    """The word `depth` bytes in from each end of each string. What a short string lacks is never used."""
    for i in range(len(spans)):
        start = start_of(spans[i])
        front, back = start + depth, start + max(length_of(spans[i]) - 8 - depth, 0)
        from_start[i] = word_at(text, front, 8) if near_end else load_word(text, front)
        from_end[i] = word_at(text, back, 8) if near_end else load_word(text, back)


@kernel
def _hash_blocks(text: Bytes, spans: Longs, buckets: int, ends: LongsOut, hashed: LongsOut) -> None:
    modulus = modulus_of(buckets)
    for first in range(0, len(spans), _BLOCK):
        block, out = spans[first : first + _BLOCK], hashed[first : first + _BLOCK]
        shortest, longest, last_start = LONGEST_STRING, 0, 0
        for i in range(len(block)):
            shortest, longest = min(shortest, length_of(block[i])), max(longest, length_of(block[i]))
            last_start = max(last_start, start_of(block[i]))
        if shortest <= 32:
            near_end = last_start + 16 > len(text)
            _gather(text, block, 0, near_end, ends[_FIRST:], ends[_LAST:])
            if longest > 16:
                _gather(text, block, 8, near_end, ends[_SECOND:], ends[_BEFORE_LAST:])
            for i in range(len(block)):
                out[i] = _up_to_32_bytes(u64(length_of(block[i])), ends, i)
        for i in range(len(block) if longest > 32 else 0):
            at, length = start_of(block[i]), length_of(block[i])
            if length > 32:
                out[i] = _over_64_bytes(text, at, length) if length > 64 else _from_33_to_64_bytes(text, at, length)
        for i in range(len(block) if buckets else 0):
            out[i] = remainder(out[i], modulus)
