"""SipHash-2-4, which TensorFlow hashes strings with when it is given a salt."""

from typing import Any

from ops.kernels.arrays import Array
from ops.kernels.bits import rotate_left
from ops.kernels.intrinsics import load_word
from ops.kernels.jit import helper
from ops.kernels.text import length_of, start_of, u64, word_at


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
def siphash(text: Array, span: int, first_key: int, second_key: int) -> Any:
    at, length, k0, k1 = start_of(span), length_of(span), u64(first_key), u64(second_key)
    state = (
        k0 ^ u64(0x736F6D6570736575),
        k1 ^ u64(0x646F72616E646F6D),
        k0 ^ u64(0x6C7967656E657261),
        k1 ^ u64(0x7465646279746573),
    )
    for word in range(length >> 3):
        state = _absorb(state, load_word(text, at + 8 * word))
    a, b, c, d = _absorb(state, word_at(text, at + (length & ~7), length & 7) | u64(length) << u64(56))
    a, b, c, d = _round(_round(_round(_round((a, b, c ^ u64(0xFF), d)))))
    return a ^ b ^ c ^ d
