"""Splitting, joining and trimming strings."""

from typing import Any

import numpy as np

from ops.kernels.arrays import Array
from ops.kernels.intrinsics import copy_bytes
from ops.kernels.jit import Bytes, BytesOut, FlagsOut, Longs, LongsOut, helper, kernel
from ops.kernels.text import (
    DECIMAL_BYTES,
    HIGH_BITS,
    character_length,
    first_marked,
    length_of,
    plain_integer,
    same_text,
    span_of,
    start_of,
    u64,
    word_at,
    write_decimal,
)

_LOW_BITS = u64(0x0101010101010101)


@helper
def _find(text: Array, at: int, stop: int, separator: Array) -> Any:
    """Where the separator next starts, or `stop`."""
    last = stop - len(separator)
    while at <= last:
        differences = word_at(text, at, 8) ^ u64(separator[0]) * _LOW_BITS
        equal = (differences - _LOW_BITS) & ~differences & HIGH_BITS
        if not equal:
            at += 8
            continue
        at += first_marked(equal)
        if at <= last and (
            len(separator) == 1 or same_text(text, span_of(at, len(separator)), separator, span_of(0, len(separator)))
        ):
            return at
        at += 1
    return stop


@kernel
def count_pieces(text: Bytes, spans: Longs, separator: Bytes, counts: LongsOut) -> None:
    for i in range(len(spans)):
        at, stop, count = start_of(spans[i]), start_of(spans[i]) + length_of(spans[i]), 0
        while at <= stop:
            at = _find(text, at, stop, separator) + len(separator)
            count += 1
        counts[i] = count


@kernel
def cut_pieces(text: Bytes, spans: Longs, separator: Bytes, offsets: Longs, pieces: LongsOut) -> None:
    for i in range(len(spans)):
        at, stop = start_of(spans[i]), start_of(spans[i]) + length_of(spans[i])
        for piece in range(offsets[i], offsets[i + 1]):
            end = _find(text, at, stop, separator)
            pieces[u64(piece)] = span_of(at, end - at)
            at = end + len(separator)


@kernel
def append_parts(joined: BytesOut, cursors: LongsOut, separator: Bytes, text: Bytes, spans: Longs) -> None:
    for i in range(len(spans)):
        at = cursors[i]
        for byte in separator:
            joined[u64(at)] = byte
            at += 1
        copy_bytes(joined, at, text, start_of(spans[i]), length_of(spans[i]))
        cursors[i] = at + length_of(spans[i])


@kernel
def lower_ascii(text: BytesOut, offsets: Longs, beyond_ascii: FlagsOut) -> bool:
    """In place. If any string has other characters too, mark those that do."""
    all_bits = np.uint8(0)
    for at in range(len(text)):
        all_bits = np.uint8(all_bits | text[at])
        text[at] |= np.uint8(32 if np.uint8(text[at] - 65) < 26 else 0)
    if all_bits < 128:
        return False
    for i in range(len(beyond_ascii)):
        for at in range(offsets[i], offsets[i + 1], 8):
            beyond_ascii[i] |= word_at(text, at, offsets[i + 1] - at) & HIGH_BITS != 0
    return True


@helper
def _listed_length(text: Array, at: int, stop: int, characters: Array) -> Any:
    """Of the character at a position, if it is one of these; else 0."""
    length = 1 if text[u64(at)] < 128 else character_length(text, at, stop)
    word, listed = np.int64(word_at(text, at, length)), False
    for each in range(len(characters)):
        listed |= characters[each] == word
    return length if listed else 0


@kernel
def strip_ends(text: Bytes, spans: Longs, characters: Longs, stripped: LongsOut) -> None:
    """A character is its UTF-8, as a little-endian integer."""
    for i in range(len(spans)):
        start, stop = start_of(spans[i]), start_of(spans[i]) + length_of(spans[i])
        while start < stop:
            length = _listed_length(text, start, stop, characters)
            if not length:
                break
            start += length
        while start < stop:
            last = stop - 1
            while last > start and text[u64(last)] & 0xC0 == 0x80:
                last -= 1
            if not _listed_length(text, last, stop, characters):
                break
            stop = last
        stripped[i] = span_of(start, stop - start)


@kernel
def write_integers(bits: Longs, signed: bool, text: BytesOut, spans: LongsOut) -> None:
    for i in range(len(bits)):
        spans[i] = write_decimal(text, (i + 1) * DECIMAL_BYTES, bits[i], signed)


@kernel
def read_integers(text: Bytes, spans: Longs, signs: FlagsOut, magnitudes: LongsOut) -> bool:
    """False unless each string is an integer's one plain spelling."""
    for i in range(len(spans)):
        is_integer, signs[i], magnitudes[i] = plain_integer(text, spans[i])
        if not is_integer:
            return False
    return True
