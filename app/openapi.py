"""The OpenAPI document, built from the endpoints and the operator registry."""

import re
from collections.abc import Iterable, Mapping
from http import HTTPStatus
from importlib.metadata import version
from typing import Any

import orjson
from pydantic import TypeAdapter
from typing_extensions import is_typeddict

from app.endpoint import LARGEST_PAGE, Endpoint, Sample
from app.problems import is_inference
from app.routes.common import DEFAULT_PAGE
from ops.operator import Operator
from ops.registry import FAMILIES, OPERATORS
from schemas import documents, inference, replies
from schemas.documents import MAX_BLOB_NAME, NAME_PATTERN

Schema = dict[str, Any]

_DESCRIPTION = """Tensor operators for sparse id features: merge id lists, look ids up in maps, filter, pad and pool.

Bodies are JSON, or the same documents as `application/msgpack`. JavaScript callers should send large ids as decimal
strings, and add `?int64=string`. A server that has API keys needs one under **Authorize**."""
_SESSION = {"type": "string", "pattern": NAME_PATTERN}
_BINARY = {"schema": {"type": "string", "format": "binary"}}
_PARAMETERS: dict[str, Schema] = {
    "session": {"description": "The session that holds the stored blobs.", "schema": _SESSION, "example": "demo"},
    "int64": {
        "description": "With `string`, int64 data is written as decimal strings.",
        "schema": {"type": "string", "enum": ["number", "string"]},
    },
    "limit": {"schema": {"type": "integer", "minimum": 1, "maximum": LARGEST_PAGE, "default": DEFAULT_PAGE}},
    "name": {
        "description": "The name, safe from a proxy that tidies paths. The path then has `-`.",
        "schema": {"type": "string"},
    },
    "cursor": {"description": "The `next` of the page before.", "schema": {"type": "string"}},
}
_HEADERS = {
    "If-Match": "Go ahead only at this version, as the ETag gave it; `*` for any.",
    "If-None-Match": "Go ahead only at another version; `*` for only if there is none.",
    "Inference-Header-Content-Length": "The length of the JSON, when raw tensors follow it.",
}
_TAGS = {
    "Catalogue": "The operators and dtypes, and shape inference.",
    "Sessions": "A session holds stored blobs and pipelines. The first write to one creates it.",
    "Blobs": "Stored tensors, maps and indices.",
    "Pipelines": "Several operators in one request and one transaction.",
    "Open Inference": "The protocol of KServe and Triton. A model is an operator on tensors, or SESSION.PIPELINE.",
    "Operations": "Health and metrics. They need no key.",
}
# Without these, /docs makes up replies that no server would give.
_EXAMPLES = {
    "TensorResult": {"dtype": "int64", "shape": [2], "data": [5, 9]},
    "Versions": {"vocab": "dcd7cae87f037d93c5321382"},
}
_ERRORS = {
    400: "The body cannot be read.",
    401: "The API key is missing or wrong.",
    403: "The key may only read; or, without keys, the Host or Origin is not allowed.",
    404: "There is no such operator, session, blob or pipeline.",
    408: "The body stalled.",
    412: "A blob is not at the version asked for.",
    413: "The request is past a size limit.",
    422: "The request is readable but wrong.",
    503: "The server is overloaded or the store is away.",
    507: "The store, or the tenant's quota, is full.",
}


def _ref(schema: str | Mapping[str, Any]) -> Schema:
    return {"$ref": f"#/components/schemas/{schema}"} if isinstance(schema, str) else dict(schema)


def _any_of(*names: str) -> list[Schema]:
    return [_ref(name) for name in names]


def _closed(properties: Mapping[str, Any], required: Iterable[str] = ()) -> Schema:
    schema = {"type": "object", "properties": properties, "additionalProperties": False}
    return schema | {"required": names} if (names := list(required)) else schema


def _arguments_schema(operator: Operator) -> Schema:
    arguments = operator.arguments_model.model_json_schema()
    del arguments["title"]
    for argument in arguments["properties"].values():
        # A generator would make an argument that has a `default` required, or send it unasked.
        if "default" in argument:
            argument["description"] += f" Default: `{orjson.dumps(argument.pop('default')).decode()}`."
    return arguments


def _call_schema(operator: Operator) -> Schema:
    described = {name: _ref("Value") | {"description": declared.doc} for name, declared in operator.inputs.items()}
    inputs = _closed(described, (name for name, declared in operator.inputs.items() if not declared.cuts))
    if operator.repeats:
        names = ", ".join(f"{name}_{number}" for number in (0, 1) for name in operator.inputs)
        inputs = {"type": "object", "description": f"{names}, and so on.", "additionalProperties": _ref("Value")}
    arguments = _arguments_schema(operator)
    saves = {
        name: {"type": "string", "description": f"The blob to store it as. {output.doc}"}
        for name, output in operator.outputs.items()
    }
    required = [part for part, needed in (("inputs", operator.inputs), ("args", "required" in arguments)) if needed]
    return _closed({"inputs": inputs, "args": arguments, "save": _closed(saves)}, required)


def _reply_schema(operator: Operator) -> Schema:
    outputs = {
        name: _ref(f"{output.kind.title()}OrBlob") | {"description": output.doc}
        for name, output in operator.outputs.items()
    }
    always = (name for name, output in operator.outputs.items() if not output.only_if)
    return _closed({"outputs": _closed(outputs, always), "versions": _ref("Versions")}, ["outputs"])


def _component_schemas() -> Schema:
    types = [
        each
        for module in (documents, replies, inference)
        for each in vars(module).values()
        if is_typeddict(each) and each.__module__ == module.__name__
    ]
    inputs: list[Any] = [(each, "validation", TypeAdapter(each)) for each in types]
    _, generated = TypeAdapter.json_schemas(inputs, ref_template="#/components/schemas/{model}")
    text = orjson.dumps(generated["$defs"]).replace(b'"$see":"', b'"$ref":"#/components/schemas/')
    schemas: Schema = orjson.loads(text)
    stored = _any_of("TensorResult", "MapResult", "IndexResult")
    shape_call = schemas.pop("Call")
    shape_call["properties"]["inputs"]["additionalProperties"] = {"anyOf": _any_of("ValueSpec", "Value")}
    schemas |= {
        "ShapeCall": shape_call | {"title": "ShapeCall"},
        # A schema of its own, so that generated decoders try it before double, which would round large ids.
        "IntegerOrString": {
            "anyOf": [{"type": "integer", "format": "int64"}, {"type": "string"}],
            "description": "An integer may be written as a decimal string.",
        },
        "Element": {
            "anyOf": [_ref("IntegerOrString"), {"type": "number", "format": "double"}, {"type": "boolean"}],
            "description": 'Non-finite floats are "NaN", "Infinity" and "-Infinity".',
        },
        "Value": {
            "anyOf": [
                *_any_of("Tensor", "Rows", "Map", "Index", "BlobReference", "Element"),
                {"type": "array", "items": {}},
            ]
        },
        "Versions": {
            "type": "object",
            "additionalProperties": {"type": "string"},
            "description": "The version of each stored blob that was used, as of the request's end.",
        },
        "StoredValue": {"anyOf": stored},
        "Result": {"anyOf": [*stored, _ref("BlobInfo")]},
        **{f"{kind}OrBlob": {"anyOf": _any_of(f"{kind}Result", "BlobInfo")} for kind in ("Tensor", "Map", "Index")},
        **{f"{name}Reply": _reply_schema(operator) for name, operator in OPERATORS.items()},
        **{f"{name}Call": _call_schema(operator) for name, operator in OPERATORS.items()},
    }
    for name, example in _EXAMPLES.items():
        schemas[name]["examples"] = [example]
    for schema in schemas.values():
        # Pydantic titles every property, and generators turn each title into a type.
        for described in (schema, schema.get("properties", {}).get("args", {})):
            for member in described.get("properties", {}).values():
                member.pop("title", None)
    return schemas


def _content(endpoint: Endpoint, schema: str | Mapping[str, Any], *, protobuf: bool = False) -> Schema:
    if schema == "text/plain":
        return {schema: {"schema": {"type": "string"}}}
    content: Schema = {"application/json": {"schema": _ref(schema)}}
    if is_inference(endpoint.path):
        return content | ({"application/octet-stream": _BINARY} if endpoint.body else {})
    if not endpoint.public:
        content["application/msgpack"] = {"schema": _ref(schema)}
    return content | ({"application/x-protobuf": _BINARY} if protobuf else {})


def _overview(operator: Operator) -> str:
    """The names, as Markdown: /docs folds a schema away many clicks deep."""
    suffix = "_N" if operator.repeats else ""
    sections = {
        "Inputs": {name + suffix: declared.doc for name, declared in operator.inputs.items()},
        "Arguments": {name: each["description"] for name, each in _arguments_schema(operator)["properties"].items()},
        "Outputs": {name: output.doc for name, output in operator.outputs.items()},
    }
    return "".join(
        f"\n\n**{title}**\n" + "".join(f"\n- `{name}`: {doc}" for name, doc in entries.items())
        for title, entries in sections.items()
        if entries
    )


def _run_first(sample: Sample) -> str:
    return f' Run the example "{sample.after[1]}" of {sample.after[0]} first.' if sample.after else ""


def _example(sample: Sample) -> Schema:
    example = {"summary": sample.title, "value": sample.body}
    return (
        example | {"description": _run_first(sample).strip(), "x-run-first": sample.after} if sample.after else example
    )


def _parameters(endpoint: Endpoint) -> list[Schema]:
    parameters = []
    for name, takes_slashes in re.findall(r"{(\w+)(:path)?}", endpoint.path):
        schema = {"type": "string", "minLength": 1, "maxLength": MAX_BLOB_NAME} if takes_slashes else {"type": "string"}
        own = {
            "schema": _SESSION if name == "name" and not takes_slashes else schema,
            "example": endpoint.path_examples.get(name),
        }
        parameters.append(
            {"name": name, "in": "path", "required": True, **(_PARAMETERS[name] if name == "session" else own)}
        )
    gives_data = not {"CallResult", "StoredValue"}.isdisjoint(map(str, endpoint.replies.values()))
    for name in (*(endpoint.query or ()), *(["int64"] if gives_data else [])):
        parameters.append({"name": name, "in": "query", **_PARAMETERS[name]})
    return parameters + [{"name": name, "in": "header", **_header(_HEADERS[name])} for name in endpoint.headers]


def _header(description: str) -> Schema:
    return {"description": description, "schema": {"type": "string"}}


def _possible_errors(endpoint: Endpoint) -> list[int]:
    if endpoint.public:
        return [503]
    ruled_out = set() if endpoint.body else {400, 408}
    if endpoint.method == "GET":
        ruled_out.add(507)
    return [status for status in _ERRORS if status not in ruled_out]


def _responses(endpoint: Endpoint) -> Schema:
    responses: Schema = {}
    own = {200: f"{endpoint.operation}Reply"} if endpoint.operation in OPERATORS else endpoint.replies
    for status, schema in own.items():
        response: Schema = {"description": HTTPStatus(status).phrase}
        if schema:
            response["content"] = _content(endpoint, schema, protobuf=endpoint.protobuf and not endpoint.body)
        if "If-Match" in endpoint.headers and endpoint.method in ("GET", "PUT") and endpoint.tag != "Sessions":
            response["headers"] = {"ETag": _header("The version, in quotes.")}
        responses[str(status)] = response
    family = "InferenceError" if is_inference(endpoint.path) else "Problem"
    return responses | {
        str(status): {"$ref": f"#/components/responses/{family}{status}"} for status in _possible_errors(endpoint)
    }


def _operation(endpoint: Endpoint) -> Schema:
    summary, _, description = endpoint.doc.partition("\n\n")
    if endpoint.operation in OPERATORS:
        description = (description + _overview(OPERATORS[endpoint.operation])).strip()
    operation: Schema = {
        "operationId": endpoint.operation,
        "tags": [endpoint.tag],
        # A summary is plain text.
        "summary": summary.replace("`", ""),
        "description": description,
        "parameters": _parameters(endpoint),
        "responses": _responses(endpoint),
    }
    if endpoint.public:
        operation["security"] = []
    if endpoint.body:
        content = _content(endpoint, endpoint.body, protobuf=endpoint.protobuf)
        content["application/json"]["examples"] = {sample.title: _example(sample) for sample in endpoint.samples}
        operation["requestBody"] = {"required": endpoint.body_required, "content": content}
    elif endpoint.samples:
        operation["description"] = (description + _run_first(endpoint.samples[0])).strip()
        operation["x-run-first"] = endpoint.samples[0].after
    return operation


def build_openapi(endpoints: Iterable[Endpoint]) -> Schema:
    paths: Schema = {}
    for endpoint in endpoints:
        paths.setdefault(endpoint.path.replace(":path", ""), {})[endpoint.method.lower()] = _operation(endpoint)
    errors = {
        f"{family}{status}": {"description": description, "content": {media_type: {"schema": _ref(family)}}}
        | ({"headers": {"Retry-After": _header("Seconds to wait.")}} if status == 503 else {})
        for family, media_type in (("Problem", "application/problem+json"), ("InferenceError", "application/json"))
        for status, description in _ERRORS.items()
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "opserve", "version": version("opserve"), "description": _DESCRIPTION},
        "tags": [{"name": name, "description": description} for name, description in (FAMILIES | _TAGS).items()],
        "security": [{"apiKey": []}, {}],
        "paths": paths,
        "components": {
            "schemas": _component_schemas(),
            "responses": errors,
            "securitySchemes": {
                "apiKey": {"type": "http", "scheme": "bearer", "description": "A key from OPSERVE_API_KEYS."}
            },
        },
    }
