"""A session's blobs: list, read, write, delete and rename."""

from functools import partial
from typing import Annotated, Any

from fastapi import Body, Path, Query

from app.http.conditions import Guarded
from app.http.exchange import Headers, Reply
from app.http.openapi import sample
from app.http.route import Routes
from app.http.signature import GIVES_DATA, Caller, Writer
from app.routes.common import (
    SESSION_FIRST,
    check_write_conditions,
    delete_stored,
    etag,
    heads_after,
    page,
    read_stored,
    transact,
)
from app.routes.parameters import DEFAULT_PAGE, Cursor, PageSize, SessionName
from app.serving.calls import describe_blob, pinned_head
from app.serving.capacity import Job, Lane
from app.store.layout import BLOBS, Head
from app.store.transaction import Transaction
from app.store.view import Access
from ops.errors import Invalid, member, quote, unknown_name
from ops.values.columns import Rows
from ops.values.operands import BlobRef, require_complete, standalone
from schemas.codecs.arrow.reading import ArrowBody
from schemas.codecs.table import BLOB_FORMATS
from schemas.documents import replies, requests
from schemas.documents.elements import ShownAs
from schemas.documents.names import MAX_BLOB_NAME, check_blob_name
from schemas.forms.values import read_operand

routes = Routes("Blobs")
_ONE_BLOB = "/v1/sessions/{session}/blobs/{name:path}"
_PUT_FIRST = ("putBlob", "a tensor")
_VALUES = (
    sample("a tensor", {"dtype": "int32", "shape": [2, 2], "data": [1, 2, 3, 4]})
    | sample("a map", {"key_dtype": "string", "value_dtype": "int32", "keys": ["S", "M"], "values": [1, 2]})
    | sample("a map of lists", {"value_shape": [None], "keys": ["S", "M"], "values": [[36, 38], [40]]})
)

NameInPath = Annotated[str, Path(examples=["sizes"], json_schema_extra={"minLength": 1, "maxLength": MAX_BLOB_NAME})]
NameInQuery = Annotated[
    str | None, Query(alias="name", description="The name, safe from a proxy that tidies paths. The path then has `-`.")
]


def _chosen(in_path: str, in_query: str | None) -> str:
    if in_query is not None and in_path != "-":
        raise Invalid(f"With ?name=, the path must end in /blobs/-; got {quote(in_path)}.", "name", code="invalid_name")
    return check_blob_name(in_path if in_query is None else in_query)


@routes.add("GET", "/v1/sessions/{session}/blobs", "listBlobs", reply=replies.BlobPage, run_first=SESSION_FIRST)
def list_blobs(
    exchange: Caller, session: SessionName, limit: PageSize = DEFAULT_PAGE, cursor: Cursor = ""
) -> Job[Reply]:
    """List a session's blobs, by name."""
    yield Lane.READ
    return exchange.reply(page("blobs", limit, cursor, partial(heads_after, exchange, session, BLOBS, describe_blob)))


@routes.add("PUT", _ONE_BLOB, "putBlob", reads=BLOB_FORMATS, reply=replies.BlobInfo, statuses=(200, 201))
def put_blob(
    exchange: Writer,
    session: SessionName,
    name: NameInPath,
    conditions: Guarded,
    body: Annotated[Any, ShownAs(lambda: requests.Value), Body(openapi_examples=_VALUES)],
    queried: NameInQuery = None,
) -> Job[Reply]:
    """Store a tensor, rows, a map or an index, replacing any blob of that name.

    The session is created if need be. A body of {"blob": NAME} copies that blob.
    """
    yield Lane.WRITE
    name, service = _chosen(name, queried), exchange.service
    limits = service.limits.values._replace(max_bytes=service.store.max_blob_bytes)
    operand = body.as_table(exchange.claim.reserve) if type(body) is ArrowBody else read_operand(body, "", limits)
    key, value = BLOBS + name, operand if isinstance(operand, BlobRef) else standalone(operand)
    require_complete(value, "rows" if isinstance(value, Rows) else "data", "A blob")
    source = [BLOBS + value.name] if isinstance(value, BlobRef) else []

    def put(transaction: Transaction) -> tuple[Head, bool]:
        check_write_conditions(conditions, transaction, key)
        if isinstance(value, BlobRef):
            exchange.claim.start_attempt()
            exchange.claim.reserve(2 * pinned_head(transaction, value).content_bytes)
            transaction.put(key, transaction.value(*source))
        else:
            transaction.put(key, value)
        transaction.commit()
        return transaction.heads[key], key in transaction.replaced

    head, replaced = yield from transact(exchange, session, Access(read=source, touch=[key], writes=True), put)
    return exchange.reply(describe_blob(name, head), 200 if replaced else 201, etag(head))


@routes.add(
    "GET",
    _ONE_BLOB,
    "getBlob",
    writes=BLOB_FORMATS,
    reply=replies.StoredValue,
    statuses=(200, 304),
    run_first=_PUT_FIRST,
    dependencies=GIVES_DATA,
)
def get_blob(
    exchange: Caller, session: SessionName, name: NameInPath, conditions: Guarded, queried: NameInQuery = None
) -> Job[Reply]:
    """Read a blob. With `Accept: application/x-protobuf`, it comes as a Caffe2 BlobProto.

    A map or an index can also come as an Arrow stream.
    """
    name = _chosen(name, queried)

    def write(document: dict[str, Any], headers: Headers) -> Reply:
        return exchange.reply(document, headers=headers, blob_name=name)

    return read_stored(exchange, session, BLOBS + name, conditions, write)


@routes.add("DELETE", _ONE_BLOB, "deleteBlob", statuses=(204,), run_first=_PUT_FIRST)
def delete_blob(
    exchange: Writer, session: SessionName, name: NameInPath, conditions: Guarded, queried: NameInQuery = None
) -> Job[Reply]:
    """Delete a blob."""
    return delete_stored(exchange, session, BLOBS + _chosen(name, queried), conditions)


@routes.add("POST", "/v1/sessions/{session}/rename", "renameBlobs", reply=replies.Renamed)
def rename_blobs(
    exchange: Writer,
    session: SessionName,
    body: Annotated[
        requests.Renames,
        Body(openapi_examples=sample("set a blob aside", {"blobs": {"sizes": "previous"}}, _PUT_FIRST)),
    ],
) -> Job[Reply]:
    """Rename blobs all at once, replacing the targets and copying no data."""
    names, pinned = body["blobs"], body.get("versions", {})
    exchange.service.limits.check_inputs(len(names), "blobs")
    for name in pinned.keys() - names.keys():
        raise unknown_name("source", name, names, member("versions", name))
    sources: dict[str, str] = {}
    for source, target in names.items():
        field = member("blobs", source)
        if sources.setdefault(check_blob_name(target, field), check_blob_name(source, field)) != source:
            detail = f"Each blob needs a new name of its own; got {quote(target)} again."
            raise Invalid(detail, field, code="duplicate_name")
    moves = {BLOBS + source: BLOBS + target for source, target in names.items()}

    def rename(transaction: Transaction) -> dict[str, Head]:
        transaction.require_session()
        for source in names:
            pinned_head(transaction, BlobRef(source, pinned.get(source), member("blobs", source)))
        transaction.move(moves)
        transaction.commit()
        return {target: transaction.heads[BLOBS + target] for target in sources}

    heads = yield from transact(exchange, session, Access(touch=[*moves, *moves.values()], writes=True), rename)
    versions = {name: head.version for name, head in heads.items()}
    return exchange.reply({"blobs": [describe_blob(name, head) for name, head in heads.items()], "versions": versions})
