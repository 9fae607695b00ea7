"""Conversion among bool and the numeric dtypes that refuses to overflow."""

import numpy as np

from ops.errors import Invalid, quote
from ops.kernels.arrays import Array
from ops.values.dtypes import BOUNDS, FLOATS


def convert(x: Array, to: str, field: str, *, wrap: bool = False) -> Array:
    from_float = x.dtype.kind == "f"
    if to == "bool" or np.can_cast(x.dtype, to) or not x.size:
        return x.astype(to, copy=False)
    if to in FLOATS:
        with np.errstate(over="ignore"):
            converted = x.astype(to)
        infinite = np.isinf(converted)
        if infinite.any():
            _refuse_any(infinite & np.isfinite(x), x, to, field)
        return converted
    if from_float or not wrap:
        low, high = BOUNDS[to]
        # Python compares an int with a float exactly, which numpy does not.
        if not (low - 1 < x.min().item() and x.max().item() < high + 1):
            whole = np.trunc(x.astype(np.float64)) if from_float else x
            _refuse_any(~((whole >= low) & (whole < high + 1)), x, to, field)
    return x.astype(to)


def _refuse_any(misfits: Array, x: Array, dtype: str, field: str) -> None:
    if misfits.any():
        position = int(misfits.argmax())
        raise Invalid(f"{dtype} cannot hold {quote(x.flat[position])}.", f"{field}[{position}]", code="out_of_range")
