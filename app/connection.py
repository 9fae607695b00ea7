"""An HTTP/1.1 connection for uvicorn, on httptools.

uvicorn's own starts a task and a timer for each request, copies a body five times, and pauses
the socket every 64 KiB. That costs more than most of our requests do. This one keeps one task and
one timer for a connection, and has the socket fill a large body's final buffer.
"""

import asyncio
import logging
import math
from collections import deque
from contextlib import suppress
from http import HTTPStatus
from typing import Any, cast
from urllib.parse import unquote

import httptools
from starlette.types import Message, Scope
from uvicorn import Config
from uvicorn.server import ServerState

from app.errors import TooSlow
from app.problems import refuse
from ops.errors import Refusal, TooLarge
from schemas.reading import Body, Unreadable

_LONGEST_HEAD = 64 * 1024
_LINGER_SECONDS = 5
# A body must average this rate, or a trickle could hold its memory for ever.
_SLOWEST_BYTES_PER_SECOND = 64 * 1024
_SMALL_REPLY = 4096
_READ_BYTES = 1 << 20
# Reading pauses when this much of a body, or this many pipelined requests, wait for the application.
_BUFFERED_BYTES, _QUEUED_REQUESTS = 1 << 20, 16
_STATUS_LINES = {status.value: f"HTTP/1.1 {status.value} {status.phrase}".encode() for status in HTTPStatus}
_ASGI = {"version": "3.0", "spec_version": "2.3"}
_CLOSE = (b"connection", b"close")
_header_line = b": ".join
# Every connection reads into this, and has parsed it before the next one reads.
_SCRATCH = memoryview(bytearray(256 * 1024))

log = logging.getLogger("opserve")


class Exchange:
    """One request, and the ASGI calls that read and answer it. Every reply of ours has a Content-Length."""

    received = drained = answered = invited = False
    head = b""
    # When the client must have sent more. Each piece earns it some time, up to the timeout.
    due = math.inf
    # The part of the application's buffer that the socket has yet to fill.
    unfilled: memoryview | None = None

    def __init__(self, connection: "Connection", scope: Scope, keep_alive: bool) -> None:
        self.connection, self.scope, self.keep_alive = connection, scope, keep_alive
        self.pieces: deque[bytes] = deque()

    def _awaits_invitation(self) -> bool:
        return not self.invited and dict(self.scope["headers"]).get(b"expect", b"").lower() == b"100-continue"

    async def receive(self, into: memoryview | None = None) -> Message:
        """Beyond ASGI, `into` takes all the rest of a body whose length is known."""
        connection, pieces = self.connection, self.pieces
        if into is not None:
            while pieces:
                piece = self._next_piece()
                into[: len(piece)], into = piece, into[len(piece) :]
            self.unfilled = into
        while not pieces and (self.drained or not self.received):
            if connection.transport.is_closing():
                return {"type": "http.disconnect"}
            if self._awaits_invitation():
                connection.outgoing.append(b"HTTP/1.1 100 Continue\r\n\r\n")
                connection.flush()
            self.invited = True
            await self._more_of_the_body()
        piece = self._next_piece() if pieces else b""
        self.drained = self.received and not pieces
        return {"type": "http.request", "body": piece, "more_body": not self.drained}

    def _next_piece(self) -> bytes:
        piece = self.pieces.popleft()
        self.connection.buffered -= len(piece)
        self.due += len(piece) / _SLOWEST_BYTES_PER_SECOND
        return piece

    def note_filled(self, size: int) -> None:
        self.unfilled = self.unfilled and self.unfilled[size:]
        latest = self.connection.loop.time() + self.connection.client_timeout
        self.due = min(self.due + size / _SLOWEST_BYTES_PER_SECOND, latest)

    async def _more_of_the_body(self) -> None:
        connection, now = self.connection, self.connection.loop.time()
        self.due = min(self.due, now + connection.client_timeout)
        if now >= self.due:
            raise TooSlow("The body stalled, or came too slowly (--client-timeout).")
        alarm = connection.loop.call_at(self.due, connection.wake)
        await connection.more_input()
        alarm.cancel()

    async def send(self, message: Message) -> None:
        connection = self.connection
        if "status" in message:
            headers, self.unfilled = message["headers"], None
            # A client that was never invited to send its body may or may not send it.
            if _CLOSE in headers or connection.retiring or (not self.received and self._awaits_invitation()):
                self.keep_alive = False
            # Held back, to go out in one packet with the body.
            self.head = connection.head(
                message["status"], headers if self.keep_alive else dict.fromkeys([*headers, _CLOSE])
            )
            return
        if connection.congested:
            await connection.congested
        self.answered = not message.get("more_body")
        connection.outgoing += (self.head, b"" if self.scope["method"] == "HEAD" else message["body"])
        if self.answered and len(message["body"]) < _SMALL_REPLY:
            # After the other requests that are ready: system calls between them would cool the processor's caches.
            connection.loop.call_soon(connection.flush)
        else:
            connection.flush()
        self.head = b""


class Connection(asyncio.BufferedProtocol):
    def __init__(self, client_timeout: float, config: Config, server_state: ServerState, **_: object) -> None:
        self._app: Any = config.loaded_app
        self.client_timeout = client_timeout
        self._server = server_state
        self._idle_seconds = config.timeout_keep_alive
        self.loop = asyncio.get_running_loop()
        self._parser = self._new_parser()
        self._queue: deque[Exchange] = deque()
        self._incoming: Exchange | None = None
        self._input: asyncio.Future[None] | None = None
        self._url = b""
        self._headers: list[tuple[bytes, bytes]] = []
        self._head_bytes = 0
        self._fault: Refusal | None = None
        self._paused = self._active = False
        self.outgoing: list[bytes] = []
        self.buffered = 0
        self.retiring = False
        self.congested: asyncio.Future[None] | None = None

    def _new_parser(self) -> Any:
        parser = httptools.HttpRequestParser(cast(Any, self))
        parser.set_dangerous_leniencies(lenient_data_after_close=True)
        return parser

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._timer = self.loop.call_later(self._idle_seconds, self._close_if_idle)
        task = self.loop.create_task(self._serve())
        self._server.connections.add(cast(Any, self))
        self._server.tasks.add(task)
        task.add_done_callback(self._server.tasks.discard)

    def connection_lost(self, exc: Exception | None) -> None:
        self._server.connections.discard(cast(Any, self))
        self._timer.cancel()
        self._parser = self._incoming = None
        self.resume_writing()
        self.wake()

    def shutdown(self) -> None:
        """uvicorn is stopping: finish the request in flight, and no more."""
        self.retiring = True
        if not self._queue:
            self._close()

    def pause_writing(self) -> None:
        self.congested = self.loop.create_future()

    def resume_writing(self) -> None:
        if self.congested and not self.congested.done():
            self.congested.set_result(None)
        self.congested = None

    def get_buffer(self, sizehint: int) -> memoryview:
        unfilled = self._incoming and self._incoming.unfilled
        return unfilled[:_READ_BYTES] if unfilled else _SCRATCH

    def buffer_updated(self, nbytes: int) -> None:
        exchange = self._incoming
        if not (exchange and exchange.unfilled):
            self._parse(_SCRATCH[:nbytes])
            return
        self._active = True
        exchange.note_filled(nbytes)
        if not exchange.unfilled:
            # The old parser still waits for the bytes that went past it.
            self._parser = self._new_parser()
            self.on_message_complete()
            self.wake()
        elif nbytes == _READ_BYTES:
            # The event loop would read on and on, while other connections wait.
            self._pause()
            self.wake()

    def _pause(self) -> None:
        """Until the application asks for more."""
        self._paused = True
        self.transport.pause_reading()

    def _parse(self, data: Body) -> None:
        if self._fault:
            return
        self._head_bytes += len(data)
        while data:
            try:
                self._parser.feed_data(data)
                break
            except httptools.HttpParserUpgrade as upgrade:
                data = self._decline_upgrade() + data[upgrade.args[0] :]
            except httptools.HttpParserError:
                self._fault = Unreadable("The request is not valid HTTP/1.1.")
                break
        if self._head_bytes > _LONGEST_HEAD:
            self._fault = TooLarge(f"A request's line, headers and trailers are limited to {_LONGEST_HEAD} bytes.")
        if self.buffered > _BUFFERED_BYTES or len(self._queue) > _QUEUED_REQUESTS:
            self._pause()
        self.wake()

    def _decline_upgrade(self) -> bytes:
        """Give the head again without its offer. Java offers HTTP/2 by default, and the parser skips the body."""
        scope = self._queue.pop().scope
        headers = [header for header in scope["headers"] if header[0] != b"upgrade"]
        start = b"%b %b?%b HTTP/1.1" % (scope["method"].encode(), scope["raw_path"], scope["query_string"])
        self._parser = self._new_parser()
        return b"\r\n".join([start, *map(_header_line, headers), b"", b""])

    def on_url(self, url: bytes) -> None:
        self._url += url

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers.append((name.lower(), value.rstrip()))

    def on_headers_complete(self) -> None:
        parser, url = self._parser, httptools.parse_url(self._url)
        path = url.path.decode()
        scope = {
            "type": "http",
            "asgi": _ASGI,
            "http_version": (version := parser.get_http_version()),
            "method": (method := parser.get_method().decode()),
            "path": unquote(path) if "%" in path else path,
            "raw_path": url.path,
            "query_string": url.query or b"",
            "headers": self._headers,
        }
        if method == "CONNECT":
            raise ValueError("This is no proxy.")
        self._url, self._headers, self._head_bytes = b"", [], 0
        self._incoming = Exchange(self, scope, version == "1.1" and parser.should_keep_alive())
        self._queue.append(self._incoming)

    def on_body(self, piece: bytes) -> None:
        self._active, self._head_bytes = True, 0
        # After an early refusal the rest is dropped, so that a client that is still sending gets to read it.
        if self._incoming and not self._incoming.answered:
            self._incoming.pieces.append(piece)
            self.buffered += len(piece)

    def on_message_complete(self) -> None:
        if self._incoming:
            self._incoming.received = True
        self._incoming, self._headers = None, []

    def wake(self) -> None:
        waiter, self._input = self._input, None
        if waiter and not waiter.done():
            waiter.set_result(None)

    def more_input(self) -> asyncio.Future[None]:
        self._input = waiter = self.loop.create_future()
        if self._fault:
            self._refuse(self._fault)
        elif self._paused:
            self._paused = False
            self.transport.resume_reading()
        return waiter

    def head(self, status: int, headers: Any) -> bytes:
        lines = [_STATUS_LINES[status], *map(_header_line, self._server.default_headers), *map(_header_line, headers)]
        return b"\r\n".join(lines) + b"\r\n\r\n"

    def flush(self) -> None:
        if self.outgoing and not self.transport.is_closing():
            self.transport.writelines(self.outgoing)
        self.outgoing = []

    def _close(self) -> None:
        self.flush()
        self.transport.close()

    def _refuse(self, fault: Refusal) -> None:
        reply = refuse(fault, "")
        body = b"".join(reply.pieces)
        headers = [(b"content-type", reply.media_type), (b"content-length", b"%d" % len(body)), _CLOSE]
        self.outgoing += (self.head(reply.status, headers), body)
        self._close()

    def _close_if_idle(self) -> None:
        if not self._active and self._input:
            self._close()
        self._active = False
        self._timer = self.loop.call_later(self._idle_seconds, self._close_if_idle)

    async def _linger(self, exchange: Exchange) -> None:
        """Closing on a client that is still sending would reset the connection before it reads our refusal."""
        if exchange.received or self.transport.is_closing():
            return
        self.flush()
        self.transport.write_eof()
        self.buffered = 0
        with suppress(TimeoutError):
            async with asyncio.timeout(_LINGER_SECONDS):
                while not (exchange.received or self._fault or self.transport.is_closing()):
                    await self.more_input()

    async def _serve(self) -> None:
        queue, transport = self._queue, self.transport
        try:
            while not transport.is_closing():
                if not queue:
                    await self.more_input()
                    continue
                exchange = queue[0]
                await self._app(exchange.scope, exchange.receive, exchange.send)
                queue.popleft()
                if not (exchange.answered and exchange.keep_alive) or self.retiring:
                    await self._linger(exchange)
                    break
                self._active = True
                while exchange.pieces:
                    self.buffered -= len(exchange.pieces.pop())
                if queue:
                    await asyncio.sleep(0)  # Pipelined requests must not keep other connections waiting.
        except Exception:
            log.exception("A connection failed")
        finally:
            queue.clear()
            self._close()
