"""XXH64 of many strings. The libraries take one Python string at a time."""

from typing import Any

from ops.kernels.arrays import Array
from ops.kernels.bits import rotate_left
from ops.kernels.intrinsics import load_word
from ops.kernels.jit import helper
from ops.kernels.text import length_of, start_of, u64, word_at

_P1, _P2, _P3 = u64(0x9E3779B185EBCA87), u64(0xC2B2AE3D27D4EB4F), u64(0x165667B19E3779F9)
_P4, _P5 = u64(0x85EBCA77C2B2AE63), u64(0x27D4EB2F165667C5)


@helper
def _round(state: Any, word: Any) -> Any:
    return rotate_left(state + word * _P2, 31) * _P1


@helper
def _merge(state: Any, lane: Any) -> Any:
    return (state ^ _round(u64(0), lane)) * _P1 + _P4


@helper
def _absorb_word(state: Any, word: Any) -> Any:
    return rotate_left(state ^ _round(u64(0), word), 27) * _P1 + _P4


@helper
def _absorb_half(state: Any, half: Any) -> Any:
    return rotate_left(state ^ half * _P1, 23) * _P2 + _P3


@helper
def _finish(state: Any) -> Any:
    state = (state ^ state >> u64(33)) * _P2
    state = (state ^ state >> u64(29)) * _P3
    return state ^ state >> u64(32)


@helper
def xxh64(text: Array, span: int, seed: Any) -> Any:
    at, length = start_of(span), length_of(span)
    stop, state = at + length, seed + _P5
    if length >= 32:
        a, b, c, d = seed + _P1 + _P2, seed + _P2, seed, seed - _P1
        while at + 32 <= stop:
            a, b = _round(a, load_word(text, at)), _round(b, load_word(text, at + 8))
            c, d = _round(c, load_word(text, at + 16)), _round(d, load_word(text, at + 24))
            at += 32
        state = rotate_left(a, 1) + rotate_left(b, 7) + rotate_left(c, 12) + rotate_left(d, 18)
        state = _merge(_merge(_merge(_merge(state, a), b), c), d)
    state += u64(length)
    while at + 8 <= stop:
        state = _absorb_word(state, load_word(text, at))
        at += 8
    if at + 4 <= stop:
        state = _absorb_half(state, word_at(text, at, 4))
        at += 4
    for position in range(at, stop):
        state = rotate_left(state ^ u64(text[u64(position)]) * _P5, 11) * _P1
    return _finish(state)


@helper
def xxh64_of_number(bits: int, width: int, seed: Any) -> Any:
    """Of its low 4 bytes, or all 8."""
    state = seed + _P5 + u64(width)
    return _finish(_absorb_word(state, u64(bits)) if width == 8 else _absorb_half(state, u64(bits & 0xFFFFFFFF)))
