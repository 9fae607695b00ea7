"""FarmHash's Fingerprint64, which TensorFlow hashes strings with."""

from typing import Any

from ops.kernels.arrays import Array
from ops.kernels.bits import rotate_left
from ops.kernels.intrinsics import load_word
from ops.kernels.jit import helper
from ops.kernels.text import length_of, start_of, u64, word_at

_K0, _K1, _K2 = u64(0xC3A5C85C97CB3127), u64(0xB492B66FBE98F273), u64(0x9AE16A3B2F90404F)
_BYTE, _HALF = u64(0xFF), u64(0xFFFFFFFF)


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
def fingerprint(text: Array, span: int) -> Any:
    at, length = start_of(span), length_of(span)
    stop, multiplier = at + length, _K2 + u64(2 * length)
    if length < 8:
        word = word_at(text, at, length)
        if length >= 4:
            return _pair(u64(length) + u64(8) * (word & _HALF), word >> u64(8 * (length - 4)), multiplier)
        if not length:
            return _K2
        first, middle, last = word & _BYTE, word >> u64(8 * (length >> 1)) & _BYTE, word >> u64(8 * (length - 1))
        return fold((first + u64(256) * middle) * _K2 ^ (u64(length) + u64(4) * last) * _K0) * _K2
    first, last = load_word(text, at), load_word(text, stop - 8)
    if length <= 16:
        first += _K2
        return _pair(_rotate(last, 37) * multiplier + first, (_rotate(first, 25) + last) * multiplier, multiplier)
    if length > 64:
        return _over_64_bytes(text, at, length)
    first *= _K1 if length <= 32 else _K2
    u, v = _quad(first, load_word(text, at + 8), last * multiplier, load_word(text, stop - 16) * _K2, _K2)
    hashed = _pair(u, v, multiplier)
    if length <= 32:
        return hashed
    third, fourth = (u + load_word(text, stop - 32)) * multiplier, (hashed + load_word(text, stop - 24)) * multiplier
    u, v = _quad(load_word(text, at + 16) * multiplier, load_word(text, at + 24), third, fourth, first)
    return _pair(u, v, multiplier)
