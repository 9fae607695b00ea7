"""Find a JSON document's large arrays and read them straight into cells, without the GIL.

On anything unusual, the scanner leaves the array to the general parser, and to the rules for single elements.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ops.kernels.arrays import Array
from ops.kernels.jit import Bytes, BytesOut, IntsOut, LongsOut, helper, kernel
from ops.kernels.text import u64
from schemas.codecs.json.tokens import (
    CLOSE,
    CLOSE_OBJECT,
    COLON,
    COMMA,
    OPEN,
    OPEN_OBJECT,
    QUOTE,
    SPACE,
    is_space,
    last_bracket,
    read_element,
    string_end,
)
from schemas.forms.cells import NULL, Cells
from schemas.forms.scanned import ScannedArray
from schemas.reading import Body

_MIN_BYTES = 384
_MAX_RANK = 8
_RAGGED = -2
# The fields of an array's record. Its extents follow, then the items counted so far at each depth.
_START, _STOP, _COUNT, _FORMS, _TEXT_END, _RANK, _EXTENTS = range(7)
_COUNTS = _EXTENTS + _MAX_RANK
_RECORD = _COUNTS + _MAX_RANK


class Scan(NamedTuple):
    # The scan stops once this passes the limit.
    depth: int
    # By their spans.
    arrays: dict[tuple[int, int], ScannedArray]
    # The text without those arrays, and with only the opening quote of each string.
    skeleton: bytes
    # What the arrays take.
    nbytes: int


def scan_arrays(text: Body, max_depth: int, parse: Callable[[Body], Any]) -> Scan:
    # Room for the densest text; pages that are never written cost nothing.
    cells, kinds = np.empty(len(text) // 2 + 1, np.int64), np.empty(len(text) // 2 + 1, np.uint8)
    lengths = np.empty(len(text) // 3 + 1, np.int32)
    records = np.empty((len(text) // _MIN_BYTES + 1, _RECORD), np.int64)
    strings, skeleton = np.empty(len(text) + 16, np.uint8), np.empty(len(text), np.uint8)
    source = np.frombuffer(text, np.uint8)
    count, depth, kept, used = _scan(source, max_depth, cells, kinds, strings, lengths, records.ravel(), skeleton)
    arrays, strings, first, first_row = {}, strings[: used + 16], 0, 0
    for start, stop, size, forms, _, rank, *extents in records[:count].tolist():
        rows = extents[0] if rank > 1 else 0
        shape = tuple(None if extent == _RAGGED else extent for extent in extents[:rank])
        found = Cells(cells[first : first + size], kinds[first : first + size], forms, strings)
        as_list = partial(parse, memoryview(text)[start:stop])
        arrays[start, stop] = ScannedArray(found, shape, lengths[first_row : first_row + rows], as_list)
        first, first_row = first + size, first_row + rows
    return Scan(depth, arrays, skeleton[:kept].tobytes(), 9 * first + 4 * first_row + used)


@helper
def _read_array(
    text: Array, at: int, end: int, cells: Array, kinds: Array, strings: Array, used: int, lengths: Array, record: Array
) -> bool:
    """Fill in the record of the array that opens at `at`."""
    record[_START] = at
    for axis in range(_MAX_RANK):
        record[_EXTENTS + axis] = -1
    counts = record[_COUNTS:]
    size = forms = depth = rank = 0
    after_value = after_comma = False
    while at < end:
        byte = text[u64(at)]
        if is_space(byte):
            at += 1
        elif byte == CLOSE:
            if after_comma:
                return False
            at, depth, after_value = at + 1, depth - 1, True
            if record[_EXTENTS + depth] == -1:
                record[_EXTENTS + depth] = counts[depth]
            elif record[_EXTENTS + depth] != counts[depth]:
                if depth != 1:
                    return False
                record[_EXTENTS + 1] = _RAGGED
            if not depth:
                record[_STOP], record[_COUNT], record[_FORMS], record[_RANK] = at, size, forms, rank
                record[_TEXT_END] = used
                return size > 0
            if depth == 1:
                lengths[counts[0]] = counts[1]
            counts[depth - 1] += 1
        elif after_value:
            if byte != COMMA:
                return False
            at, after_value, after_comma = at + 1, False, True
        elif byte == OPEN:
            if rank == 1 and forms == NULL:
                # The nulls so far were rows, and a null row is an empty one.
                for row in range(size):
                    lengths[row] = 0
                size, forms, record[_EXTENTS + 1] = 0, 0, _RAGGED
            if depth == (rank if size else _MAX_RANK):
                return False
            counts[depth] = 0
            at, depth, after_comma = at + 1, depth + 1, False
            rank = max(rank, depth)
        else:
            # A run of elements is laid out alike, so the processor can find each start without waiting for a load.
            before, spaced = size, text[at - 1] == SPACE
            while True:
                at, kind, bits, used = read_element(text, at, end, strings, used)
                if not kind or (depth != rank and (depth != 1 or kind != NULL)):
                    return False
                if depth != rank:
                    lengths[counts[0]], record[_EXTENTS + 1] = 0, _RAGGED
                    counts[0] += 1
                    break
                cells[u64(size)], kinds[u64(size)] = bits, kind
                forms |= kind
                size += 1
                if text[u64(at)] != COMMA:
                    break
                following = at + 1 + spaced
                if (
                    (spaced and text[u64(at + 1)] != SPACE)
                    or text[u64(following)] <= SPACE
                    or text[u64(following)] == OPEN
                ):
                    break
                at = following
            counts[depth - 1] += size - before
            after_value, after_comma = True, False
    return False


@kernel
def _scan(
    text: Bytes,
    max_depth: int,
    cells: LongsOut,
    kinds: BytesOut,
    strings: BytesOut,
    lengths: IntsOut,
    records: LongsOut,
    skeleton: BytesOut,
) -> tuple[int, int, int, int]:
    end = last_bracket(text)
    at = found = size = used = rows = depth = deepest = kept = 0
    # Only the root and the members of objects are tried, which keeps the scan linear.
    starts_member = True
    while at < len(text) and deepest <= max_depth:
        byte = text[u64(at)]
        if byte == OPEN and starts_member:
            record = records[found * _RECORD :]
            if (
                _read_array(text, at, end, cells[size:], kinds[size:], strings, used, lengths[rows:], record)
                and record[_STOP] - at >= _MIN_BYTES
            ):
                deepest = max(deepest, depth + record[_RANK])
                found, size, used = found + 1, size + record[_COUNT], record[_TEXT_END]
                rows += record[_EXTENTS] if record[_RANK] > 1 else 0
                at, starts_member = record[_STOP], False
                continue
        skeleton[u64(kept)] = byte
        kept += 1
        if byte == QUOTE:
            at = string_end(text, at) - 1
        elif byte | 32 == OPEN_OBJECT:
            depth += 1
            deepest = max(deepest, depth)
        elif byte | 32 == CLOSE_OBJECT:
            depth -= 1
        starts_member = byte == COLON or (starts_member and is_space(byte))
        at += 1
    return found, deepest, kept, used
