"""One declaration per operator: the `op` decorator, and what it builds from a signature."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar, get_args, get_origin

from pydantic import BaseModel, ConfigDict, create_model

from ops.arguments import Argument
from ops.declaration import Example, Input, Output
from ops.values import Spec

Kernel = TypeVar("Kernel", bound=Callable[..., Any])
Rule = Callable[..., Spec | tuple[Spec | None, ...]]


@dataclass(frozen=True, eq=False)
class Operator:
    name: str
    family: str
    doc: str
    inputs: dict[str, Input]
    # Whether the inputs come as numbered groups: lengths_0, values_0, lengths_1...
    repeats: bool
    arguments: dict[str, inspect.Parameter]
    outputs: dict[str, Output]
    rule: Rule
    extent: Callable[..., int] | None
    kernel: Callable[..., Any]
    examples: Sequence[Example]

    @property
    def summary(self) -> str:
        return self.doc.partition("\n")[0]

    @cached_property
    def arguments_model(self) -> type[BaseModel]:
        fields: dict[str, Any] = {
            name: (parameter.annotation, ... if parameter.default is parameter.empty else parameter.default)
            for name, parameter in self.arguments.items()
        }
        return create_model(f"{self.name}Args", __config__=ConfigDict(extra="forbid"), **fields)


declared: dict[str, Operator] = {}


def op(
    *,
    outputs: Mapping[str, str | Output],
    rule: Rule,
    examples: Sequence[Example],
    extent: Callable[..., int] | None = None,
    name: str | None = None,
    doc: str | None = None,
) -> Callable[[Kernel], Kernel]:
    """Declare an operator. Positional parameters are inputs; keyword-only ones are arguments.

    `rule` takes the same parameters with a Spec for each input, and gives each output's Spec,
    with None for a size that depends on data. Where such a size can far exceed the inputs,
    `extent` takes the data and gives it, so that the result is refused before it is allocated.
    """

    def declare(kernel: Kernel) -> Kernel:
        parameters = inspect.signature(kernel).parameters.values()
        inputs = [parameter for parameter in parameters if parameter.kind is not parameter.KEYWORD_ONLY]
        arguments = {parameter.name: parameter for parameter in parameters if parameter not in inputs}
        for argument in arguments.values():
            _annotation(argument, Argument)
        operator = Operator(
            name=name or kernel.__name__.title().replace("_", ""),
            family=kernel.__module__.rpartition(".")[2].capitalize(),
            doc=doc or inspect.cleandoc(kernel.__doc__ or ""),
            inputs={parameter.name: _annotation(parameter, Input) for parameter in inputs},
            repeats=any(get_origin(get_args(parameter.annotation)[0]) is list for parameter in inputs),
            arguments=arguments,
            outputs={key: Output(output) if isinstance(output, str) else output for key, output in outputs.items()},
            rule=rule,
            extent=extent,
            kernel=kernel,
            examples=examples,
        )
        if operator.name in declared or not operator.doc or not examples or examples[0].fails:
            raise TypeError(f"{operator.name} needs a name of its own, a docstring, and a first example that works")
        declared[operator.name] = operator
        return kernel

    return declare


def _annotation(parameter: inspect.Parameter, expected: type) -> Any:
    for metadata in get_args(parameter.annotation)[1:]:
        if isinstance(metadata, expected):
            return metadata
    raise TypeError(f"parameter {parameter.name} must be Annotated with an {expected.__name__}")
