"""Tensor data as it was written (nested lists, a scanned array or raw bytes), on its way to numpy."""

import struct
from itertools import chain
from math import prod
from typing import Any

import numpy as np

from ops.errors import Invalid, quote, show_shape, subscript
from ops.kernels.arrays import Array
from ops.values.dtypes import BOUNDS, FLOATS, NUMPY
from ops.values.operands import Untyped
from ops.values.scalars import EXACT_INTEGERS, NON_FINITE, read_scalar
from schemas.forms.scanned import ANY_FLOAT, BOOL, FLOAT, INTEGER, QUOTED_FLOAT, QUOTED_INTEGER, ScannedArray

_STRUCT_CODES = {name: "q" if name == "int64" else dtype.char for name, dtype in NUMPY.items()}
# The Python types that `struct` converts by just the same rules as `read_scalar`.
_PLAIN_TYPES: dict[str, set[type]] = {
    **{name: {int} for name in BOUNDS},
    **{name: {int, float} for name in FLOATS},
    "bool": {bool},
    "string": {str},
}
# The scanned forms that can become a dtype by a cast and a check.
_CASTABLE_FORMS = {
    **dict.fromkeys(BOUNDS, INTEGER | FLOAT | QUOTED_INTEGER),
    **dict.fromkeys(FLOATS, INTEGER | ANY_FLOAT),
    "bool": BOOL | INTEGER | FLOAT,
    "string": 0,
}


class Elements(Untyped):
    """`shape` is that of the nesting; with `as_rows`, of the rows joined end to end."""

    __slots__ = ("_converted", "_flat", "_scanned", "_types", "field", "row_lengths", "shape", "target_shape")

    def __init__(self, written: Any, field: str, *, as_rows: bool = False) -> None:
        self.field = field
        self.row_lengths: Array | None = None
        self.shape: tuple[int, ...] = ()
        self.target_shape: tuple[int, ...] | None = None
        self._scanned: ScannedArray | None = None
        self._converted: tuple[str, Array] | None = None
        if type(written) is not ScannedArray:
            self._flatten(written, as_rows)
        elif (len(written.shape) < 2) if as_rows else (None in written.shape):
            self._flatten(written.as_list(), as_rows)
        else:
            self._scanned = written
            extents: Any = written.shape
            self.shape = extents
            if as_rows:
                self.row_lengths = written.row_lengths
                self.shape = (len(written.values) // prod(extents[2:]), *extents[2:])

    def _flatten(self, written: Any, as_rows: bool) -> None:
        if type(written) is not list:
            if as_rows:
                raise Invalid(f"Rows are an array of arrays; got {quote(written)}.", self.field)
            self._flat, self._types = [written], {type(written)}
            return
        self.row_lengths, self.shape = None, (len(written),)
        if as_rows:
            self._require_arrays(written, "Each row must be an array")
            self.row_lengths = np.fromiter(map(len, written), np.int32, len(written))
            written = list(chain.from_iterable(written))
            self.shape = (len(written),)
        types = set(map(type, written))
        while list in types:
            self._require_arrays(written, "Nesting must be even, so an array is needed here")
            width = len(written[0])
            if len(set(map(len, written))) > 1:
                odd = next(position for position, item in enumerate(written) if len(item) != width)
                detail = f"Nested arrays must have one length, here {width}; got {len(written[odd])}"
                raise Invalid(detail + ' (send ragged lists as {"rows": [...]}).', self._at(odd), code="ragged")
            self.shape += (width,)
            written = list(chain.from_iterable(written))
            types = set(map(type, written))
        self._flat, self._types = written, types

    def _require_arrays(self, items: list[Any], rule: str) -> None:
        if set(map(type, items)) - {list}:
            odd = next(position for position, item in enumerate(items) if type(item) is not list)
            raise Invalid(f"{rule}; got {quote(items[odd])}.", self._at(odd), code="ragged")

    def _at(self, position: int) -> str:
        if self.row_lengths is None:
            return self.field + subscript(position, self.shape)
        item, within = divmod(position, prod(self.shape[1:]))
        row = int(np.searchsorted(np.cumsum(self.row_lengths), item, side="right"))
        return f"{self.field}[{row}][{item - self.row_lengths[:row].sum()}]{subscript(within, self.shape[1:])}"

    def reshape(self, shape: tuple[int, ...]) -> None:
        if shape == self.shape:
            return
        check_count(prod(self.shape), shape, self.field)
        if len(self.shape) > 1 and 0 not in shape:
            detail = f"Nested data must have the shape {show_shape(shape)}; got {show_shape(self.shape)}."
            raise Invalid(detail, self.field, code="shape_mismatch")
        self.target_shape = shape

    @property
    def content(self) -> str | None:
        if self._scanned:
            forms = self._scanned.forms
            if forms & QUOTED_INTEGER or forms == QUOTED_FLOAT:
                return "string"
            return "bool" if forms == BOOL else "float64" if forms & ANY_FLOAT else "int64"
        types = self._types
        if str in types:
            # "NaN" among numbers is a number.
            among_numbers = len(types) > 1 and all(item in NON_FINITE for item in self._flat if type(item) is str)
            return "float64" if among_numbers else "string"
        return "float64" if float in types else "bool" if types == {bool} else "int64" if types else None

    def to(self, dtype: str) -> Array:
        # The steps of a pipeline often want the same input in the same dtype.
        converted = self._converted
        if converted is None or converted[0] != dtype:
            array = self.declared_as(dtype)
            if dtype in FLOATS:
                self._check_integers_survive(array.ravel(), dtype)
            converted = self._converted = (dtype, array)
        return converted[1]

    def declared_as(self, dtype: str) -> Array:
        scanned = self._scanned
        if scanned and not scanned.forms & ~_CASTABLE_FORMS[dtype]:
            array = self._cast(scanned.values, dtype)
        else:
            if scanned:
                self._flatten(scanned.as_list(), self.row_lengths is not None)
            array = self._pack(dtype)
        shape = self.shape if self.target_shape is None else self.target_shape
        return array if len(shape) == 1 else array.reshape(shape)

    def _pack(self, dtype: str) -> Array:
        flat = self._flat
        if (plain := pack_plain(flat, self._types, dtype)) is not None:
            return plain
        checked: list[Any] = []
        try:
            checked.extend(read_scalar(element, dtype) for element in flat)
        except Invalid as refusal:
            refusal.field = self._at(len(checked))
            raise
        return np.array(checked, NUMPY[dtype])

    def _cast(self, values: Array, dtype: str) -> Array:
        if values.dtype == NUMPY[dtype]:
            return values
        with np.errstate(over="ignore", invalid="ignore"):
            # Integers round as those in a short array do, by way of float64.
            converted = (values.astype(np.float64, copy=False) if dtype in FLOATS else values).astype(dtype, copy=False)
        if dtype in FLOATS:
            suspect = np.isinf(converted)
            if suspect.any():
                suspect &= np.isfinite(values)
        else:
            suspect = converted != values
            if values.dtype.kind == "f":
                suspect |= np.abs(values) >= EXACT_INTEGERS
        if suspect.any():
            position = int(suspect.argmax())
            read_scalar(values[position].item(), dtype, self._at(position))
        return converted

    def _check_integers_survive(self, floats: Array, dtype: str) -> None:
        """Nobody asked for floats, so what was written as an integer may be an id."""
        if self._scanned:
            if self._scanned.forms != INTEGER:
                return
            written: Any = self._scanned.values
            changed = (floats != written) | (written > EXACT_INTEGERS) | (written < -EXACT_INTEGERS)
            position = int(changed.argmax()) if changed.any() else None
        elif int in self._types:
            written, all_integers = self._flat, len(self._types) == 1
            positions = (
                position
                for position, (item, rounded) in enumerate(zip(written, floats.tolist(), strict=True))
                if type(item) is int and (abs(item) > EXACT_INTEGERS or (all_integers and item != rounded))
            )
            position = next(positions, None)
        else:
            return
        if position is not None:
            detail = (
                f"The integer {quote(written[position])} would lose digits as {dtype}; declare the dtype that you mean."
            )
            raise Invalid(detail, self._at(position))


def pack_plain(flat: list[Any], types: set[type], dtype: str) -> Array | None:
    """Convert elements that need no second look. None leaves them to the rules for single elements."""
    if not types <= _PLAIN_TYPES[dtype]:
        return None
    if dtype == "string":
        return np.fromiter(flat, object, len(flat))
    try:
        return np.frombuffer(struct.pack(f"<{len(flat)}{_STRUCT_CODES[dtype]}", *flat), NUMPY[dtype])
    except (struct.error, OverflowError):
        return None


def check_count(count: int, shape: tuple[int, ...], field: str) -> None:
    if count != prod(shape):
        detail = f"Shape {show_shape(shape)} has {prod(shape)} elements; got {count}."
        raise Invalid(detail, field, code="shape_mismatch")


def from_bytes(raw: bytes | memoryview, dtype: str | None, shape: tuple[int, ...] | None, field: str) -> Array:
    """Read little-endian elements."""
    if dtype is None or dtype == "string":
        raise Invalid(f"Binary data needs a numeric or bool dtype; got {dtype or 'none'}.", field, code="wrong_dtype")
    element = NUMPY[dtype]
    if len(raw) % element.itemsize:
        detail = f"{dtype} takes {element.itemsize} bytes an element; got {len(raw)} bytes."
        raise Invalid(detail, field, code="shape_mismatch")
    array = np.frombuffer(raw, element)
    if not array.flags.aligned:
        array = np.frombuffer(raw, np.uint8).copy().view(element)
    if dtype == "bool" and array.view(np.uint8).max(initial=0) > 1:
        position = int((array.view(np.uint8) > 1).argmax())
        read_scalar(raw[position], dtype, f"{field}[{position}]")
    if shape is None or shape == array.shape:
        return array
    check_count(len(array), shape, field)
    return array.reshape(shape)
