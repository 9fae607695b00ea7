"""A pipeline, checked and laid out for the engine. A single operator call is a plan of one step."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from ops.binding import Binding, bind
from ops.errors import Invalid, Refusal, TooLarge, quote, unknown_name
from ops.operator import Operator
from ops.registry import OPERATORS
from ops.tables import Index
from ops.values import Operand, Rows, ShapeLimits, Spec
from schemas import documents
from schemas.documents import Reader, member, read_arguments
from schemas.reading import Limits
from schemas.values import BlobRef, read_operand, read_spec

_read_pipeline = Reader(documents.Pipeline)
_read_step = Reader(documents.Step)
_MAX_NAME = 256

# Values are kept by name; a step's literals and blobs by (step number, input), which no name can be.
Key = str | tuple[int, str]


@dataclass
class Step:
    binding: Binding
    sources: dict[str, Key]
    # None where the call brings the arguments.
    args: Mapping[str, Any] | None
    # For each of the operator's outputs, the name that it gets, if it is wanted.
    targets: list[str | None]
    place: str | None = None
    # Values that nothing needs after this step.
    last_uses: list[Key] = field(default_factory=list)

    def locate(self, refusal: Refusal) -> Refusal:
        return locate(refusal, self.place, self.binding.operator.name)


class InPlace(NamedTuple):
    """A value from outside the pipeline that a step changes."""

    key: Key
    step: Step
    input_name: str
    always: bool


@dataclass
class Plan:
    inputs: dict[str, Spec | None]
    steps: list[Step]
    outputs: list[str]
    constants: dict[Key, Operand | BlobRef] = field(default_factory=dict)
    in_place: list[InPlace] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.blobs = {key: value for key, value in self.constants.items() if isinstance(value, BlobRef)}
        self.orders = any(step.binding.ordered for step in self.steps)
        for step in self.steps:
            for name, declared, _ in step.binding.slots:
                key = step.sources.get(name, "")
                if declared.changes and (key in self.inputs or key in self.constants):
                    self.in_place.append(InPlace(key, step, name, declared.changes == "always"))


def locate(refusal: Refusal, place: str | None, operator: str | None) -> Refusal:
    """Make an error name its step."""
    if place:
        step = place.rpartition(".")[2]
        refusal.detail = f"In {step}{f' ({operator})' if operator else ''}: {refusal.detail}"
        if not (refusal.field or "").startswith(place):
            refusal.field = f"{place}.{refusal.field}" if refusal.field else place
    return refusal


def require_changeable(change: InPlace, value: object) -> None:
    if not (isinstance(value, BlobRef) or (isinstance(value, Index) and value.frozen)):
        operator, name = change.step.binding.operator.name, change.input_name
        detail = f'{operator} changes {name} where it is stored, so it must be a stored blob, as {{"blob": NAME}}.'
        raise change.step.locate(Invalid(detail, f"inputs.{name}", code="not_stored"))


@lru_cache(maxsize=512)
def plan_call(operator: Operator, names: tuple[str, ...]) -> Plan:
    step = Step(bind(operator, names), {name: name for name in names}, None, list(operator.outputs))
    return Plan(dict.fromkeys(names), [step], list(operator.outputs))


def plan_pipeline(written: object, root: str, limits: Limits) -> Plan:
    document = _read_pipeline(written, root)
    if len(document["steps"]) > limits.max_steps:
        detail = f"A pipeline has at most {limits.max_steps} steps (--max-steps); got {len(document['steps'])}."
        raise TooLarge(detail, member(root, "steps"))
    inputs = _read_inputs(document.get("inputs", []), member(root, "inputs"), limits)
    defined = set(inputs)
    constants: dict[Key, Operand | BlobRef] = {}
    steps = []
    for number, written_step in enumerate(document["steps"]):
        place, operator = member(root, f"steps[{number}]"), None
        try:
            step = _read_step(written_step)
            operator = OPERATORS.get(step["op"])
            if operator is None:
                raise unknown_name("operator", step["op"], OPERATORS, "op")
            steps.append(_plan_step(operator, step, number, place, defined, constants, limits))
            for name in steps[-1].binding.need_rows:
                source = steps[-1].sources[name]
                if source not in inputs and not isinstance(constants.get(source), Rows):
                    raise steps[-1].binding.not_rows(name)
        except Refusal as refusal:
            raise locate(refusal, place, operator.name if operator else None) from None
    outputs = list(dict.fromkeys(document.get("outputs", [])))
    for position, name in enumerate(outputs):
        if name not in defined:
            raise unknown_name("value", name, defined, member(root, f"outputs[{position}]"))
    _mark_last_uses(steps, outputs)
    plan = Plan(inputs, steps, outputs, constants)
    for change in plan.in_place:
        if change.key in constants:
            require_changeable(change, constants[change.key])
    return plan


def _read_inputs(written: object, place: str, limits: Limits) -> dict[str, Spec | None]:
    if not isinstance(written, list | dict):
        raise Invalid(f"inputs is an array of names, or maps each name to its type; got {quote(written)}.", place)
    limits.check_inputs(len(written), place)
    names: set[str] = set()
    for name in written:
        _define(name, names, place)
    if isinstance(written, list):
        return dict.fromkeys(written)
    return {name: read_spec(spec, member(place, name), limits.values) for name, spec in written.items()}


def _define(name: object, defined: set[str], place: str) -> None:
    if not (isinstance(name, str) and 0 < len(name) <= _MAX_NAME and name.isprintable()):
        raise Invalid(
            f"A name has 1 to {_MAX_NAME} printable characters; got {quote(name)}.", place, code="invalid_name"
        )
    if name in defined:
        raise Invalid(f"A name is given to one value only; got {quote(name)} again.", place, code="duplicate_name")
    defined.add(name)


def _plan_step(
    operator: Operator,
    step: documents.Step,
    number: int,
    place: str,
    defined: set[str],
    constants: dict[Key, Operand | BlobRef],
    limits: Limits,
) -> Step:
    given = step.get("inputs", {})
    limits.check_inputs(len(given))
    binding = bind(operator, tuple(given))
    sources: dict[str, Key] = {}
    for name, source in given.items():
        if type(source) is not str:
            sources[name] = (number, name)
            constants[number, name] = read_operand(source, f"{place}.inputs.{name}", limits.values)
        elif source in defined:
            sources[name] = source
        else:
            raise unknown_name("value", source, defined, f"inputs.{name}")
    args = read_arguments(operator, step.get("args", {}))
    named = step.get("outputs", {})
    for output, name in named.items():
        check_output(operator, output, args, member("outputs", output))
        _define(name, defined, f"outputs.{output}")
    return Step(binding, sources, args, [named.get(output) for output in operator.outputs], place)


def check_output(operator: Operator, name: str, args: Mapping[str, Any], place: str) -> None:
    if name not in operator.outputs:
        raise unknown_name("output", name, operator.outputs, place)
    needed = operator.outputs[name].only_if
    if needed and not args[needed]:
        raise Invalid(f"{operator.name} makes {name} only when {needed} is true.", place)


def _mark_last_uses(steps: list[Step], outputs: Iterable[str]) -> None:
    needed: set[Key] = set(outputs)
    for step in reversed(steps):
        step.last_uses = list({*step.sources.values(), *filter(None, step.targets)} - needed)
        needed.update(step.last_uses)


def infer(
    steps: Iterable[Step],
    known: dict[Key, Any],
    args: Mapping[str, Any] | None = None,
    limits: ShapeLimits | None = None,
) -> int:
    """Run the shape rules alone, adding each result's Spec (or None) to `known`; give their weight."""
    weight = 0
    for step in steps:
        operands = {name: known.get(key) for name, key in step.sources.items()}
        for name in step.binding.need_rows:
            operands[name] = _as_rows(operands[name])
        try:
            specs = step.binding.infer(step.binding.settle(operands), step.args or args or {})
            weight += sum(limits.check(spec, None) for spec in specs if spec) if limits else 0
        except Refusal as refusal:
            raise step.locate(refusal) from None
        known.update({name: spec for name, spec in zip(step.targets, specs, strict=True) if name})
    return weight


def _as_rows(operand: Operand) -> Operand:
    """An input that will come as rows is declared with its rows' dtype, and the shape [rows, null, ...]."""
    if operand is None:
        return Rows(Spec("int32", (None,)), None)
    if isinstance(operand, Spec) and operand.kind == "tensor":
        batch = operand.shape[0] if len(operand.shape) > 1 else None
        return Rows(Spec("int32", (batch,)), Spec(operand.dtype, (None, *operand.shape[2:])))
    return operand
