"""A lean HTTP client: requests are bytes made beforehand, and the clock stops at the reply's last byte."""

import re
import socket
from collections.abc import Callable, Mapping
from time import perf_counter
from typing import NamedTuple, Self

HOST = "127.0.0.1"
_TIMEOUT_SECONDS = 120
_CONTENT_LENGTH = re.compile(rb"\ncontent-length: *(\d+)", re.IGNORECASE)


class Request(NamedTuple):
    path: str
    body: bytes = b""
    headers: Mapping[str, object] = {}
    method: str = "POST"

    def encoded(self) -> bytes:
        headers = {"Host": HOST, "Content-Length": len(self.body), **self.headers}
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        return f"{self.method} {self.path} HTTP/1.1\r\n{lines}\r\n".encode() + self.body


class Reply(NamedTuple):
    seconds: float
    head: bytes
    body: bytes


class Refused(Exception):
    """The server's answer was not a success."""


class Connection:
    # Kept between connections, so that no reply is timed with the page faults of a new buffer.
    _spare_buffers: list[bytearray] = []  # noqa: RUF012

    def __init__(self, port: int) -> None:
        self._socket = socket.create_connection((HOST, port), _TIMEOUT_SECONDS)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._buffer = self._spare_buffers.pop() if self._spare_buffers else bytearray(1 << 20)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._socket.close()
        self._spare_buffers.append(self._buffer)

    def exchange(self, request: bytes) -> Reply:
        return self.exchange_lazily(request)()

    def exchange_lazily(self, request: bytes) -> Callable[[], Reply]:
        """The result copies the reply out of the buffer, which would hold up another thread that is on the clock."""
        started = perf_counter()
        self._socket.sendall(request)
        have = 0
        while (head_size := self._buffer.find(b"\r\n\r\n", 0, have) + 4) < 4:
            have = self._receive(have, have + 1)
        head = bytes(self._buffer[:head_size])
        size = head_size + (int(length[1]) if (length := _CONTENT_LENGTH.search(head)) else 0)
        self._receive(have, size)
        seconds = perf_counter() - started

        def reply() -> Reply:
            return Reply(seconds, head, bytes(memoryview(self._buffer)[head_size:size]))

        if not head.startswith(b"HTTP/1.1 2"):
            raise Refused(f"{request[:60]!r} got {head[9:12].decode()}: {reply().body[:500]!r}")
        return reply

    def exchange_raw(self, request: bytes, reply_size: int) -> Reply:
        """For Redis, whose replies have no length in front."""
        started = perf_counter()
        self._socket.sendall(request)
        self._receive(0, reply_size)
        return Reply(perf_counter() - started, b"", bytes(self._buffer[:reply_size]))

    def _receive(self, have: int, wanted: int) -> int:
        if wanted > len(self._buffer):
            self._buffer.extend(bytes(wanted - len(self._buffer)))
        with memoryview(self._buffer) as buffer:
            while have < wanted:
                if not (received := self._socket.recv_into(buffer[have:])):
                    raise ConnectionError("The server hung up")
                have += received
        return have


def send(port: int, request: Request) -> Reply:
    with Connection(port) as connection:
        return connection.exchange(request.encoded())
