"""Elements as a scanner reads them, in any encoding: an int64 cell and a kind for each, and the text of the strings."""

from typing import Annotated, Any

import numpy as np
from msgspec import Struct

from ops.kernels.arrays import Array
from ops.kernels.jit import Buffer, Bytes, Longs, LongsOut, helper, kernel
from ops.kernels.text import length_of, plain_integer, start_of, u64, word_at
from ops.values.columns import Column, masked
from ops.values.dtypes import BOUNDS, DIGITS, FLOATS
from ops.values.scalars import EXACT_INTEGERS
from ops.values.strings import Strings

# How an element was written. LARGE is an integer from 2^63 up, and a LIST's cell is the span of its items.
NULL, BOOL, INTEGER, LARGE, FLOAT, STRING, LIST = 1, 2, 4, 8, 16, 32, 64
_SIGNED, _UNSIGNED, _FLOATS, _BOOLS = range(4)
_NAN, _INFINITY, _MINUS_INFINITY = (u64(int.from_bytes(word, "little")) for word in (b"NaN", b"Infinity", b"-Infinit"))
_AS_WRITTEN = {"int64": INTEGER, "float64": FLOAT, "string": STRING}

Doubles = Annotated[Array, Buffer(("float64",), writable=True)]


class Misfit(Exception):
    """The element at this position cannot become the dtype. The rules for single elements say why."""


class Cells(Struct):
    cells: Array
    kinds: Array
    # Every kind that occurs.
    forms: int
    text: Array

    def __len__(self) -> int:
        return len(self.cells)

    def item(self, position: int) -> Any:
        cell, kind = self.cells[position : position + 1], self.kinds[position]
        if kind == STRING:
            return Strings(cell, self.text).item(0)
        if kind in (NULL, LIST):
            return None if kind == NULL else []
        return bool(cell) if kind == BOOL else cell.view({INTEGER: "i8", LARGE: "u8", FLOAT: "f8"}[kind]).item()

    @property
    def content(self) -> str:
        forms = self.forms & ~NULL
        if forms & STRING:
            # "NaN" among numbers is a number.
            if forms != STRING and _all_strings_are(self.cells, self.kinds, self.text, True):
                return "float64"
            return DIGITS if _all_strings_are(self.cells, self.kinds, self.text, False) else "string"
        return "float64" if forms & FLOAT else "bool" if forms == BOOL else "int64" if forms else ""

    def to(self, dtype: str, *, declared: bool) -> Column:
        """Unless the dtype was declared, an integer must not round."""
        forms, valid = self.forms & ~NULL, self.kinds != NULL if self.forms & NULL else None
        if dtype == "string":
            if forms & ~STRING:
                raise Misfit(int((self.kinds & ~np.uint8(NULL | STRING)).astype(bool).argmax()))
            return masked(Strings(self.cells, self.text), valid)
        wide = "float64" if dtype in FLOATS else dtype if dtype in ("uint64", "bool") else "int64"
        values = self.cells
        if forms & ~_AS_WRITTEN.get(wide, BOOL if wide == "bool" else 0):
            target = {"int64": _SIGNED, "uint64": _UNSIGNED, "float64": _FLOATS, "bool": _BOOLS}[wide]
            values = np.empty_like(self.cells)
            position = _convert(self.cells, self.kinds, self.text, target, declared, values, values.view("f8"))
            if position >= 0:
                # An earlier element may fit the wide dtype, and not the one asked for.
                Cells(self.cells[:position], self.kinds[:position], self.forms, self.text).to(dtype, declared=declared)
                raise Misfit(position)
        values = values.astype(bool) if wide == "bool" else values.view(wide)
        if wide != dtype:
            values = _narrowed(values, dtype, exactly=dtype in BOUNDS or not (declared or forms & ~(INTEGER | LARGE)))
        return masked(values, valid)


def _narrowed(values: Array, dtype: str, *, exactly: bool) -> Array:
    with np.errstate(over="ignore"):
        narrow = values.astype(dtype)
    misfits = narrow != values if exactly else np.isinf(narrow)
    if misfits.any() and (exactly or (misfits := misfits & np.isfinite(values)).any()):
        raise Misfit(int(misfits.argmax()))
    return narrow


@helper
def _non_finite(text: Array, span: int) -> float:
    """Of its name; or 0."""
    start, length = start_of(span), length_of(span)
    word = word_at(text, start, length)
    if length == 3 and word == _NAN:
        return np.nan
    if length == 9 and word == _MINUS_INFINITY and text[start + 8] == 121:
        return -np.inf
    return np.inf if length == 8 and word == _INFINITY else 0.0


@kernel
def _all_strings_are(cells: Longs, kinds: Bytes, text: Bytes, non_finite: bool) -> bool:
    """Whether every string names a non-finite float, or else whether every one spells an integer."""
    for i in range(len(cells)):
        if kinds[i] == STRING and not (
            _non_finite(text, cells[i]) != 0 if non_finite else plain_integer(text, cells[i])[0]
        ):
            return False
    return True


@kernel
def _convert(
    cells: Longs, kinds: Bytes, text: Bytes, target: int, declared: bool, out: LongsOut, floats: Doubles
) -> int:
    """Give the position of the first misfit, or -1. `floats` is `out` as float64."""
    for i in range(len(cells)):
        cell, kind = cells[i], kinds[i]
        out[i] = cell
        if kind == NULL:
            continue
        if target == _FLOATS:
            if kind == STRING:
                floats[i] = _non_finite(text, cell)
                fits = floats[i] != 0
            elif kind & (INTEGER | LARGE):
                floats[i] = np.float64(cell) if kind == INTEGER else np.float64(u64(cell))
                fits = declared or (kind == INTEGER and -EXACT_INTEGERS <= cell <= EXACT_INTEGERS)
            else:
                fits = kind == FLOAT
        else:
            fits, negative = kind != LIST and (kind != BOOL or target == _BOOLS), kind == INTEGER and cell < 0
            if kind == FLOAT:
                number = floats[i]
                fits, negative = abs(number) < EXACT_INTEGERS and number == np.floor(number), number < 0
                cell = np.int64(number) if fits else 0
            elif kind == STRING:
                fits, negative, magnitude = plain_integer(text, cell)
                fits = fits and target != _BOOLS and not (negative and magnitude > u64(1 << 63))
                cell = np.int64(u64(0) - magnitude if negative else magnitude)
            out[i] = cell
            # The top bit of an int64 must be a sign, and that of a uint64 must not.
            fits = fits and ((cell < 0) == negative if target == _SIGNED else not negative)
            fits = fits and (target != _BOOLS or 0 <= cell <= 1)
        if not fits:
            return i
    return -1
