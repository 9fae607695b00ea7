"""What operators take and give."""

from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Any, NamedTuple, cast

from ops.errors import Invalid
from ops.values.columns import Column, Rows, first_missing
from ops.values.dtypes import ANY_INTEGER, NAME_OF
from ops.values.spec import Spec
from ops.values.strings import Strings

# What a string counts for beside its text, in a blob's size.
STRING_BYTES = 64


class Table(ABC):
    """A map or an index."""

    key_dtype: str
    frozen = False

    @property
    @abstractmethod
    def content_bytes(self) -> int: ...

    @property
    @abstractmethod
    def spec(self) -> Spec: ...

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]: ...


Value = Column | Rows | Table


class BlobRef(NamedTuple):
    """A value that is kept elsewhere, by name. `field` is where the request names it."""

    name: str
    version: str | None
    field: str


class Untyped(ABC):
    """Data as a caller wrote it, waiting for the operator to settle its dtype."""

    __slots__ = ()
    shape: tuple[int, ...]

    @property
    @abstractmethod
    def content(self) -> str:
        """The dtype that the elements suggest, DIGITS for integers in quotes, or "" if there are none."""

    @abstractmethod
    def to(self, dtype: str) -> Column:
        """Convert to a dtype that was inferred, refusing any element that would change."""

    @abstractmethod
    def declared_as(self, dtype: str) -> Column:
        """Convert to a dtype that the caller chose. If it is a float, integers round too."""


# Rows may hold untyped values too.
Operand = Value | Untyped


def spec_of(value: Operand) -> Spec:
    if isinstance(value, Table):
        return value.spec
    if isinstance(value, Rows):
        return spec_of(value.values).in_rows(len(value))
    if isinstance(value, Untyped):
        return Spec(value.content, value.shape, untyped=True)
    return Spec(NAME_OF[value.dtype], value.shape)


def content_bytes(value: Value) -> int:
    if isinstance(value, Table):
        return value.content_bytes
    if isinstance(value, Rows):
        return value.lengths.counts.nbytes + content_bytes(value.values)
    return value.text_bytes + STRING_BYTES * value.size if isinstance(value, Strings) else value.nbytes


def typed_as(operand: Any, dtype: str) -> Any:
    """Give untyped data, alone or in rows, the dtype that was inferred for it."""
    if isinstance(operand, Rows):
        return Rows(operand.lengths, typed_as(operand.values, dtype))
    if dtype != ANY_INTEGER:
        return operand.to(dtype)
    try:
        return operand.to("int64")
    except Invalid:
        with suppress(Invalid):
            return operand.to("uint64")
        raise


def standalone(operand: Operand) -> Value:
    """Settle a value that no operator has a say in, such as one to be stored."""
    spec = spec_of(operand)
    return cast(Value, typed_as(operand, spec.own_dtype) if spec.untyped else operand)


def require_complete(value: object, field: str | None, who: str) -> None:
    if (place := first_missing(value)) is not None:
        detail = f"{who} takes no missing element; replace it first, with FillMissing."
        raise Invalid(detail, f"{field or ''}{place}", code="missing_value")
