"""Strings in kernels. A string is a span of a buffer of UTF-8: its start and its length, in one int64."""

from typing import Annotated, Any

import numpy as np

from ops.kernels.arrays import Array
from ops.kernels.hashing import mix
from ops.kernels.intrinsics import choose, copy_bytes, load_word, multiply_high, prefetch, store_word, trailing_zeros
from ops.kernels.jit import Buffer, Bytes, BytesOut, Ids, Longs, LongsOut, helper, kernel

u64 = np.uint64
_LENGTH_BITS = u64(31)
LONGEST_STRING, LONGEST_TEXT = 2**31 - 1, 2**33 - 1
DECIMAL_BYTES = 24
_ZEROS = u64(0x3030303030303030)
HIGH_BITS = u64(0x8080808080808080)


@helper
def span_of(start: int, length: int) -> Any:
    return np.int64(u64(start) << _LENGTH_BITS | u64(length))


@helper
def start_of(span: int) -> Any:
    return np.int64(u64(span) >> _LENGTH_BITS)


@helper
def length_of(span: int) -> Any:
    return np.int64(span) & LONGEST_STRING


@helper
def word_at(text: Array, at: int, length: int) -> Any:
    """The first `length` bytes from `at`, or eight of them, little-endian and padded with zeros."""
    if at + 8 <= len(text):
        # In two shifts, since one of 64 bits is undefined.
        half = u64(4 * choose(length < 8, length, 8))
        return load_word(text, at) & ~(~u64(0) << half << half)
    word = u64(0)
    for byte in range(min(length, len(text) - at)):
        word |= u64(text[u64(at + byte)]) << u64(8 * byte)
    return word


@helper
def first_marked(word: Any) -> Any:
    """The position of a word's first byte that is not zero."""
    return np.int64(trailing_zeros(word) >> u64(3))


@helper
def hash_text(text: Array, span: int, seed: int) -> Any:
    at, left = start_of(span), length_of(span)
    state = u64(seed) + u64(left) * u64(0xA0761D6478BD642F)
    while left > 8:
        factor = load_word(text, at) ^ state
        state += factor * u64(0xE7037ED1A0B428DB) ^ multiply_high(factor, u64(0xE7037ED1A0B428DB))
        at, left = at + 8, left - 8
    return mix(word_at(text, at, left), np.int64(state))  # type: ignore[arg-type]


@helper
def shared_prefix(text: Array, span: int, other_text: Array, other: int) -> Any:
    """How many bytes two strings start with in common."""
    start, other_start, shorter = start_of(span), start_of(other), min(length_of(span), length_of(other))
    for done in range(0, shorter, 8):
        differ = word_at(text, start + done, shorter - done) ^ word_at(other_text, other_start + done, shorter - done)
        if differ:
            return done + first_marked(differ)
    return shorter


@helper
def same_text(text: Array, span: int, other_text: Array, other: int) -> Any:
    """For strings of up to eight bytes, it takes no branch on the answer."""
    length, alike = length_of(other), length_of(span) == length_of(other)
    if length > 8:
        return alike and shared_prefix(text, span, other_text, other) == length
    return alike & (word_at(text, start_of(span), length) == word_at(other_text, start_of(other), length))


@helper
def compare_text(text: Array, span: int, other_text: Array, other: int) -> Any:
    """Negative, zero or positive. The order of UTF-8 bytes is that of code points."""
    shared = shared_prefix(text, span, other_text, other)
    if shared == min(length_of(span), length_of(other)):
        return length_of(span) - length_of(other)
    return np.int64(text[start_of(span) + shared]) - np.int64(other_text[start_of(other) + shared])


@helper
def append_text(target: Array, at: int, text: Array, span: int) -> Any:
    """Give the end. Up to 15 bytes after it may be overwritten."""
    start, length = start_of(span), length_of(span)
    if length <= 16 and start + 16 <= len(text) and at + 16 <= len(target):
        copy_bytes(target, at, text, start, 16)
    else:
        copy_bytes(target, at, text, start, length)
    return at + length


@helper
def character_length(text: Array, at: int, stop: int) -> int:
    """Of the character that starts with a byte above 127; or 0 if that is not UTF-8."""
    first = text[u64(at)]
    length = 2 if 0xC2 <= first <= 0xDF else 3 if 0xE0 <= first <= 0xEF else 4 if 0xF0 <= first <= 0xF4 else 0
    if not length or at + length > stop:
        return 0
    # These bounds rule out overlong forms, surrogates, and what is beyond Unicode.
    low = 0xA0 if first == 0xE0 else 0x90 if first == 0xF0 else 0x80
    high = 0x9F if first == 0xED else 0x8F if first == 0xF4 else 0xBF
    for following in range(1, length):
        if not low <= text[u64(at + following)] <= high:
            return 0
        low, high = 0x80, 0xBF
    return length


@helper
def is_utf8(text: Array, at: int, stop: int) -> bool:
    while at < stop:
        high = word_at(text, at, stop - at) & HIGH_BITS
        if not high:
            at += 8
            continue
        at += first_marked(high)
        length = character_length(text, at, stop)
        if not length:
            return False
        at += length
    return True


@helper
def plain_integer(text: Array, span: int) -> tuple[bool, bool, Any]:
    """Whether a string is an integer's one plain spelling, within 64 bits and a sign; its sign; and its magnitude."""
    at, stop = start_of(span), start_of(span) + length_of(span)
    negative = at < stop and text[u64(at)] == 45
    at += negative
    magnitude = u64(0)
    if at == stop or (text[u64(at)] == 48 and (negative or stop - at > 1)):
        return False, negative, magnitude
    for position in range(at, stop):
        digit = u64(text[u64(position)]) - u64(48)
        if digit > u64(9) or magnitude > u64(1844674407370955161) - u64(digit > u64(5)):
            return False, negative, magnitude
        magnitude = magnitude * u64(10) + digit
    return True, negative, magnitude


@kernel
def total_length(spans: Longs) -> int:
    total = 0
    for i in range(len(spans)):
        total += length_of(spans[i])
    return total


@kernel
def spans_between(offsets: Ids, spans: LongsOut) -> bool:
    """False if a string is too long."""
    all_bits = 0
    for i in range(len(spans)):
        spans[i] = span_of(offsets[i], offsets[i + 1] - offsets[i])
        all_bits |= offsets[i + 1] - offsets[i]
    return all_bits <= LONGEST_STRING


@kernel
def spans_of_views(views: Annotated[Array, Buffer(("uint32",))], spans: LongsOut) -> bool:
    """False if some string is too long to be within its view."""
    longest = np.uint32(0)
    for i in range(len(spans)):
        spans[i] = span_of(16 * i + 4, views[u64(4 * i)])
        longest = max(longest, views[u64(4 * i)])
    return bool(longest <= 12)


@kernel
def pack_text(text: Bytes, spans: Longs, gap: int, packed: BytesOut, offsets: LongsOut) -> None:
    """Put strings end to end, each followed by `gap` zero bytes."""
    offsets[0] = at = 0
    for i in range(len(spans)):
        prefetch(text, start_of(spans[min(i + 16, len(spans) - 1)]))
        at = append_text(packed, at, text, spans[i])
        if gap:
            packed[u64(at)] = 0
        at += gap
        offsets[i + 1] = at


@kernel
def move_spans(spans: Longs, distance: int, moved: LongsOut) -> None:
    for i in range(len(spans)):
        moved[i] = spans[i] + span_of(distance, 0)


@helper
def _eight_digits(number: Any) -> Any:
    """One digit in each byte, the first in the lowest. Each step splits every part of the word in two."""
    fours = number // u64(10_000) | number % u64(10_000) << u64(32)
    upper = fours * u64(10_486) >> u64(20) & u64(0x7F0000007F)
    twos = upper | fours - upper * u64(100) << u64(16)
    upper = twos * u64(103) >> u64(10) & u64(0x000F000F000F000F)
    return upper | twos - upper * u64(10) << u64(8)


@helper
def write_decimal(text: Array, stop: int, bits: int, signed: bool) -> Any:
    """Write an integer so that it ends at `stop`, and give its span. It may overwrite DECIMAL_BYTES."""
    negative = signed and bits < 0
    at, left = stop - 8, u64(0) - u64(bits) if negative else u64(bits)
    while left >= u64(10**8):
        store_word(text, at, _eight_digits(left % u64(10**8)) | _ZEROS)
        at, left = at - 8, left // u64(10**8)
    digits = _eight_digits(left)
    store_word(text, at, digits | _ZEROS)
    start = at + first_marked(digits | u64(1 << 56)) - negative
    if negative:
        text[u64(start)] = 45
    return span_of(start, stop - start)
