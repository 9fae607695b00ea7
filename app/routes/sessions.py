"""/v1/sessions."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Annotated
from urllib.parse import quote

from fastapi import Body
from msgspec.structs import replace

from app.http.conditions import NO_CONDITIONS, Guarded
from app.http.exchange import Reply
from app.http.openapi import sample
from app.http.route import Routes
from app.http.signature import Caller, Writer
from app.routes.common import SESSION_FIRST, look, page, transact
from app.routes.parameters import DEFAULT_PAGE, Cursor, PageSize, SessionName
from app.serving.capacity import Job, Lane
from app.store import sessions
from app.store.layout import SESSION, Session, new_id
from app.store.transaction import Transaction
from app.store.view import Access, View, no_such_session
from schemas.documents.replies import SessionInfo, SessionPage
from schemas.documents.requests import SessionSettings

routes = Routes("Sessions")
_ONE_SESSION = "/v1/sessions/{session}"
_UNCHANGED = SessionSettings()


def _describe(name: str, session: Session) -> SessionInfo:
    created = datetime.fromtimestamp(session.created, UTC).isoformat(timespec="seconds")
    return SessionInfo(session=name, created=created, ttl_seconds=session.ttl_seconds)


@routes.add("POST", "/v1/sessions", "createSession", reply=SessionInfo, statuses=(201,))
def create_session(
    exchange: Writer,
    settings: Annotated[
        SessionSettings, Body(openapi_examples=sample("gone after an idle hour", {"ttl_seconds": 3600}))
    ] = _UNCHANGED,
) -> Job[Reply]:
    """Create a session with a generated name."""
    return put_session(exchange, new_id(), NO_CONDITIONS, settings)


@routes.add("PUT", _ONE_SESSION, "putSession", reply=SessionInfo, statuses=(200, 201))
def put_session(
    exchange: Writer,
    session: SessionName,
    conditions: Guarded,
    settings: Annotated[
        SessionSettings, Body(openapi_examples=sample(SESSION_FIRST[1], {"ttl_seconds": None}))
    ] = _UNCHANGED,
) -> Job[Reply]:
    """Create a session, or change its TTL.

    Without `ttl_seconds`, an existing session keeps the one it has; null removes it.
    """

    def put(transaction: Transaction) -> tuple[Session, bool]:
        if conditions:
            conditions.require("" if transaction.find_session() else None)
        if transaction.session and not settings:
            return transaction.session, False
        transaction.edit_session(lambda stored: replace(stored, **settings))
        transaction.commit()
        return transaction.require_session(), SESSION not in transaction.replaced

    stored, created = yield from transact(exchange, session, Access(writes=True), put)
    location = quote(f"{exchange.scope.get('root_path', '')}/v1/sessions/{session}").encode()
    return exchange.reply(_describe(session, stored), *((201, [(b"location", location)]) if created else ()))


@routes.add("GET", "/v1/sessions", "listSessions", reply=SessionPage)
def list_sessions(exchange: Caller, limit: PageSize = DEFAULT_PAGE, cursor: Cursor = "") -> Job[Reply]:
    """List the tenant's sessions, by name."""
    prefix = exchange.session_key("")

    def items_after(last: str) -> Iterator[tuple[str, SessionInfo]]:
        for session_key, session in sessions.list_sessions(exchange.service.store.backend, prefix, last):
            yield session_key.removeprefix(prefix), _describe(session_key.removeprefix(prefix), session)

    yield Lane.READ
    return exchange.reply(page("sessions", limit, cursor, items_after))


@routes.add("GET", _ONE_SESSION, "getSession", reply=SessionInfo, run_first=SESSION_FIRST)
def get_session(exchange: Caller, session: SessionName) -> Job[Reply]:
    """Describe a session."""
    return exchange.reply(_describe(session, (yield from look(exchange, session, Access(), View.require_session))))


@routes.add("DELETE", _ONE_SESSION, "deleteSession", statuses=(204,), run_first=SESSION_FIRST)
def delete_session(exchange: Writer, session: SessionName, conditions: Guarded) -> Job[Reply]:
    """Delete a session, with its blobs and pipelines."""
    # The conditions are those of a session that exists; if there is none, nothing is deleted anyway.
    conditions.require("")
    yield Lane.WRITE
    if not exchange.service.store.delete_session(exchange.session_key(session)):
        raise no_such_session(exchange.session_key(session))
    return Reply(204)
