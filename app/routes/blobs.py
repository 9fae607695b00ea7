"""A session's blobs: list, read, write, delete and rename."""

from time import perf_counter
from typing import Any

from app.calls import describe_blob, pinned_head
from app.endpoint import Routes, Sample
from app.request import JSON, MSGPACK, PROTOBUF, Reply, Request
from app.routes import common
from app.routes.common import PAGED, etag, transact
from app.routes.conditions import CONDITIONAL
from app.routes.sessions import EXISTING
from app.store.layout import BLOBS, Head
from app.store.transaction import Transaction
from app.store.view import Access
from ops.errors import Invalid, quote, unknown_name
from ops.values import Value, standalone
from schemas import caffe2, documents
from schemas.documents import Reader, check_blob_name, member
from schemas.values import BlobRef, read_operand, write_value

routes = Routes("Blobs", lane="read", path_examples={"name": "sizes"})
_ONE_BLOB = "/v1/sessions/{session}/blobs/{name:path}"
_PUT_FIRST = ("putBlob", "a tensor")
_STORED = (Sample("the stored blob", after=_PUT_FIRST),)
_read_renames = Reader(documents.Renames)


def _name(request: Request) -> str:
    """A proxy may merge slashes and resolve dots in a path, but leaves the query alone."""
    in_path = request.path["name"]
    if "name" in request.query and in_path != "-":
        raise Invalid(f"With ?name=, the path must end in /blobs/-; got {quote(in_path)}.", "name", code="invalid_name")
    return check_blob_name(request.query.get("name", in_path))


def _key(request: Request) -> str:
    return BLOBS + _name(request)


@routes.add(
    "GET", "/v1/sessions/{session}/blobs", "listBlobs", query=PAGED, replies={200: "BlobPage"}, samples=EXISTING
)
def list_blobs(request: Request) -> Reply:
    """List a session's blobs, by name."""
    return common.page_of_heads(request, "blobs", BLOBS, describe_blob)


def _read_value(request: Request) -> Value | BlobRef:
    limits = request.service.limits.values._replace(max_bytes=request.service.store.max_blob_bytes)
    if request.media_type == PROTOBUF:
        return caffe2.read_blob(request.content(), limits, request.reserve)
    operand = read_operand(request.document(), "", limits)
    return operand if isinstance(operand, BlobRef) else standalone(operand, None)


@routes.add(
    "PUT",
    _ONE_BLOB,
    "putBlob",
    query=("name",),
    lane="write",
    body="Value",
    protobuf=True,
    headers=CONDITIONAL,
    replies={200: "BlobInfo", 201: "BlobInfo"},
    samples=(
        Sample("a tensor", {"dtype": "int32", "shape": [2, 2], "data": [1, 2, 3, 4]}),
        Sample("a map", {"key_dtype": "string", "value_dtype": "int32", "keys": ["S", "M"], "values": [1, 2]}),
    ),
)
def put_blob(request: Request) -> Reply:
    """Store a tensor, map or index, replacing any blob of that name.

    The session is created if need be. A body of {"blob": NAME} copies that blob.
    """
    key, value = _key(request), _read_value(request)
    source = [BLOBS + value.name] if isinstance(value, BlobRef) else []

    def put(transaction: Transaction) -> tuple[Head, bool]:
        common.check_write_conditions(request, transaction, key)
        if isinstance(value, BlobRef):
            request.start_attempt()
            request.reserve(2 * pinned_head(transaction, value).content_bytes)
            transaction.put(key, transaction.value(*source))
        else:
            transaction.put(key, value)
        transaction.commit()
        return transaction.heads[key], key in transaction.replaced

    head, replaced = transact(request, Access(read=source, touch=[key], writes=True), put)
    return request.reply(describe_blob(_name(request), head), 200 if replaced else 201, etag(head))


@routes.add(
    "GET",
    _ONE_BLOB,
    "getBlob",
    query=("name",),
    protobuf=True,
    headers=CONDITIONAL,
    replies={200: "StoredValue", 304: None},
    samples=_STORED,
)
def get_blob(request: Request) -> Reply:
    """Read a blob. With `Accept: application/x-protobuf`, it comes as a Caffe2 BlobProto."""

    def write(document: dict[str, Any], head: Head) -> Reply:
        if request.reply_type((JSON, MSGPACK, PROTOBUF)) != PROTOBUF:
            return request.reply(document, headers=etag(head))
        request.computed_at = perf_counter()
        return Reply(200, [caffe2.write_blob(_name(request), document)], PROTOBUF, etag(head))

    return common.read_stored(request, _key(request), write_value, write)


@routes.add(
    "DELETE",
    _ONE_BLOB,
    "deleteBlob",
    query=("name",),
    lane="write",
    headers=CONDITIONAL,
    replies={204: None},
    samples=_STORED,
)
def delete_blob(request: Request) -> Reply:
    """Delete a blob."""
    return common.delete_stored(request, _key(request))


@routes.add(
    "POST",
    "/v1/sessions/{session}/rename",
    "renameBlobs",
    lane="write",
    body="Renames",
    replies={200: "Renamed"},
    samples=(Sample("set a blob aside", {"blobs": {"sizes": "previous"}}, _PUT_FIRST),),
)
def rename_blobs(request: Request) -> Reply:
    """Rename blobs all at once, replacing the targets and copying no data."""
    body = _read_renames(request.document())
    names, pinned = body["blobs"], body.get("versions", {})
    for name in pinned.keys() - names.keys():
        raise unknown_name("source", name, names, member("versions", name))
    request.service.limits.check_inputs(len(names), "blobs")
    sources: dict[str, str] = {}
    for source, target in names.items():
        field = member("blobs", source)
        if sources.setdefault(check_blob_name(target, field), check_blob_name(source, field)) != source:
            raise Invalid(
                f"Each blob needs a new name of its own; got {quote(target)} again.", field, code="duplicate_name"
            )
    moves = {BLOBS + source: BLOBS + target for source, target in names.items()}

    def rename(transaction: Transaction) -> dict[str, Head]:
        transaction.require_session()
        for source in names:
            pinned_head(transaction, BlobRef(source, pinned.get(source), member("blobs", source)))
        transaction.move(moves)
        transaction.commit()
        return {target: transaction.heads[BLOBS + target] for target in sources}

    heads = transact(request, Access(touch=[*moves, *moves.values()], writes=True), rename)
    versions = {name: head.version for name, head in heads.items()}
    return request.reply({"blobs": [describe_blob(name, head) for name, head in heads.items()], "versions": versions})
