"""The Open Inference Protocol's binary BYTES: each string follows its length, as a little-endian uint32.

That is nearly MessagePack. So kernels swap the headers, and the library makes or reads the Python strings.
"""

from collections.abc import Iterator
from math import prod

import msgspec
import numpy as np

from ops.errors import Invalid
from ops.kernels.arrays import Array
from ops.kernels.intrinsics import copy_bytes
from ops.kernels.jit import Bytes, BytesOut, helper, kernel
from ops.values.strings import STRING_OVERHEAD, batch_spans, in_batches
from schemas.codecs.msgpack.scanner import read_header
from schemas.forms.elements import check_count
from schemas.reading import Reserve

_LENGTH_BYTES, _HEADER_BYTES = 4, 5
_STR32, _ARRAY32 = 0xDB, 0xDD


def read_strings(framed: memoryview, shape: tuple[int, ...], field: str, reserve: Reserve) -> Array:
    data = np.frombuffer(framed, np.uint8)
    count, end = _count_frames(data, prod(shape))
    if end <= len(data):
        check_count(count, shape, field)
    if end != len(data):
        detail = f"The BYTES elements take {end} bytes by their lengths; got {len(data)}."
        raise Invalid(detail, field, code="shape_mismatch")
    reserve(2 * len(data) + STRING_OVERHEAD * count)
    strings, packed = np.empty(count, object), np.empty(len(data) + count + _HEADER_BYTES, np.uint8)
    for span in batch_spans(count):
        size = len(strings[span])
        read, written = _to_msgpack(data, size, packed)
        strings[span] = np.fromiter(_decode(packed[:written].data, span.start, field), object, size)
        data = data[read:]
    return strings.reshape(shape)


def _decode(packed: memoryview, first: int, field: str) -> list[str]:
    try:
        return msgspec.msgpack.decode(packed, type=list[str])
    except (msgspec.DecodeError, UnicodeDecodeError):
        elements = [bytes(raw)[_HEADER_BYTES:] for raw in msgspec.msgpack.decode(packed, type=list[msgspec.Raw])]
        is_text = [element.decode(errors="ignore").encode() == element for element in elements]
        place = f"{field}[{first + is_text.index(False)}]"
        raise Invalid("A BYTES element must be UTF-8 text.", place) from None


def write_strings(strings: Array) -> Iterator[memoryview]:
    for _, batch in in_batches(strings):
        packed = np.frombuffer(msgspec.msgpack.encode(batch), np.uint8)
        framed = np.empty(len(packed) + _LENGTH_BYTES * len(batch), np.uint8)
        yield framed[: _from_msgpack(packed, framed)].data


@helper
def _length_at(framed: Array, at: int) -> int:
    length = 0
    for byte in range(_LENGTH_BYTES):
        length |= framed[np.uint64(at + byte)] << 8 * byte
    return length


@helper
def _write_header(packed: Array, at: int, first: int, count: int) -> None:
    packed[at] = first
    for byte in range(_LENGTH_BYTES):
        packed[np.uint64(at + _LENGTH_BYTES - byte)] = count >> 8 * byte


@kernel
def _count_frames(framed: Bytes, most: int) -> tuple[int, int]:
    """Also give where the last of them ends, which may be out of bounds."""
    count = at = 0
    while count < most and at + _LENGTH_BYTES <= len(framed):
        at += _LENGTH_BYTES + _length_at(framed, at)
        count += 1
    return count, at


@kernel
def _to_msgpack(framed: Bytes, count: int, packed: BytesOut) -> tuple[int, int]:
    _write_header(packed, 0, _ARRAY32, count)
    read, written = 0, _HEADER_BYTES
    for _ in range(count):
        length = _length_at(framed, read)
        _write_header(packed, written, _STR32, length)
        copy_bytes(packed, written + _HEADER_BYTES, framed, read + _LENGTH_BYTES, length)
        read += _LENGTH_BYTES + length
        written += _HEADER_BYTES + length
    return read, written


@kernel
def _from_msgpack(packed: Bytes, framed: BytesOut) -> int:
    read, count = read_header(packed, 0)
    written = 0
    for _ in range(count):
        read, length = read_header(packed, read)
        for byte in range(_LENGTH_BYTES):
            framed[np.uint64(written + byte)] = length >> 8 * byte
        copy_bytes(framed, written + _LENGTH_BYTES, packed, read, length)
        read += length
        written += _LENGTH_BYTES + length
    return written
