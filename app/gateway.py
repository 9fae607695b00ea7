"""The way that every request goes: identify, receive, run, answer, and note it down."""

import itertools
import logging
import re
import secrets
from time import perf_counter

from starlette.types import Receive, Scope, Send

from app.calls import require_writer
from app.endpoint import Endpoint, read_query
from app.errors import Overloaded, WouldBlock
from app.problems import is_inference, refuse
from app.request import HEADER_LENGTH, MSGPACK, PROTOBUF, Reply, Request
from app.routes.conditions import is_conditional, refuse_unsupported
from app.service import Service
from app.transfer import receive_body, send_pieces
from ops.errors import Refusal
from schemas.reading import Unreadable

# What takes about a millisecond to decode, and so may stay on the event loop.
_HURRIED_JSON_BYTES, _HURRIED_BINARY_BYTES = 1 << 19, 1 << 20
_ONE_WRITE_BYTES = 1 << 18
# Headers whose repeated lines make one list.
_LISTS = frozenset({b"accept", b"content-encoding", b"if-match", b"if-none-match"})
_REQUEST_ID = re.compile(rb"[\w.:/+=@-]{1,128}")

log = logging.getLogger("opserve")
_id_prefix = secrets.token_hex(6).encode()
_id_numbers = itertools.count(1)


class Gateway:
    """An endpoint as an ASGI app. It reads the body itself, as FastAPI's dependency solving is slow."""

    def __init__(self, service: Service, endpoint: Endpoint) -> None:
        self._service, self._endpoint = service, endpoint
        self._inference = is_inference(endpoint.path)
        self._binary_types = (MSGPACK, PROTOBUF) if endpoint.protobuf else (MSGPACK,)
        self._binary_limit = int(service.settings.max_body_bytes)
        self._json_limit = min(int(service.settings.max_json_bytes), self._binary_limit)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = received = perf_counter()
        headers = _headers_of(scope["headers"])
        request = Request(self._service, headers, self._endpoint.operation)
        request.reads = self._endpoint.method == "GET"
        code = ""
        try:
            self._admit(request, scope)
            if self._endpoint.body:
                request.body = await receive_body(request, receive)
                received = perf_counter()
            try:
                reply = self._run_hurried(request)
            except WouldBlock as blocked:
                reply = await self._run_in_thread(request, writes=blocked.writes)
        except Exception as error:
            refusal = _as_refusal(error, request.operation)
            reply, code = refuse(refusal, scope["path"]), refusal.code
            # Its frames hold the request's arrays, in a cycle that only the collector would free.
            error.__traceback__ = error.__context__ = None
        request_id = headers.get(b"x-request-id")
        if request_id is None or not _REQUEST_ID.fullmatch(request_id):
            request_id = b"%b-%x" % (_id_prefix, next(_id_numbers))
        try:
            await _answer(send, request, reply, request_id, received)
        finally:
            self._service.keeper.in_flight.pop(request, None)
            request.release()
        ended = perf_counter()
        note = (ended, request_id.decode(), request.operation, request.tenant, reply.status, code, ended - started)
        self._service.telemetry.notes.append(note)

    def _admit(self, request: Request, scope: Scope) -> None:
        endpoint = self._endpoint
        if not endpoint.public:
            request.tenant, request.may_write = self._service.guard.identify(request.headers)
            if endpoint.lane == "write":
                require_writer(request)
        if scope["query_string"] and endpoint.query is not None:
            request.query = read_query(scope["query_string"], endpoint.query)
        request.path = scope["path_params"]
        if is_conditional(request.headers) and not endpoint.public:
            refuse_unsupported(request.headers, endpoint.method, endpoint.headers)
        if b"content-range" in request.headers and endpoint.body:
            raise Unreadable("A body is taken whole, so it must have no Content-Range.")
        if space := request.space_in_url():
            self._service.keeper.in_flight[request] = space
        request.is_binary = (
            HEADER_LENGTH in request.headers if self._inference else request.media_type in self._binary_types
        )
        request.body_limit = self._binary_limit if request.is_binary else self._json_limit

    def _run_hurried(self, request: Request) -> Reply:
        if self._endpoint.lane == "write" or len(request.body) > (
            _HURRIED_BINARY_BYTES if request.is_binary else _HURRIED_JSON_BYTES
        ):
            raise WouldBlock
        return self._endpoint.handle(request)

    async def _run_in_thread(self, request: Request, *, writes: bool) -> Reply:
        request.hurried = False
        lanes = self._service.lanes
        if writes or self._endpoint.lane == "write":
            lane = lanes.write
        else:
            uses_store = (
                self._endpoint.lane == "read" or "session" in request.query or "." in request.path.get("model", "")
            )
            lane = lanes.read if uses_store else lanes.compute
        return await lane.run(self._endpoint.handle, request)


def _headers_of(lines: list[tuple[bytes, bytes]]) -> dict[bytes, bytes]:
    headers = dict(lines)
    if len(headers) < len(lines):
        for name in _LISTS.intersection(headers):
            headers[name] = b", ".join(value for each, value in lines if each == name)
    return headers


def _as_refusal(error: Exception, operation: str) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, MemoryError):
        return Overloaded("The server is out of memory; try again.")
    log.error("A request to %s failed", operation, exc_info=error)
    return Refusal("The server has a fault; its log says more.", code="internal")


async def _answer(send: Send, request: Request, reply: Reply, request_id: bytes, received: float) -> None:
    status, pieces, media_type = reply.status, reply.pieces, reply.media_type
    headers = [(b"x-request-id", request_id), *reply.headers]
    size = len(pieces[0]) if len(pieces) == 1 else sum(map(len, pieces))
    if request.reads and status < 400:
        headers.append((b"vary", b"accept, content-type"))
    if status not in (204, 304):
        headers.append((b"content-length", b"%d" % size))
    if media_type:
        headers.append((b"content-type", media_type))
    if computed := request.computed_at:
        decoded = request.decoded_at or received
        timings = ((decoded - received) * 1e3, (computed - decoded) * 1e3, (perf_counter() - computed) * 1e3)
        headers.append((b"server-timing", b"decode;dur=%.3f, compute;dur=%.3f, encode;dur=%.3f" % timings))
    await send({"type": "http.response.start", "status": status, "headers": headers})
    if size <= _ONE_WRITE_BYTES:
        await send({"type": "http.response.body", "body": pieces[0] if len(pieces) == 1 else b"".join(pieces)})
    else:
        await send_pieces(send, pieces)
