"""/v2: the Open Inference Protocol. A model is an operator on tensors, or SESSION.PIPELINE."""

from functools import partial
from importlib.metadata import version
from time import perf_counter
from typing import Any

import orjson

from app.calls import Call
from app.endpoint import Routes, Sample
from app.errors import NotFound
from app.plan import Plan, check_output, plan_call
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
from schemas.inference import DATATYPES, Inference, read_inference, write_inference
from schemas.reading import Unreadable

_ANY_OBJECT = {"type": "object", "additionalProperties": True}
routes = Routes(
    "Open Inference", query=None, path_examples={"model": "Less", "version": "1"}, replies={200: _ANY_OBJECT}
)
_ONLY_VERSION = "1"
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
    if request.path.get("version", _ONLY_VERSION) != _ONLY_VERSION:
        raise NotFound(f"Every model has the one version {_ONLY_VERSION}; got {quote(request.path['version'])}.")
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


def infer(request: Request) -> Reply:
    """Run an operator or a stored pipeline.

    With the header `Inference-Header-Content-Length`, raw tensors follow the JSON.
    """
    model = _resolve(request)
    inference = request.decoded(_read)
    if isinstance(model, Operator):
        request.operation = model.name
        args = read_arguments(model, inference.args)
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


def _signature(request: Request) -> tuple[dict[str, Any], dict[str, Any]]:
    """Each input's and output's Spec. An operator takes many dtypes, and shows those of its first example."""
    model = _resolve(request)
    leave_event_loop(request)
    if isinstance(model, Operator):
        example = model.examples[0]
        binding = plan_call(model, tuple(example.inputs)).steps[0].binding
        inputs = binding.settle(read_inputs(request, example.inputs))
        outputs = binding.infer(inputs, read_arguments(model, dict(example.args)))
        free = [spec and spec._replace(shape=(None,) * len(spec.shape)) for spec in (*inputs, *outputs)]
        return dict(zip((slot.name for slot in binding.slots), free, strict=False)), dict(
            zip(model.outputs, free[len(inputs) :], strict=True)
        )
    (space, name), service = model, request.service
    plan: Plan = service.store.run(
        space, Access(read=[PIPELINES + name]), lambda view: service.runner.stored_plan(view, name)
    )
    try:
        known = service.store.run(space, Access(touch=blob_keys(plan)), partial(known_types, plan))
    except Invalid:
        known = {}
    return plan.inputs, {output: known.get(output) for output in plan.outputs}


def _tensors(specs: dict[str, Any]) -> list[dict[str, Any]]:
    typed = {name: spec if isinstance(spec, Spec) else _UNKNOWN_TYPE for name, spec in specs.items()}
    return [
        {
            "name": name,
            "datatype": DATATYPES[spec.dtype],
            "shape": [-1 if size is None else size for size in spec.shape],
        }
        for name, spec in typed.items()
    ]


def metadata(request: Request) -> Reply:
    """Describe a model's inputs and outputs. Where a type is not declared, INT64 stands in."""
    inputs, outputs = _signature(request)
    described = {"name": request.path["model"], "versions": [_ONLY_VERSION], "platform": "opserve"}
    return _json(described | {"inputs": _tensors(inputs), "outputs": _tensors(outputs)})


def config(request: Request) -> Reply:
    """Describe a model in the form of Triton's model configuration."""
    described: dict[str, Any] = {"name": request.path["model"], "platform": "opserve", "max_batch_size": 0}
    for side, specs in zip(("input", "output"), _signature(request), strict=True):
        described[side] = [
            {
                "name": tensor["name"],
                "data_type": f"TYPE_{tensor['datatype']}".replace("BYTES", "STRING"),
                "dims": tensor["shape"],
            }
            for tensor in _tensors(specs)
        ]
    return _json(described)


def ready(request: Request) -> Reply:
    """Say that a model is there."""
    _signature(request)
    return _json({"name": request.path["model"], "ready": True})


_LESS = {
    "inputs": [
        {"name": "x", "datatype": "FP32", "shape": [2], "data": [1, 3]},
        {"name": "y", "datatype": "FP32", "shape": [], "data": [2]},
    ]
}
_INFER = {"body": "InferenceRequest", "replies": {200: "InferenceResponse"}, "samples": (Sample("compare", _LESS),)}
for _suffix, _path in (("", "/v2/models/{model}"), ("Version", "/v2/models/{model}/versions/{version}")):
    routes.add("POST", f"{_path}/infer", f"infer{_suffix}", **_INFER)(infer)
    routes.add("GET", _path, f"getModel{_suffix}", lane="read")(metadata)
    routes.add("GET", f"{_path}/config", f"getModel{_suffix}Config", lane="read")(config)
    routes.add("GET", f"{_path}/ready", f"getModel{_suffix}Ready", lane="read")(ready)

routes.add("GET", "/v2/health/live", "getServerLive", public=True)(operations.live)
routes.add("GET", "/v2/health/ready", "getServerReady", public=True, lane="read")(operations.ready)


@routes.add("GET", "/v2", "getServer")
def server(request: Request) -> Reply:
    """Describe the server."""
    return _json(
        {"name": "opserve", "version": version("opserve"), "extensions": ["binary_tensor_data", "model_configuration"]}
    )


@routes.add(
    "POST", "/v2/repository/index", "listModels", lane="read", replies={200: {"type": "array", "items": _ANY_OBJECT}}
)
def repository_index(request: Request) -> Reply:
    """List the operators on tensors, and the tenant's stored pipelines."""
    leave_event_loop(request)
    backend, prefix = request.service.store.backend, spaces.space_of(request.tenant, "")
    pipelines = [
        f"{space.removeprefix(prefix)}.{key.removeprefix(PIPELINES)}"
        for space, _ in spaces.list_sessions(backend, prefix)
        for key, _ in spaces.list_heads(backend, space, PIPELINES)
    ]
    return _json(
        [{"name": name, "version": _ONLY_VERSION, "state": "READY", "reason": ""} for name in (*_MODELS, *pipelines)]
    )
