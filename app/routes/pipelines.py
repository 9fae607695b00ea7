"""Pipelines, ad hoc and stored."""

import math
from functools import partial
from typing import Annotated, Any

import msgspec
import numpy as np
from fastapi import Body, Query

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
    read_run,
    read_stored,
    transact,
)
from app.routes.parameters import DEFAULT_PAGE, Cursor, PageSize, PipelineName, SessionName, SessionQuery
from app.serving.capacity import EVENT_LOOP_BYTES, Job, Lane
from app.serving.plans import keys_read
from app.store.layout import BLOBS, PIPELINES, Head
from app.store.transaction import Transaction
from app.store.view import Access, View
from ops.errors import Invalid
from ops.pipeline.inference import infer_declared
from ops.pipeline.plan import Key, Plan
from schemas.codecs.arrow.reading import ArrowBody
from schemas.codecs.table import JSON, RUN_FORMATS, RUN_REPLY_FORMATS
from schemas.documents import replies, requests
from schemas.documents.elements import ShownAs
from schemas.documents.replies import PipelineInfo
from schemas.forms.pipelines import read_pipeline
from schemas.forms.plain import to_plain

routes = Routes("Pipelines")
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
_NOTHING = requests.PipelineCall()

OutputsInQuery = Annotated[
    str | None, Query(description="`outputs`, with commas between the names, for a body that has no place for it.")
]


def _describe(name: str, head: Head) -> PipelineInfo:
    return PipelineInfo(pipeline=name, version=head.version, bytes=head.content_bytes)


def known_types(plan: Plan, view: View) -> dict[Key, Any]:
    """Infer what can be known before a call. Stored blobs count with their present dtypes, at any size."""
    blobs = {}
    for key, reference in plan.blobs.items():
        head = view.heads.get(BLOBS + reference.name) if any(plan.inputs.values()) else None
        blobs[key] = head.spec.with_shape((None,) * len(head.shape)) if head else None
    return infer_declared(plan, blobs)


@routes.add("POST", "/v1/pipelines/run", "runPipeline", reply=replies.CallResult, dependencies=GIVES_DATA)
def run_pipeline(
    exchange: Caller,
    body: Annotated[
        requests.AdHocPipelineCall,
        Body(openapi_examples=sample(_PUT_FIRST[1], {"pipeline": _NEWEST, "inputs": _INPUTS})),
    ],
    session: SessionQuery = None,
) -> Job[Reply]:
    """Run several operators as one transaction."""
    service = exchange.service
    plan = service.runner.plans.ad_hoc(body["pipeline"])
    call = read_run(exchange, body, session and exchange.session_key(session))
    return exchange.reply((yield from service.runner.run(plan, call, exchange)))


@routes.add("PUT", _ONE_PIPELINE, "putPipeline", reply=PipelineInfo, statuses=(200, 201))
def put_pipeline(
    exchange: Writer,
    session: SessionName,
    name: PipelineName,
    conditions: Guarded,
    body: Annotated[Any, ShownAs(lambda: requests.Pipeline), Body(openapi_examples=sample(_PUT_FIRST[1], _NEWEST))],
) -> Job[Reply]:
    """Check a pipeline and store it. With typed inputs, its steps are type-checked too."""
    yield Lane.WRITE
    key, plan = PIPELINES + name, read_pipeline(body, "", exchange.service.registry, exchange.service.limits)
    # As Python lists, a definition's literals are far larger than their text.
    exchange.claim.reserve(32 * exchange.body_size)
    definition = np.frombuffer(msgspec.msgpack.encode(to_plain(body)), np.uint8)

    def put(transaction: Transaction) -> tuple[Head, bool]:
        check_write_conditions(conditions, transaction, key)
        known_types(plan, transaction)
        transaction.put(key, definition)
        transaction.commit()
        return transaction.heads[key], key in transaction.replaced

    head, replaced = yield from transact(
        exchange, session, Access(touch=[key, *keys_read(plan.blobs.values())], writes=True), put
    )
    return exchange.reply(_describe(name, head), 200 if replaced else 201, etag(head))


@routes.add(
    "GET", "/v1/sessions/{session}/pipelines", "listPipelines", reply=replies.PipelinePage, run_first=SESSION_FIRST
)
def list_pipelines(
    exchange: Caller, session: SessionName, limit: PageSize = DEFAULT_PAGE, cursor: Cursor = ""
) -> Job[Reply]:
    """List a session's pipelines, by name."""
    yield Lane.READ
    return exchange.reply(
        page("pipelines", limit, cursor, partial(heads_after, exchange, session, PIPELINES, _describe))
    )


@routes.add("GET", _ONE_PIPELINE, "getPipeline", reply=requests.Pipeline, statuses=(200, 304), run_first=_PUT_FIRST)
def get_pipeline(exchange: Caller, session: SessionName, name: PipelineName, conditions: Guarded) -> Job[Reply]:
    """Read a pipeline's definition."""

    def write(stored: dict[str, Any], headers: Headers) -> Reply:
        definition = msgspec.msgpack.decode(stored["data"].data)
        if exchange.codec is JSON:
            for inputs in (step.get("inputs", {}) for step in definition["steps"]):
                # Spelt as a string, a bare Infinity would read as a name.
                inputs |= {name: {"data": x} for name, x in inputs.items() if type(x) is float and not math.isfinite(x)}
            definition = to_plain(definition, spell_non_finite=True)
        return exchange.reply(definition, headers=headers)

    yield Lane.READ
    return (yield from read_stored(exchange, session, PIPELINES + name, conditions, write))


@routes.add("DELETE", _ONE_PIPELINE, "deletePipeline", statuses=(204,), run_first=_PUT_FIRST)
def delete_pipeline(exchange: Writer, session: SessionName, name: PipelineName, conditions: Guarded) -> Job[Reply]:
    """Delete a pipeline."""
    return delete_stored(exchange, session, PIPELINES + name, conditions)


@routes.add(
    "POST",
    f"{_ONE_PIPELINE}/run",
    "runStoredPipeline",
    reads=RUN_FORMATS,
    writes=RUN_REPLY_FORMATS,
    reply=replies.CallResult,
    dependencies=GIVES_DATA,
)
def run_stored_pipeline(
    exchange: Caller,
    session: SessionName,
    name: PipelineName,
    conditions: Guarded,
    body: Annotated[
        requests.PipelineCall, Body(openapi_examples=sample("two users", {"inputs": _INPUTS}, _PUT_FIRST))
    ] = _NOTHING,
    outputs: OutputsInQuery = None,
) -> Job[Reply]:
    """Run a stored pipeline as one transaction. `If-Match` pins the pipeline's version.

    In an Arrow stream, each column is the input or the output of its name.
    """
    if outputs is not None:
        if "outputs" in body:
            raise Invalid("Name the outputs in the URL or in the body; got both.", "outputs")
        body = {**body, "outputs": outputs.split(",") if outputs else []}
    if type(frame := body.get("records")) is ArrowBody and frame.may_exceed(EVENT_LOOP_BYTES):
        yield Lane.READ
    call = read_run(exchange, body, exchange.session_key(session), conditions.require if conditions else None)
    return exchange.reply((yield from exchange.service.runner.run_stored(name, call, exchange)))
