"""Bodies in and out over ASGI, within the limits and the budget."""

from collections.abc import Sequence

import numpy as np
from starlette.types import Receive, Send

from app.request import Request
from schemas.reading import Body, Unreadable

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
    body, size = bytearray() if chunked else np.empty(declared, np.uint8).data, 0
    while message["type"] == "http.request":
        piece = message["body"]
        if chunked:
            request.check_body_size(size + len(piece))
            request.reserve(len(piece))
        body[size : size + len(piece)] = piece
        size += len(piece)
        if not message["more_body"]:
            return memoryview(body)
        message = await receive()
    raise Unreadable("The client hung up in mid-body.", code="client_gone")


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
