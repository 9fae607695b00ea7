"""Numbers and bools as strings, and back."""

import re
from contextlib import suppress
from typing import Any

import numpy as np

from ops.errors import Invalid, quote
from ops.kernels.arrays import Array
from ops.kernels.editing import read_integers, write_integers
from ops.kernels.text import DECIMAL_BYTES
from ops.values.casting import convert
from ops.values.dtypes import BOUNDS, FLOATS
from ops.values.strings import Strings, require_addressable

_FORMS = {
    "an integer": re.compile(r"[+-]?0*[0-9]{1,40}"),
    "a number": re.compile(r"[+-]?(([0-9]+(\.[0-9]*)?|\.[0-9]+)(e[+-]?[0-9]+)?|inf|infinity|nan)", re.I | re.A),
    "true or false": re.compile("true|false|0|1", re.I | re.A),
}


def spell(x: Array) -> Strings:
    """As numpy writes them. A float gets the fewest digits that read back as it."""
    if x.dtype.kind == "b":
        return Strings.of(["False", "True"]).take(x.ravel().astype(np.intp), 0).reshape(x.shape)
    if x.dtype.kind == "f":
        return Strings.of(x.ravel().astype(np.dtypes.StringDType()).tolist()).reshape(x.shape)
    require_addressable(x.size * DECIMAL_BYTES)
    spans, text = np.empty(x.shape, np.int64), np.empty(x.size * DECIMAL_BYTES, np.uint8)
    write_integers(x.ravel().astype(np.int64, copy=False), x.dtype.kind == "i", text, spans.ravel())
    return Strings(spans, text)


def parse(x: Strings, dtype: str, field: str) -> Array:
    if dtype in FLOATS:
        return convert(_floats(x.ravel(), field), dtype, field).reshape(x.shape)
    if dtype in BOUNDS:
        return _integers(x.ravel(), dtype, field).reshape(x.shape)
    return np.array([each[0] in "tT1" for each in _written_as(x, "true or false", field)], bool).reshape(x.shape)


def _written_as(x: Strings, form: str, field: str) -> list[str]:
    strings: list[str] = x.ravel().tolist()
    for position, string in enumerate(strings):
        if not _FORMS[form].fullmatch(string):
            raise Invalid(f"The string must spell {form}; got {quote(string)}.", f"{field}[{position}]")
    return strings


def _too_large(x: Strings, position: int, dtype: str, field: str) -> Invalid:
    return Invalid(f"{dtype} cannot hold {quote(x.item(position))}.", f"{field}[{position}]", code="out_of_range")


def _integers(x: Strings, dtype: str, field: str) -> Array:
    signs, magnitudes = np.empty(len(x), bool), np.empty(len(x), np.int64)
    if read_integers(x.text, x.spans, signs, magnitudes):
        if not signs.any():
            return convert(magnitudes.view(np.uint64), dtype, field)
        if magnitudes.min() >= 0:
            return convert(np.where(signs, -magnitudes, magnitudes), dtype, field)
    # Python reads no more than a few thousand digits, zeros included.
    numbers = [
        int(each.lstrip("+-0") or 0) * (-1 if each[0] == "-" else 1) for each in _written_as(x, "an integer", field)
    ]
    low, high = BOUNDS[dtype]
    for position, number in enumerate(numbers):
        if not low <= number <= high:
            raise _too_large(x, position, dtype, field)
    return np.array(numbers, dtype)


def _floats(x: Strings, field: str) -> Array:
    import pyarrow as pa

    from ops.values.arrow.writing import to_array

    with suppress(pa.ArrowInvalid):
        numbers: Any = to_array(x).cast(pa.float64()).to_numpy()
        if np.isfinite(numbers).all():
            return np.asarray(numbers)
    strings = _written_as(x, "a number", field)
    numbers = np.array(list(map(float, strings)))
    for position in np.flatnonzero(np.isinf(numbers)).tolist():
        if strings[position][-1].isdigit() or strings[position][-1] == ".":
            raise _too_large(x, position, "float64", field)
    return np.asarray(numbers)
