"""The floor of any Python service: a bare ASGI app that reads the body, and answers POST /N with N bytes."""

from functools import lru_cache

from starlette.types import Receive, Scope, Send


@lru_cache(1)
def _filler(size: int) -> bytes:
    return b"x" * size


async def app(scope: Scope, receive: Receive, send: Send) -> None:
    while (await receive()).get("more_body"):
        pass
    body = _filler(int(scope["path"][1:]))
    await send({"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"%d" % len(body))]})
    await send({"type": "http.response.body", "body": body})
