"""Bodies in and out over ASGI, within the limits, the budget and the client's deadline."""

import asyncio
from collections.abc import Sequence

import numpy as np
from starlette.types import Receive, Send

from app.errors import TooSlow
from app.request import FREE_BYTES, Request
from schemas.reading import Body, Unreadable

# Beyond the stall timeout, a body must average this rate, or a trickle could hold its memory for ever.
_SLOWEST_BYTES_PER_SECOND = 64 * 1024
_SEND_BYTES = 1 << 20
_JOIN_BYTES = 1 << 16


async def receive_body(request: Request, receive: Receive) -> Body:
    headers = request.headers
    declared = None if b"transfer-encoding" in headers else int(headers.get(b"content-length", b"")[-20:] or 0)
    if declared == 0:
        return b""
    first: bytes = b""
    if declared is not None:
        request.check_body_size(declared)
        request.reserve(declared)
        if declared <= FREE_BYTES:
            # It holds none of the budget, so it needs no deadline, and most often comes whole.
            first = bytes((await receive()).get("body", b""))
            if len(first) == declared:
                return first
    try:
        return await _receive_rest(request, receive, declared, first)
    except TimeoutError:
        raise TooSlow("The body stalled, or came too slowly (--client-timeout).") from None


async def _receive_rest(request: Request, receive: Receive, declared: int | None, first: bytes) -> Body:
    clock, stall = asyncio.get_running_loop().time, request.service.settings.client_timeout
    started = clock()
    body: bytearray | memoryview = bytearray() if declared is None else np.empty(declared, np.uint8).data
    body[: len(first)] = first
    size, more = len(first), True
    async with asyncio.timeout(stall) as deadline:
        while more:
            message = await receive()
            if message["type"] != "http.request":
                raise Unreadable("The client hung up in mid-body.", code="client_gone")
            piece, more = message["body"], message["more_body"]
            if declared is None:
                request.check_body_size(size + len(piece))
                request.reserve(len(piece))
            body[size : size + len(piece)] = piece
            size += len(piece)
            due = min(clock(), started + size / _SLOWEST_BYTES_PER_SECOND) + stall
            if due > (deadline.when() or 0) + stall / 10:
                deadline.reschedule(due)
    return memoryview(body)


async def send_pieces(send: Send, pieces: Sequence[Body]) -> None:
    """Send a large body a little at a time, so that it is never copied whole and a slow client holds it back."""
    small: list[Body] = []
    for piece in pieces:
        if len(piece) < _JOIN_BYTES and len(small) < 16:
            small.append(piece)
            continue
        if small:
            await send({"type": "http.response.body", "body": b"".join(small), "more_body": True})
            small.clear()
        for start in range(0, len(piece), _SEND_BYTES):
            await send(
                {
                    "type": "http.response.body",
                    "body": memoryview(piece)[start : start + _SEND_BYTES],
                    "more_body": True,
                }
            )
    await send({"type": "http.response.body", "body": b"".join(small)})
