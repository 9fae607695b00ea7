"""MurmurHash3 of 32 bits, which scikit-learn and Spark hash with. Each result is an int32."""

from typing import Any

import numpy as np

from ops.kernels.arrays import Array
from ops.kernels.intrinsics import load_word
from ops.kernels.jit import helper
from ops.kernels.text import length_of, start_of, u64, word_at

# numba widens every result to 64 bits, so each step is cut back.
u32 = np.uint32


@helper
def _rotate(block: Any, bits: int) -> Any:
    return u32(u32(block) << u32(bits) | u32(block) >> u32(32 - bits))


@helper
def _scrambled(block: Any) -> Any:
    return u32(_rotate(u32(block) * u32(0xCC9E2D51), 15) * u32(0x1B873593))


@helper
def _absorb(state: Any, block: Any) -> Any:
    return u32(_rotate(state ^ _scrambled(block), 13) * u32(5) + u32(0xE6546B64))


@helper
def _finish(state: Any, length: int) -> Any:
    state = u32(state ^ u32(length))
    state = u32((state ^ state >> u32(16)) * u32(0x85EBCA6B))
    state = u32((state ^ state >> u32(13)) * u32(0xC2B2AE35))
    return np.int32(state ^ state >> u32(16))


@helper
def murmur3(text: Array, span: int, seed: int, spark_tail: bool) -> Any:
    """With `spark_tail`, each byte after the last block is a signed block of its own, as in Spark's hash()."""
    at, length, state = start_of(span), length_of(span), u32(seed)
    for pair in range(length >> 3):
        word = load_word(text, at + 8 * pair)
        state = _absorb(_absorb(state, word), word >> u64(32))
    if not length & 7:
        return _finish(state, length)
    tail = word_at(text, at + (length & ~7), length & 7)
    if length & 4:
        state, tail = _absorb(state, tail), tail >> u64(32)
    if not spark_tail:
        return _finish(state ^ _scrambled(tail), length)
    for byte in range(length & 3):
        state = _absorb(state, np.int32(np.int8(tail >> u64(8 * byte))))
    return _finish(state, length)


@helper
def murmur3_of_number(bits: int, width: int, seed: int) -> Any:
    """Of its low 4 bytes, or all 8."""
    state = _absorb(u32(seed), bits)
    return _finish(_absorb(state, bits >> 32) if width == 8 else state, width)
