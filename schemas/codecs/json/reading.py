"""JSON bodies. A document's large arrays arrive as ScannedArray."""

import json
import math
from codecs import BOM_UTF8
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import Any

import jiter
import orjson

from schemas.codecs.json.frames import scan_frame
from schemas.codecs.json.scanner import scan_arrays
from schemas.forms.scanned import lift_out, put_back
from schemas.reading import Body, Limits, Reserve, Unreadable

_SCAN_FROM_BYTES = 2048
# What each mark in the text stands for, at most, in bytes of Python objects.
_OBJECT_BYTES = {b"[": 96, b":": 160, b",": 48, b'"': 48}
_OUTLINE = bytes.maketrans(b"{E123456789", b"[e000000000")
_BLANKS = (b" " * ord("\n") + b"\n").ljust(256)
_LONG_NUMBER = b"0" * 200


def read_json(body: Body, limits: Limits, reserve: Reserve) -> Any:
    if body[:3] == BOM_UTF8:
        body = body[3:]
    if len(body) < _SCAN_FROM_BYTES:
        text = bytes(body)
        outline = text.translate(_OUTLINE, b"+")
        if outline.count(b"[") <= limits.max_nesting:
            return _parse(text, outline)
    depth, arrays, skeleton, scanned_bytes = scan_arrays(body, limits.max_nesting, partial(_parse_array, reserve))
    limits.check_nesting(depth)
    text, placeholders = lift_out(body, arrays, orjson.dumps)
    outline = skeleton.translate(_OUTLINE, b"+")
    reserve(_object_bytes(outline) + 3 * len(text) + scanned_bytes)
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


def read_json_run(body: Body, limits: Limits, reserve: Reserve) -> Any:
    """A pipeline's run, whose columns may come as one frame, under `records`."""
    if scanned := scan_frame(body, limits, reserve):
        frame, rest = scanned
        with suppress(Unreadable):
            document = read_json(rest, limits, reserve)
            if type(document) is dict and (frame.member == "records" or "records" not in document):
                limits.check_nesting(4 if frame.member == "records" else 3)
                del document[frame.member]
                return document | {"records": frame}
    return read_json(body, limits, reserve)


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
