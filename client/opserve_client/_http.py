"""HTTP/1.1 without I/O, for both transports. httptools parses; httpx's own h11 would cost more than the server."""

from collections.abc import AsyncIterator, Iterator, Sequence
from typing import Any

import httptools
import httpx
import numpy as np

from opserve_client._encoding import LARGE_BYTES, Piece

# Under the idle timeout of the server and of the usual load balancers, so that the client lets go first.
IDLE_SECONDS = 50
MAX_CONNECTIONS = 100
SCRATCH_BYTES = 64 * 1024
_FIRST_READ_BYTES = 4096
_WRITE_BYTES = 1 << 20
# All that the client reads. httpx spends microseconds on each header that it is given.
_WANTED_HEADERS = (b"etag", b"retry-after", b"x-request-id")


class Pieces(httpx.SyncByteStream, httpx.AsyncByteStream):
    """A body that is never joined, and can be sent again."""

    def __init__(self, pieces: Sequence[Piece]) -> None:
        self.pieces = pieces

    def __iter__(self) -> Iterator[Any]:
        return iter(self.pieces)

    async def __aiter__(self) -> AsyncIterator[Any]:
        for piece in self.pieces:
            yield piece


def address_of(url: httpx.URL) -> tuple[str, int]:
    return url.raw_host.decode(), url.port or (443 if url.scheme == "https" else 80)


def writes_of(request: httpx.Request) -> list[Piece]:
    """A small request is one write."""
    assert isinstance(request.stream, Pieces)
    headers = b"\r\n".join(map(b": ".join, request.headers.raw))
    head = b"%b %b HTTP/1.1\r\n%b\r\n\r\n" % (request.method.encode(), request.url.raw_path, headers)
    pieces = request.stream.pieces
    if sum(map(len, pieces)) < LARGE_BYTES:
        return [b"".join([head, *pieces])]
    return [head, *slices_of(pieces)]


def slices_of(pieces: Sequence[Piece]) -> list[Piece]:
    """A large body is many writes, so that a timeout measures silence, not size."""
    views = [memoryview(piece) for piece in pieces]
    return [view[at : at + _WRITE_BYTES] for view in views for at in range(0, len(view), _WRITE_BYTES)]


class ReplyReader:
    """Reads one reply: receive into `space()`, then call `advance`, until `response` is set.

    A body of known length is received straight into its final buffer.
    """

    response: httpx.Response | None = None
    keep_alive = False
    _status = 0
    _length: int | None = None
    _chunked = False
    _unfilled: memoryview | None = None

    def __init__(self, scratch: memoryview) -> None:
        self._scratch = scratch
        self._headers: list[tuple[bytes, bytes]] = []
        self._pieces: list[Piece] = []
        self._parser: Any = httptools.HttpResponseParser(self)

    def space(self) -> memoryview:
        if self._unfilled is not None:
            return self._unfilled
        return self._scratch if self._status else self._scratch[:_FIRST_READ_BYTES]

    def advance(self, count: int) -> None:
        """`count` bytes have arrived; 0 is the end of the connection."""
        if not count:
            if not self._status or self._length is not None or self._chunked:
                raise httpx.RemoteProtocolError("the connection closed before the reply was complete")
            self._finish()
        elif self._unfilled is not None:
            self._unfilled = self._unfilled[count:]
            if not self._unfilled:
                self._finish()
        else:
            self._parse(self._scratch[:count])

    def _parse(self, received: memoryview) -> None:
        try:
            self._parser.feed_data(received)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            raise httpx.RemoteProtocolError(f"the reply is not HTTP ({error})") from None
        if self.response is not None:
            # The parser and this reader refer to each other, and the body should not wait for the collector.
            self._parser = None
        elif self._status and self._length:
            body, begun = np.empty(self._length, np.uint8).data, b"".join(self._pieces)
            body[: len(begun)] = begun
            self._pieces, self._unfilled, self._parser = [body], body[len(begun) :], None

    def _finish(self) -> None:
        self.response = httpx.Response(self._status, headers=self._headers, stream=Pieces(self._pieces))

    def on_message_begin(self) -> None:
        if self.response is not None:
            raise ValueError("a second reply to one request")

    def on_header(self, name: bytes, value: bytes) -> None:
        name = name.lower()
        if name in _WANTED_HEADERS:
            self._headers.append((name, value))
        elif name == b"content-length":
            self._length = int(value)
        elif name == b"transfer-encoding":
            self._chunked = True

    def on_headers_complete(self) -> None:
        status = self._parser.get_status_code()
        if status < 200:
            self._headers.clear()
        else:
            self._status, self.keep_alive = status, self._parser.should_keep_alive()

    def on_body(self, piece: bytes) -> None:
        self._pieces.append(piece)

    def on_message_complete(self) -> None:
        if self._status:
            self._finish()
