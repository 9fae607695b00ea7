"""Matrix products that add their terms in order, so that a row's bits depend on nothing but that row."""

from typing import Annotated

import numpy as np

from ops.kernels.arrays import Array
from ops.kernels.jit import Buffer, Longs, helper, kernel

_FACTORS, _TOTALS = ("float32", "float64", "int64"), ("float64", "float64", "int64")
Left = Annotated[Array, Buffer(_FACTORS, rank=2)]
Right = Annotated[Array, Buffer(_FACTORS, rank=3)]
Totals = Annotated[Array, Buffer(_TOTALS, writable=True, rank=2)]
_WIDE = 8


def multiply_runs(x: Array, starts: Array, offsets: Array, y: Array, picks: Array, dtype: str) -> Array:
    """Rows offsets[i] to offsets[i + 1] of the result are those of x from starts[i] on, times y[picks[i]].

    The factors are converted to `dtype`. The sums are float64, or int64 modulo 2^64.
    """
    totals = np.zeros((offsets[-1], y.shape[2]), _TOTALS[_FACTORS.index(dtype)])
    if totals.size:
        _multiply(x.astype(dtype, copy=False), starts, offsets, y.astype(dtype, copy=False), picks, totals)
    return totals


@helper
def _few_columns(x: Array, y: Array, totals: Array) -> None:
    """Each addition waits for the one before it, so four rows advance side by side."""
    wide, last = totals.dtype.type, len(totals) - 1
    for first in range(0, len(totals), 4):
        a, b, c, d = x[first], x[min(first + 1, last)], x[min(first + 2, last)], x[min(first + 3, last)]
        for column in range(y.shape[1]):
            sum_a = sum_b = sum_c = sum_d = wide(0)
            for k in range(len(y)):
                factor = wide(y[k, column])
                sum_a, sum_b = sum_a + a[k] * factor, sum_b + b[k] * factor
                sum_c, sum_d = sum_c + c[k] * factor, sum_d + d[k] * factor
            totals[first, column], totals[min(first + 1, last), column] = sum_a, sum_b
            totals[min(first + 2, last), column], totals[min(first + 3, last), column] = sum_c, sum_d


@helper
def _many_columns(x: Array, y: Array, totals: Array) -> None:
    wide, in_fours = totals.dtype.type, len(y) - len(y) % 4
    for row in range(len(totals)):
        sums = totals[row]
        for k in range(0, in_fours, 4):
            a, b, c, d = wide(x[row, k]), wide(x[row, k + 1]), wide(x[row, k + 2]), wide(x[row, k + 3])
            p, q, r, s = y[k], y[k + 1], y[k + 2], y[k + 3]
            for j in range(len(sums)):
                sums[j] = sums[j] + a * p[j] + b * q[j] + c * r[j] + d * s[j]
        for k in range(in_fours, len(y)):
            a, p = wide(x[row, k]), y[k]
            for j in range(len(sums)):
                sums[j] += a * p[j]


@kernel
def _multiply(x: Left, starts: Longs, offsets: Longs, y: Right, picks: Longs, totals: Totals) -> None:
    for run in range(len(picks)):
        rows, sums = x[starts[run] :], totals[offsets[run] : offsets[run + 1]]
        if y.shape[2] < _WIDE:
            _few_columns(rows, y[picks[run]], sums)
        else:
            _many_columns(rows, y[picks[run]], sums)
