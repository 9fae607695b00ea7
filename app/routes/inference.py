"""/v2: the Open Inference Protocol. A model is an operator on tensors, or SESSION.PIPELINE."""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from importlib.metadata import version as package_version
from time import perf_counter
from typing import Annotated, Any, cast

from fastapi import Body, Header, Path

from app.errors import NotFound, VersionMismatch
from app.http.bodies import HEADER_LENGTH
from app.http.conditions import Guarded
from app.http.exchange import Exchange, Reply
from app.http.openapi import sample
from app.http.route import Endpoint, Routes
from app.http.signature import Caller
from app.routes import health
from app.routes.common import read_inputs
from app.routes.pipelines import known_types
from app.serving.calls import Call
from app.serving.capacity import Job, Lane
from app.serving.plans import keys_read
from app.store import sessions
from app.store.layout import PIPELINES
from app.store.view import Access
from ops.declare.operator import Operator
from ops.declare.registry import Registry
from ops.errors import Invalid, TooLarge, quote, suggest
from ops.pipeline.inference import infer_steps
from ops.pipeline.plan import plan_call
from ops.values.spec import Spec
from schemas.codecs.inference.codec import Inference, read_inference, require_tensors, write_inference
from schemas.codecs.table import JSON, MSGPACK
from schemas.documents.elements import ShownAs
from schemas.documents.inference import (
    DATATYPES,
    ONLY_VERSION,
    InferenceRequest,
    InferenceResponse,
    ModelConfig,
    ModelEntry,
    ModelMetadata,
    ModelReady,
    ServerMetadata,
    TensorConfig,
    TensorMetadata,
)
from schemas.documents.names import check_name
from schemas.reading import Unreadable

# A model's inputs and outputs.
Tensors = tuple[list[TensorMetadata], list[TensorMetadata]]
# A session key, a name, and a digest unless it is the current deployment.
_Pipeline = tuple[str, str, str | None]

routes = Routes("Open Inference", writes=(JSON,))
_UNKNOWN_TYPE = Spec("int64", (None,))
_LESS = {
    "inputs": [
        {"name": "x", "datatype": "FP32", "shape": [2], "data": [1, 3]},
        {"name": "y", "datatype": "FP32", "shape": [], "data": [2]},
    ]
}

ModelName = Annotated[str, Path(examples=["Less"])]
ModelVersion = Annotated[
    str, Path(description="1 is the current one. Any other is a stored pipeline's digest.", examples=[ONLY_VERSION])
]
RawBody = Annotated[Any, ShownAs(lambda: InferenceRequest), Body(openapi_examples=sample("compare", _LESS))]
HeaderLength = Annotated[
    str | None,
    Header(alias="Inference-Header-Content-Length", description="The length of the JSON, when raw tensors follow it."),
]


def _is_model(operator: Operator) -> bool:
    takes_tensors = all("tensor" in declared.kinds for declared in operator.inputs.values())
    return (
        takes_tensors and not operator.learns and all(output.kind == "tensor" for output in operator.outputs.values())
    )


def _operator_models(registry: Registry) -> list[str]:
    return [name for name, operator in registry.items() if _is_model(operator)]


def _resolve(exchange: Exchange, model: str, version: str) -> Operator | _Pipeline:
    session, dot, pipeline = model.partition(".")
    if dot:
        session_key = exchange.session_key(check_name(session, "session"))
        return session_key, check_name(pipeline, "pipeline"), None if version == ONLY_VERSION else version
    if version != ONLY_VERSION:
        raise NotFound(f"An operator has the one version {ONLY_VERSION}; got {quote(version)}.")
    operator = exchange.service.registry.get(model)
    if operator is None:
        raise NotFound(f"Unknown model {quote(model)}; {suggest(model, _operator_models(exchange.service.registry))}")
    if not (_is_model(operator) or operator.learns):
        raise NotFound(f"{model} works on more than tensors; put it in a stored pipeline, and call SESSION.PIPELINE.")
    return operator


def _model_route(method: str, ending: str, operation: str, **options: Any) -> Callable[[Endpoint], Endpoint]:
    """Each route is there twice: for the model, and for one version of it. `operation` has a gap for that."""

    def declare(endpoint: Endpoint) -> Endpoint:
        def current(exchange: Exchange, **arguments: Any) -> Reply | Job[Reply]:
            return endpoint(exchange, version=ONLY_VERSION, **arguments)

        versioned = inspect.signature(endpoint)
        others = [parameter for parameter in versioned.parameters.values() if parameter.name != "version"]
        cast(Any, current).__signature__, current.__doc__ = versioned.replace(parameters=others), endpoint.__doc__
        routes.add(method, "/v2/models/{model}" + ending, operation.format(""), **options)(current)
        routes.add(method, "/v2/models/{model}/versions/{version}" + ending, operation.format("Version"), **options)(
            endpoint
        )
        return endpoint

    return declare


def _read(exchange: Exchange, body: bytes, declared: str | None) -> Inference:
    if declared is not None and not (declared.isascii() and declared.isdigit() and len(declared) < 20):
        raise Unreadable(f"Inference-Header-Content-Length must be a number; got {quote(declared)}.")
    length, limit = len(body) if declared is None else int(declared), exchange.service.settings.max_json_bytes
    if min(length, len(body)) > limit:
        raise TooLarge(f"A body's JSON is limited to {int(limit)} bytes (--max-json-bytes); got {length}.")
    return read_inference(body, length, exchange.service.limits, exchange.claim.reserve)


def _arguments(operator: Operator, parameters: dict[str, Any]) -> Mapping[str, Any]:
    try:
        return operator.read_arguments(parameters)
    except Invalid as refusal:
        # This protocol has its own name for `args`.
        refusal.field = refusal.field and refusal.field.replace("args", "parameters", 1)
        refusal.detail = re.sub(r"^args\b", "parameters", refusal.detail)
        raise


@_model_route("POST", "/infer", "infer{}", reads=(), reply=InferenceResponse)
def run_model(
    exchange: Caller,
    model: ModelName,
    version: ModelVersion,
    conditions: Guarded,
    body: RawBody,
    json_length: HeaderLength = None,
) -> Job[Reply]:
    """Run an operator or a stored pipeline.

    With the header `Inference-Header-Content-Length`, raw tensors follow the JSON.
    `If-Match` pins a stored pipeline's version.
    """
    resolved, runner = _resolve(exchange, model, version), exchange.service.runner
    inference = _read(exchange, body, json_length)
    exchange.decoded_at = perf_counter()
    # Raw tensors take the memory that MessagePack's do.
    exchange.codec = MSGPACK if inference.all_binary else JSON
    if isinstance(resolved, Operator):
        exchange.operation = model
        if conditions:
            raise VersionMismatch("An operator has no version to match.", code="condition_unsupported")
        args = _arguments(resolved, inference.args)
        for name in inference.outputs:
            resolved.check_output(name, args, "outputs")
        job = runner.run(plan_call(resolved, tuple(inference.inputs), args), Call(inference.inputs, {}, None), exchange)
    elif inference.args:
        raise Invalid(f"A pipeline takes no arguments; got {quote(next(iter(inference.args)))}.", "parameters")
    else:
        (session_key, name, digest), guard = resolved, conditions.require if conditions else None
        outputs = list(inference.outputs) or None
        call = Call(inference.inputs, {}, session_key, None, outputs, require_tensors, check_version=guard)
        job = runner.run_stored(name, digest, call, exchange)
    result = yield from job
    exchange.computed_at = perf_counter()
    pieces, header_length = write_inference(model, version, inference, result)
    if header_length is None:
        return Reply(200, pieces, JSON.media_types[0])
    return Reply(200, pieces, b"application/octet-stream", [(HEADER_LENGTH, b"%d" % header_length)])


def _operator_signature(exchange: Exchange, operator: Operator) -> Tensors:
    """An operator takes many dtypes and ranks, and shows those of its first example."""
    example = operator.examples[0]
    every_output = {output.only_if: True for output in operator.outputs.values() if output.only_if}
    plan = plan_call(operator, tuple(example.inputs), operator.read_arguments({**example.args, **every_output}))
    ((_, settled, outputs),) = infer_steps(plan, {}, cast(Any, read_inputs(exchange, example.inputs)))

    def at_any_size(names: Iterable[str], specs: Iterable[Spec | None]) -> list[TensorMetadata]:
        return [
            _describe(name, spec and spec.with_shape((None,) * len(spec.shape)))
            for name, spec in zip(names, specs, strict=True)
        ]

    return at_any_size(settled.specs, settled.specs.values()), at_any_size(operator.outputs, outputs)


def _pipeline_signature(exchange: Exchange, session_key: str, name: str, digest: str | None) -> Tensors:
    plan = exchange.service.runner.plans.stored(session_key, name, digest).plan
    try:
        known = exchange.service.store.run(
            session_key, Access(touch=keys_read(plan.blobs.values())), partial(known_types, plan)
        )
    except Invalid:
        # A blob has changed its type since the pipeline was stored; a call will say how.
        known = {}
    inputs = [_describe(*declared) for declared in plan.inputs.items()]
    return inputs, [_describe(output, known.get(output)) for output in plan.outputs]


def _signature(exchange: Exchange, model: str, version: str) -> Job[Tensors]:
    resolved = _resolve(exchange, model, version)
    if isinstance(resolved, Operator):
        return _operator_signature(exchange, resolved)
    yield Lane.READ
    return _pipeline_signature(exchange, *resolved)


def _describe(name: str, known: object) -> TensorMetadata:
    spec = known if isinstance(known, Spec) else _UNKNOWN_TYPE
    shape = [-1 if size is None else size for size in spec.written_shape]
    return TensorMetadata(name=name, datatype=DATATYPES[spec.own_dtype], shape=shape)


@_model_route("GET", "", "getModel{}", reply=ModelMetadata)
def metadata(exchange: Caller, model: ModelName, version: ModelVersion) -> Job[Reply]:
    """Describe a model's inputs and outputs.

    An operator shows one of the many types that it takes. Where a pipeline declares no type, INT64 stands in.
    """
    inputs, outputs = yield from _signature(exchange, model, version)
    return exchange.reply(
        ModelMetadata(name=model, versions=[version], platform="opserve", inputs=inputs, outputs=outputs)
    )


def _as_config(tensor: TensorMetadata) -> TensorConfig:
    data_type = f"TYPE_{tensor['datatype']}".replace("BYTES", "STRING")
    return TensorConfig(name=tensor["name"], data_type=data_type, dims=tensor["shape"])


@_model_route("GET", "/config", "getModel{}Config", reply=ModelConfig)
def config(exchange: Caller, model: ModelName, version: ModelVersion) -> Job[Reply]:
    """Describe a model in the form of Triton's model configuration."""
    inputs, outputs = (list(map(_as_config, side)) for side in (yield from _signature(exchange, model, version)))
    return exchange.reply(ModelConfig(name=model, platform="opserve", max_batch_size=0, input=inputs, output=outputs))


@_model_route("GET", "/ready", "getModel{}Ready", reply=ModelReady)
def ready(exchange: Caller, model: ModelName, version: ModelVersion) -> Job[Reply]:
    """Say that a model is there."""
    yield from _signature(exchange, model, version)
    return exchange.reply(ModelReady(name=model, ready=True))


routes.add("GET", "/v2/health/live", "getServerLive", reply=dict[str, bool])(health.live)
routes.add("GET", "/v2/health/ready", "getServerReady", reply=dict[str, bool])(health.ready)


@routes.add("GET", "/v2", "getServer", reply=ServerMetadata)
def server(exchange: Caller) -> Reply:
    """Describe the server."""
    extensions = ["binary_tensor_data", "model_configuration"]
    return exchange.reply(ServerMetadata(name="opserve", version=package_version("opserve"), extensions=extensions))


@routes.add("POST", "/v2/repository/index", "listModels", reply=list[ModelEntry])
def repository_index(exchange: Caller) -> Job[Reply]:
    """List the operators on tensors, and the tenant's stored pipelines."""
    yield Lane.READ
    backend, prefix = exchange.service.store.backend, exchange.session_key("")
    pipelines = [
        f"{session_key.removeprefix(prefix)}.{key.removeprefix(PIPELINES)}"
        for session_key, _ in sessions.list_sessions(backend, prefix)
        for key, _ in sessions.list_heads(backend, session_key, PIPELINES)
    ]
    names = (*_operator_models(exchange.service.registry), *pipelines)
    return exchange.reply([ModelEntry(name=name, version=ONLY_VERSION, state="READY", reason="") for name in names])
