"""A pipeline, checked and laid out for the engine. A single operator call is a plan of one step."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from ops.declare.operator import Operator
from ops.errors import Invalid, Refusal, member, quote, unknown_name
from ops.pipeline.binding import Binding, bind
from ops.tables.tables import Index
from ops.values.operands import BlobRef, Operand, Rows
from ops.values.spec import ShapeLimits, Spec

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
            for name, declared, _ in step.binding.inputs:
                key = step.sources.get(name, "")
                if declared.changes and (key in self.inputs or key in self.constants):
                    self.in_place.append(InPlace(key, step, name, declared.changes == "always"))

    def references(self, inputs: Mapping[str, object]) -> dict[Key, BlobRef]:
        """The blobs that a run with these inputs uses."""
        references = self.blobs
        for name, operand in inputs.items():
            if type(operand) is BlobRef:
                references = references | {name: operand}
        return references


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


class Planner:
    """Takes a pipeline's parts in order, and checks each as it comes."""

    def __init__(self) -> None:
        self._inputs: dict[str, Spec | None] = {}
        self._steps: list[Step] = []
        self._constants: dict[Key, Operand | BlobRef] = {}
        self._defined: set[str] = set()

    def add_input(self, name: str, declared: Spec | None, place: str) -> None:
        self._define(name, place)
        self._inputs[name] = declared

    def add_step(
        self,
        operator: Operator,
        given: Mapping[str, str | Operand | BlobRef],
        args: Mapping[str, Any],
        named: Mapping[str, str],
        place: str,
    ) -> None:
        """A string among the inputs is the name of an earlier value. `named` gives names to outputs."""
        binding, number = bind(operator, tuple(given)), len(self._steps)
        sources: dict[str, Key] = {}
        for name, source in given.items():
            if not isinstance(source, str):
                sources[name] = (number, name)
                self._constants[number, name] = source
            elif source in self._defined:
                sources[name] = source
            else:
                raise unknown_name("value", source, self._defined, f"inputs.{name}")
        args = operator.read_arguments(args)
        for output, name in named.items():
            operator.check_output(output, args, member("outputs", output))
            self._define(name, f"outputs.{output}")
        for name in binding.need_rows:
            if sources[name] not in self._inputs and not isinstance(given[name], Rows):
                raise binding.not_rows(name)
        self._steps.append(Step(binding, sources, args, [named.get(output) for output in operator.outputs], place))

    def finish(self, outputs: Iterable[str], place: str) -> Plan:
        wanted = list(dict.fromkeys(outputs))
        for position, name in enumerate(wanted):
            if name not in self._defined:
                raise unknown_name("value", name, self._defined, f"{place}[{position}]")
        _mark_last_uses(self._steps, wanted)
        plan = Plan(self._inputs, self._steps, wanted, self._constants)
        for change in plan.in_place:
            if change.key in self._constants:
                require_changeable(change, self._constants[change.key])
        return plan

    def _define(self, name: object, place: str) -> None:
        if not (isinstance(name, str) and 0 < len(name) <= _MAX_NAME and name.isprintable()):
            detail = f"A name has 1 to {_MAX_NAME} printable characters; got {quote(name)}."
            raise Invalid(detail, place, code="invalid_name")
        if name in self._defined:
            raise Invalid(f"A name is given to one value only; got {quote(name)} again.", place, code="duplicate_name")
        self._defined.add(name)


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
