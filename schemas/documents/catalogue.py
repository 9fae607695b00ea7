"""Operators and dtypes, described for callers."""

from collections.abc import Mapping
from typing import Any

from ops.declare.operator import Operator
from ops.declare.parts import Example, Input
from ops.values.dtypes import BYTE, TABLE
from schemas.documents.replies import DTypeInfo, OperatorInfo


def describe_dtypes() -> list[DTypeInfo]:
    return [
        DTypeInfo(
            name=row.name,
            caffe2_name=row.caffe2_name,
            caffe2_number=row.caffe2_number,
            bytes=None if row.numpy.hasobject else row.numpy.itemsize,
            aliases=list(filter(None, (BYTE.caffe2_name, BYTE.caffe2_number))) if row.name == BYTE.name else [],
        )
        for row in TABLE
    ]


def describe_operator(operator: Operator) -> OperatorInfo:
    schema = operator.arguments_model.model_json_schema()
    return OperatorInfo(
        name=operator.name,
        family=operator.family,
        summary=operator.summary,
        description=operator.doc,
        inputs=[_describe_input(name, declared, operator.repeats) for name, declared in operator.inputs.items()],
        arguments=[
            {"name": name, "required": name in schema.get("required", ())}
            | {k: v for k, v in argument.items() if k != "title"}
            for name, argument in schema["properties"].items()
        ],
        outputs=[
            {"name": name, "description": output.doc, "kind": output.kind, "only_if": output.only_if}
            for name, output in operator.outputs.items()
        ],
        examples=[_describe_example(example) for example in operator.examples if not example.fails],
    )


def _describe_input(name: str, declared: Input, repeats: bool) -> dict[str, Any]:
    return {
        "name": f"{name}_0" if repeats else name,
        "description": declared.doc,
        "kinds": declared.kinds,
        "dtypes": declared.dtypes,
        "rank": declared.rank,
        "takes_missing": declared.takes_missing,
        "optional": declared.optional,
        "repeats": repeats,
        "changed_in_place": bool(declared.changes),
    }


def _describe_example(example: Example) -> dict[str, Any]:
    return {"title": example.title, "request": example.body, "gives": example.gives, "after": example.after}


def prerequisite(example: Example, operators: Mapping[str, Operator]) -> Example | None:
    """The example that stores the blob which this one needs."""
    return next(other for other in operators[example.after].examples if other.save) if example.after else None
