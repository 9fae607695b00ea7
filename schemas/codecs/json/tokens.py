"""One JSON element, for the kernels that scan a body. A kind of 0 leaves the element to the general parser."""

from typing import Any

import numpy as np

from ops.kernels.arrays import Array
from ops.kernels.intrinsics import store_word
from ops.kernels.jit import helper
from ops.kernels.text import HIGH_BITS, character_length, first_marked, plain_integer, span_of, u64, word_at
from schemas.codecs.json.decimals import NOT_NORMAL, float_bits, read_digits
from schemas.forms.cells import BOOL, FLOAT, INTEGER, LARGE, NULL, STRING

OPEN, CLOSE, OPEN_OBJECT, CLOSE_OBJECT, COMMA, COLON, QUOTE, BACKSLASH = b'[]{},:"\\'
SPACE, _MINUS, _PLUS, _DOT, _ZERO, _NINE, _E, _U, _TAB, _NEWLINE, _RETURN = b" -+.09eu\t\n\r"
_TRUE, _FALSE, _NULL, _NAN, _INFINITY = (
    u64(int.from_bytes(word, "little")) for word in (b"true", b"false", b"null", b"NaN", b"Infinity")
)
_NAN_BITS, _INFINITY_BITS = np.array([np.nan, np.inf]).view(u64)
_ONES = u64(0x0101010101010101)
# What the byte after a backslash stands for, and each hex digit's value.
_ESCAPED, _HEX = np.zeros(256, np.uint8), np.full(256, -(2**20), np.int64)
_ESCAPED[list(b'"\\/bfnrt')] = list(b'"\\/\b\f\n\r\t')
_HEX[list(b"0123456789abcdefABCDEF")] = [*range(16), *range(10, 16)]


@helper
def is_space(byte: int) -> bool:
    return byte <= SPACE and (byte == SPACE or byte == _NEWLINE or byte == _RETURN or byte == _TAB)  # noqa: SIM109


@helper
def skip_spaces(text: Array, at: int) -> int:
    """Some other byte must follow."""
    while is_space(text[u64(at)]):
        at += 1
    return at


@helper
def last_bracket(text: Array) -> int:
    """The end of the last `]` or `}`. An element that starts before it can be read without passing the end."""
    end = len(text)
    while end and text[end - 1] | 32 != CLOSE_OBJECT:
        end -= 1
    return end


@helper
def special_bytes(word: Any) -> Any:
    """The top bit of the first byte that is a quote, a backslash or a control character is the lowest one set."""
    quotes, backslashes = word ^ _ONES * u64(QUOTE), word ^ _ONES * u64(BACKSLASH)
    return (
        (quotes - _ONES) & ~quotes | (backslashes - _ONES) & ~backslashes | (word - _ONES * u64(SPACE)) & ~word
    ) & HIGH_BITS


@helper
def _code_unit(text: Array, at: int) -> int:
    """Of the escape at `at`; negative if that is not \\uXXXX."""
    if at + 6 > len(text) or text[at] != BACKSLASH or text[at + 1] != _U:
        return -1
    return _HEX[text[at + 2]] * 4096 + _HEX[text[at + 3]] * 256 + _HEX[text[at + 4]] * 16 + _HEX[text[at + 5]]  # type: ignore[no-any-return]


@helper
def _read_escape(text: Array, at: int, strings: Array, used: int) -> tuple[int, int]:
    """Give the ends of the escape and of the text; 0 for the first to give up."""
    if at + 1 < len(text) and _ESCAPED[text[at + 1]]:
        strings[used] = _ESCAPED[text[at + 1]]
        return at + 2, used + 1
    point, low = _code_unit(text, at), _code_unit(text, at + 6)
    if 0xD800 <= point < 0xDC00 and 0xDC00 <= low < 0xE000:
        at, point = at + 6, 0x10000 + ((point - 0xD800) << 10) + low - 0xDC00
    if point < 0 or 0xD800 <= point < 0xE000:
        return 0, used
    following = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000)
    strings[used] = (0xFF80 >> following if following else 0) | point >> 6 * following
    for byte in range(following):
        strings[used + following - byte] = 0x80 | point >> 6 * byte & 0x3F
    return at + 6, used + 1 + following


@helper
def read_string(text: Array, at: int, strings: Array, used: int) -> tuple[int, int]:
    """Copy the string that opens at `at`. Give its end (0 to give up) and that of `strings`, which has room."""
    at += 1
    while at < len(text):
        word = word_at(text, at, 8)
        store_word(strings, used, word)
        special = special_bytes(word) | word & HIGH_BITS
        if not special:
            at, used = at + 8, used + 8
            continue
        plain = first_marked(special)
        at, used = at + plain, used + plain
        if at >= len(text) or text[u64(at)] < SPACE:
            break
        if text[u64(at)] == QUOTE:
            return at + 1, used
        if text[u64(at)] == BACKSLASH:
            at, used = _read_escape(text, at, strings, used)
            if not at:
                break
        else:
            length = character_length(text, at, len(text))
            if not length:
                break
            store_word(strings, used, word_at(text, at, 8))
            at, used = at + length, used + length
    return 0, used


@helper
def _read_word(text: Array, at: int, negative: bool) -> tuple[int, int, Any]:
    """Read true, false, null, NaN or Infinity."""
    word = word_at(text, at, 8)
    if word == _INFINITY:
        return at + 8, FLOAT, _INFINITY_BITS | (u64(negative) << u64(63))
    if negative:
        return at, 0, word
    if word & u64(0xFFFFFFFF) == _NULL:
        return at + 4, NULL, u64(0)
    is_true = word & u64(0xFFFFFFFF) == _TRUE
    if is_true | (word & u64(0xFFFFFFFFFF) == _FALSE):
        return at + 5 - is_true, BOOL, u64(is_true)
    return at + 3, FLOAT if word & u64(0xFFFFFF) == _NAN else 0, _NAN_BITS


@helper
def _read_number(text: Array, at: int, negative: bool) -> tuple[int, int, Any]:
    first = at
    if text[u64(at + 1)] == _DOT:
        at, digits = at + 1, u64(text[u64(at)] - _ZERO)
    else:
        at, digits = read_digits(text, at, u64(0))
    significant = at - first
    kind = INTEGER
    power: Any = 0
    if significant > 1 and text[u64(first)] == _ZERO:
        return at, 0, digits
    if text[u64(at)] == _DOT:
        dot = at
        at, digits = read_digits(text, at + 1, digits)
        kind, power = FLOAT, dot + 1 - at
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
        kind = FLOAT
        power += -np.int64(exponent) if sign == _MINUS else np.int64(exponent)
    if significant > 19:
        fits, _, digits = plain_integer(text, span_of(first, at - first))
        return at, LARGE if fits and kind == INTEGER and not negative else 0, digits
    if kind == FLOAT:
        bits = float_bits(digits, power)
        return at, 0 if bits == NOT_NORMAL else FLOAT, bits | (u64(negative) << u64(63))
    signed = digits < u64(1 << 63) + u64(negative)
    return at, INTEGER if signed else 0 if negative else LARGE, (digits ^ (u64(0) - u64(negative))) + u64(negative)


@helper
def string_end(text: Array, at: int) -> int:
    """Of the string that opens at `at`; beyond the text if it never closes."""
    at += 1
    while at < len(text) and text[u64(at)] != QUOTE:
        at += 2 if text[u64(at)] == BACKSLASH else 1
    return at + 1


@helper
def read_element(text: Array, at: int, end: int, strings: Array, used: int) -> tuple[int, int, Any, int]:
    """Give the element's end, its kind, its cell, and the end of `strings`. `end` is as `last_bracket` gives it."""
    if text[u64(at)] == QUOTE:
        at, stop = read_string(text, at, strings, used)
        return at, STRING if 0 < at < end else 0, u64(span_of(used, stop - used)), stop
    negative = text[u64(at)] == _MINUS
    at += negative
    if _ZERO <= text[u64(at)] <= _NINE:
        at, kind, bits = _read_number(text, at, negative)
    else:
        at, kind, bits = _read_word(text, at, negative)
    return at, kind, bits, used
