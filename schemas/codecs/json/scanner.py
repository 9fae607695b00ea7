"""Find a JSON document's large numeric arrays and read them straight into numpy, without the GIL.

The scan only ever accepts. An array with anything unusual in it stays in the text, where the
JSON library reads it and the rules for single elements say what is wrong.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ops.kernels.arrays import Array
from ops.kernels.intrinsics import load_word
from ops.kernels.jit import Bytes, BytesOut, IntsOut, LongsOut, helper, kernel
from schemas.codecs.json.decimals import NOT_NORMAL, float_bits, read_digits, u64
from schemas.forms.scanned import (
    ANY_FLOAT,
    BOOL,
    FLOAT,
    INTEGER,
    QUOTED_FLOAT,
    QUOTED_INTEGER,
    ScannedArray,
    join_forms,
)
from schemas.reading import Body

_MIN_BYTES = 384
_MAX_RANK = 8
_RAGGED = -2
# The fields of an array's record. Its extents follow, then the items counted so far at each depth.
_START, _STOP, _COUNT, _FORMS, _RANK, _EXTENTS = range(6)
_COUNTS = _EXTENTS + _MAX_RANK
_RECORD = _COUNTS + _MAX_RANK

_OPEN, _CLOSE, _OPEN_OBJECT, _CLOSE_OBJECT, _COMMA, _COLON, _QUOTE, _BACKSLASH = b'[]{},:"\\'
_MINUS, _PLUS, _DOT, _ZERO, _NINE, _E, _SPACE, _TAB, _NEWLINE, _RETURN = b"-+.09e \t\n\r"
_TRUE, _FALSE, _NAN, _INFINITY = (
    u64(int.from_bytes(word, "little")) for word in (b"true", b"false", b"NaN", b"Infinity")
)
_NAN_BITS, _INFINITY_BITS = np.array([np.nan, np.inf]).view(u64)


class Scan(NamedTuple):
    # The scan stops once this passes the limit.
    depth: int
    # By their spans.
    arrays: dict[tuple[int, int], ScannedArray]
    # The text without those arrays, and with only the opening quote of each string.
    skeleton: bytes


def scan_arrays(text: Body, max_depth: int, parse: Callable[[Body], Any]) -> Scan:
    # Room for the densest text; pages that are never written cost nothing.
    values = np.empty(len(text) // 2 + 1, np.int64)
    lengths = np.empty(len(text) // 3 + 1, np.int32)
    records = np.empty((len(text) // _MIN_BYTES + 1, _RECORD), np.int64)
    skeleton = np.empty(len(text), np.uint8)
    count, depth, kept = _scan(np.frombuffer(text, np.uint8), max_depth, values, lengths, records.ravel(), skeleton)
    arrays = {}
    for start, stop, size, forms, rank, *extents in records[:count].tolist():
        rows = extents[0] if rank > 1 else 0
        shape = tuple(None if extent == _RAGGED else extent for extent in extents[:rank])
        found = values[:size].view(np.float64) if forms & ANY_FLOAT else values[:size]
        as_list = partial(parse, memoryview(text)[start:stop])
        arrays[start, stop] = ScannedArray(found, forms, shape, lengths[:rows], as_list)
        values, lengths = values[size:], lengths[rows:]
    return Scan(depth, arrays, skeleton[:kept].tobytes())


@helper
def _is_space(byte: int) -> bool:
    return byte <= _SPACE and (byte == _SPACE or byte == _NEWLINE or byte == _RETURN or byte == _TAB)  # noqa: SIM109


@helper
def _read_word(text: Array, at: int, negative: bool) -> tuple[int, int, Any]:
    """Read true, false, NaN or Infinity."""
    word = u64(0)
    if at + 8 <= len(text):
        word = load_word(text, at)
    else:
        for byte in range(len(text) - at):
            word |= u64(text[at + byte]) << u64(8 * byte)
    is_true = word & u64(0xFFFFFFFF) == _TRUE
    if (is_true | (word & u64(0xFFFFFFFFFF) == _FALSE)) and not negative:
        return at + 5 - is_true, BOOL, u64(is_true)
    if word == _INFINITY:
        return at + 8, QUOTED_FLOAT, _INFINITY_BITS | (u64(negative) << u64(63))
    return at + 3, QUOTED_FLOAT if word & u64(0xFFFFFF) == _NAN and not negative else 0, _NAN_BITS


@helper
def _read_number(text: Array, at: int, negative: bool) -> tuple[int, int, Any]:
    first = at
    if text[u64(at + 1)] == _DOT:
        at, digits = at + 1, u64(text[u64(at)] - _ZERO)
    else:
        at, digits = read_digits(text, at, u64(0))
    significant = at - first
    form = INTEGER
    power: Any = 0
    if significant > 1 and text[u64(first)] == _ZERO:
        return at, 0, digits
    if text[u64(at)] == _DOT:
        dot = at
        at, digits = read_digits(text, at + 1, digits)
        form, power = FLOAT, dot + 1 - at
        significant -= power
        while significant > 19 and (text[first] == _ZERO or text[first] == _DOT):
            significant -= text[first] == _ZERO
            first += 1
        if not power:
            return at, 0, digits
    if text[u64(at)] | 32 == _E:
        sign = text[at + 1]
        first = at + 1 + (sign == _MINUS or sign == _PLUS)  # noqa: SIM109
        at, exponent = read_digits(text, first, u64(0))
        if not 0 < at - first < 5:
            return at, 0, digits
        form = FLOAT
        power += -np.int64(exponent) if sign == _MINUS else np.int64(exponent)
    if significant > 19:
        return at, 0, digits
    if form == FLOAT:
        bits = float_bits(digits, power)
        return at, 0 if bits == NOT_NORMAL else FLOAT, bits | (u64(negative) << u64(63))
    fits = digits < u64(1 << 63) + u64(negative)
    return at, INTEGER if fits else 0, (digits ^ (u64(0) - u64(negative))) + u64(negative)


@helper
def _read_element(text: Array, at: int, quoted: bool) -> tuple[int, int, Any]:
    """Give the element's end, its form (0 to give up), and its bits as an int64 or float64."""
    at += quoted
    negative = text[u64(at)] == _MINUS
    at += negative
    if _ZERO <= text[u64(at)] <= _NINE:
        at, form, bits = _read_number(text, at, negative)
        if quoted:
            form = QUOTED_INTEGER if form == INTEGER and (bits or not negative) else 0
    else:
        at, form, bits = _read_word(text, at, negative)
        if form == (BOOL if quoted else QUOTED_FLOAT):
            form = 0 if quoted else FLOAT
    if quoted and form:
        return at + 1, form if text[u64(at)] == _QUOTE else 0, bits
    return at, form, bits


@helper
def _read_array(text: Array, at: int, end: int, values: Array, lengths: Array, record: Array) -> bool:
    """Fill in the record of the array that opens at `at`. No read passes the `]` before `end`."""
    record[_START] = at
    for axis in range(_MAX_RANK):
        record[_EXTENTS + axis] = -1
    counts = record[_COUNTS:]
    size = forms = depth = rank = 0
    after_value = after_comma = False
    while at < end:
        byte = text[u64(at)]
        if _is_space(byte):
            at += 1
        elif byte == _CLOSE:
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
                return (
                    size > 0
                    and (forms == BOOL or not forms & BOOL)
                    and not (forms & ANY_FLOAT and forms & QUOTED_INTEGER)
                )
            if depth == 1:
                lengths[counts[0]] = counts[1]
            counts[depth - 1] += 1
        elif after_value:
            if byte != _COMMA:
                return False
            at, after_value, after_comma = at + 1, False, True
        elif byte == _OPEN:
            if depth == (rank if size else _MAX_RANK):
                return False
            counts[depth] = 0
            at, depth, after_comma = at + 1, depth + 1, False
            rank = max(rank, depth)
        elif depth != rank:
            return False
        else:
            # A run of elements is laid out alike, so the processor can find each start without waiting for a load.
            before, quoted, spaced = size, byte == _QUOTE, text[at - 1] == _SPACE
            while True:
                at, form, bits = _read_element(text, at, quoted)
                if not form:
                    return False
                values[u64(size)] = bits
                if form != forms:
                    if not join_forms(values, size, forms, form):
                        return False
                    forms |= form
                size += 1
                if text[u64(at)] != _COMMA:
                    break
                following = at + 1 + spaced
                if spaced and text[u64(at + 1)] != _SPACE:
                    break
                if text[u64(following)] <= _SPACE or (text[u64(following)] == _QUOTE) != quoted:
                    break
                at = following
            counts[depth - 1] += size - before
            after_value, after_comma = True, False
    return False


@kernel
def _scan(
    text: Bytes, max_depth: int, values: LongsOut, lengths: IntsOut, records: LongsOut, skeleton: BytesOut
) -> tuple[int, int, int]:
    end = len(text)
    while end and text[end - 1] != _CLOSE:
        end -= 1
    at = found = used = rows = depth = deepest = kept = 0
    # Only the root and the members of objects are tried, which keeps the scan linear.
    starts_member = True
    while at < len(text) and deepest <= max_depth:
        byte = text[u64(at)]
        if byte == _OPEN and starts_member:
            record = records[found * _RECORD :]
            if _read_array(text, at, end, values[used:], lengths[rows:], record) and record[_STOP] - at >= _MIN_BYTES:
                deepest = max(deepest, depth + record[_RANK])
                found += 1
                used += record[_COUNT]
                rows += record[_EXTENTS] if record[_RANK] > 1 else 0
                at, starts_member = record[_STOP], False
                continue
        skeleton[u64(kept)] = byte
        kept += 1
        if byte == _QUOTE:
            at += 1
            while at < len(text) and text[u64(at)] != _QUOTE:
                at += 2 if text[u64(at)] == _BACKSLASH else 1
        elif byte | 32 == _OPEN_OBJECT:
            depth += 1
            deepest = max(deepest, depth)
        elif byte | 32 == _CLOSE_OBJECT:
            depth -= 1
        starts_member = byte == _COLON or (starts_member and _is_space(byte))
        at += 1
    return found, deepest, kept
