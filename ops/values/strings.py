"""String tensors are arrays of Python strings; these walk and weigh them."""

from collections.abc import Iterator

from ops.kernels.arrays import Array

# What CPython spends on a string beside its characters, with the array's pointer to it.
STRING_OVERHEAD = 64
_BATCH = 8192


def batch_spans(count: int) -> Iterator[slice]:
    """Work on strings goes in batches, so that other threads get the GIL between them."""
    return (slice(start, start + _BATCH) for start in range(0, count, _BATCH))


def in_batches(strings: Array) -> Iterator[tuple[slice, list[str]]]:
    return ((span, strings[span].tolist()) for span in batch_spans(len(strings)))


def count_characters(strings: Array) -> int:
    """Cheap even when one long string is repeated a million times."""
    return sum(sum(map(len, batch)) for _, batch in in_batches(strings.ravel()))


def array_bytes(array: Array) -> int:
    if not array.dtype.hasobject:
        return array.nbytes
    text = sum(len("".join(batch).encode()) for _, batch in in_batches(array.ravel()))
    return text + STRING_OVERHEAD * array.size
