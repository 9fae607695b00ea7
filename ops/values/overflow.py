"""Finding integer overflow, which numpy does not report."""

import numpy as np

from ops.kernels.arrays import Array
from ops.kernels.jit import Ids, kernel
from ops.values.dtypes import IDS, NAME_OF


def first_overflow(wrapped: Array, rough: Array) -> int | None:
    """`rough` is the same result in float64. One that has wrapped is off by far more than that rounds."""
    wrong = np.abs(rough - wrapped) > 2.0 ** (8 * wrapped.itemsize - 1)
    return int(wrong.argmax()) if wrong.any() else None


def bounds_of(integers: Array) -> tuple[int, int]:
    """A range that holds the integers and 0."""
    if NAME_OF[integers.dtype] in IDS:
        return _bounds(integers.ravel())
    return int(integers.min(initial=0)), int(integers.max(initial=0))


@kernel
def _bounds(integers: Ids) -> tuple[int, int]:
    low = high = integers.dtype.type(0)
    for i in range(len(integers)):
        low, high = min(low, integers[i]), max(high, integers[i])
    return low, high
