"""/v1/sessions."""

from collections.abc import Iterator
from datetime import UTC, datetime

from msgspec.structs import replace

from app.endpoint import Routes, Sample
from app.request import Reply, Request
from app.routes.common import PAGED, page, transact
from app.routes.conditions import CONDITIONAL, is_conditional, require_conditions
from app.store import spaces
from app.store.layout import SESSION, Session, new_id
from app.store.transaction import Transaction
from app.store.view import Access, View, no_such_session
from schemas import documents
from schemas.documents import Reader
from schemas.replies import SessionInfo

routes = Routes("Sessions", lane="read")
EXISTING = (Sample("the demo session", after=("putSession", "kept until deleted")),)
_read_settings = Reader(documents.SessionSettings)
_SETTINGS = {"lane": "write", "body": "SessionSettings", "body_required": False}


def _describe(name: str, session: Session) -> SessionInfo:
    created = datetime.fromtimestamp(session.created, UTC).isoformat(timespec="seconds")
    return SessionInfo(session=name, created=created, ttl_seconds=session.ttl_seconds)


@routes.add(
    "POST",
    "/v1/sessions",
    "createSession",
    replies={201: "SessionInfo"},
    samples=(Sample("gone after an idle hour", {"ttl_seconds": 3600}),),
    **_SETTINGS,
)
def create_session(request: Request) -> Reply:
    """Create a session with a generated name."""
    request.path = {"session": new_id()}
    return put_session(request)


@routes.add(
    "PUT",
    "/v1/sessions/{session}",
    "putSession",
    replies={200: "SessionInfo", 201: "SessionInfo"},
    headers=CONDITIONAL,
    samples=(Sample("kept until deleted", {"ttl_seconds": None}),),
    **_SETTINGS,
)
def put_session(request: Request) -> Reply:
    """Create a session, or change its TTL.

    Without `ttl_seconds`, an existing session keeps the one it has; null removes it.
    """
    settings, name = _read_settings(request.document(if_empty={})), request.path["session"]

    def put(transaction: Transaction) -> tuple[Session, bool]:
        if is_conditional(request.headers):
            require_conditions(request.headers, "" if transaction.find_session() else None)
        if transaction.session and not settings:
            return transaction.session, False
        transaction.edit_session(lambda session: replace(session, **settings))
        transaction.commit()
        return transaction.require_session(), SESSION not in transaction.replaced

    session, created = transact(request, Access(writes=True), put)
    location = [(b"location", f"/v1/sessions/{name}".encode())] if created else []
    return request.reply(_describe(name, session), 201 if created else 200, location)


@routes.add("GET", "/v1/sessions", "listSessions", query=PAGED, replies={200: "SessionPage"})
def list_sessions(request: Request) -> Reply:
    """List the tenant's sessions, by name."""
    prefix = spaces.space_of(request.tenant, "")

    def items_after(last: str) -> Iterator[tuple[str, SessionInfo]]:
        for space, session in spaces.list_sessions(request.service.store.backend, prefix, last):
            yield space.removeprefix(prefix), _describe(space.removeprefix(prefix), session)

    return page(request, "sessions", items_after)


@routes.add("GET", "/v1/sessions/{session}", "getSession", replies={200: "SessionInfo"}, samples=EXISTING)
def get_session(request: Request) -> Reply:
    """Describe a session."""
    return request.reply(_describe(request.path["session"], transact(request, Access(), View.require_session)))


@routes.add(
    "DELETE",
    "/v1/sessions/{session}",
    "deleteSession",
    lane="write",
    headers=CONDITIONAL,
    replies={204: None},
    samples=EXISTING,
)
def delete_session(request: Request) -> Reply:
    """Delete a session, with its blobs and pipelines."""
    # The conditions are those of a session that exists; if there is none, nothing is deleted anyway.
    require_conditions(request.headers, "")
    if not request.service.store.delete_session(request.space()):
        raise no_such_session(request.space())
    return Reply(204)
