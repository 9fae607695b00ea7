"""Long arrays of ids or booleans as JSON text, eight bytes at a time and without the GIL."""

from typing import Any

import numpy as np

from ops.kernels.arrays import Array
from ops.kernels.intrinsics import store_word, trailing_zeros
from ops.kernels.jit import Bytes, BytesOut, Ids, helper, kernel
from schemas.codecs.json.decimals import ZEROS, u64

# A sign, 19 digits and a comma.
_MOST_BYTES = 21
_WORD_BYTES = 8
_EIGHT_DIGITS = u64(10**8)
_FOUR_DIGITS = (np.arange(10000)[:, None] // [1000, 100, 10, 1] % 10).astype(np.uint8).view(np.uint32).ravel()
_OPEN, _CLOSE, _COMMA, _MINUS = b"[],-"
_WORDS = np.frombuffer(b"false,  true,   ", u64)


def write_integers(array: Array) -> bytes:
    """The array is int32, int64 or bool, and not empty."""
    text = np.empty(len(array) * _MOST_BYTES + _WORD_BYTES + 1, np.uint8)
    end = _write_booleans(array.view(np.uint8), text) if array.dtype.kind == "b" else _write_ids(array, text)
    text[0], text[end - 1] = _OPEN, _CLOSE
    return text[:end].tobytes()


@helper
def _digits_of(number: Any) -> Any:
    """The eight digits of a number below 10^8, as bytes from 0 to 9."""
    high = (number * u64(109951163)) >> u64(40)  # For such numbers, that divides by 10,000.
    return u64(_FOUR_DIGITS[high]) | u64(_FOUR_DIGITS[number - high * u64(10000)]) << u64(32)


@helper
def _write_first(text: Array, at: int, number: Any) -> Any:
    """Without leading zeros."""
    digits = _digits_of(number)
    zeros = trailing_zeros(digits | u64(1 << 56)) >> u64(3)
    store_word(text, at, (digits | ZEROS) >> u64(8) * zeros)
    return at + _WORD_BYTES - np.int64(zeros)


@helper
def _write_eight(text: Array, at: int, number: Any) -> int:
    store_word(text, at, _digits_of(number) | ZEROS)
    return at + _WORD_BYTES


@kernel
def _write_ids(ids: Ids, text: BytesOut) -> int:
    at = 1
    for i in range(len(ids)):
        text[u64(at)] = _MINUS
        at += ids[i] < 0
        low = u64(0) - u64(np.int64(ids[i])) if ids[i] < 0 else u64(ids[i])
        middle = low // _EIGHT_DIGITS
        high = middle // _EIGHT_DIGITS
        if high:
            at = _write_eight(text, _write_first(text, at, high), middle - high * _EIGHT_DIGITS)
        elif middle:
            at = _write_first(text, at, middle)
        at = _write_eight(text, at, low - middle * _EIGHT_DIGITS) if middle else _write_first(text, at, low)
        text[u64(at)] = _COMMA
        at += 1
    return at


@kernel
def _write_booleans(flags: Bytes, text: BytesOut) -> int:
    at = 1
    for i in range(len(flags)):
        store_word(text, at, _WORDS[flags[i] & 1])
        at += 6 - (flags[i] & 1)
    return at
