"""Arithmetic on 64-bit words that hashes share. A division is slow, so remainders come from a reciprocal."""

from typing import Any

import numpy as np

from ops.kernels.intrinsics import multiply_high
from ops.kernels.jit import LongsOut, helper, kernel
from ops.kernels.text import u64


def as_signed(word: int) -> int:
    """Kernels take integers as int64, so a uint64 goes as its bits."""
    return word - 2**64 if word >= 2**63 else word


@helper
def rotate_left(word: Any, bits: int) -> Any:
    return word << u64(bits) | word >> u64(64 - bits)


@helper
def modulus_of(divisor: int) -> tuple[Any, Any]:
    """The divisor and its reciprocal. 0 stands for 2^64, which leaves every word as it is."""
    return u64(divisor), u64(0xFFFFFFFFFFFFFFFF) // u64(max(divisor, 1))


@helper
def remainder(word: Any, modulus: tuple[Any, Any]) -> Any:
    divisor, reciprocal = modulus
    # The quotient falls short by at most one.
    left = u64(word) - multiply_high(u64(word), reciprocal) * divisor
    return min(left, left - divisor)


@helper
def floored_remainder(number: int, modulus: tuple[Any, Any]) -> Any:
    """Python's `%`, for a signed number."""
    sign = np.int64(number) >> 63
    return (np.int64(remainder(number ^ sign, modulus)) ^ sign) + (np.int64(modulus[0]) & sign)


@kernel
def take_remainders(words: LongsOut, signed: bool, divisor: int) -> None:
    modulus = modulus_of(divisor)
    for i in range(len(words)):
        words[i] = floored_remainder(words[i], modulus) if signed else np.int64(remainder(words[i], modulus))
