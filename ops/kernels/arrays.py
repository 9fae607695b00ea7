"""Arrays that start on a cache line. A table row of 256 bytes then takes four lines, not five."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

# The most items in a row, and keys in a table.
INT32_MAX = 2**31 - 1
_LINE_BYTES = 64


def aligned_bytes(size: int, allocate: Callable[..., Array] = np.empty) -> Array:
    spare = allocate(size + _LINE_BYTES, np.uint8)
    return spare[-spare.ctypes.data % _LINE_BYTES :][:size]


def aligned_copy(array: Array) -> Array:
    copy = aligned_bytes(array.nbytes).view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy
