"""Comparing and sorting strings, by code point."""

from typing import Annotated

import numpy as np

from ops.kernels.arrays import Array
from ops.kernels.intrinsics import copy_bytes, swap_bytes
from ops.kernels.jit import Buffer, Bytes, Longs, LongsOut, kernel
from ops.kernels.text import LONGEST_STRING, compare_text, length_of, shared_prefix, start_of, u64, word_at

Signs = Annotated[Array, Buffer(("int8",), writable=True)]


def compare_pairs(text: Array, spans: Array, other_text: Array, others: Array) -> Array:
    """-1, 0 or 1 for each pair. The flat arrays are of one length, or one of them has a single string."""
    signs = np.empty(len(others) if len(spans) == 1 else len(spans), np.int8)
    _compare(text, spans, other_text, others, signs)
    return signs


def sorted_order(text: Array, spans: Array) -> Array:
    """numpy sorts by the first eight bytes that differ at all, and a kernel settles the ties."""
    words = np.empty(len(spans), np.int64)
    _leading_words(text, spans, words)
    order = words.argsort()
    _sort_ties(text, spans, words.take(order), order, words)
    return order


@kernel
def _compare(text: Bytes, spans: Longs, other_text: Bytes, others: Longs, signs: Signs) -> None:
    for i in range(len(signs)):
        order = compare_text(text, spans[i * (len(spans) > 1)], other_text, others[i * (len(others) > 1)])
        signs[i] = np.int8(order > 0) - np.int8(order < 0)


@kernel
def _leading_words(text: Bytes, spans: Longs, words: LongsOut) -> None:
    skipped = LONGEST_STRING
    for i in range(len(spans)):
        skipped = min(skipped, shared_prefix(text, spans[0], text, spans[i]))
        if not skipped:
            break
    for i in range(len(spans)):
        word = word_at(text, start_of(spans[i]) + skipped, length_of(spans[i]) - skipped)
        words[i] = swap_bytes(word) ^ u64(1 << 63)


@kernel
def _sort_ties(text: Bytes, spans: Longs, words: Longs, order: LongsOut, spare: LongsOut) -> None:
    """A merge sort of each run of equal words."""
    start = 0
    while start < len(order):
        stop = start + 1
        while stop < len(order) and words[stop] == words[start]:
            stop += 1
        width = 1
        while width < stop - start:
            for first in range(start, stop - width, 2 * width):
                left, right, end = 0, first + width, min(first + 2 * width, stop)
                copy_bytes(spare, 0, order, first, 8 * width)
                while left < width:
                    to = left + right - width
                    if right < end and compare_text(text, spans[order[right]], text, spans[spare[left]]) < 0:
                        order[to] = order[right]
                        right += 1
                    else:
                        order[to] = spare[left]
                        left += 1
            width *= 2
        start = stop
