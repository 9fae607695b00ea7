"""Untyped digit strings may be large ids or text, which are ordered differently: 9 < 10, but "10" < "9"."""

from collections.abc import Sequence

import numpy as np

from ops.kernels.arrays import Array
from ops.values.scalars import DECIMAL


def ranks_as_integers(arrays: Sequence[Array]) -> list[Array] | None:
    """Integers in the order of the numbers that the strings spell; None if any string is other text."""
    if not all(all(map(DECIMAL.fullmatch, array.flat)) for array in arrays):
        return None
    distinct = sorted({text for array in arrays for text in array.flat}, key=int)
    rank_of = dict(zip(distinct, range(len(distinct)), strict=True))
    return [np.fromiter(map(rank_of.get, array.flat), np.int64, array.size).reshape(array.shape) for array in arrays]
