"""Tensor data as it was written (nested lists, scanned cells or raw bytes), on its way to a column."""

import struct
from itertools import chain
from math import prod
from typing import Any

import numpy as np

from ops.errors import Invalid, quote, show_shape
from ops.kernels.arrays import Array
from ops.values.columns import Column, Masked, place_of
from ops.values.dtypes import BOUNDS, DIGITS, FLOATS, NUMPY
from ops.values.operands import Untyped
from ops.values.scalars import DECIMAL, EXACT_INTEGERS, NON_FINITE, read_scalar
from ops.values.strings import Strings
from schemas.forms.cells import Cells, Misfit
from schemas.forms.scanned import ScannedArray

_STRUCT_CODES = {name: {"int64": "q", "uint64": "Q"}.get(name, dtype.char) for name, dtype in NUMPY.items()}
# The Python types that `struct` converts by just the same rules as `read_scalar`.
_PLAIN_TYPES: dict[str, set[type]] = {
    **{name: {int} for name in BOUNDS},
    **{name: {int, float} for name in FLOATS},
    "bool": {bool},
    "string": {str},
}
_NONE = type(None)


class Elements(Untyped):
    """With `as_rows`, `shape` is that of the rows joined end to end. `member` names a column of records."""

    __slots__ = ("_cells", "_converted", "_flat", "_member", "_nesting", "_types", "field", "row_lengths", "shape")

    def __init__(self, written: Any, field: str, *, as_rows: bool = False, member: str = "") -> None:
        self.field, self._member = field, member
        self.row_lengths: Array | None = None
        self._nesting: tuple[int, ...] = ()
        self._cells: Cells | None = None
        self._converted: tuple[tuple[str, bool], Column] | None = None
        if type(written) is not ScannedArray:
            self._flatten(written, as_rows)
        elif (len(written.shape) < 2) if as_rows else (None in written.shape):
            self._flatten(written.as_list(), as_rows)
        else:
            extents: Any = written.shape
            self._cells, self._nesting = written.cells, extents
            if as_rows:
                self.row_lengths = written.row_lengths
                self._nesting = (len(written.cells) // prod(extents[2:]), *extents[2:])
        self.shape = self._nesting

    def _flatten(self, written: Any, as_rows: bool) -> None:
        if type(written) is not list:
            if as_rows:
                raise Invalid(f"Rows are an array of arrays; got {quote(written)}.", self.field)
            self._flat, self._types = [written], {type(written)}
            return
        self._nesting = (len(written),)
        if as_rows:
            if None in written:
                written = [[] if row is None else row for row in written]
            self._require_arrays(written, "Each row must be an array")
            self.row_lengths = np.fromiter(map(len, written), np.int32, len(written))
            written = list(chain.from_iterable(written))
            self._nesting = (len(written),)
        types = set(map(type, written))
        while list in types:
            self._require_arrays(written, "Nesting must be even, so an array is needed here")
            width = len(written[0])
            if len(set(map(len, written))) > 1:
                odd = next(position for position, item in enumerate(written) if len(item) != width)
                detail = f"Nested arrays must have one length, here {width}; got {len(written[odd])}"
                raise Invalid(detail + ' (send ragged lists as {"rows": [...]}).', self._at(odd), code="ragged")
            self._nesting += (width,)
            written = list(chain.from_iterable(written))
            types = set(map(type, written))
        self._flat, self._types = written, types

    def _require_arrays(self, items: list[Any], rule: str) -> None:
        if set(map(type, items)) - {list}:
            odd = next(position for position, item in enumerate(items) if type(item) is not list)
            raise Invalid(f"{rule}; got {quote(items[odd])}.", self._at(odd), code="ragged")

    def _at(self, position: int) -> str:
        place = place_of(position, self._nesting, self.row_lengths)
        return self.field + (place.replace("]", f"].{self._member}", 1) if self._member else place)

    def reshape(self, shape: tuple[int, ...]) -> None:
        if shape == self._nesting:
            return
        check_count(prod(self._nesting), shape, self.field)
        if len(self._nesting) > 1 and 0 not in shape:
            detail = f"Nested data must have the shape {show_shape(shape)}; got {show_shape(self._nesting)}."
            raise Invalid(detail, self.field, code="shape_mismatch")
        self.shape = shape

    @property
    def content(self) -> str:
        if self._cells is not None:
            return self._cells.content
        types = self._types - {_NONE}
        if str in types:
            # "NaN" among numbers is a number.
            if len(types) > 1 and all(item in NON_FINITE for item in self._flat if type(item) is str):
                return "float64"
            return DIGITS if all(_is_64_bit(item) for item in self._flat if type(item) is str) else "string"
        return "float64" if float in types else "bool" if types == {bool} else "int64" if types else ""

    def to(self, dtype: str) -> Column:
        return self._column(dtype, False)

    def declared_as(self, dtype: str) -> Column:
        return self._column(dtype, True)

    def _column(self, dtype: str, declared: bool) -> Column:
        # The steps of a pipeline often want the same input in the same dtype.
        converted = self._converted
        if converted is None or converted[0] != (dtype, declared):
            flat = (
                self._from_list(dtype, declared)
                if self._cells is None
                else self._from_cells(self._cells, dtype, declared)
            )
            converted = self._converted = (
                (dtype, declared),
                flat if len(self.shape) == 1 else flat.reshape(self.shape),
            )
        return converted[1]

    def _from_cells(self, cells: Cells, dtype: str, declared: bool) -> Column:
        try:
            return cells.to(dtype, declared=declared)
        except Misfit as misfit:
            (position,) = misfit.args
            read_scalar(cells.item(position), dtype, self._at(position))
            raise self._rounded(cells.item(position), dtype, position) from None

    def _from_list(self, dtype: str, declared: bool) -> Column:
        flat, types, valid = self._flat, self._types, None
        if _NONE in types:
            valid, filler = np.array([item is not None for item in flat]), {"string": "", "bool": False}.get(dtype, 0)
            flat, types = [filler if item is None else item for item in flat], types - {_NONE}
        values = pack_plain(flat, types, dtype)
        if values is None:
            checked: list[Any] = []
            try:
                checked.extend(read_scalar(element, dtype) for element in flat)
            except Invalid as refusal:
                refusal.field = self._at(len(checked))
                raise
            values = Strings.of(checked) if dtype == "string" else np.array(checked, NUMPY[dtype])
        if not declared and dtype in FLOATS and int in types:
            # Nobody asked for floats, so what was written as an integer may be an id.
            for position, (item, rounded) in enumerate(zip(flat, values.tolist(), strict=True)):
                if type(item) is int and (abs(item) > EXACT_INTEGERS or (len(types) == 1 and item != rounded)):
                    raise self._rounded(item, dtype, position)
        return values if valid is None else Masked(values, valid)

    def _rounded(self, integer: int, dtype: str, position: int) -> Invalid:
        detail = f"The integer {quote(integer)} would lose digits as {dtype}; declare the dtype that you mean."
        return Invalid(detail, self._at(position))


def _is_64_bit(text: str) -> bool:
    return bool(DECIMAL.fullmatch(text)) and abs(int(text)) < 2**64


def pack_plain(flat: list[Any], types: set[type], dtype: str) -> Array | Strings | None:
    """Convert elements that need no second look. None leaves them to the rules for single elements."""
    if not types <= _PLAIN_TYPES[dtype]:
        return None
    try:
        if dtype == "string":
            return Strings.of(flat)
        return np.frombuffer(struct.pack(f"<{len(flat)}{_STRUCT_CODES[dtype]}", *flat), NUMPY[dtype])
    except (struct.error, OverflowError, UnicodeEncodeError):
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
