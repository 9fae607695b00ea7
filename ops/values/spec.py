"""Descriptions of values, which shape rules work on."""

from math import prod
from typing import Literal, NamedTuple

from msgspec import Struct

from ops.errors import Invalid, TooLarge, show_shape
from ops.values.dtypes import DIGITS, NUMPY

Kind = Literal["tensor", "map", "index", "rows"]
Shape = tuple[int | None, ...]

# The value_shape of a map that has a list for each key.
LIST: Shape = (None,)

_ITEM_BYTES = {name: dtype.itemsize for name, dtype in NUMPY.items()}


class Spec(Struct, frozen=True, gc=False):
    """A value without its data. A table has its keys' dtype, and the shape (key count,).

    The shape of rows is their count, then the shape of their items end to end.
    """

    dtype: str
    shape: Shape
    kind: Kind = "tensor"
    value_dtype: str | None = None
    # The dtype is then only what the content suggests.
    untyped: bool = False
    # Of a map that states it.
    value_shape: Shape | None = None

    def with_shape(self, shape: Shape) -> "Spec":
        return Spec(self.dtype, shape, self.kind, self.value_dtype, self.untyped, self.value_shape)

    def with_dtype(self, dtype: str) -> "Spec":
        return Spec(dtype, self.shape, self.kind, self.value_dtype, False, self.value_shape)

    def in_rows(self, count: int | None) -> "Spec":
        return Spec(self.dtype, (count, *self.shape), "rows", None, self.untyped)

    @property
    def items(self) -> "Spec":
        """Of rows."""
        return Spec(self.dtype, self.shape[1:], "tensor", None, self.untyped)

    @property
    def written_shape(self) -> Shape:
        """As callers declare it, with null for the lengths of rows."""
        return (self.shape[0], None, *self.shape[2:]) if self.kind == "rows" else self.shape

    @property
    def own_dtype(self) -> str:
        """That of untyped data which nothing else has a say in."""
        return "string" if self.dtype == DIGITS else self.dtype or "int64"

    @property
    def size(self) -> int | None:
        count = 1
        for extent in self.shape[self.kind == "rows" :]:
            if extent is None:
                return 0 if 0 in self.shape else None
            count *= extent
        return count

    @property
    def weight(self) -> int:
        """Bytes, with an empty or unknown axis counted as 1: work on the other axes is real."""
        if self.kind == "rows":
            return 4 * (self.shape[0] or 1) + self.items.weight
        weight = _ITEM_BYTES[self.dtype]
        if self.value_dtype:
            weight += _ITEM_BYTES[self.value_dtype] * prod(filter(None, self.value_shape or ()))
        for extent in self.shape:
            weight *= extent or 1
        return weight


class ShapeLimits(NamedTuple):
    max_rank: int
    max_bytes: int

    def check(self, spec: Spec, field: str | None) -> int:
        """Refuse a value before it is allocated; else give its weight."""
        if len(spec.shape) > self.max_rank:
            detail = f"A tensor has at most {self.max_rank} dimensions (--max-rank); got {len(spec.shape)}."
            raise TooLarge(detail, field)
        weight = spec.weight
        if weight > self.max_bytes:
            detail = f"Values are limited to {self.max_bytes} bytes; {spec.dtype} {show_shape(spec.shape)} is larger."
            raise TooLarge(detail, field)
        return weight


def common_extent(first: int | None, second: int | None, rule: str, field: str) -> int | None:
    """Two sizes that must be equal, either of which may not be known yet."""
    if first is not None and second is not None and first != second:
        raise Invalid(f"{rule}; got {second}, not {first}.", field, code="shape_mismatch")
    return second if first is None else first


def is_one_number(value_dtype: str | None, value_shape: Shape | None) -> bool:
    """Whether a table's values, if it has any, fit a cell."""
    return not value_shape and value_dtype != "string"


def fits_shape(shape: Shape, wanted: Shape) -> bool:
    return len(shape) == len(wanted) and all(size in (None, extent) for size, extent in zip(wanted, shape, strict=True))
