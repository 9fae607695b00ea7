"""MessagePack bodies. Large `bin` values are neither copied in nor copied out."""

import secrets
from typing import Any

import msgspec
import numpy as np

from ops.dtypes import Array
from ops.errors import quote
from ops.jit import Bytes, LongsOut, kernel
from schemas.reading import Body, Limits, Reserve, Unreadable

_LARGE_BYTES = 256 * 1024
# An empty map is one byte on the wire, and this much as a dict and a pointer to it.
_BYTES_PER_OBJECT = 72
_MARK = secrets.token_bytes(14)
_BIN32, _FIXEXT16 = b"\xc6", b"\xd8\x00"
_GAP = msgspec.Raw(_MARK)

_SKIP, _ITEMS, _PAIRS = range(3)


def _header_table() -> Array:
    """For each first byte: what its count counts, how many bytes hold the count, and a fixed count."""
    table = np.zeros((256, 3), np.int64)
    table[0x80:0x90] = [(_PAIRS, 0, count) for count in range(16)]
    table[0x90:0xA0] = [(_ITEMS, 0, count) for count in range(16)]
    table[0xA0:0xC0, 2] = range(32)
    table[0xC4:0xC7, 1] = table[0xC7:0xCA, 1] = table[0xD9:0xDC, 1] = (1, 2, 4)
    table[0xC7:0xD9, 2] = (1, 1, 1, 4, 8, 1, 2, 4, 8, 1, 2, 4, 8, 2, 3, 5, 9, 17)
    table[0xDC:0xE0] = [(_ITEMS, 2, 0), (_ITEMS, 4, 0), (_PAIRS, 2, 0), (_PAIRS, 4, 0)]
    return table


_HEADERS = _header_table()


def read_msgpack(body: Body, limits: Limits, reserve: Reserve) -> Any:
    spans = np.empty(2 * (len(body) // _LARGE_BYTES) + 2, np.int64)
    pending = np.empty(limits.max_nesting + 2, np.int64)
    objects, depth, large = _survey(np.frombuffer(body, np.uint8), pending, spans)
    limits.check_nesting(depth)
    if objects < 0:
        raise Unreadable("The body is not valid MessagePack: it ends too soon.")
    views: list[memoryview] = []
    if large:
        body = _without_large_bins(memoryview(body), spans[: 2 * large].reshape(-1, 2).tolist(), views)
    reserve(objects * _BYTES_PER_OBJECT + len(body))

    def restore(code: int, payload: memoryview) -> memoryview:
        if payload[: len(_MARK)] != _MARK:
            raise Unreadable(f"The body must hold no MessagePack extension types; got type {quote(code)}.")
        return views[int.from_bytes(payload[len(_MARK) :])]

    try:
        return msgspec.msgpack.decode(body, ext_hook=restore)
    except (msgspec.DecodeError, ValueError, TypeError, OverflowError) as error:
        raise Unreadable(f"The body is not valid MessagePack: {str(error)[:200]}.") from None


def _without_large_bins(body: memoryview, spans: list[list[int]], views: list[memoryview]) -> bytes:
    pieces: list[Body] = []
    done = 0
    for number, (start, stop) in enumerate(spans):
        pieces += (body[done:start], _FIXEXT16, _MARK, number.to_bytes(2))
        done = stop
    rest = b"".join([*pieces, body[done:]])
    done = 0
    for start, stop in spans:
        views.append(_aligned(body[done:stop], start + 5 - done))
        done = stop
    return rest


def _aligned(span: memoryview, start: int) -> memoryview:
    """Give span[start:], slid back onto an 8-byte boundary if it can be, which spares numpy a copy."""
    data = np.frombuffer(span, np.uint8)
    slide = (data.ctypes.data + start) % 8
    if span.readonly or not 0 < slide <= start:
        return span[start:]
    data[start - slide : -slide] = data[start:]
    return span[start - slide : -slide]


@kernel
def _survey(body: Bytes, pending: LongsOut, spans: LongsOut) -> tuple[int, int, int]:
    """Count objects (-1 if the body is cut short), depth and large bins, before anything is built."""
    at = objects = depth = deepest = large = 0
    pending[0] = 1
    while depth >= 0 and deepest < len(pending) - 1:
        if not pending[depth]:
            depth -= 1
            continue
        pending[depth] -= 1
        objects += 1
        if at >= len(body) or at + _HEADERS[body[at], 1] >= len(body):
            return -1, 0, 0
        start, first = at, body[at]
        count = 0
        for byte in range(_HEADERS[first, 1]):
            count = count * 256 + body[at + 1 + byte]
        count += _HEADERS[first, 2]
        at += 1 + _HEADERS[first, 1]
        if _HEADERS[first, 0] != _SKIP:
            depth += 1
            deepest = max(deepest, depth)
            pending[depth] = count * _HEADERS[first, 0]
            continue
        at += count
        if at > len(body):
            return -1, 0, 0
        if first == 0xC6 and count >= _LARGE_BYTES and large < 0xFFFF:
            spans[2 * large], spans[2 * large + 1] = start, at
            large += 1
    return objects, deepest, large


def write_msgpack(document: Any) -> list[Body]:
    large: list[Array] = []

    def write_array(array: Array) -> object:
        if array.dtype.hasobject:
            return array.tolist()
        if array.nbytes < _LARGE_BYTES:
            return array.data
        large.append(array)
        return _GAP

    packed = msgspec.msgpack.encode(document, enc_hook=write_array)
    if not large:
        return [packed]
    first, *rest = packed.split(_MARK)
    pieces: list[Body] = [first]
    for array, following in zip(large, rest, strict=True):
        pieces += (_BIN32 + array.nbytes.to_bytes(4), array.data.cast("B"), following)
    return pieces
