"""Python expressions that build a pipeline's document. Each call is checked where it is made."""

import itertools
from collections import namedtuple
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

from ops.declare.operator import Operator
from ops.errors import Invalid, quote
from ops.pipeline.inference import Known, infer_steps
from ops.pipeline.plan import Key, free_name, plan_call
from ops.values.operands import BlobRef, Operand
from ops.values.spec import Spec
from opserve._recipe import SHAPES, installed_operators
from opserve._running import plain_arguments
from schemas.forms.values import read_operand, read_spec, write_spec

_serial_numbers = itertools.count()
_LONGEST_STEM = 128


@dataclass(eq=False)
class _Source:
    """A step, or with no operator an input."""

    operator: Operator | None
    inputs: Mapping[str, Any]
    args: Mapping[str, Any]
    # The input that it stems from, or the first of several.
    column: str
    serial_number: int = field(default_factory=_serial_numbers.__next__)


def _infix(name: str, *, reflected: bool = False) -> Callable[["Expression", Any], "Expression"]:
    def method(self: "Expression", other: Any) -> "Expression":
        return _of(name, other, self) if reflected else _of(name, self, other)

    return method


def _of(name: str, *inputs: Any) -> "Expression":
    result: Expression = call(installed_operators()[name], *inputs)
    return result


class Expression:
    """A value that a pipeline will compute. Python's arithmetic and comparisons work on it, and & | ^ ~ on bools."""

    # So that numpy leaves `array * expression` to this class.
    __array_ufunc__ = None

    def __init__(self, source: _Source, output: str, spec: Spec | None, name: str = "") -> None:
        self._source, self._output, self._spec, self._name = source, output, spec, name

    def named(self, name: str) -> "Expression":
        """The same value, under a name that a run can ask for in `outputs`, and that reports show."""
        return Expression(self._source, self._output, self._spec, name)

    def __repr__(self) -> str:
        operator = self._source.operator
        what = f"{operator.name} of {self._source.column!r}" if operator else repr(self._source.column)
        return f"<Expression {what}{f': {write_spec(self._spec)}' if self._spec else ''}>"

    def __bool__(self) -> NoReturn:
        raise TypeError("An expression has no value yet. Use & | ~ for and, or and not, and Where for if.")

    def __eq__(self, other: Any) -> "Expression":  # type: ignore[override]
        return _of("Equal", self, other)

    def __ne__(self, other: Any) -> "Expression":  # type: ignore[override]
        return _of("NotEqual", self, other)

    def __neg__(self) -> "Expression":
        return _of("Neg", self)

    def __abs__(self) -> "Expression":
        return _of("Abs", self)

    def __invert__(self) -> "Expression":
        return _of("Not", self)

    __hash__ = None  # type: ignore[assignment]
    __add__, __radd__ = _infix("Add"), _infix("Add", reflected=True)
    __sub__, __rsub__ = _infix("Sub"), _infix("Sub", reflected=True)
    __mul__, __rmul__ = _infix("Mul"), _infix("Mul", reflected=True)
    __truediv__, __rtruediv__ = _infix("Div"), _infix("Div", reflected=True)
    __floordiv__, __rfloordiv__ = _infix("FloorDiv"), _infix("FloorDiv", reflected=True)
    __mod__, __rmod__ = _infix("Mod"), _infix("Mod", reflected=True)
    __pow__, __rpow__ = _infix("Pow"), _infix("Pow", reflected=True)
    __matmul__, __rmatmul__ = _infix("MatMul"), _infix("MatMul", reflected=True)
    __lt__, __le__, __gt__, __ge__ = _infix("Less"), _infix("LessEqual"), _infix("Greater"), _infix("GreaterEqual")
    __and__, __or__, __xor__ = _infix("And"), _infix("Or"), _infix("Xor")


def column(name: str, dtype: str, shape: Sequence[int | None] = (None,)) -> Expression:
    """An input of a pipeline. A column of lists has the shape [None, None]."""
    spec = read_spec({"dtype": dtype, "shape": list(shape)}, name, SHAPES)
    return Expression(_Source(None, {}, {}, name), "", spec)


def positional_inputs(operator: Operator) -> list[str]:
    """Lengths go by keyword, since rows carry their own."""
    return [name for name, declared in operator.inputs.items() if not declared.cuts]


def call(operator: Operator, /, *positional: Any, **named: Any) -> Any:
    """Apply any operator, such as one of your own. Several outputs come as a named tuple."""
    names = positional_inputs(operator)
    if operator.repeats:
        lists = {names[0]: positional} | {name: named.pop(name) for name in operator.inputs if name in named}
        inputs = {f"{name}_{number}": each for name, items in lists.items() for number, each in enumerate(items)}
    else:
        if len(positional) > len(names) or not named.keys().isdisjoint(names[: len(positional)]):
            raise TypeError(f"{operator.name} takes the inputs {', '.join(names)}, once each; arguments go by keyword.")
        given = dict(zip(names, positional, strict=False)) | named
        inputs = {name: given[name] for name in operator.inputs if given.get(name) is not None}
    args = plain_arguments({name: each for name, each in named.items() if name not in operator.inputs})
    inputs = {name: _literal(each) for name, each in inputs.items()}
    columns = (each._source.column for each in inputs.values() if isinstance(each, Expression))
    source = _Source(operator, inputs, args, next(columns, ""))
    specs = _infer(operator, inputs, args)
    results = [Expression(source, output, spec) for output, spec in zip(operator.outputs, specs, strict=True)]
    if len(results) == 1:
        return results[0]
    outputs: Any = namedtuple("Outputs", list(operator.outputs))  # type: ignore[misc]
    return outputs(*results)


def _literal(value: Any) -> Any:
    if isinstance(value, list | tuple) and any(isinstance(each, Expression) for each in value):
        raise TypeError("An input is one expression. Pick one of several outputs by name, or unpack a list with *.")
    return {"data": value} if isinstance(value, str) else list(value) if isinstance(value, tuple) else value


def _infer(operator: Operator, inputs: Mapping[str, Any], args: Mapping[str, Any]) -> tuple[Spec | None, ...]:
    plan = plan_call(operator, tuple(inputs), operator.read_arguments(args))
    known: Known = {name: each._spec for name, each in inputs.items() if isinstance(each, Expression)}
    written = {name: read_operand(each, f"inputs.{name}", SHAPES) for name, each in inputs.items() if name not in known}
    literals: dict[Key, Operand] = {name: each for name, each in written.items() if not isinstance(each, BlobRef)}
    return infer_steps(plan, known, literals, declared=True)[0].outputs


def _behind(results: Sequence[Expression]) -> Iterator[Expression]:
    """Every expression that the results depend on, and themselves."""
    waiting, seen = list(results), set()
    while waiting:
        yield (expression := waiting.pop())
        if expression._source not in seen:
            seen.add(expression._source)
            waiting += [each for each in expression._source.inputs.values() if isinstance(each, Expression)]


def document_of(outputs: Mapping[str, Expression]) -> tuple[dict[str, Any], tuple[Operator, ...]]:
    """The pipeline that gives these, and the operators in it that are not installed."""
    for name, output in outputs.items():
        if not isinstance(output, Expression):
            raise TypeError(f"The output {name} must be one expression; got {type(output).__name__}.")
    used = sorted(_behind(list(outputs.values())), key=lambda each: (each._source.serial_number, each._output))
    inputs: dict[str, Any] = {}
    for each in used:
        declared = None if each._source.operator or not each._spec else write_spec(each._spec)
        if declared and inputs.setdefault(each._source.column, declared) != declared:
            raise Invalid(f"The column {quote(each._source.column)} is declared with two types.", code="duplicate_name")
    names = _names_of(used, outputs, set(inputs))
    steps: dict[_Source, dict[str, Any]] = {}
    for each in used:
        if operator := (source := each._source).operator:
            given = {
                n: names[x._source, x._output] if isinstance(x, Expression) else x for n, x in source.inputs.items()
            }
            step = {"op": operator.name, "inputs": given, **({"args": dict(source.args)} if source.args else {})}
            steps.setdefault(source, step | {"outputs": {}})["outputs"][each._output] = names[source, each._output]
    if not steps:
        raise Invalid("A pipeline has at least one step, so some output must be more than a column.", code="missing")
    answers = {name: names[each._source, each._output] for name, each in outputs.items()}
    document = {
        "inputs": {name: declared | {"shape": list(declared["shape"])} for name, declared in inputs.items()},
        "steps": list(steps.values()),
        "outputs": list(answers) if list(answers) == list(answers.values()) else answers,
    }
    operators = dict.fromkeys(source.operator for source in steps if source.operator)
    return document, tuple(each for each in operators if installed_operators().get(each.name) is not each)


def _names_of(
    used: Sequence[Expression], outputs: Mapping[str, Expression], taken: set[str]
) -> dict[tuple[_Source, str], str]:
    """Made-up names stem from a column, so that they stay the same as other columns come and go."""
    names = {(each._source, each._output): each._source.column for each in used if not each._source.operator}
    chosen = [(each._name, each) for each in used if each._name]
    for name, each in chosen + [(name, each) for name, each in outputs.items() if name not in taken]:
        taken.add(names.setdefault((each._source, each._output), name))
    taken |= outputs.keys()
    for each in used:
        if (operator := each._source.operator) and (each._source, each._output) not in names:
            parts = [each._source.column[:_LONGEST_STEM], operator.name, each._output * (len(operator.outputs) > 1)]
            names[each._source, each._output] = free_name(".".join(filter(None, parts)), taken)
    return names
