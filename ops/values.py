"""What operators take and give, and the descriptions of it that shape rules work on."""

from abc import ABC, abstractmethod
from typing import Literal, NamedTuple

import numpy as np
from msgspec import Struct

from ops.dtypes import NAME_OF, NUMPY, Array
from ops.errors import Invalid, TooLarge, show_shape
from ops.strings import array_bytes
from ops.tables import Index, Map

Kind = Literal["tensor", "map", "index", "rows"]
Shape = tuple[int | None, ...]
Value = Array | Map | Index

_ITEM_BYTES = {name: dtype.itemsize for name, dtype in NUMPY.items()}


class Spec(Struct, frozen=True, gc=False):
    """A value without its data. A table has its keys' dtype, and the shape (key count,)."""

    dtype: str
    shape: Shape
    kind: Kind = "tensor"
    value_dtype: str | None = None

    def with_shape(self, shape: Shape) -> "Spec":
        return Spec(self.dtype, shape, self.kind, self.value_dtype)

    @property
    def size(self) -> int | None:
        count = 1
        for extent in self.shape:
            if extent is None:
                return 0 if 0 in self.shape else None
            count *= extent
        return count

    @property
    def weight(self) -> int:
        """Bytes, with an empty or unknown axis counted as 1: work on the other axes is real."""
        weight = _ITEM_BYTES[self.dtype]
        if self.value_dtype:
            weight += _ITEM_BYTES[self.value_dtype]
        for extent in self.shape:
            weight *= extent or 1
        return weight


class Untyped(ABC):
    """Data as a caller wrote it, waiting for the operator to settle its dtype."""

    @property
    @abstractmethod
    def content(self) -> str | None:
        """The dtype that the elements suggest; None if there are none."""

    @abstractmethod
    def to(self, dtype: str) -> Array:
        """Convert to a dtype that was inferred, refusing any element that would change."""

    @abstractmethod
    def declared_as(self, dtype: str) -> Array:
        """Convert to a dtype that the caller chose. If it is a float, integers round too."""


class Rows(NamedTuple):
    """Ragged rows, standing for an input and the lengths that cut it."""

    lengths: Array | Spec
    values: Array | Untyped | Spec | None


# Shape inference passes a Spec in place of data, and None where it knows nothing.
Operand = Value | Untyped | Rows | Spec | None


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


def spec_of(value: Value | Spec) -> Spec:
    if isinstance(value, np.ndarray):
        return Spec(NAME_OF[value.dtype], value.shape)
    if isinstance(value, Map):
        return Spec(value.key_dtype, (value.size,), "map", value.value_dtype)
    return Spec(value.key_dtype, (value.size,), "index") if isinstance(value, Index) else value


def content_bytes(value: Value) -> int:
    return array_bytes(value) if isinstance(value, np.ndarray) else value.content_bytes


def standalone(operand: Operand, field: str | None) -> Value:
    """Settle a value that no operator has a say in, such as one to be stored."""
    if isinstance(operand, Untyped):
        return operand.to(operand.content or "int64")
    if isinstance(operand, np.ndarray | Map | Index):
        return operand
    raise Invalid("Rows are two tensors, not one value; split them with SplitRows.", field, code="wrong_kind")


def common_extent(first: int | None, second: int | None, rule: str, field: str) -> int | None:
    """Two sizes that must be equal, either of which may not be known yet."""
    if first is not None and second is not None and first != second:
        raise Invalid(f"{rule}; got {second}, not {first}.", field, code="shape_mismatch")
    return second if first is None else first
