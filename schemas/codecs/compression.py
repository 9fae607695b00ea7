"""Content-Encoding: gzip and deflate."""

from collections.abc import Callable, Iterator

from zlib_ng import zlib_ng

from ops.errors import quote
from schemas.reading import Body, Reserve, Unreadable

_WINDOW_BITS = {b"gzip": 31, b"x-gzip": 31, b"deflate": 15}
_READ_BYTES, _WRITE_BYTES = 1 << 16, 1 << 18
# Real ids and floats shrink far less than this.
_SUSPICIOUS_RATIO = 16


def inflate(body: Body, encoding: bytes, check_size: Callable[[int], None], reserve: Reserve) -> Body:
    if encoding not in _WINDOW_BITS:
        raise Unreadable(f"Content-Encoding must be gzip or deflate; got {quote(encoding.decode('latin-1'))}.")
    inflated, measured = bytearray(), False
    for piece in _pieces(memoryview(body), _WINDOW_BITS[encoding]):
        check_size(len(inflated) + len(piece))
        reserve(len(piece))
        inflated += piece
        if not measured and len(inflated) > _SUSPICIOUS_RATIO * len(body):
            # Measuring first, with nothing kept, refuses a bomb quickly and without its memory.
            measured, size = True, 0
            for dropped in _pieces(memoryview(body), _WINDOW_BITS[encoding]):
                size += len(dropped)
                check_size(size)
    return memoryview(inflated)


def _pieces(compressed: memoryview, window_bits: int) -> Iterator[bytes]:
    inflater = zlib_ng.decompressobj(window_bits)
    while compressed or not inflater.eof:
        if inflater.eof:
            inflater = zlib_ng.decompressobj(window_bits)
        offered = compressed[:_READ_BYTES]
        try:
            piece = inflater.decompress(offered, _WRITE_BYTES)
        except zlib_ng.error as error:  # type: ignore[misc]  # Its stub calls the class an instance.
            raise Unreadable(f"The body does not match its Content-Encoding: {error}.") from None
        if not (piece or offered or inflater.eof):
            raise Unreadable("The compressed body ends too soon.")
        compressed = compressed[
            len(offered) - len(inflater.unused_data if inflater.eof else inflater.unconsumed_tail) :
        ]
        yield piece
