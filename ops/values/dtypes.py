"""The dtype table: our names, Caffe2's names and numbers, and numpy's types."""

from typing import Any, NamedTuple

import numpy as np

from ops.errors import Invalid, quote, suggest


class DType(NamedTuple):
    name: str
    caffe2_name: str | None
    caffe2_number: int | None
    numpy: np.dtype[Any]


TABLE = (
    DType("float16", "FLOAT16", 12, np.dtype("<f2")),
    DType("float32", "FLOAT", 1, np.dtype("<f4")),
    DType("float64", "DOUBLE", 13, np.dtype("<f8")),
    DType("int8", "INT8", 7, np.dtype("i1")),
    DType("int16", "INT16", 9, np.dtype("<i2")),
    DType("int32", "INT32", 2, np.dtype("<i4")),
    DType("int64", "INT64", 10, np.dtype("<i8")),
    DType("uint8", "UINT8", 6, np.dtype("u1")),
    DType("uint16", "UINT16", 8, np.dtype("<u2")),
    DType("uint32", None, None, np.dtype("<u4")),
    DType("uint64", None, None, np.dtype("<u8")),
    DType("bool", "BOOL", 5, np.dtype("?")),
    # Outside the engine, Python's strings: numpy's fixed-width ones drop trailing NULs.
    DType("string", "STRING", 4, np.dtype(object)),
)
BYTE = DType("uint8", "BYTE", 3, np.dtype("u1"))

NUMPY = {row.name: row.numpy for row in TABLE}
NAME_OF = {row.numpy: row.name for row in TABLE}

ALL = tuple(NUMPY)
FLOATS = ("float16", "float32", "float64")
INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
NUMBERS = FLOATS + INTEGERS
BOOL = ("bool",)
IDS = ("int32", "int64")
# The dtypes of a table's keys, and those that may be looked up in one.
KEYS = (*IDS, "uint64", "string")
QUERIES = (*INTEGERS, "string")
# In place of a dtype: untyped strings that all spell integers; and int64 unless an element needs uint64.
DIGITS, ANY_INTEGER = "digits", "any integer"

BOUNDS = {name: (int(np.iinfo(name).min), int(np.iinfo(name).max)) for name in INTEGERS}

_ALIASES: dict[str | int, str] = {
    alias: row.name
    for row in (*TABLE, BYTE)
    for alias in (row.name, (row.caffe2_name or "").lower(), row.caffe2_number)
    if alias
}


def parse_dtype(given: object, field: str | None = None) -> str:
    """Read our name, Caffe2's name in any letter case, or a TensorProto number."""
    if type(given) is str:
        if name := _ALIASES.get(given.lower()):
            return name
        raise Invalid(f"Unknown dtype {quote(given)}; {suggest(given, ALL)}", field, code="unknown_dtype")
    if type(given) is int and given in _ALIASES:
        return _ALIASES[given]
    raise Invalid(f"A dtype is a name or number from /v1/dtypes; got {quote(given)}.", field, code="unknown_dtype")
