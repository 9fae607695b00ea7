"""Bodies in and out over ASGI, within the limits and the budget."""

from collections.abc import Awaitable, Callable, Sequence
from typing import cast

import numpy as np
from starlette.types import Message, Receive, Send

from app.request import HEADER_LENGTH, Request
from schemas.reading import Body, Unreadable

# See Exchange.receive.
ReceiveInto = Callable[[memoryview], Awaitable[Message]]

_ALIGNMENT = 8
_SEND_BYTES = 1 << 20
_JOIN_BYTES = 1 << 16


async def receive_body(request: Request, receive: Receive) -> Body:
    headers = request.headers
    chunked = b"transfer-encoding" in headers
    declared = 0 if chunked else int(headers.get(b"content-length", b"")[-20:] or 0)
    request.check_body_size(declared)
    request.reserve(declared)
    message = await receive()
    if not chunked and message.get("more_body") is False:
        whole: bytes = message["body"]
        return whole
    if chunked:
        joined = bytearray()
        while message["type"] == "http.request":
            request.check_body_size(len(joined) + len(message["body"]))
            request.reserve(len(message["body"]))
            joined += message["body"]
            if not message["more_body"]:
                return memoryview(joined)
            message = await receive()
    elif message["type"] == "http.request":
        body, first = _buffer_for(request, declared), message["body"]
        body[: len(first)] = first
        if (await cast(ReceiveInto, receive)(body[len(first) :]))["type"] == "http.request":
            return body
    raise Unreadable("The client hung up in mid-body.", code="client_gone")


def _buffer_for(request: Request, size: int) -> memoryview:
    """Placed so that the tensors after a /v2 body's JSON are aligned, which spares them a copy."""
    json_size = request.headers.get(HEADER_LENGTH, b"")[-3:]
    shift = -int(json_size) % _ALIGNMENT if json_size.isdigit() else 0
    return np.empty(shift + size, np.uint8).data[shift:]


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
