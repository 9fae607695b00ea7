"""/v2: the Open Inference Protocol. A model is an operator on tensors, or SESSION.PIPELINE."""

import re
from collections.abc import Iterable, Mapping
from functools import partial
from importlib.metadata import version
from time import perf_counter
from typing import Any

import orjson

from app.calls import Call
from app.endpoint import Routes, Sample
from app.errors import NotFound
from app.plan import check_output, plan_call
from app.request import HEADER_LENGTH, JSON, Reply, Request
from app.routes import operations
from app.routes.common import leave_event_loop, read_inputs, run_call
from app.routes.pipelines import blob_keys, known_types
from app.store import spaces
from app.store.layout import PIPELINES
from app.store.view import Access
from ops.errors import Invalid, TooLarge, quote, suggest
from ops.operator import Operator
from ops.registry import OPERATORS
from ops.values import Spec
from schemas.documents import check_name, read_arguments
from schemas.inference import (
    DATATYPES,
    ONLY_VERSION,
    Inference,
    ModelConfig,
    ModelEntry,
    ModelMetadata,
    ModelReady,
    ServerMetadata,
    TensorConfig,
    TensorMetadata,
    read_inference,
    write_inference,
)
from schemas.reading import Unreadable

Signature = tuple[list[TensorMetadata], list[TensorMetadata]]

routes = Routes("Open Inference", query=None, path_examples={"model": "Less", "version": ONLY_VERSION})
_MODELS = {
    name: operator
    for name, operator in OPERATORS.items()
    if all("tensor" in declared.kinds for declared in operator.inputs.values())
    and all(output.kind == "tensor" for output in operator.outputs.values())
}
_UNKNOWN_TYPE = Spec("int64", (None,))


def _json(document: Any) -> Reply:
    return Reply(200, [orjson.dumps(document)], JSON)


def _resolve(request: Request) -> Operator | tuple[str, str]:
    """Give the operator, or the pipeline's space and name."""
    model = request.path["model"]
    if request.path.get("version", ONLY_VERSION) != ONLY_VERSION:
        raise NotFound(f"Every model has the one version {ONLY_VERSION}; got {quote(request.path['version'])}.")
    session, dot, pipeline = model.partition(".")
    if dot:
        return spaces.space_of(request.tenant, check_name(session, "session")), check_name(pipeline, "pipeline")
    if model in _MODELS:
        return _MODELS[model]
    if model in OPERATORS:
        raise NotFound(f"{model} works on more than tensors; put it in a stored pipeline, and call SESSION.PIPELINE.")
    raise NotFound(f"Unknown model {quote(model)}; {suggest(model, _MODELS)}")


def _read(request: Request) -> Inference:
    body, declared = request.content(), request.headers.get(HEADER_LENGTH)
    if declared is not None and not (declared.isdigit() and len(declared) < 20):
        raise Unreadable(f"Inference-Header-Content-Length must be a number; got {quote(declared.decode('latin-1'))}.")
    length, limit = len(body) if declared is None else int(declared), request.service.settings.max_json_bytes
    if min(length, len(body)) > limit:
        raise TooLarge(f"A body's JSON is limited to {int(limit)} bytes (--max-json-bytes); got {length}.")
    return read_inference(body, length, request.service.limits, request.reserve)


def _arguments(operator: Operator, parameters: dict[str, Any]) -> Mapping[str, Any]:
    try:
        return read_arguments(operator, parameters)
    except Invalid as refusal:
        # This protocol has its own name for `args`.
        refusal.field = refusal.field and refusal.field.replace("args", "parameters", 1)
        refusal.detail = re.sub(r"^args\b", "parameters", refusal.detail)
        raise


def infer(request: Request) -> Reply:
    """Run an operator or a stored pipeline.

    With the header `Inference-Header-Content-Length`, raw tensors follow the JSON.
    """
    model = _resolve(request)
    inference = request.decoded(_read)
    # From here on it is the reply's encoding that decides how much memory is claimed.
    request.binary_reply = inference.all_binary
    if isinstance(model, Operator):
        request.operation = model.name
        args = _arguments(model, inference.args)
        for name in inference.outputs:
            check_output(model, name, args, "outputs")
        call = Call(plan_call(model, tuple(inference.inputs)), inference.inputs, args, {}, None)
    elif inference.args:
        raise Invalid(f"A pipeline takes no arguments; got {quote(next(iter(inference.args)))}.", "parameters")
    else:
        call = Call(model[1], inference.inputs, {}, {}, model[0], tensors_wanted=inference.outputs.keys())
    result = run_call(request, call)
    request.computed_at = perf_counter()
    pieces, header_length = write_inference(request.path["model"], inference, result)
    if header_length is None:
        return Reply(200, pieces, JSON)
    return Reply(200, pieces, b"application/octet-stream", [(HEADER_LENGTH, b"%d" % header_length)])


def _operator_signature(request: Request, operator: Operator) -> Signature:
    """An operator takes many dtypes and ranks, and shows those of its first example."""
    example = operator.examples[0]
    binding = plan_call(operator, tuple(example.inputs)).steps[0].binding
    every_output = {output.only_if: True for output in operator.outputs.values() if output.only_if}
    inputs = binding.settle(read_inputs(request, example.inputs))
    outputs = binding.infer(inputs, read_arguments(operator, {**example.args, **every_output}))

    def at_any_size(names: Iterable[str], specs: Iterable[Spec | None]) -> list[TensorMetadata]:
        return [
            _describe(name, spec and spec.with_shape((None,) * len(spec.shape)))
            for name, spec in zip(names, specs, strict=True)
        ]

    return at_any_size((slot.name for slot in binding.slots), inputs), at_any_size(operator.outputs, outputs)


def _pipeline_signature(request: Request, space: str, name: str) -> Signature:
    store, runner = request.service.store, request.service.runner
    plan = store.run(space, Access(read=[PIPELINES + name]), lambda view: runner.stored_plan(view, name))
    try:
        known = store.run(space, Access(touch=blob_keys(plan)), partial(known_types, plan))
    except Invalid:
        # A blob has changed its type since the pipeline was stored; a call will say how.
        known = {}
    inputs = [_describe(*declared) for declared in plan.inputs.items()]
    return inputs, [_describe(output, known.get(output)) for output in plan.outputs]


def _signature(request: Request) -> Signature:
    model = _resolve(request)
    leave_event_loop(request)
    return _operator_signature(request, model) if isinstance(model, Operator) else _pipeline_signature(request, *model)


def _describe(name: str, known: object) -> TensorMetadata:
    spec = known if isinstance(known, Spec) else _UNKNOWN_TYPE
    shape = [-1 if size is None else size for size in spec.shape]
    return TensorMetadata(name=name, datatype=DATATYPES[spec.dtype], shape=shape)


def metadata(request: Request) -> Reply:
    """Describe a model's inputs and outputs.

    An operator shows one of the many types that it takes. Where a pipeline declares no type, INT64 stands in.
    """
    name, (inputs, outputs) = request.path["model"], _signature(request)
    return _json(ModelMetadata(name=name, versions=[ONLY_VERSION], platform="opserve", inputs=inputs, outputs=outputs))


def _as_config(tensor: TensorMetadata) -> TensorConfig:
    data_type = f"TYPE_{tensor['datatype']}".replace("BYTES", "STRING")
    return TensorConfig(name=tensor["name"], data_type=data_type, dims=tensor["shape"])


def config(request: Request) -> Reply:
    """Describe a model in the form of Triton's model configuration."""
    name = request.path["model"]
    inputs, outputs = (list(map(_as_config, side)) for side in _signature(request))
    return _json(ModelConfig(name=name, platform="opserve", max_batch_size=0, input=inputs, output=outputs))


def ready(request: Request) -> Reply:
    """Say that a model is there."""
    _signature(request)
    return _json(ModelReady(name=request.path["model"], ready=True))


_LESS = {
    "inputs": [
        {"name": "x", "datatype": "FP32", "shape": [2], "data": [1, 3]},
        {"name": "y", "datatype": "FP32", "shape": [], "data": [2]},
    ]
}
_INFER = {
    "body": "InferenceRequest",
    "headers": ("Inference-Header-Content-Length",),
    "replies": {200: "InferenceResponse"},
    "samples": (Sample("compare", _LESS),),
}
for _suffix, _path in (("", "/v2/models/{model}"), ("Version", "/v2/models/{model}/versions/{version}")):
    routes.add("POST", f"{_path}/infer", f"infer{_suffix}", **_INFER)(infer)
    routes.add("GET", _path, f"getModel{_suffix}", lane="read", replies={200: "ModelMetadata"})(metadata)
    routes.add("GET", f"{_path}/config", f"getModel{_suffix}Config", lane="read", replies={200: "ModelConfig"})(config)
    routes.add("GET", f"{_path}/ready", f"getModel{_suffix}Ready", lane="read", replies={200: "ModelReady"})(ready)

_HEALTH = {"public": True, "replies": {200: {"type": "object", "additionalProperties": {"type": "boolean"}}}}
routes.add("GET", "/v2/health/live", "getServerLive", **_HEALTH)(operations.live)
routes.add("GET", "/v2/health/ready", "getServerReady", lane="read", **_HEALTH)(operations.ready)


@routes.add("GET", "/v2", "getServer", replies={200: "ServerMetadata"})
def server(request: Request) -> Reply:
    """Describe the server."""
    extensions = ["binary_tensor_data", "model_configuration"]
    return _json(ServerMetadata(name="opserve", version=version("opserve"), extensions=extensions))


_ENTRIES = {"type": "array", "items": {"$ref": "#/components/schemas/ModelEntry"}}


@routes.add("POST", "/v2/repository/index", "listModels", lane="read", replies={200: _ENTRIES})
def repository_index(request: Request) -> Reply:
    """List the operators on tensors, and the tenant's stored pipelines."""
    leave_event_loop(request)
    backend, prefix = request.service.store.backend, spaces.space_of(request.tenant, "")
    pipelines = [
        f"{space.removeprefix(prefix)}.{key.removeprefix(PIPELINES)}"
        for space, _ in spaces.list_sessions(backend, prefix)
        for key, _ in spaces.list_heads(backend, space, PIPELINES)
    ]
    names = (*_MODELS, *pipelines)
    return _json([ModelEntry(name=name, version=ONLY_VERSION, state="READY", reason="") for name in names])
