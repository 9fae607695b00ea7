"""Values as a program outside the engine holds them: numpy arrays, with Python's strings and None."""

import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ops.errors import Invalid, TooLarge, subscript
from ops.kernels.arrays import INT32_MAX, Array
from ops.values.columns import Column, Lengths, Masked, Rows, masked
from ops.values.dtypes import NUMPY
from ops.values.scalars import read_scalar
from ops.values.strings import Strings


@dataclass(frozen=True, eq=False)
class PlainRows:
    """Ragged rows: row i has lengths[i] items, and `values` holds the items of all rows end to end."""

    lengths: Array
    values: Array

    def __len__(self) -> int:
        return len(self.lengths)

    def tolist(self) -> list[list[Any]]:
        items = self.values.tolist()
        return [items[start:stop] for start, stop in itertools.pairwise([0, *np.cumsum(self.lengths).tolist()])]


def adopt(value: Any, field: str) -> Any:
    """Make an array or PlainRows into what kernels can take. Anything else is as it was."""
    if isinstance(value, PlainRows):
        counts = np.asarray(value.lengths, None if len(value) else np.int32, order="C")
        return Rows.checked(counts, adopt(np.asanyarray(value.values), f"{field}.values"), f"{field}.lengths")
    if not isinstance(value, np.ndarray | np.generic):
        return value
    if value.size > INT32_MAX:
        raise TooLarge(f"A tensor has at most {INT32_MAX} elements; got {value.size}.", field)
    valid = ~np.ma.getmaskarray(value) if isinstance(value, np.ma.MaskedArray) else None
    array = np.asarray(value)
    if array.dtype.kind in "OUT":
        return _strings(array.astype(object, copy=False), valid, field)
    if array.dtype.name not in NUMPY:
        raise Invalid(f"There is no dtype {array.dtype}; convert the array.", field, code="unknown_dtype")
    array = array if valid is None else np.where(valid, array, array.dtype.type(0))
    return masked(
        np.require(array, NUMPY[array.dtype.name], ["C", "A"]), None if valid is None else np.asarray(valid, order="C")
    )


def _strings(objects: Array, valid: Array | None, field: str) -> Column:
    """None and NaN are missing."""
    items = (objects if valid is None else np.where(valid, objects, None)).ravel().tolist()  # type: ignore[call-overload]
    present = None
    if not all(issubclass(kind, str) for kind in set(map(type, items))):
        present = np.array([not (item is None or (isinstance(item, float) and math.isnan(item))) for item in items])
        items = [item if is_there else "" for item, is_there in zip(items, present.tolist(), strict=True)]
    try:
        return masked(Strings.of(items), present).reshape(objects.shape)
    except (TypeError, UnicodeEncodeError):
        for position, item in enumerate(items):
            read_scalar(
                str(item) if isinstance(item, str) else item, "string", field + subscript(position, objects.shape)
            )
        raise


def release(value: Any) -> Any:
    """The other way. Missing strings are None, and other missing elements are masked."""
    if isinstance(value, Rows):
        return PlainRows(value.lengths.counts, release(value.values))
    if isinstance(value, Lengths):
        return value.counts
    if isinstance(value, Masked) and not isinstance(value.values, Strings):
        return np.ma.MaskedArray(value.values, ~value.valid)
    return value.to_numpy() if isinstance(value, Strings | Masked) else value
