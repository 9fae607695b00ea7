"""Pipelines, ad hoc and stored."""

import math
from functools import partial
from typing import Any

import msgspec
import numpy as np

from app.calls import Call
from app.endpoint import Routes, Sample
from app.plan import Key, Plan, infer, plan_pipeline
from app.request import JSON, Reply, Request
from app.routes import common
from app.routes.common import PAGED, etag, read_inputs, run_call, transact
from app.routes.conditions import CONDITIONAL, is_conditional, require_conditions
from app.routes.sessions import EXISTING
from app.store.layout import BLOBS, PIPELINES, Head
from app.store.transaction import Transaction
from app.store.view import Access, View
from schemas import documents
from schemas.documents import Reader, check_name
from schemas.plain import to_plain
from schemas.replies import PipelineInfo

routes = Routes("Pipelines", lane="read", path_examples={"name": "newest"})
_ONE_PIPELINE = "/v1/sessions/{session}/pipelines/{name}"
_NEWEST = {
    "inputs": {"lengths": {"dtype": "int32", "shape": [None]}, "ids": {"dtype": "int64", "shape": [None]}},
    "steps": [
        {
            "op": "LengthsTruncate",
            "inputs": {"lengths": "lengths", "data": "ids"},
            "args": {"max_length": 2, "keep": "last"},
            "outputs": {"truncated_lengths": "counts", "truncated_data": "newest"},
        },
        {"op": "PackSegments", "inputs": {"lengths": "counts", "data": "newest"}, "outputs": {"packed": "batch"}},
    ],
    "outputs": ["batch"],
}
_INPUTS = {"lengths": [3, 1], "ids": [5, 1, 9, 2]}
_PUT_FIRST = ("putPipeline", "the newest two ids, padded")
_STORED = (Sample("the stored pipeline", after=_PUT_FIRST),)
_read_ad_hoc, _read_call = Reader(documents.AdHocPipelineCall), Reader(documents.PipelineCall)


def _name(request: Request) -> str:
    return check_name(request.path["name"], "pipeline")


def _describe(name: str, head: Head) -> PipelineInfo:
    return PipelineInfo(pipeline=name, version=head.version, bytes=head.content_bytes)


def known_types(plan: Plan, view: View) -> dict[Key, Any]:
    """Infer what can be known before a call. Stored blobs count with their present dtypes, at any size."""
    known: dict[Key, Any] = plan.constants | plan.inputs
    for key, reference in plan.blobs.items():
        head = view.heads.get(BLOBS + reference.name) if any(plan.inputs.values()) else None
        known[key] = head and head.spec.with_shape((None,) * len(head.shape))
    infer(plan.steps, known)
    return known


def blob_keys(plan: Plan) -> list[str]:
    return [BLOBS + reference.name for reference in plan.blobs.values()]


@routes.add(
    "POST",
    "/v1/pipelines/run",
    "runPipeline",
    lane="compute",
    query=("session",),
    body="AdHocPipelineCall",
    replies={200: "CallResult"},
    samples=(Sample(_PUT_FIRST[1], {"pipeline": _NEWEST, "inputs": _INPUTS}),),
)
def run_pipeline(request: Request) -> Reply:
    """Run several operators as one transaction."""
    body = _read_ad_hoc(request.document())
    plan = plan_pipeline(body["pipeline"], "pipeline", request.service.limits)
    call = Call(plan, read_inputs(request, body.get("inputs", {})), {}, body.get("save", {}), request.queried_space())
    return request.reply(run_call(request, call))


@routes.add(
    "PUT",
    _ONE_PIPELINE,
    "putPipeline",
    lane="write",
    body="Pipeline",
    headers=CONDITIONAL,
    replies={200: "PipelineInfo", 201: "PipelineInfo"},
    samples=(Sample(_PUT_FIRST[1], _NEWEST),),
)
def put_pipeline(request: Request) -> Reply:
    """Check a pipeline and store it. With typed inputs, its steps are type-checked too."""
    name = _name(request)
    key, plan = PIPELINES + name, plan_pipeline(request.document(), "", request.service.limits)
    # As Python lists, a definition's literals are far larger than their text.
    request.reserve(32 * len(request.body))
    definition = np.frombuffer(msgspec.msgpack.encode(to_plain(request.document())), np.uint8)

    def put(transaction: Transaction) -> tuple[Head, bool]:
        common.check_write_conditions(request, transaction, key)
        known_types(plan, transaction)
        transaction.put(key, definition)
        transaction.commit()
        return transaction.heads[key], key in transaction.replaced

    head, replaced = transact(request, Access(touch=[key, *blob_keys(plan)], writes=True), put)
    return request.reply(_describe(name, head), 200 if replaced else 201, etag(head))


@routes.add(
    "GET",
    "/v1/sessions/{session}/pipelines",
    "listPipelines",
    query=PAGED,
    replies={200: "PipelinePage"},
    samples=EXISTING,
)
def list_pipelines(request: Request) -> Reply:
    """List a session's pipelines, by name."""
    return common.page_of_heads(request, "pipelines", PIPELINES, _describe)


@routes.add(
    "GET", _ONE_PIPELINE, "getPipeline", headers=CONDITIONAL, replies={200: "Pipeline", 304: None}, samples=_STORED
)
def get_pipeline(request: Request) -> Reply:
    """Read a pipeline's definition."""

    def write(definition: Any, head: Head) -> Reply:
        if request.reply_type() == JSON:
            for inputs in (step.get("inputs", {}) for step in definition["steps"]):
                # Spelt as a string, a bare Infinity would read as a name.
                inputs |= {name: {"data": x} for name, x in inputs.items() if type(x) is float and not math.isfinite(x)}
            definition = to_plain(definition, spell_non_finite=True)
        return request.reply(definition, headers=etag(head))

    common.leave_event_loop(request)
    return common.read_stored(
        request, PIPELINES + _name(request), lambda stored: msgspec.msgpack.decode(stored.data), write
    )


@routes.add(
    "DELETE", _ONE_PIPELINE, "deletePipeline", lane="write", headers=CONDITIONAL, replies={204: None}, samples=_STORED
)
def delete_pipeline(request: Request) -> Reply:
    """Delete a pipeline."""
    return common.delete_stored(request, PIPELINES + _name(request))


@routes.add(
    "POST",
    f"{_ONE_PIPELINE}/run",
    "runStoredPipeline",
    body="PipelineCall",
    headers=CONDITIONAL,
    body_required=False,
    replies={200: "CallResult"},
    samples=(Sample("two users", {"inputs": _INPUTS}, _PUT_FIRST),),
)
def run_stored_pipeline(request: Request) -> Reply:
    """Run a stored pipeline as one transaction. `If-Match` pins the pipeline's version."""
    body = _read_call(request.document(if_empty={}))
    inputs = read_inputs(request, body.get("inputs", {}))
    guard = partial(require_conditions, request.headers) if is_conditional(request.headers) else None
    call = Call(_name(request), inputs, {}, body.get("save", {}), request.space(), check_version=guard)
    return request.reply(run_call(request, call))
