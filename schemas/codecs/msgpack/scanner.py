"""Size up a MessagePack body before anything is built, and read its large arrays straight into numpy.

As with JSON, an array with anything unusual in it is left to the library.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ops.kernels.arrays import Array
from ops.kernels.jit import Bytes, BytesOut, IntsOut, LongsOut, helper, kernel
from ops.kernels.text import LONGEST_STRING, is_utf8, span_of, u64
from ops.values.strings import Strings
from schemas.forms.cells import BOOL, FLOAT, INTEGER, LARGE, NULL, STRING, Cells
from schemas.forms.scanned import ScannedArray

LARGE_BYTES = 256 * 1024
BIN32 = 0xC6

_MIN_ELEMENTS = 96
_MOST_SPANS = 1 << 16
_SKIP, _ITEMS, _PAIRS = range(3)
_NIL, _FALSE, _TRUE, _FLOAT32, _FLOAT64, _UINT64, _INT8, _INT64 = b"\xc0\xc2\xc3\xca\xcb\xcf\xd0\xd3"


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


class Survey(NamedTuple):
    # -1 if the body is cut short.
    objects: int
    depth: int
    # Over all maps.
    pairs: int
    # The start, stop and object count of each member of a map that is a large bin, or a long array without maps.
    spans: list[list[int]]


def survey(body: Array, max_depth: int) -> Survey:
    spans = np.empty(3 * min(len(body) // _MIN_ELEMENTS, _MOST_SPANS), np.int64)
    pending, in_map = np.empty(max_depth + 2, np.int64), np.empty(max_depth + 2, np.int64)
    objects, depth, pairs, found = _survey(body, pending, in_map, spans)
    return Survey(objects, depth, pairs, spans[: 3 * found].reshape(-1, 3).tolist() if found else [])


def scan_array(span: Array, objects: int, as_list: Callable[[], Any]) -> ScannedArray | None:
    """Read a surveyed array of elements, or of rows of elements. Strings stay where they are."""
    cells, kinds, lengths = np.empty(objects, np.int64), np.empty(objects, np.uint8), np.empty(objects, np.int32)
    size, rows, forms = _read_array(span, cells, kinds, lengths)
    if not size:
        return None
    lengths = lengths[:rows].copy()
    even = rows and lengths.min() == lengths.max()
    shape = (rows, size // rows if even else None) if rows else (size,)
    return ScannedArray(Cells(cells[:size], kinds[:size], forms, span), shape, lengths, as_list)


def read_strings(packed: Array) -> Strings:
    """Read one array of strings. Raises ValueError for anything else."""
    objects = survey(packed, 1).objects
    scanned = scan_array(packed, objects, list) if objects > 1 else None
    if scanned is None or scanned.cells.forms != STRING or len(scanned.shape) != 1:
        raise ValueError
    return Strings(scanned.cells.cells, packed)


@helper
def _big_endian(body: Array, at: int, size: int) -> int:
    number = 0
    for byte in range(size):
        number = number << 8 | body[np.uint64(at + byte)]
    return number


@helper
def read_header(body: Array, at: int) -> tuple[int, int]:
    """Give the header's end, and the count of the bytes, items or pairs that follow it."""
    first = body[np.uint64(at)]
    return at + 1 + _HEADERS[first, 1], _big_endian(body, at + 1, _HEADERS[first, 1]) + _HEADERS[first, 2]


@kernel
def _survey(body: Bytes, pending: LongsOut, in_map: LongsOut, spans: LongsOut) -> tuple[int, int, int, int]:
    at = objects = depth = deepest = pairs = found = 0
    pending[0] = in_map[0] = 1
    # The member that is being walked, for as long as it holds no map.
    member_depth, member_start, objects_before = -1, 0, 0
    while depth >= 0 and deepest < len(pending) - 1:
        if depth == member_depth:
            member_depth = -1
            is_bin = body[member_start] == BIN32 and at - member_start >= LARGE_BYTES
            if (is_bin or objects - objects_before >= _MIN_ELEMENTS) and 3 * found < len(spans):
                spans[3 * found], spans[3 * found + 1] = member_start, at
                spans[3 * found + 2] = objects - objects_before
                found += 1
        if not pending[depth]:
            depth -= 1
            continue
        pending[depth] -= 1
        if at >= len(body) or at + _HEADERS[body[at], 1] >= len(body):
            return -1, 0, 0, 0
        if in_map[depth] and not pending[depth] & 1:
            member_depth, member_start, objects_before = depth, at, objects
        objects += 1
        counted = _HEADERS[body[at], 0]
        at, count = read_header(body, at)
        if counted == _SKIP:
            at += count
            if at > len(body):
                return -1, 0, 0, 0
        else:
            depth += 1
            deepest = max(deepest, depth)
            pending[depth], in_map[depth] = count * counted, counted == _PAIRS
            member_depth = -1 if counted == _PAIRS else member_depth
            pairs += count * (counted == _PAIRS)
    return objects, deepest, pairs, found


@helper
def _read_element(span: Array, at: int, cells: Array, position: int) -> tuple[int, int]:
    """Give the element's end and its kind, or 0 to give up."""
    first = span[u64(at)]
    if first < 0x80 or first >= 0xE0:
        cells[position] = np.int8(first)
        return at + 1, INTEGER
    if 0xA0 <= first < 0xC0 or 0xD9 <= first <= 0xDB:
        at, length = read_header(span, at)
        cells[position] = span_of(at, length)
        return at + length, STRING if length <= LONGEST_STRING and is_utf8(span, at, at + length) else 0
    if first == _NIL or _FALSE <= first <= _TRUE:
        cells[position] = first == _TRUE
        return at + 1, NULL if first == _NIL else BOOL
    if not _FLOAT32 <= first <= _INT64:
        return at, 0
    size = _HEADERS[first, 2]
    bits, unused = _big_endian(span, at + 1, size), 64 - 8 * size
    cells[position] = bits << unused >> unused if first >= _INT8 else bits
    if first == _FLOAT32:
        cells.view(np.float64)[position] = np.uint32(bits).view(np.float32)
    return at + 1 + size, FLOAT if first <= _FLOAT64 else LARGE if first == _UINT64 and bits < 0 else INTEGER


@kernel
def _read_array(span: Bytes, cells: LongsOut, kinds: BytesOut, lengths: IntsOut) -> tuple[int, int, int]:
    """Count the elements (0 to give up) and the rows, and give their kinds. The survey has checked the bounds."""
    if _HEADERS[span[0], 0] != _ITEMS:
        return 0, 0, 0
    at, count = read_header(span, 0)
    rows = count if _HEADERS[span[at], 0] == _ITEMS else 0
    size = forms = 0
    for row in range(max(rows, 1)):
        if rows:
            if _HEADERS[span[at], 0] != _ITEMS:
                return 0, 0, 0
            at, count = read_header(span, at)
            lengths[row] = count
        for _ in range(count):
            at, kind = _read_element(span, at, cells, size)
            if not kind:
                return 0, 0, 0
            kinds[u64(size)] = kind
            forms |= kind
            size += 1
    return size, rows, forms
