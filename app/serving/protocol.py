"""uvicorn's HTTP protocol, with the few guards that an application cannot add, since they come before its request."""

import asyncio
import re
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

_LONGEST_HEAD = 64 * 1024
_HTTP2_OFFER = re.compile(rb"\r\nupgrade: *h2c(?=\r\n)", re.IGNORECASE)


class GuardedProtocol(HttpToolsProtocol):
    _deadline: asyncio.TimerHandle | None = None
    _head_bytes = 0

    def __init__(self, client_timeout: float, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._client_timeout = client_timeout

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.timeout_keep_alive_task = self.loop.call_later(self.timeout_keep_alive, transport.close)

    def data_received(self, data: bytes) -> None:
        if self._is_idle() and (offer := _HTTP2_OFFER.search(data, 0, data.find(b"\r\n\r\n") + 2)):
            # Java makes this offer by default, and the parser would skip the body that follows it.
            data = data[: offer.start()] + data[offer.end() :]
        self._head_bytes += len(data)
        super().data_received(data)
        if self._head_bytes > _LONGEST_HEAD:
            self.send_400_response(f"A request's line, headers and trailers are limited to {_LONGEST_HEAD} bytes.")
        elif self._is_idle() and not self._deadline:
            self._deadline = self.loop.call_later(self._client_timeout, self.transport.close)

    def on_headers_complete(self) -> None:
        self._head_bytes = 0
        if self._deadline:
            self._deadline.cancel()
            self._deadline = None
        super().on_headers_complete()
        # Otherwise trailers would join the request's headers.
        self.headers = []

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def _is_idle(self) -> bool:
        """No application is waiting for the client, so none would time it out."""
        return not self.cycle or self.cycle.response_complete
