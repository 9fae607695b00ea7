"""A column's mean, deviation and range. Sums are exact, as Python's integers, so their order cannot matter."""

import math
from typing import Annotated, Self

import numpy as np

from ops.kernels.arrays import Array
from ops.kernels.intrinsics import multiply_high
from ops.kernels.jit import Buffer, Longs, kernel
from ops.kernels.text import u64
from ops.summaries.summary import Summary

# A float64 is an integer times 2 to the power of its exponent less this.
_BIAS = 1075
_EXPONENTS = 2048
_LOW_HALF = u64(2**32 - 1)
Sums = Annotated[Array, Buffer(("int64",), writable=True, rank=2)]


class Moments(Summary):
    def __init__(self) -> None:
        self._sum = self._squares = 0

    def add(self, values: Array) -> None:
        sums = np.zeros((_EXPONENTS, 8), np.int64)
        _add_by_exponent(values.astype(np.float64, copy=False).view(np.int64), sums)
        exponents = sums[:, 6].nonzero()[0]
        for exponent, (low, high, *squares, _, _) in zip(exponents.tolist(), sums[exponents].tolist(), strict=True):
            self._sum += (low + (high << 32)) << exponent
            self._squares += sum(part << 32 * place for place, part in enumerate(squares)) << 2 * exponent

    def merge(self, other: Self) -> None:
        self._sum += other._sum
        self._squares += other._squares

    @property
    def mean(self) -> float:
        return self._sum / (self.total << _BIAS)

    @property
    def deviation(self) -> float:
        return math.isqrt(self.total * self._squares - self._sum**2) / (self.total << _BIAS)


@kernel
def _add_by_exponent(floats: Longs, sums: Sums) -> None:
    """For each exponent: the mantissas' sum and that of their squares, 32 bits to a place; and a mark."""
    for bits in floats:
        exponent = bits >> 52 & 0x7FF
        mantissa = bits & (2**52 - 1) | np.int64(exponent > 0) << 52
        signed, row = -mantissa if bits < 0 else mantissa, u64(max(exponent, 1))
        low, high = u64(mantissa) * u64(mantissa), multiply_high(u64(mantissa), u64(mantissa))
        sums[row, 0] += signed & (2**32 - 1)
        sums[row, 1] += signed >> 32
        sums[row, 2] += np.int64(low & _LOW_HALF)
        sums[row, 3] += np.int64(low >> u64(32))
        sums[row, 4] += np.int64(high & _LOW_HALF)
        sums[row, 5] += np.int64(high >> u64(32))
        sums[row, 6] = 1


class Range(Summary):
    least, greatest = math.inf, -math.inf

    def add(self, values: Array) -> None:
        if len(values):
            # Adding 0 turns -0 into 0.
            self._widen(float(values.min()) + 0, float(values.max()) + 0)

    def merge(self, other: Self) -> None:
        self._widen(other.least, other.greatest)

    def _widen(self, least: float, greatest: float) -> None:
        self.least, self.greatest = min(self.least, least), max(self.greatest, greatest)
