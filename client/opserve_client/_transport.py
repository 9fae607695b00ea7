"""An httpx transport on blocking sockets, for one origin. Threads may share it, and it survives a fork."""

import os
import socket
import ssl
from collections import deque
from time import monotonic

import httpx

from opserve_client._http import IDLE_SECONDS, MAX_CONNECTIONS, SCRATCH_BYTES, ReplyReader, address_of, writes_of


class _Connection:
    def __init__(self, url: httpx.URL, tls: ssl.SSLContext | None, timeout: float | None) -> None:
        host, port = address_of(url)
        try:
            plain = socket.create_connection((host, port), timeout)
            plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self.socket = tls.wrap_socket(plain, server_hostname=host) if tls else plain
        except TimeoutError as error:
            raise httpx.ConnectTimeout("no connection in time") from error
        except OSError as error:
            raise httpx.ConnectError(str(error)) from error
        self.scratch = memoryview(bytearray(SCRATCH_BYTES))
        self.process = os.getpid()
        self.used_at = monotonic()

    def is_usable(self) -> bool:
        """A write cannot be repeated once it is sent, so find out first whether the server has hung up."""
        if self.process != os.getpid() or monotonic() - self.used_at > IDLE_SECONDS:
            return False
        self.socket.settimeout(0)
        try:
            self.socket.recv(1)
        except OSError as error:
            return isinstance(error, BlockingIOError | ssl.SSLWantReadError)
        return False

    def exchange(self, request: httpx.Request) -> tuple[httpx.Response, bool]:
        """The response, and whether the connection can take another request."""
        timeouts, reader, all_sent = request.extensions["timeout"], ReplyReader(self.scratch), True
        try:
            self.socket.settimeout(timeouts["write"])
            for piece in writes_of(request):
                self.socket.sendall(piece)
        except TimeoutError as error:
            raise httpx.WriteTimeout("the request was not taken in time") from error
        except OSError:
            # A server may refuse a large body and hang up. Its reply says why.
            all_sent = False
        try:
            if timeouts["read"] != timeouts["write"]:
                self.socket.settimeout(timeouts["read"])
            while reader.response is None:
                reader.advance(self.socket.recv_into(reader.space()))
        except TimeoutError as error:
            raise httpx.ReadTimeout("no reply in time") from error
        except OSError as error:
            raise httpx.ReadError(str(error)) from error
        self.used_at = monotonic()
        return reader.response, all_sent and reader.keep_alive


class Transport(httpx.BaseTransport):
    def __init__(self, tls: ssl.SSLContext | None) -> None:
        self._tls = tls
        self._idle: deque[_Connection] = deque()

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        while (connection := self._take_idle()) and not connection.is_usable():
            connection.socket.close()
        connection = connection or _Connection(request.url, self._tls, request.extensions["timeout"]["connect"])
        reusable = False
        try:
            response, reusable = connection.exchange(request)
        finally:
            if reusable and len(self._idle) < MAX_CONNECTIONS:
                self._idle.append(connection)
            else:
                connection.socket.close()
        return response

    def _take_idle(self) -> _Connection | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def close(self) -> None:
        while connection := self._take_idle():
            connection.socket.close()
