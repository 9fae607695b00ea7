"""opserve/functions.pyi: each built-in operator's signature as a function on expressions."""

import json
import textwrap
from typing import Any

from ops.declare.operator import Operator
from ops.declare.registry import Registry
from opserve._expressions import positional_inputs
from schemas.documents.catalogue import describe_operator

_HEAD = """# Written by `make docs`. Change the operators, not this file.
# ruff: noqa: E501
# fmt: off
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from opserve._names import Expression, Index, Map, Operator, Rows

# A mapping is a value as JSON has it, such as {"blob": "vocab"}.
_Value: TypeAlias = (
    Expression | float | str | Sequence[Any] | Mapping[str, Any] | np.generic | NDArray[Any] | Rows | Map | Index
)

def call(operator: Operator, /, *positional: _Value, **named: Any) -> Any: ..."""
_TYPES = {"integer": "int", "number": "float", "boolean": "bool", "string": "str", "null": "None"}


def _type_of(schema: dict[str, Any]) -> str:
    if "enum" in schema:
        return f"Literal[{', '.join('None' if each is None else json.dumps(each) for each in schema['enum'])}]"
    if "anyOf" in schema:
        return " | ".join(dict.fromkeys(map(_type_of, schema["anyOf"])))
    kinds = [schema["type"]] if isinstance(schema["type"], str) else schema["type"]
    return " | ".join(_TYPES.get(kind) or f"Sequence[{_type_of(schema['items'])}] | NDArray[Any]" for kind in kinds)


def _parameters(operator: Operator) -> list[str]:
    positional = positional_inputs(operator)
    others = [name for name in operator.inputs if name not in positional[: 1 if operator.repeats else None]]
    keywords = [f"{name}: {'Sequence[_Value]' if operator.repeats else '_Value'} = ..." for name in others]
    keywords += [
        f"{each['name']}: {_type_of(each)}{'' if each['required'] else ' = ...'}"
        for each in describe_operator(operator)["arguments"]
    ]
    if operator.repeats:
        return [f"*{positional[0]}: _Value", *keywords]
    inputs = [f"{name}: _Value{' | None = ...' * operator.inputs[name].optional}" for name in positional]
    return [*inputs, *["*"] * bool(keywords), *keywords]


def _function(operator: Operator) -> str:
    result, outputs = "Expression", ""
    if len(operator.outputs) > 1:
        result = f"_{operator.name}Outputs"
        outputs = (
            f"class {result}(NamedTuple):\n" + "".join(f"    {name}: Expression\n" for name in operator.outputs) + "\n"
        )
    head = f"def {operator.name}({', '.join(_parameters(operator))}) -> {result}:"
    if len(head) > 120:
        head = (
            f"def {operator.name}(\n" + "".join(f"    {each},\n" for each in _parameters(operator)) + f") -> {result}:"
        )
    doc = textwrap.indent(f'"""{operator.doc}"""', "    ")
    return f"{outputs}{head}\n{doc}"


def functions_stub(operators: Registry) -> str:
    return "\n\n".join([_HEAD, *(_function(each) for each in operators.values() if each.outputs)]) + "\n"
