"""JSON replies, from documents that hold flat columns."""

from collections.abc import Iterator
from typing import Any, cast

import numpy as np
import orjson

from ops.kernels.arrays import Array
from ops.kernels.intrinsics import prefetch, store_word
from ops.kernels.jit import Bytes, BytesOut, Longs, OptionalFlags, kernel
from ops.kernels.text import first_marked, length_of, start_of, u64, word_at
from ops.values.columns import Column, unmasked
from ops.values.scalars import name_non_finite
from ops.values.strings import Strings
from schemas.codecs.json.tokens import CLOSE, COMMA, OPEN, QUOTE, special_bytes
from schemas.reading import Body

# An element's text, with its comma and any quotes, at most.
_TEXT_BYTES = {"b": 6, "u": 23, "i": 23, "f": 25}
_FEW, _BATCH = 16, 16384
# orjson escapes every NUL that it writes, so a bare one can mark where an array goes.
_GAP = orjson.Fragment(b"\0")
# For each byte, the length of its spelling in a string, then that spelling.
_SPELLINGS = np.array(
    [
        [len(text), *text.ljust(7)]
        for byte in range(256)
        for text in [orjson.dumps(chr(byte))[1:-1] if byte < 128 else bytes([byte])]
    ],
    np.uint8,
)


def text_bytes(column: Column) -> int:
    """Bound a column's JSON."""
    values, _ = unmasked(column)
    if isinstance(values, Strings):
        # An escape takes up to 6 bytes.
        return 6 * values.text_bytes + 5 * values.size
    return column.size * (6 if column.dtype.itemsize == 1 else _TEXT_BYTES[column.dtype.kind])


def write_json(document: Any, *, int64_as_string: bool = False) -> list[Body]:
    """Give the text in pieces. Large arrays are written in batches, to share the GIL."""
    large: list[Column] = []

    def write_array(column: Column) -> object:
        if len(column) <= _FEW and not int64_as_string and column.dtype.kind in "ib":
            return column.tolist()
        if len(column) <= _BATCH:
            return orjson.Fragment(_array_text(column, int64_as_string))
        large.append(column)
        return _GAP

    text = orjson.dumps(document, default=write_array)
    if not large:
        return [text]
    first, *rest = text.split(b"\0")
    pieces: list[Body] = [first]
    for column, following in zip(large, rest, strict=True):
        pieces += (*_array_pieces(column, int64_as_string), following)
    return pieces


def _array_pieces(column: Column, int64_as_string: bool) -> Iterator[Body]:
    for start in range(0, len(column), _BATCH):
        yield b"," if start else b"["
        yield memoryview(_array_text(column[start : start + _BATCH], int64_as_string))[1:-1]
    yield b"]"


def _array_text(column: Column, int64_as_string: bool) -> bytes:
    if type(column) is not np.ndarray:
        values, valid = unmasked(column)
        if isinstance(values, Strings):
            written = np.empty(text_bytes(values) + 24, np.uint8)
            return written[: _write_strings(values.text, values.spans, valid, written)].tobytes()
        elements = np.array(_array_text(values, int64_as_string)[1:-1].split(b","), object)
        return b"[%b]" % b",".join(np.where(cast(Array, valid), elements, b"null").tolist())
    kind = column.dtype.kind
    if kind == "f":
        # As float64, so that a reader that parses doubles gets the very same number.
        column = column.astype(np.float64, copy=False)
    text = orjson.dumps(column, option=orjson.OPT_SERIALIZE_NUMPY)
    if kind == "f" and b"n" in text:
        names = (name_non_finite(number).encode() for number in column[~np.isfinite(column)].tolist())
        return text.replace(b"null", b'"%b"') % tuple(names)
    if int64_as_string and kind != "f" and column.itemsize == 8 and len(column):
        return b'["%b"]' % text[1:-1].replace(b",", b'","')
    return text


@kernel
def _write_strings(text: Bytes, spans: Longs, valid: OptionalFlags, out: BytesOut) -> int:
    at = 1
    for i in range(len(spans)):
        prefetch(text, start_of(spans[min(i + 16, len(spans) - 1)]))
        if valid is not None and not valid[i]:
            store_word(out, at, u64(0x2C6C6C756E))  # null,
            at += 5
            continue
        out[u64(at)] = QUOTE
        at, read, stop = at + 1, start_of(spans[i]), start_of(spans[i]) + length_of(spans[i])
        while read < stop:
            word = word_at(text, read, 8)
            store_word(out, at, word)
            special = special_bytes(word)
            plain = min(first_marked(special) if special else 8, stop - read)
            at, read = at + plain, read + plain
            if plain < 8 and read < stop:
                for byte in range(6):
                    out[u64(at + byte)] = _SPELLINGS[text[u64(read)], byte + 1]
                at, read = at + _SPELLINGS[text[u64(read)], 0], read + 1
        out[u64(at)], out[u64(at + 1)] = QUOTE, COMMA
        at += 2
    at = max(at, 2)
    out[0], out[at - 1] = OPEN, CLOSE
    return at
