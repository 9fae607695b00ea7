"""One declaration per operator: the `op` decorator, and what it builds from a signature."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar, get_args, get_origin

from pydantic import BaseModel, ConfigDict, ValidationError, create_model

from ops.declare.arguments import Argument
from ops.declare.parts import Example, Input, Output
from ops.declare.validation import explain, first_unknown
from ops.errors import Invalid, unknown_name
from ops.values.spec import Spec

_NAME = re.compile(r"[A-Z][A-Za-z0-9]{0,63}")
_FAMILIES = f"{__name__.removesuffix('declare.operator')}families."
Metadata = TypeVar("Metadata")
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
    elementwise: bool
    independent_rows: bool | Callable[..., bool]
    extent: Callable[..., int] | None
    text_extent: Callable[..., int] | None
    rereads: Callable[..., int] | None
    scratch: Callable[..., int] | None
    misses: Callable[..., Any] | None
    learns: bool
    kernel: Callable[..., Any]
    # Otherwise its results are held to its rule, since the kernels after it rely on that.
    built_in: bool
    examples: Sequence[Example]

    def __repr__(self) -> str:
        return f"<operator {self.name}>"

    @property
    def summary(self) -> str:
        return self.doc.partition("\n")[0]

    @property
    def may_give_rows(self) -> bool:
        """Whether its tensors are rows when it is given rows."""
        return self.elementwise or any({"tensor", "rows"} == set(each.kinds) for each in self.inputs.values())

    @cached_property
    def arguments_model(self) -> type[BaseModel]:
        fields: dict[str, Any] = {
            name: (parameter.annotation, ... if parameter.default is parameter.empty else parameter.default)
            for name, parameter in self.arguments.items()
        }
        return create_model(f"{self.name}Args", __config__=ConfigDict(extra="forbid"), **fields)

    def read_arguments(self, given: Mapping[str, Any]) -> Mapping[str, Any]:
        return self._checked_arguments(given) if given else self._default_arguments

    @cached_property
    def _default_arguments(self) -> Mapping[str, Any]:
        return self._checked_arguments({})

    def _checked_arguments(self, given: Mapping[str, Any]) -> dict[str, Any]:
        if given.keys() - self.arguments.keys():
            misplaced = not given.keys().isdisjoint(self.inputs)
            hint = 'That is an input, which goes in "inputs".' * misplaced
            raise first_unknown("argument", given, self.arguments, "args", hint)
        try:
            return self.arguments_model.model_validate(given).__dict__
        except ValidationError as error:
            raise explain(error, "args") from None

    def check_output(self, name: str, args: Mapping[str, Any], field: str) -> None:
        if name not in self.outputs:
            raise unknown_name("output", name, self.outputs, field)
        needed = self.outputs[name].only_if
        if needed and not args[needed]:
            raise Invalid(f"{self.name} makes {name} only when {needed} is true.", field)


def op(
    *,
    outputs: Mapping[str, str | Output],
    rule: Rule,
    examples: Sequence[Example],
    extent: Callable[..., int] | None = None,
    text_extent: Callable[..., int] | None = None,
    rereads: Callable[..., int] | None = None,
    scratch: Callable[..., int] | None = None,
    misses: Callable[..., Any] | None = None,
    learns: bool = False,
    elementwise: bool = False,
    independent_rows: bool | Callable[..., bool] = False,
    name: str | None = None,
    doc: str | None = None,
) -> Callable[[Callable[..., Any]], Operator]:
    """Declare an operator. Positional parameters are inputs; keyword-only ones are arguments.

    `rule` takes the same parameters with a Spec for each input, and gives each output's Spec,
    with None for a size that depends on data. Where such a size can far exceed the inputs,
    `extent` takes the data and gives it, so that the result is refused before it is allocated.
    `text_extent` does the same for the bytes of new strings. `rereads` takes Specs, and gives the
    bytes that the operator reads if it goes over its inputs many times; `scratch` gives those that it
    allocates on the way, if they can far exceed its inputs and results.

    An `elementwise` operator works on each element alone, and its inputs broadcast. It then takes rows too.

    With `independent_rows`, the results for two batches, end to end along the first axis, are those for
    the batches joined. Where that depends on ranks or arguments, it is a function like `rule`, in which
    the size of the batch is None.

    For a look-up, `misses` takes the results and the arguments, and marks the keys that were not found.
    The function of an operator that `learns` takes a Spec, and gives a Learner.
    """

    def declare(kernel: Callable[..., Any]) -> Operator:
        parameters = inspect.signature(kernel, eval_str=True).parameters.values()
        inputs = [parameter for parameter in parameters if parameter.kind is not parameter.KEYWORD_ONLY]
        arguments = {parameter.name: parameter for parameter in parameters if parameter not in inputs}
        for argument in arguments.values():
            metadata_of(argument, Argument)
        operator = Operator(
            name=name or kernel.__name__.title().replace("_", ""),
            family=kernel.__module__.rpartition(".")[2].replace("_", " ").strip().capitalize(),
            doc=doc or inspect.cleandoc(kernel.__doc__ or ""),
            inputs={parameter.name: metadata_of(parameter, Input) for parameter in inputs},
            repeats=any(get_origin(get_args(parameter.annotation)[0]) is list for parameter in inputs),
            arguments=arguments,
            outputs={key: Output(output) if isinstance(output, str) else output for key, output in outputs.items()},
            rule=rule,
            elementwise=elementwise,
            independent_rows=independent_rows or elementwise,
            extent=extent,
            text_extent=text_extent,
            rereads=rereads,
            scratch=scratch,
            misses=misses,
            learns=learns,
            kernel=kernel,
            built_in=kernel.__module__.startswith(_FAMILIES),
            examples=examples,
        )
        if not (_NAME.fullmatch(operator.name) and operator.doc and examples) or examples[0].fails:
            raise TypeError(f"{operator.name} needs a name in CamelCase, a docstring, and a first example that works")
        return operator

    return declare


def metadata_of(parameter: inspect.Parameter, expected: type[Metadata]) -> Metadata:
    for metadata in get_args(parameter.annotation)[1:]:
        if isinstance(metadata, expected):
            return metadata
    raise TypeError(f"parameter {parameter.name} must be Annotated with an {expected.__name__}")
