"""What FastAPI cannot tell from a route's models: its other formats and statuses, and its errors."""

from collections.abc import Iterable
from http import HTTPStatus
from typing import Any

from pydantic import TypeAdapter

from app.http.problems import is_inference
from app.http.route import Route
from schemas.codecs.table import Codec
from schemas.documents.replies import InferenceError, Problem

Schema = dict[str, Any]

DESCRIPTION = """Tensor operators for sparse id features: merge id lists, look ids up in maps, filter, pad and pool.

Bodies are JSON, or the same documents as `application/msgpack`. JavaScript callers should send large ids as decimal
strings, and add `?int64=string`. A server that has API keys needs one under **Authorize**."""
TAGS = {
    "Catalogue": "The operators and dtypes, and shape inference.",
    "Sessions": "A session holds stored blobs and pipelines. The first write to one creates it.",
    "Blobs": "Stored tensors, maps and indices.",
    "Pipelines": "Several operators in one request and one transaction, and their deployments.",
    "Open Inference": "The protocol of KServe and Triton. A model is an operator on tensors, or SESSION.PIPELINE.",
    "Operations": "Health and metrics. They need no key.",
}
_BINARY = {"schema": {"type": "string", "format": "binary"}}
_ERRORS = {
    400: "The body cannot be read.",
    401: "The API key is missing or wrong.",
    403: "The key may only read; or, without keys, the Host or Origin is not allowed.",
    404: "There is no such operator, session, blob, pipeline or digest.",
    408: "The body stalled.",
    412: "A blob or pipeline is not at the version asked for.",
    413: "The request is past a size limit.",
    422: "The request is readable but wrong.",
    503: "The server is overloaded or the store is away.",
    507: "The store, or the tenant's quota, is full.",
}


def sample(title: str, body: Any, after: tuple[str, str] | None = None) -> Any:
    """An example request. `after` names the operation and the example that must have run first."""
    example = {"summary": title, "value": body}
    return {title: example | {"description": _run_first(after), "x-run-first": after} if after else example}


def _run_first(after: tuple[str, str]) -> str:
    return f'Run the example "{after[1]}" of {after[0]} first.'


def complete_document(document: Schema, routes: Iterable[Route]) -> None:
    """A user's own routes stay as FastAPI describes them."""
    for route in routes:
        _complete_operation(document["paths"][route.path_format][route.method.lower()], route)
    components = document["components"]
    for family, media_type in ((Problem, "application/problem+json"), (InferenceError, "application/json")):
        components["schemas"][family.__name__] = TypeAdapter(family).json_schema()
        content = {media_type: {"schema": {"$ref": f"#/components/schemas/{family.__name__}"}}}
        for status, description in _ERRORS.items():
            headers = {"headers": {"Retry-After": _header("Seconds to wait.")}} if status == 503 else {}
            response = {"description": description, "content": content, **headers}
            components.setdefault("responses", {})[f"{family.__name__}{status}"] = response
    for schema in components["schemas"].values():
        _drop_titles(schema)


def _drop_titles(schema: Schema) -> None:
    """Pydantic titles every property, and generators turn each title into a type."""
    for described in schema.get("properties", {}).values():
        described.pop("title", None)
        _drop_titles(described)


def _complete_operation(operation: Schema, route: Route) -> None:
    signature = route.signature
    # A server without keys needs none.
    operation["security"] = [*operation["security"], {}] if signature.needs.key else []
    for parameter in operation.setdefault("parameters", []):
        schema = parameter["schema"]
        # An optional parameter is left out, never null.
        schema = schema["anyOf"][0] if "anyOf" in schema else schema
        parameter["schema"] = {key: value for key, value in schema.items() if key not in ("title", "description")}
        if examples := parameter["schema"].pop("examples", None):
            parameter["example"] = examples[0]
    if signature.body:
        body = operation["requestBody"]["content"]["application/json"]
        body["schema"].pop("title", None)
        # FastAPI leaves the nulls out of an example.
        body["examples"] = signature.samples
        operation["requestBody"]["content"] = _in_every_format(body, route.reads, route)
    elif route.run_first:
        operation["description"] = f"{operation.get('description', '')} {_run_first(route.run_first)}".strip()
        operation["x-run-first"] = route.run_first
    success = operation["responses"][str(route.statuses[0])]
    if reply := success.get("content", {}).get("application/json"):
        reply["schema"].pop("title", None)
        success["content"] = _in_every_format(reply, route.writes, route)
    if signature.conditional and route.method in ("GET", "PUT") and "name" in route.param_convertors:
        success["headers"] = {"ETag": _header("The version, in quotes.")}
    family = InferenceError if is_inference(route.path) else Problem
    operation["responses"] = {
        str(status): {key: part for key, part in success.items() if (status, key) != (304, "content")}
        | {"description": HTTPStatus(status).phrase}
        for status in route.statuses
    } | {str(status): {"$ref": f"#/components/responses/{family.__name__}{status}"} for status in _errors_of(route)}


def _in_every_format(as_json: Schema, codecs: tuple[Codec, ...], route: Route) -> Schema:
    content = {
        codec.media_types[0].decode(): {"schema": as_json["schema"]} if codec.documents else _BINARY for codec in codecs
    }
    raw = {} if route.reads else {"application/octet-stream": _BINARY}
    return (
        {"application/json": as_json} | {key: each for key, each in content.items() if key != "application/json"} | raw
    )


def _errors_of(route: Route) -> list[int]:
    if not route.signature.needs.key:
        return [503]
    ruled_out = set() if route.signature.body else {400, 408}
    if route.method == "GET":
        ruled_out.add(507)
    return [status for status in _ERRORS if status not in ruled_out]


def _header(description: str) -> Schema:
    return {"description": description, "schema": {"type": "string"}}
