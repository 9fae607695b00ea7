"""A pipeline whose names and arguments are checked. A single operator call is a plan of one step."""

import re
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, count
from typing import Any, NamedTuple

from ops.declare.operator import Operator
from ops.errors import BLOB_HINT, Invalid, Refusal, member, quote, unknown_name
from ops.pipeline.binding import Binding, bind
from ops.values.columns import Rows
from ops.values.frames import Wanted
from ops.values.operands import BlobRef, Operand, Table
from ops.values.spec import Spec

_MAX_NAME = 256
_INPUT_FIELD = re.compile(r"inputs\.(\w+)((?:\[\d+\])*)")
_NOT_A_NAME = f'{BLOB_HINT} A string of data is written {{"data": TEXT}}.'
_LONGEST_KEYED_ARGUMENT = 1024
_REMEMBERED_SELECTIONS = 16

# Values are kept by name; a step's literals and blobs by (step number, input), which no name can be.
Key = str | tuple[int, str]


@dataclass(frozen=True, eq=False)
class Step:
    binding: Binding
    sources: dict[str, Key]
    args: Mapping[str, Any]
    # For each of the operator's outputs, the name that it gets, if it is wanted.
    targets: list[str | None]
    place: str | None = None

    def locate(self, refusal: Refusal) -> Refusal:
        match = None if refusal.is_placed else _INPUT_FIELD.fullmatch(refusal.field or "")
        if match and refusal.code != "missing":
            name, place = match.groups()
            if name not in self.sources and self.binding.cuts.get(name):
                # Rows stood for these lengths.
                name, place = self.binding.cuts[name][0], ""
                refusal.field = f"inputs.{name}"
            if isinstance(source := self.sources.get(name), str):
                refusal.value = source, place
        return locate(refusal, self.place, self.binding.operator.name)

    @property
    def changed(self) -> dict[str, Key]:
        """The inputs that it may change in place."""
        return {name: self.sources[name] for name, declared, _ in self.binding.inputs if declared.changes}

    def changes_given(self, frozen: Collection[Key]) -> list[Key]:
        """What it may change, if these indices are frozen."""
        declared = self.binding.operator.inputs
        return [key for name, key in self.changed.items() if key not in frozen or declared[name].changes == "always"]


class InPlace(NamedTuple):
    """A value from outside the pipeline that a step changes."""

    key: Key
    step: Step
    input_name: str
    always: bool


class Plan:
    def __init__(
        self,
        inputs: dict[str, Spec | None],
        steps: list[Step],
        outputs: dict[str, str],
        constants: Mapping[Key, Operand | BlobRef],
        optional: Collection[str] = (),
    ) -> None:
        """`outputs` maps each name in an answer to its value's. The `optional` inputs are accepted, and not used."""
        self.inputs, self.steps, self.outputs, self.optional = inputs, steps, outputs, optional
        self.blobs = {key: value for key, value in constants.items() if isinstance(value, BlobRef)}
        self.literals = {key: value for key, value in constants.items() if not isinstance(value, BlobRef)}
        self.in_place = [
            InPlace(key, step, name, step.binding.operator.inputs[name].changes == "always")
            for step in steps
            for name, key in step.changed.items()
            if key in inputs or key in constants
        ]
        # Compiled forms, by the types of the inputs and blobs.
        self.programs: dict[Hashable, Any] = {}
        self._selections: dict[Hashable, Plan] = {}

    def require_fitted(self) -> None:
        for step in self.steps:
            if step.binding.operator.learns:
                detail = "This step learns from data, so fit the pipeline first, with `opserve fit` or Pipeline.fit."
                raise step.locate(Invalid(detail, code="not_fitted"))

    def inputs_behind(self, value: Key) -> list[str]:
        return list(self.pruned({"": value}).inputs)

    def references(self, inputs: Mapping[str, object]) -> dict[Key, BlobRef]:
        """The blobs that a run with these inputs uses."""
        references = self.blobs
        for name, operand in inputs.items():
            if type(operand) is BlobRef and name in self.inputs:
                references = references | {name: operand}
        return references

    @cached_property
    def wanted(self) -> dict[str, Wanted]:
        as_rows: set[Key] = set()
        for step in reversed(self.steps):
            as_rows.update(step.sources[name] for name in step.binding.need_rows)
            variable = [key for key in step.sources.values() if isinstance(key, str)]
            if step.binding.operator.elementwise and len(variable) == 1 and not as_rows.isdisjoint(step.targets):
                as_rows.update(variable)
        unused = dict.fromkeys(self.optional, Wanted(None, as_rows=False, needed=False))
        return {name: Wanted(declared, name in as_rows) for name, declared in self.inputs.items()} | unused

    def selecting(self, outputs: Iterable[str], frozen: frozenset[Key] = frozenset()) -> "Plan":
        """Gives these values, of any steps, and runs only what they need and the steps that change a blob.

        A look-up in one of the `frozen` indices changes nothing.
        """
        wanted = (tuple(dict.fromkeys(outputs)), frozen)
        selected = self._selections.get(wanted)
        if selected is None:
            if len(self._selections) >= _REMEMBERED_SELECTIONS:
                self._selections.clear()
            selected = self._selections[wanted] = self._select(*wanted)
        return selected

    def _select(self, outputs: Sequence[str], frozen: frozenset[Key]) -> "Plan":
        _require_defined(outputs, self.names | self.outputs.keys(), "outputs")
        # A change that outlasts the run is wanted for its own sake.
        changed = chain(*(step.changes_given(frozen) for step in self.steps))
        lasting = [key for key in changed if key in self.inputs or key in self.blobs]
        return self.pruned({name: self.outputs.get(name, name) for name in outputs}, lasting, frozen)

    @property
    def names(self) -> set[str]:
        """Of all its values."""
        return {*self.inputs, *filter(None, chain(*(step.targets for step in self.steps)))}

    def pruned(self, outputs: dict[str, Any], also: Iterable[Key] = (), frozen: Collection[Key] = ()) -> "Plan":
        """With only the steps that these values need."""
        needed: set[Key | None] = {*outputs.values(), *also}
        steps = []
        for step in reversed(self.steps):
            if not needed.isdisjoint((*step.targets, *step.changes_given(frozen))):
                steps.append(step)
                needed.update(step.sources.values())
        constants = {key: value for key, value in (self.literals | self.blobs).items() if key in needed}
        inputs = {name: declared for name, declared in self.inputs.items() if name in needed}
        return Plan(inputs, steps[::-1], outputs, constants, self.wanted.keys() - inputs.keys())


def locate(refusal: Refusal, place: str | None, operator: str | None) -> Refusal:
    """Make an error name its step."""
    if place:
        step = place.rpartition(".")[2]
        refusal.detail = f"In {step}{f' ({operator})' if operator else ''}: {refusal.detail}"
        if not (refusal.is_placed or (refusal.field or "").startswith(place)):
            refusal.field = f"{place}.{refusal.field}" if refusal.field else place
    return refusal


def require_changeable(change: InPlace, value: object) -> None:
    if not (isinstance(value, BlobRef) or (isinstance(value, Table) and value.frozen)):
        operator, name = change.step.binding.operator.name, change.input_name
        detail = f'{operator} changes {name} where it is stored, so it must be a stored blob, as {{"blob": NAME}}.'
        raise change.step.locate(Invalid(detail, f"inputs.{name}", code="not_stored"))


def _require_name(name: object, place: str) -> None:
    if not (isinstance(name, str) and 0 < len(name) <= _MAX_NAME and name.isprintable()):
        detail = f"A name has 1 to {_MAX_NAME} printable characters; got {quote(name)}."
        raise Invalid(detail, place, code="invalid_name")


def free_name(stem: str, taken: set[str]) -> str:
    """The stem, or else it with a number. The name is then taken."""
    name = next(each for each in chain([stem], (f"{stem}.{n}" for n in count(2))) if each not in taken)
    taken.add(name)
    return name


def _require_defined(names: Iterable[str], defined: Collection[str], place: str) -> None:
    for position, name in enumerate(names):
        if name not in defined:
            raise unknown_name("value", name, defined, f"{place}[{position}]")


def key_of_arguments(args: Mapping[str, Any]) -> Hashable:
    """Equal only for arguments that mean the same; None for those too large or odd to compare."""
    parts = []
    for value in args.values():
        is_short = isinstance(value, str | tuple) and len(value) <= _LONGEST_KEYED_ARGUMENT
        if not (is_short or value is None or isinstance(value, int | float)):
            return None
        # 1, 1.0 and True are equal, and so are 0.0 and -0.0.
        parts.append(repr(value))
    return tuple(parts)


_calls: dict[Hashable, Plan] = {}
_REMEMBERED_CALLS = 512


def plan_call(operator: Operator, names: tuple[str, ...], args: Mapping[str, Any]) -> Plan:
    """`args` are as the operator has read them."""
    key = (operator, names, key_of_arguments(args))
    plan = _calls.get(key)
    if plan is None:
        step = Step(bind(operator, names), {name: name for name in names}, args, list(operator.outputs))
        made = [name for name, output in operator.outputs.items() if not output.only_if or args[output.only_if]]
        plan = Plan(dict.fromkeys(names), [step], {name: name for name in made}, {})
        if key[2] is not None:
            if len(_calls) >= _REMEMBERED_CALLS:
                _calls.clear()
            _calls[key] = plan
    return plan


class Planner:
    """Takes a pipeline's parts in order, and checks each as it comes."""

    def __init__(self) -> None:
        self._inputs: dict[str, Spec | None] = {}
        self._steps: list[Step] = []
        self._constants: dict[Key, Operand | BlobRef] = {}
        self._defined: set[str] = set()
        self._may_be_rows: set[Key] = set()

    def add_input(self, name: str, declared: Spec | None, place: str) -> None:
        self._define(name, place)
        self._inputs[name] = declared
        self._may_be_rows.add(name)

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
                self._may_be_rows.update([(number, name)] if isinstance(source, Rows | BlobRef) else ())
            elif source in self._defined:
                sources[name] = source
            else:
                raise unknown_name("value", source, self._defined, f"inputs.{name}", _NOT_A_NAME)
        args = operator.read_arguments(args)
        passes_rows_on = operator.may_give_rows and not self._may_be_rows.isdisjoint(sources.values())
        for output, name in named.items():
            operator.check_output(output, args, member("outputs", output))
            self._define(name, f"outputs.{output}")
            declared = operator.outputs[output]
            self._may_be_rows.update(
                [name] if passes_rows_on or declared.may_be_rows or declared.kind == "rows" else ()
            )
        for name in binding.need_rows:
            if sources[name] not in self._may_be_rows:
                raise binding.not_rows(name)
        self._steps.append(Step(binding, sources, args, [named.get(output) for output in operator.outputs], place))

    def finish(self, outputs: Sequence[str] | dict[str, str], place: str) -> Plan:
        """A mapping gives values other names in the answer, which may be those of inputs."""
        if isinstance(outputs, dict):
            wanted = outputs
            for name, value in wanted.items():
                _require_name(name, place)
                if value not in self._defined:
                    raise unknown_name("value", value, self._defined, member(place, name))
        else:
            _require_defined(outputs, self._defined, place)
            wanted = {name: name for name in outputs}
        plan = Plan(self._inputs, self._steps, wanted, self._constants)
        for change in plan.in_place:
            if change.key in self._constants:
                require_changeable(change, self._constants[change.key])
        return plan

    def _define(self, name: str, place: str) -> None:
        _require_name(name, place)
        if name in self._defined:
            raise Invalid(f"A name is given to one value only; got {quote(name)} again.", place, code="duplicate_name")
        self._defined.add(name)
