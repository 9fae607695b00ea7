"""Finding the repeats among short strings, far faster than a table can find each."""

from typing import Annotated

import numpy as np

from ops.kernels.arrays import Array
from ops.kernels.intrinsics import choose
from ops.kernels.jit import Buffer, Bytes, Longs, LongsOut, kernel
from ops.kernels.text import length_of, start_of, u64, word_at

_SLOT_BITS = 13
# After this many strings, it gives up unless a third have been repeats.
_TRIAL = 2048
Recent = Annotated[Array, Buffer(("int64",), writable=True, rank=2)]


def code_repeats(text: Array, spans: Array) -> tuple[Array, Array] | None:
    """Entries as spans, and each string's number among them. A string may have several entries."""
    entries, codes = np.empty(len(spans) + 1, np.int64), np.empty(len(spans), np.int64)
    count = _code(text, spans, np.zeros((1 << _SLOT_BITS, 3), np.int64), entries, codes)
    return (entries[:count], codes) if count else None


@kernel
def _code(text: Bytes, spans: Longs, recent: Recent, entries: LongsOut, codes: LongsOut) -> int:
    """A slot has the last string that fell in it: two words, then its length plus one below its entry's number."""
    count = 0
    for i in range(len(spans)):
        if i == _TRIAL and 3 * count > 2 * _TRIAL:
            return 0
        start, length = start_of(spans[i]), length_of(spans[i])
        first, second = word_at(text, start, length), u64(0)
        if length > 8:
            second = word_at(text, start + 8, length - 8)
        slot = (first ^ second * u64(0xE7037ED1A0B428DB)) * u64(0x9E3779B97F4A7C15) >> u64(64 - _SLOT_BITS)
        last = recent[slot, 2]
        differs = (recent[slot, 0] ^ np.int64(first)) | (recent[slot, 1] ^ np.int64(second)) | (last & 31 ^ length + 1)
        is_new = (differs != 0) | (length > 16)
        code = choose(is_new, count, last >> 5)
        recent[slot, 0], recent[slot, 1], recent[slot, 2] = (
            first,
            second,
            code << 5 | choose(length > 16, 0, length + 1),
        )
        entries[u64(count)], codes[i] = spans[i], code
        count += is_new
    return count
