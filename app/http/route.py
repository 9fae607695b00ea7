"""The way that every request goes: identify, receive, run, answer, and record."""

import inspect
import logging
from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import Annotated, Any, TypeVar

from fastapi.responses import JSONResponse
from fastapi.routing import APIRoute
from starlette.types import Receive, Scope, Send

from app.errors import Overloaded
from app.http.auth import Authenticator
from app.http.bodies import HEADER_LENGTH, check_body_size, discard_body, receive_body, send_pieces
from app.http.conditions import GUARDS, NO_CONDITIONS, read_conditions
from app.http.exchange import Exchange, Reply
from app.http.host import host_of
from app.http.problems import refuse
from app.http.signature import Signature
from app.serving.capacity import Job, Lane
from app.store.backends.backend import out_of_memory_in_commit
from ops.errors import Refusal
from schemas.codecs.compression import inflate
from schemas.codecs.table import DOCUMENTS, JSON, Codec, codec_for, negotiate
from schemas.documents.elements import ShownAs
from schemas.reading import Body

Endpoint = TypeVar("Endpoint", bound=Callable[..., Reply | Job[Reply]])

# What takes about a millisecond to decode, and so may stay on the event loop.
_SMALL_JSON_BYTES, _SMALL_BINARY_BYTES = 1 << 19, 1 << 20
_VARY = (b"vary", b"accept, content-type")

log = logging.getLogger("opserve")


class Route(APIRoute):
    """A FastAPI route whose body may be in any of our formats, and whose endpoint may be a job."""

    def __init__(
        self,
        method: str,
        path: str,
        operation: str,
        endpoint: Callable[..., Reply | Job[Reply]],
        *,
        reads: tuple[Codec, ...] = DOCUMENTS,
        writes: tuple[Codec, ...] = DOCUMENTS,
        reply: Any = None,
        statuses: tuple[int, ...] = (200,),
        run_first: tuple[str, str] | None = None,
        doc: str | None = None,
        **options: Any,
    ) -> None:
        """With no `reads`, the endpoint gets the body's bytes. `run_first` names the example that /docs needs first."""
        self.method, self.operation, self.statuses, self.run_first = method, operation, statuses, run_first
        self.reads, self.writes = reads, writes
        self.signature = Signature(endpoint, ignores_query=not path.startswith("/v1"))
        summary, _, description = (doc or inspect.getdoc(endpoint) or "").partition("\n\n")
        super().__init__(
            path,
            endpoint,
            methods=[method],
            name=operation,
            operation_id=operation,
            # A summary is plain text.
            summary=summary.replace("`", ""),
            status_code=statuses[0],
            response_model=reply and Annotated[Any, reply if isinstance(reply, ShownAs) else ShownAs(lambda: reply)],
            response_class=options.pop("response_class", JSONResponse),
            **options,
        )
        self.description = description.strip()

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["method"] != self.method and (scope["method"], self.method) != ("HEAD", "GET"):
            await scope["app"].router.default(scope, receive, send)
            return
        started, host = perf_counter(), host_of(scope)
        service = host.service or await host.start()
        exchange, signature = Exchange(service, scope, self.operation), self.signature
        body: Body | None = None
        try:
            try:
                arguments, codec = self._admit(exchange, host.authenticator)
                binary = codec.binary if codec else HEADER_LENGTH in exchange.headers
                if signature.body:
                    body = await receive_body(exchange, receive, binary=binary)
                exchange.received_at = perf_counter()
                job = self._job(exchange, arguments, body, codec, binary)
                try:
                    lane = next(job)
                except StopIteration as stop:
                    reply, code = stop.value, ""
                else:
                    reply, code = await service.lanes.resume(job, lane), ""
            except Exception as error:
                refusal = _as_refusal(error, exchange)
                reply, code = refuse(refusal, self.path), refusal.code
                # Its frames hold the request's arrays, in a cycle that only the collector would free.
                error.__traceback__ = error.__context__ = None
            await answer(exchange, reply, code, started, send, receive if code and body is None else None)
        finally:
            service.keeper.in_flight.pop(exchange, None)
            exchange.claim.release()

    def _admit(self, exchange: Exchange, authenticator: Authenticator) -> tuple[dict[str, Any], Codec | None]:
        """Check all that comes before the body. Give the endpoint's arguments so far, and the body's codec."""
        signature, scope, headers = self.signature, exchange.scope, exchange.headers
        conditions = NO_CONDITIONS
        if signature.needs.key:
            exchange.identity = authenticator.identify(headers, scope.get("server"))
            if signature.needs.may_write:
                exchange.identity.require_writer()
            if not GUARDS.isdisjoint(headers):
                conditions = read_conditions(headers, self.method, supported=signature.conditional)
        arguments, exchange.int64_as_string = signature.read_url(
            tuple(scope["path_params"].items()), scope["query_string"]
        )
        arguments = arguments | {"conditions": conditions} if signature.conditional else arguments.copy()
        for header, name in signature.headers.items():
            if header in headers:
                arguments[name] = headers[header].decode("latin-1")
        # On /v2, a model may be SESSION.PIPELINE.
        if session := arguments.get("session") or arguments.get("model", "").rpartition(".")[0]:
            exchange.service.keeper.in_flight[exchange] = exchange.session_key(session)
        codec = codec_for(headers.get(b"content-type", b""), self.reads) or (self.reads or DOCUMENTS)[0]
        accepted = negotiate(headers.get(b"accept", b""), self.writes)
        exchange.codec = accepted or (codec if codec in self.writes else JSON)
        return arguments, codec if self.reads else None

    def _job(
        self, exchange: Exchange, arguments: dict[str, Any], body: Body | None, codec: Codec | None, binary: bool
    ) -> Job[Reply]:
        signature, service = self.signature, exchange.service
        if signature.body and body is not None:
            encoding = exchange.headers.get(b"content-encoding", b"identity").lower() if body else b"identity"
            if encoding != b"identity" or len(body) > (_SMALL_BINARY_BYTES if binary else _SMALL_JSON_BYTES):
                # Straight to the lane that the rest will need.
                uses_store = exchange in service.keeper.in_flight
                yield Lane.WRITE if signature.needs.may_write else Lane.READ if uses_store else Lane.COMPUTE
            if encoding != b"identity":
                check_size = partial(check_body_size, settings=service.settings, binary=binary)
                body = inflate(body, encoding, check_size, exchange.claim.reserve)
            exchange.body_size = len(body)
            if not codec:
                arguments[signature.body] = body
            elif body or signature.body_required:
                document = codec.read(body, service.limits, exchange.claim.reserve)
                # Generated clients send null for a body that is left out.
                if document is not None or signature.body_required:
                    arguments[signature.body] = signature.read_body(document)
        outcome = self.endpoint(exchange, **arguments)
        reply: Reply = outcome if type(outcome) is Reply else (yield from outcome)
        return reply


class Routes(list[Route]):
    def __init__(self, tag: str, **defaults: Any) -> None:
        self._defaults = {"tags": [tag], **defaults}

    def add(self, method: str, path: str, operation: str, **options: Any) -> Callable[[Endpoint], Endpoint]:
        def declare(endpoint: Endpoint) -> Endpoint:
            self.append(Route(method, path, operation, endpoint, **(self._defaults | options)))
            return endpoint

        return declare


def _as_refusal(error: Exception, exchange: Exchange) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, MemoryError):
        return (
            out_of_memory_in_commit() if exchange.committed else Overloaded("The server is out of memory; try again.")
        )
    log.error("A request to %s failed", exchange.operation, exc_info=error)
    return Refusal("The server has a fault; its log says more.", code="internal")


async def answer(
    exchange: Exchange, reply: Reply, code: str, started: float, send: Send, unread: Receive | None
) -> None:
    """Send a reply and record it. `unread` is given if the request's body may still be coming."""
    status, pieces, telemetry = reply.status, reply.pieces, exchange.service.telemetry
    request_id = telemetry.request_id(exchange.headers.get(b"x-request-id"))
    headers = [(b"x-request-id", request_id), *reply.headers]
    if status not in (204, 304):
        headers.append((b"content-length", b"%d" % sum(map(len, pieces))))
    if reply.media_type:
        headers.append((b"content-type", reply.media_type))
    if not code and exchange.scope["method"] in ("GET", "HEAD"):
        headers.append(_VARY)
    if computed := exchange.computed_at:
        received = exchange.received_at
        decoded = exchange.decoded_at or received
        timings = ((decoded - received) * 1e3, (computed - decoded) * 1e3, (perf_counter() - computed) * 1e3)
        headers.append((b"server-timing", b"decode;dur=%.3f, compute;dur=%.3f, encode;dur=%.3f" % timings))
    if unread and b"expect" in exchange.headers and status != 408:
        # A client that was never invited to send its body may or may not send it.
        headers.append((b"connection", b"close"))
    await send({"type": "http.response.start", "status": status, "headers": headers})
    if unread and status != 408 and exchange.headers.get(b"connection", b"").lower() == b"close":
        await send({"type": "http.response.body", "body": b"".join(pieces), "more_body": True})
        await discard_body(unread)
        pieces = ()
    if len(pieces) == 1 and type(pieces[0]) is bytes:
        await send({"type": "http.response.body", "body": pieces[0]})
    else:
        await send_pieces(send, pieces)
    ended = perf_counter()
    telemetry.record((ended, request_id, exchange.operation, exchange.identity.tenant, status, code, ended - started))
