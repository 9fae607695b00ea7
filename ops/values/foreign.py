"""Arrays from outside the engine, made into what kernels can take."""

import numpy as np

from ops.errors import Invalid
from ops.kernels.arrays import Array
from ops.values.dtypes import NUMPY
from ops.values.scalars import read_scalar


def adopt_array(array: Array, field: str) -> Array:
    """The same elements: contiguous, aligned, little-endian and of one of our dtypes."""
    if np.ma.is_masked(array):
        raise Invalid("A masked element has no value.", field)
    array = np.asarray(array)
    if array.dtype.kind in "OUT":
        strings = array.astype(object, order="C")
        for position, element in enumerate(strings.flat):
            read_scalar(element, "string", f"{field}[{position}]")
        return strings
    if array.dtype.name not in NUMPY:
        raise Invalid(f"There is no dtype {array.dtype}; convert the array.", field, code="unknown_dtype")
    return np.require(array, NUMPY[array.dtype.name], ["C", "A"])
