"""What operators take and give."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from ops.errors import Invalid
from ops.kernels.arrays import Array
from ops.values.dtypes import NAME_OF
from ops.values.spec import Spec
from ops.values.strings import array_bytes


class Table(ABC):
    """A map or an index."""

    key_dtype: str
    content_bytes: int

    @property
    @abstractmethod
    def spec(self) -> Spec: ...


Value = Array | Table


class BlobRef(NamedTuple):
    """A value that is kept elsewhere, by name. `field` is where the request names it."""

    name: str
    version: str | None
    field: str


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


def spec_of(value: Value | Spec) -> Spec:
    if isinstance(value, np.ndarray):
        return Spec(NAME_OF[value.dtype], value.shape)
    return value.spec if isinstance(value, Table) else value


def content_bytes(value: Value) -> int:
    return array_bytes(value) if isinstance(value, np.ndarray) else value.content_bytes


def standalone(operand: Operand, field: str | None) -> Value:
    """Settle a value that no operator has a say in, such as one to be stored."""
    if isinstance(operand, Untyped):
        return operand.to(operand.content or "int64")
    if isinstance(operand, np.ndarray | Table):
        return operand
    raise Invalid("Rows are two tensors, not one value; split them with SplitRows.", field, code="wrong_kind")
