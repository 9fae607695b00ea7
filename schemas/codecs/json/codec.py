"""JSON bodies. A document's large numeric arrays arrive as ScannedArray; replies hold numpy arrays."""

import json
import math
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import jiter
import numpy as np
import orjson

from ops.kernels.arrays import Array
from ops.values.scalars import name_non_finite
from schemas.codecs.json.scanner import scan_arrays
from schemas.forms.scanned import lift_out, put_back
from schemas.reading import Body, Limits, Reserve, Unreadable

_SCAN_FROM_BYTES = 2048
# What each mark in the text stands for, at most, in bytes of Python objects.
_OBJECT_BYTES = {b"[": 96, b":": 160, b",": 48, b'"': 48}
# An element's text, with its comma and any quotes, at most.
_TEXT_BYTES = {"b": 6, "u": 6, "i": 23, "f": 25}
_BATCH = 16384
_OUTLINE = bytes.maketrans(b"{E123456789", b"[e000000000")
_BLANKS = (b" " * ord("\n") + b"\n").ljust(256)
_LONG_NUMBER = b"0" * 200
# orjson escapes every NUL that it writes, so a bare one can mark where an array goes.
_GAP = orjson.Fragment(b"\0")


def read_json(body: Body, limits: Limits, reserve: Reserve) -> Any:
    if body[:3] == BOM_UTF8:
        body = body[3:]
    if len(body) < _SCAN_FROM_BYTES:
        text = bytes(body)
        outline = text.translate(_OUTLINE, b"+")
        if outline.count(b"[") <= limits.max_nesting:
            return _parse(text, outline)
    depth, arrays, skeleton = scan_arrays(body, limits.max_nesting, partial(_parse_array, reserve))
    limits.check_nesting(depth)
    text, placeholders = lift_out(body, arrays, orjson.dumps)
    outline = skeleton.translate(_OUTLINE, b"+")
    reserve(_object_bytes(outline) + 3 * len(text) + sum(array.values.nbytes for array in arrays.values()))
    if not arrays:
        return _parse(text, outline)
    try:
        document = _parse(text, outline)
    except Unreadable:
        # Without its arrays the text has other line and column numbers.
        reserve(3 * len(body))
        _parse(_blanked(body, arrays), outline)
        raise
    return put_back(document, dict(zip(placeholders, arrays.values(), strict=True)))


def _object_bytes(outline: bytes) -> int:
    return sum(outline.count(mark) * size for mark, size in _OBJECT_BYTES.items())


def _parse_array(reserve: Reserve, span: Body) -> Any:
    text = bytes(span)
    reserve(_object_bytes(text) + len(text))
    return jiter.from_json(text, cache_mode="none")


def _blanked(body: Body, spans: Iterable[tuple[int, int]]) -> bytes:
    """The same lines and columns, with nothing between the brackets of each span."""
    text = bytearray(body)
    for start, stop in spans:
        text[start + 1 : stop - 1] = text[start + 1 : stop - 1].translate(_BLANKS)
    return bytes(text)


def _parse(text: bytes, outline: bytes) -> Any:
    try:
        document = jiter.from_json(text, cache_mode="keys", catch_duplicate_keys=True)
    except ValueError as error:
        raise Unreadable(f"The body is not valid UTF-8 JSON: {str(error)[:200]}.") from None
    if outline.find(b"e000") >= 0 or outline.find(_LONG_NUMBER) >= 0:
        # jiter reads 1e400 as Infinity, which would be a silent change.
        return json.loads(text, parse_float=_float_unless_too_large)
    return document


def _float_unless_too_large(literal: str) -> float:
    number = float(literal)
    return int(math.copysign(1, number)) * 10**400 if math.isinf(number) else number


def text_bytes(array: Array) -> int:
    """Bound the JSON of a numeric or bool array."""
    return array.size * _TEXT_BYTES[array.dtype.kind]


def write_json(document: Any, *, int64_as_string: bool = False) -> list[Body]:
    """Give the text in pieces. Large arrays are written in batches, to share the GIL."""
    large: list[Array] = []

    def write_array(array: Array) -> orjson.Fragment:
        if len(array) <= _BATCH:
            return orjson.Fragment(_array_text(array, int64_as_string))
        large.append(array)
        return _GAP

    text = orjson.dumps(document, default=write_array)
    if not large:
        return [text]
    first, *rest = text.split(b"\0")
    pieces: list[Body] = [first]
    for array, following in zip(large, rest, strict=True):
        pieces += (*_array_pieces(array, int64_as_string), following)
    return pieces


def _array_pieces(array: Array, int64_as_string: bool) -> Iterator[Body]:
    for start in range(0, len(array), _BATCH):
        yield b"," if start else b"["
        yield memoryview(_array_text(array[start : start + _BATCH], int64_as_string))[1:-1]
    yield b"]"


def _array_text(array: Array, int64_as_string: bool) -> bytes:
    kind = array.dtype.kind
    if kind == "O":
        return orjson.dumps(array.tolist())
    if kind == "f":
        # As float64, so that a reader that parses doubles gets the very same number.
        array = array.astype(np.float64, copy=False)
    text = orjson.dumps(array, option=orjson.OPT_SERIALIZE_NUMPY)
    if kind == "f" and b"n" in text:
        odd = array[~np.isfinite(array)].tolist()
        names = (name_non_finite(number).encode() for number in odd)
        return text.replace(b"null", b'"%b"') % tuple(names)
    if int64_as_string and array.dtype == np.int64 and len(array):
        return b'["%b"]' % text[1:-1].replace(b",", b'","')
    return text
