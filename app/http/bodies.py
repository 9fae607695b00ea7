"""Bodies in and out over ASGI, within the limits, the budget and the timeouts."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np
from starlette.types import Receive, Send

from app.errors import TooSlow
from app.http.exchange import Exchange
from app.settings import Settings
from ops.errors import TooLarge
from schemas.reading import Body, Unreadable

HEADER_LENGTH = b"inference-header-content-length"

_ALIGNMENT = 8
_SEND_BYTES = 1 << 20
_JOIN_BYTES = 1 << 18
# A body must average this rate, or a trickle could hold its memory for ever.
_SLOWEST_BYTES_PER_SECOND = 64 * 1024
_LINGER_SECONDS = 5


def check_body_size(size: int, settings: Settings, *, binary: bool) -> None:
    if not binary and settings.max_json_bytes < min(size, settings.max_body_bytes):
        rule = f"A JSON body is limited to {int(settings.max_json_bytes)} bytes (--max-json-bytes)"
        raise TooLarge(f"{rule}; got {size} or more; MessagePack may be larger.")
    if size > settings.max_body_bytes:
        rule = f"A body is limited to {int(settings.max_body_bytes)} bytes (--max-body-bytes)"
        raise TooLarge(f"{rule}; got {size} or more.")


async def receive_body(exchange: Exchange, receive: Receive, *, binary: bool) -> Body:
    headers, settings, reserve = exchange.headers, exchange.service.settings, exchange.claim.reserve
    if b"content-range" in headers:
        raise Unreadable("A body is taken whole, so it must have no Content-Range.")
    length = headers.get(b"content-length", b"")[-20:]
    declared = int(length) if length.isdigit() and b"transfer-encoding" not in headers else 0
    check_body_size(declared, settings, binary=binary)
    reserve(declared)
    loop, patience = asyncio.get_running_loop(), settings.client_timeout
    # Middleware may have changed the body, so its declared length is only what to expect.
    expected: memoryview | None = None
    beyond, size = bytearray(), 0
    try:
        async with asyncio.timeout_at(due := loop.time() + patience) as timeout:
            while (message := await receive())["type"] == "http.request":
                piece, is_last = message.get("body", b""), not message.get("more_body")
                if size + len(piece) > declared:
                    check_body_size(size + len(piece), settings, binary=binary)
                    reserve(len(piece))
                if is_last and not size:
                    return _whole(piece, declared, headers)
                expected = expected or _buffer_for(headers, declared)
                room = min(max(declared - size, 0), len(piece))
                expected[size : size + room] = memoryview(piece)[:room]
                beyond += memoryview(piece)[room:]
                size += len(piece)
                if is_last:
                    beyond[:0] = expected if beyond else b""
                    return memoryview(beyond) if beyond else expected[:size]
                # Each piece earns the client some time, up to the timeout.
                timeout.reschedule(due := min(due + len(piece) / _SLOWEST_BYTES_PER_SECOND, loop.time() + patience))
    except TimeoutError:
        raise TooSlow("The body stalled, or came too slowly (--client-timeout).") from None
    raise Unreadable("The client hung up in mid-body.", code="client_gone")


def _whole(body: bytes, declared: int, headers: Mapping[bytes, bytes]) -> bytes:
    if not body and b"upgrade" in headers and (declared or b"transfer-encoding" in headers):
        # Going on without the body would do something other than what was asked.
        raise Unreadable("The server dropped the body after an Upgrade header; ask the client for plain HTTP/1.1.")
    return body


def _buffer_for(headers: Mapping[bytes, bytes], size: int) -> memoryview:
    """Placed so that the tensors after a /v2 body's JSON are aligned, which spares them a copy."""
    json_size = headers.get(HEADER_LENGTH, b"")[-3:]
    shift = -int(json_size) % _ALIGNMENT if json_size.isdigit() else 0
    return np.empty(shift + size, np.uint8).data[shift:]


async def send_pieces(send: Send, pieces: Sequence[Body]) -> None:
    """Send a large body a little at a time, so that it is never copied whole and a slow client holds it back."""
    waiting: list[Body] = []
    size = 0
    for piece in pieces:
        for start in range(0, len(piece), _SEND_BYTES):
            if size > _JOIN_BYTES:
                await send({"type": "http.response.body", "body": b"".join(waiting), "more_body": True})
                waiting, size = [], 0
            waiting.append(piece if len(piece) <= _SEND_BYTES else memoryview(piece)[start : start + _SEND_BYTES])
            size += len(waiting[-1])
    await send({"type": "http.response.body", "body": b"".join(waiting)})


async def discard_body(receive: Receive) -> None:
    """Closing on a client that is still sending would reset the connection before it reads our refusal."""
    with suppress(TimeoutError):
        async with asyncio.timeout(_LINGER_SECONDS):
            while (await receive()).get("more_body"):
                pass
