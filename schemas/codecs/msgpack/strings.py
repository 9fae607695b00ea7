"""Write strings as a MessagePack array, with the shortest headers."""

import numpy as np

from ops.kernels.arrays import Array
from ops.kernels.intrinsics import prefetch
from ops.kernels.jit import Bytes, BytesOut, Longs, OptionalFlags, helper, kernel
from ops.kernels.text import append_text, length_of, start_of, u64
from ops.values.strings import Strings

_NIL, _FIXED_ARRAY, _FIXED_STRING, _STRING8, _STRING16, _ARRAY16 = b"\xc0\x90\xa0\xd9\xda\xdc"


def pack_strings(strings: Strings, valid: Array | None = None) -> memoryview:
    packed = np.empty(strings.text_bytes + 5 * len(strings) + 24, np.uint8)
    return packed[: _pack(strings.text, strings.spans, valid, packed)].data


@helper
def _long_header(packed: Array, at: int, first: int, count: int) -> int:
    """`first` marks a count of 16 bits, and the next byte value one of 32."""
    size = 2 if count < 1 << 16 else 4
    packed[at] = first + (size == 4)
    for byte in range(size):
        packed[at + size - byte] = count >> 8 * byte
    return at + 1 + size


@kernel
def _pack(text: Bytes, spans: Longs, valid: OptionalFlags, packed: BytesOut) -> int:
    packed[0] = _FIXED_ARRAY + len(spans)
    at = 1 if len(spans) < 16 else _long_header(packed, 0, _ARRAY16, len(spans))
    for i in range(len(spans)):
        prefetch(text, start_of(spans[min(i + 16, len(spans) - 1)]))
        length = length_of(spans[i])
        if length < 32:
            packed[u64(at)] = _NIL if valid is not None and not valid[i] else _FIXED_STRING + length
            at += 1
        elif length < 256:
            packed[u64(at)], packed[u64(at + 1)] = _STRING8, length
            at += 2
        else:
            at = _long_header(packed, at, _STRING16, length)
        at = append_text(packed, at, text, spans[i])
    return at
