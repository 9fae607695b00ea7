"""The Open Inference Protocol's binary BYTES: each string follows its length, as a little-endian uint32."""

from math import prod
from typing import Any

import numpy as np

from ops.errors import Invalid
from ops.kernels.arrays import Array
from ops.kernels.intrinsics import prefetch, store_word
from ops.kernels.jit import Bytes, BytesOut, Longs, LongsOut, helper, kernel
from ops.kernels.text import LONGEST_STRING, append_text, is_utf8, length_of, span_of, start_of, u64, word_at
from ops.values.strings import Strings
from schemas.forms.elements import check_count
from schemas.reading import Reserve

_LENGTH_BYTES = 4


def read_framed(framed: memoryview, shape: tuple[int, ...], field: str, reserve: Reserve) -> Strings:
    """The strings stay where they are."""
    data, room = np.frombuffer(framed, np.uint8), min(prod(shape), len(framed) // _LENGTH_BYTES)
    reserve(8 * room)
    spans = np.empty(room, np.int64)
    count, end, misfit = _find_spans(data, spans)
    if end <= len(data):
        check_count(count, shape, field)
    if end != len(data):
        detail = f"The BYTES elements take {end} bytes by their lengths; got {len(data)}."
        raise Invalid(detail, field, code="shape_mismatch")
    if misfit >= 0:
        raise Invalid("A BYTES element must be UTF-8 text.", f"{field}[{misfit}]")
    return Strings(spans.reshape(shape), data)


def write_framed(strings: Strings) -> memoryview:
    framed = np.empty(strings.text_bytes + _LENGTH_BYTES * len(strings) + 16, np.uint8)
    return framed[: _frame(strings.text, strings.spans, framed)].data


@helper
def _length_at(framed: Array, at: int) -> Any:
    return np.int64(word_at(framed, at, _LENGTH_BYTES))


@kernel
def _find_spans(framed: Bytes, spans: LongsOut) -> tuple[int, int, int]:
    """Give their count, where the last ends, which may be out of bounds, and the first that is not text, or -1."""
    count, at, misfit = 0, 0, -1
    while count < len(spans) and at + _LENGTH_BYTES <= len(framed):
        start, length = at + _LENGTH_BYTES, _length_at(framed, at)
        spans[count], at = span_of(start, length), start + length
        if misfit < 0 and at <= len(framed) and not (length <= LONGEST_STRING and is_utf8(framed, start, at)):
            misfit = count
        count += 1
    return count, at, misfit


@kernel
def _frame(text: Bytes, spans: Longs, framed: BytesOut) -> int:
    at = 0
    for i in range(len(spans)):
        prefetch(text, start_of(spans[min(i + 16, len(spans) - 1)]))
        store_word(framed, at, u64(length_of(spans[i])))
        at = append_text(framed, at + _LENGTH_BYTES, text, spans[i])
    return at
