"""Running pipelines, ad hoc and stored."""

from typing import Annotated, Any

from fastapi import Body, Query

from app.http.conditions import Guarded
from app.http.exchange import Reply
from app.http.openapi import sample
from app.http.route import Routes
from app.http.signature import GIVES_DATA, Caller
from app.routes.common import read_run
from app.routes.parameters import DigestQuery, PipelineName, SessionName, SessionQuery
from app.serving.capacity import EVENT_LOOP_BYTES, Job, Lane
from app.store.layout import BLOBS
from app.store.view import View
from ops.errors import Invalid
from ops.pipeline.inference import infer_declared
from ops.pipeline.plan import Key, Plan
from schemas.codecs.arrow.reading import ArrowBody
from schemas.codecs.table import RUN_FORMATS, RUN_REPLY_FORMATS
from schemas.documents import replies, requests

routes = Routes("Pipelines")
ONE_PIPELINE = "/v1/sessions/{session}/pipelines/{name}"
EXAMPLE = {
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
PUT_FIRST = ("putPipeline", "the newest two ids, padded")
_NOTHING = requests.PipelineCall()

OutputsInQuery = Annotated[
    str | None, Query(description="`outputs`, with commas between the names, for a body that has no place for it.")
]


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
        Body(openapi_examples=sample(PUT_FIRST[1], {"pipeline": EXAMPLE, "inputs": _INPUTS})),
    ],
    session: SessionQuery = None,
) -> Job[Reply]:
    """Run several operators as one transaction."""
    service = exchange.service
    plan = service.runner.plans.ad_hoc(body["pipeline"])
    call = read_run(exchange, body, session and exchange.session_key(session))
    return exchange.reply((yield from service.runner.run(plan, call, exchange)))


@routes.add(
    "POST",
    f"{ONE_PIPELINE}/run",
    "runStoredPipeline",
    reads=RUN_FORMATS,
    writes=RUN_REPLY_FORMATS,
    reply=replies.StoredCallResult,
    dependencies=GIVES_DATA,
)
def run_stored_pipeline(
    exchange: Caller,
    session: SessionName,
    name: PipelineName,
    conditions: Guarded,
    body: Annotated[
        requests.PipelineCall, Body(openapi_examples=sample("two users", {"inputs": _INPUTS}, PUT_FIRST))
    ] = _NOTHING,
    outputs: OutputsInQuery = None,
    digest: DigestQuery = None,
) -> Job[Reply]:
    """Run a stored pipeline as one transaction. `digest` or `If-Match` pins the deployment.

    In an Arrow stream, each column is the input or the output of its name.
    """
    if outputs is not None:
        if "outputs" in body:
            raise Invalid("Name the outputs in the URL or in the body; got both.", "outputs")
        body = {**body, "outputs": outputs.split(",") if outputs else []}
    if type(frame := body.get("records")) is ArrowBody and frame.may_exceed(EVENT_LOOP_BYTES):
        yield Lane.READ
    call = read_run(exchange, body, exchange.session_key(session), conditions.require if conditions else None)
    return exchange.reply((yield from exchange.service.runner.run_stored(name, digest, call, exchange)))
