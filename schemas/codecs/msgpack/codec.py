"""MessagePack bodies. Large `bin` values are neither copied in nor copied out."""

import secrets
from functools import partial
from typing import Any

import msgspec
import numpy as np

from ops.errors import quote
from ops.kernels.arrays import Array
from ops.values.columns import Column, unmasked
from ops.values.strings import Strings
from schemas.codecs.msgpack.scanner import BIN32, LARGE_BYTES, scan_array, survey
from schemas.codecs.msgpack.strings import pack_strings
from schemas.forms.scanned import ScannedArray, lift_out, put_back
from schemas.reading import Body, Limits, Reserve, Unreadable

# An empty map is one byte on the wire, and this much as a dict and a pointer to it.
_BYTES_PER_OBJECT = 72
_BYTES_PER_SCANNED = 17
_BIN32_HEADER_BYTES = 5
_MARK = secrets.token_bytes(16)
_GAP = msgspec.Raw(_MARK)


def _refuse_extension(code: int, _: memoryview) -> None:
    raise Unreadable(f"The body must hold no MessagePack extension types; got type {quote(code)}.")


_decoder = msgspec.msgpack.Decoder(ext_hook=_refuse_extension)


def read_msgpack(body: Body, limits: Limits, reserve: Reserve) -> Any:
    data = np.frombuffer(body, np.uint8)
    objects, depth, pairs, spans = survey(data, limits.max_nesting)
    limits.check_nesting(depth)
    if objects < 0:
        raise Unreadable("The body is not valid MessagePack: it ends too soon.")
    # A bin stands here as None.
    found: dict[tuple[int, int], ScannedArray | None] = {}
    for start, stop, count in spans:
        if data[start] == BIN32:
            found[start, stop] = None
            continue
        reserve(count * _BYTES_PER_SCANNED)
        span = data[start:stop]
        if array := scan_array(span, count, partial(_decode, span.data, count, reserve)):
            found[start, stop] = array
            objects -= count
    rest, placeholders = lift_out(memoryview(body), found, msgspec.msgpack.encode) if found else (body, [])
    document = _decode(rest, objects, reserve)
    if not _has_pairs(document, pairs):
        raise Unreadable("The body is not valid MessagePack: a map has a duplicate key.")
    lifted, done = {}, 0
    for placeholder, ((start, stop), array) in zip(placeholders, found.items(), strict=True):
        lifted[placeholder] = array or _aligned(data[done:stop], start + _BIN32_HEADER_BYTES - done)
        done = stop
    return put_back(document, lifted) if lifted else document


def _decode(packed: Body, objects: int, reserve: Reserve) -> Any:
    reserve(objects * _BYTES_PER_OBJECT + len(packed))
    try:
        return _decoder.decode(packed)
    except (msgspec.DecodeError, ValueError, TypeError, OverflowError) as error:
        raise Unreadable(f"The body is not valid MessagePack: {str(error)[:200]}.") from None


def _has_pairs(document: Any, count: int) -> bool:
    """The library keeps only the last value of a repeated key. Arrays seldom hold maps, so they are tried last."""
    maps: list[dict[Any, Any]] = []
    arrays = [[document]]
    while count and (maps or arrays):
        members = maps.pop().values() if maps else arrays.pop()
        for member in members:
            if type(member) is dict:
                count -= len(member)
                maps.append(member)
            elif type(member) is list:
                arrays.append(member)
    return not count


def _aligned(span: Array, start: int) -> memoryview:
    """Give span[start:], slid back onto an 8-byte boundary if it can be, which spares numpy a copy."""
    slide = (span.ctypes.data + start) % 8
    if not (span.flags.writeable and 0 < slide <= start):
        return span[start:].data
    span[start - slide : -slide] = span[start:]
    return span[start - slide : -slide].data


def write_msgpack(document: Any) -> list[Body]:
    large: list[tuple[bytes, memoryview]] = []

    def write_array(column: Column) -> object:
        if isinstance(column, np.ndarray):
            if column.nbytes < LARGE_BYTES:
                return column.data
            large.append((BIN32.to_bytes() + column.nbytes.to_bytes(4), column.data.cast("B")))
            return _GAP
        values, valid = unmasked(column)
        if not isinstance(values, Strings):
            return column.tolist()
        packed = pack_strings(values, valid)
        if len(packed) < LARGE_BYTES:
            return msgspec.Raw(packed)
        large.append((b"", packed))
        return _GAP

    packed = msgspec.msgpack.encode(document, enc_hook=write_array)
    if not large:
        return [packed]
    first, *rest = packed.split(_MARK)
    pieces: list[Body] = [first]
    for parts, following in zip(large, rest, strict=True):
        pieces += (*parts, following)
    return pieces
