"""An httpx transport on asyncio, for one origin."""

import asyncio
import socket
import ssl
from typing import cast

import httpx

from opserve_client._http import IDLE_SECONDS, MAX_CONNECTIONS, SCRATCH_BYTES, ReplyReader, address_of, writes_of


class _Connection(asyncio.BufferedProtocol):
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._scratch = memoryview(bytearray(SCRATCH_BYTES))
        self._reader: ReplyReader | None = None
        self._waiter: asyncio.Future[None] | None = None
        self._failure: httpx.TransportError | None = None
        self._paused = False
        self._active_at = self._loop.time()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._probe: socket.socket = transport.get_extra_info("socket").dup()
        self._probe.setblocking(False)

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._reader.space() if self._reader else self._scratch

    def buffer_updated(self, nbytes: int) -> None:
        self._active_at = self._loop.time()
        reader = self._reader
        if reader is None:
            self.close()
            return
        try:
            reader.advance(nbytes)
        except httpx.TransportError as error:
            self._fail(error)
        if reader.response is not None:
            self._reader = None
            self._wake()

    def eof_received(self) -> None:
        self.buffer_updated(0)

    def connection_lost(self, exc: Exception | None) -> None:
        self._fail(httpx.ReadError(str(exc or "the connection closed before the reply was complete")))

    def pause_writing(self) -> None:
        self._paused = True

    def resume_writing(self) -> None:
        self._paused = False
        self._wake()

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def _fail(self, failure: httpx.TransportError) -> None:
        self._failure = self._failure or failure
        self.close()
        self._wake()

    async def _wait(self, seconds: float | None, silence: type[httpx.TimeoutException]) -> None:
        """Until there is news, or `seconds` have passed without a byte."""
        if self._failure:
            raise self._failure
        started, self._waiter = self._loop.time(), self._loop.create_future()
        if seconds is None:
            return await self._waiter
        timer = self._loop.call_at(self._active_at + seconds, self._wake)
        try:
            await self._waiter
        finally:
            timer.cancel()
        if self._active_at <= started and self._loop.time() >= self._active_at + seconds and not self._failure:
            raise silence("no reply in time")
        return None

    async def exchange(self, request: httpx.Request) -> tuple[httpx.Response, bool]:
        """The response, and whether the connection can take another request."""
        timeouts = request.extensions["timeout"]
        reader = self._reader = ReplyReader(self._scratch)
        for piece in writes_of(request):
            if reader.response is not None:
                # Refused before the whole body was sent.
                return reader.response, False
            if self._transport.is_closing():
                break
            self._transport.write(piece)
            self._active_at = self._loop.time()
            while self._paused and reader.response is None:
                await self._wait(timeouts["write"], httpx.WriteTimeout)
        while reader.response is None:
            await self._wait(timeouts["read"], httpx.ReadTimeout)
        return reader.response, reader.keep_alive and not self._transport.get_write_buffer_size()

    def is_usable(self) -> bool:
        """Asks the socket itself, since a busy loop may not yet have seen the server hang up."""
        if self._transport.is_closing() or self._loop.time() - self._active_at > IDLE_SECONDS:
            return False
        try:
            self._probe.recv(1, socket.MSG_PEEK)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def close(self) -> None:
        self._probe.close()
        if not self._loop.is_closed():
            self._transport.abort()


class AsyncTransport(httpx.AsyncBaseTransport):
    def __init__(self, tls: ssl.SSLContext | None) -> None:
        self._tls = tls
        self._loop: asyncio.AbstractEventLoop | None = None
        self._idle: list[_Connection] = []

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        if self._loop is not (loop := asyncio.get_running_loop()):
            # Connections belong to the loop that made them, and each asyncio.run has a new one.
            self._loop, self._idle, self._turns = loop, [], asyncio.Semaphore(MAX_CONNECTIONS)
        async with self._turns:
            connection, reusable = self._take_idle() or await self._connect(request), False
            try:
                response, reusable = await connection.exchange(request)
            finally:
                if reusable:
                    self._idle.append(connection)
                else:
                    connection.close()
        return response

    def _take_idle(self) -> _Connection | None:
        while self._idle:
            connection = self._idle.pop()
            if connection.is_usable():
                return connection
            connection.close()
        return None

    async def _connect(self, request: httpx.Request) -> _Connection:
        loop = asyncio.get_running_loop()
        try:
            async with asyncio.timeout(request.extensions["timeout"]["connect"]):
                _, connection = await loop.create_connection(_Connection, *address_of(request.url), ssl=self._tls)
        except TimeoutError as error:
            raise httpx.ConnectTimeout("no connection in time") from error
        except OSError as error:
            raise httpx.ConnectError(str(error)) from error
        return connection

    async def aclose(self) -> None:
        while self._idle:
            self._idle.pop().close()
        # The sockets close on the loop's next turn.
        await asyncio.sleep(0)
