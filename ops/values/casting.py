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


def convert_exactly(x: Array, to: str, field: str) -> Array:
    """No value may change, but for a float that rounds to another float."""
    converted = convert(x, to, field)
    if converted is x or (x.dtype.kind == "f" and to in FLOATS) or (x.dtype.kind in "iu" and to in BOUNDS):
        return converted
    with np.errstate(invalid="ignore"):
        changed = converted.astype(x.dtype) != x
        if x.dtype.kind == "f":
            # From here up, a float may be an id that has already lost digits.
            changed |= np.abs(x) >= 2.0 ** (np.finfo(x.dtype).nmant + 1)
        elif to in FLOATS and x.dtype.kind != "b":
            changed |= converted >= BOUNDS[x.dtype.name][1] + 1.0
    _refuse_any(changed, x, to, field)
    return converted


def flip_sign(x: Array) -> Array:
    """uint64 as int64 in the same order, or back."""
    flipped: Array = x.view(np.int64) ^ np.int64(-(2**63))
    return np.asarray(flipped).view(np.int64 if x.dtype == np.uint64 else np.uint64)
