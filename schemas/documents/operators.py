"""Each operator's own request and reply, made from its declaration."""

import inspect
from typing import Annotated, Any, NotRequired, cast

import orjson
from pydantic import ConfigDict, Field, WithJsonSchema, with_config
from typing_extensions import TypedDict

from ops.declare.arguments import Argument
from ops.declare.operator import Operator, metadata_of
from ops.declare.parts import TENSOR_OR_ROWS, Output
from schemas.documents import replies, requests

_RESULTS = {
    "tensor": replies.TensorOrBlob,
    "map": replies.MapOrBlob,
    "index": replies.IndexOrBlob,
    "rows": replies.RowsOrBlob,
}


def _described(kind: Any, description: str, *, required: bool = True) -> Any:
    described = Annotated[kind, Field(description=description)]
    return described if required else NotRequired[described]


def _model(name: str, members: dict[str, Any]) -> Any:
    return with_config(ConfigDict(extra="forbid"))(cast(Any, TypedDict)(name, members))


def describe_argument(parameter: inspect.Parameter) -> str:
    doc = metadata_of(parameter, Argument).doc
    return (
        doc if parameter.default is parameter.empty else f"{doc} Default: `{orjson.dumps(parameter.default).decode()}`."
    )


def _arguments_schema(operator: Operator) -> dict[str, Any]:
    arguments = operator.arguments_model.model_json_schema()
    del arguments["title"]
    for name, argument in arguments["properties"].items():
        # A generator would make an argument that has a `default` required, or send it unasked.
        argument.pop("default", None)
        argument["description"] = describe_argument(operator.arguments[name])
    return arguments


def call_model(operator: Operator) -> Any:
    name, value = operator.name, cast(Any, requests.Value)
    if operator.repeats:
        names = ", ".join(f"{each}_{number}" for number in (0, 1) for each in operator.inputs)
        inputs = _described(dict[str, value], f"{names}, and so on.")  # type: ignore[valid-type]
    else:
        given = {
            key: _described(value, each.doc, required=not (each.cuts or each.optional))
            for key, each in operator.inputs.items()
        }
        inputs = _model(f"{name}Inputs", given)
    schema = _arguments_schema(operator)
    arguments: Any = Annotated[dict[str, Any], WithJsonSchema(schema)]
    saves = {
        key: _described(str, f"The blob to store it as. {each.doc}", required=False)
        for key, each in operator.outputs.items()
    }
    members = {
        "inputs": inputs if operator.inputs else NotRequired[inputs],
        "args": arguments if "required" in schema else NotRequired[arguments],
        "save": NotRequired[_model(f"{name}Save", saves)],
    }
    return _model(f"{name}Call", members)


def _result_of(operator: Operator, output: Output) -> Any:
    may_be_rows = operator.may_give_rows if output.may_be_rows is None else output.may_be_rows
    return replies.ColumnOrBlob if may_be_rows and output.kind in TENSOR_OR_ROWS else _RESULTS[output.kind]


def reply_model(operator: Operator) -> Any:
    outputs = {
        key: _described(_result_of(operator, each), each.doc, required=not each.only_if)
        for key, each in operator.outputs.items()
    }
    members = {"outputs": _model(f"{operator.name}Outputs", outputs), "versions": NotRequired[replies.Versions]}
    return _model(f"{operator.name}Reply", members)
