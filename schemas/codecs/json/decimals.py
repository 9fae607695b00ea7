"""Decimal text to numbers, for the kernel that scans JSON arrays."""

from typing import Any

import numpy as np

from ops.kernels.arrays import Array
from ops.kernels.intrinsics import leading_zeros, load_word, multiply_high, trailing_zeros
from ops.kernels.jit import helper
from ops.kernels.text import u64

NOT_NORMAL = u64(1)

_LOWEST, _HIGHEST = -342, 308
_ZEROS = u64(0x3030303030303030)
_POWERS_OF_TEN = np.array([10**power for power in range(9)], u64)


def _power_of_five(power: int) -> tuple[int, int]:
    """The leading 128 bits of 5^power, as two words, rounded as the algorithm's proof assumes."""
    exact: int = 5 ** abs(power)
    if power < 0:
        extra = 127 if power >= -27 else exact.bit_length() + 128
        exact = (1 << (exact.bit_length() + extra)) // exact + 1
    return divmod((exact << 128) >> exact.bit_length(), 1 << 64)


_POWERS_OF_FIVE = np.array([_power_of_five(power) for power in range(_LOWEST, _HIGHEST + 1)], u64)


@helper
def _eight_digits(digits: Any) -> Any:
    """Fold digit bytes into pairs, then fours, then one number."""
    digits = (digits * u64(10) + (digits >> u64(8))) & u64(0x00FF00FF00FF00FF)
    digits = (digits * u64(100) + (digits >> u64(16))) & u64(0x0000FFFF0000FFFF)
    return (digits * u64(10000) + (digits >> u64(32))) & u64(0xFFFFFFFF)


@helper
def read_digits(text: Array, at: int, number: Any) -> tuple[Any, Any]:
    """Append a run of digits to `number`, modulo 2^64. Some other byte must follow the run."""
    while at + 8 <= len(text):
        word = load_word(text, at)
        others = ((word + u64(0x4646464646464646)) | (word - _ZEROS)) & u64(0x8080808080808080)
        if others:
            count = trailing_zeros(others) >> u64(3)
            # Two shifts, since one of 64 bits is undefined.
            digits = ((word - _ZEROS) << (u64(56) - u64(8) * count)) << u64(8)
            return at + np.int64(count), number * _POWERS_OF_TEN[count] + _eight_digits(digits)
        number = number * u64(10**8) + _eight_digits(word - _ZEROS)
        at += 8
    while 48 <= text[at] <= 57:
        number = number * u64(10) + u64(text[at] - 48)
        at += 1
    return at, number


@helper
def float_bits(digits: Any, power: int) -> Any:
    """The float64 nearest digits * 10^power, by the Eisel-Lemire algorithm; or NOT_NORMAL."""
    if not digits:
        return u64(0)
    if not _LOWEST <= power <= _HIGHEST:
        return NOT_NORMAL
    zeros = leading_zeros(digits)
    digits <<= zeros
    row = u64(power - _LOWEST)
    high, low = multiply_high(digits, _POWERS_OF_FIVE[row, 0]), digits * _POWERS_OF_FIVE[row, 0]
    if high & u64(0x1FF) == u64(0x1FF):
        correction = multiply_high(digits, _POWERS_OF_FIVE[row, 1])
        low += correction
        high += u64(correction > low)
    top = high >> u64(63)
    mantissa = high >> (top + u64(9))
    exponent = ((217706 * power) >> 16) + 1086 + np.int64(top) - np.int64(zeros)
    if low <= u64(1) and -4 <= power <= 23 and mantissa & u64(3) == u64(1) and mantissa << (top + u64(9)) == high:
        mantissa -= u64(1)  # A tie goes to the even neighbour.
    if not 0 < exponent < 0x7FE:
        return NOT_NORMAL
    # The mantissa's leading bit, and any carry from rounding, add to the exponent.
    return (u64(exponent - 1) << u64(52)) + ((mantissa + u64(1)) >> u64(1))
