"""Compile a plan for values of certain types: settle dtypes, convert literals and number the values, once."""

import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple, cast

import numpy as np

from ops.pipeline.account import Account
from ops.pipeline.binding import BoundInput
from ops.pipeline.calls import Call, fetcher
from ops.pipeline.inference import Known, TypedStep, infer_steps, prepare
from ops.pipeline.inputs import check_names, conform
from ops.pipeline.plan import Key, Plan, Step
from ops.pipeline.stacking import Unstackable, in_groups, stack
from ops.tables.tables import Tables
from ops.values.columns import as_rows, require_same_lengths
from ops.values.dtypes import ANY_INTEGER, DIGITS
from ops.values.frames import Grid
from ops.values.operands import Table, Value, require_complete, spec_of, standalone
from ops.values.spec import ShapeLimits, Spec

# Given the run's values and its account. False means that it must wait for a larger allowance.
Action = Callable[[list[Any], Account], bool]
Read = Callable[[Mapping[str, Any]], Any]


class Instruction(NamedTuple):
    act: Action
    # Whose fault an error is.
    step: Step | None
    # The slots that nothing needs afterwards.
    frees: list[int]


class Program(NamedTuple):
    """The values of a run are its inputs as one mapping, then its blobs, then `slots`."""

    instructions: list[Instruction]
    slots: list[Any]
    fetch_outputs: Callable[[list[Any]], Sequence[Any]]
    # The inputs whose content it relies on.
    by_content: tuple[str, ...]
    stacks: bool


def compile_plan(
    plan: Plan, inputs: Mapping[str, Any], blobs: Sequence[Value], limits: ShapeLimits, *, stacking: bool
) -> Program:
    """The inputs and blobs are a sample of those that it will be run on."""
    plan.require_fitted()
    check_names(plan, inputs)
    try:
        return _Compiler(plan, inputs, blobs, limits).compile(stacking=stacking)
    except Unstackable:
        # Literal keys are int64 or uint64 by their values, so like steps can differ in that.
        return _Compiler(plan, inputs, blobs, limits).compile(stacking=False)


def specs_of_roots(plan: Plan, inputs: Mapping[str, Any], blobs: Sequence[Value]) -> Known:
    known: Known = dict(zip(plan.blobs, map(spec_of, blobs), strict=True))
    for name, declared in plan.inputs.items():
        known[name] = spec_of(_as_declared(plan, name, inputs[name]) if declared else inputs[name])
    return known


def _as_declared(plan: Plan, name: str, operand: Any) -> Any:
    """Where a step needs rows, a matrix is rows of one length, as it is in a table."""
    declared, needs_rows, _ = plan.wanted[name]
    value = conform(operand, cast(Spec, declared), f"inputs.{name}")
    return as_rows(value) if needs_rows and len(value.shape) > 1 else value


class _Compiler:
    def __init__(self, plan: Plan, inputs: Mapping[str, Any], blobs: Sequence[Value], limits: ShapeLimits) -> None:
        self._plan, self._inputs, self._limits = plan, inputs, limits
        self._known = specs_of_roots(plan, inputs, blobs)
        self._typed = infer_steps(plan, self._known, plan.literals)
        roots = {**plan.literals, **dict(zip(plan.blobs, blobs, strict=True))}
        self._tables = {key: value for key, value in roots.items() if isinstance(value, Table)}
        self._first = 1 + len(blobs)
        self._template: list[Any] = []
        # Where each value is, by its key or by how it was derived. Only a key may be a pair of a number and a name.
        self._slots: dict[Hashable, int] = {key: 1 + number for number, key in enumerate(plan.blobs)}
        # For each value that is a row of a stacked result, the names of all its rows.
        self._stacked: dict[Key, tuple[str | None, ...]] = {}
        self._emitted: list[tuple[Action, Step | None, Sequence[int]]] = []
        self._unread = dict.fromkeys(name for name, declared in plan.inputs.items() if declared)
        self._by_content: dict[Key, None] = {}

    def compile(self, *, stacking: bool) -> Program:
        plan, ambiguous = self._plan, self._ambiguous_steps()
        for change in plan.in_place:
            if change.always and change.key in plan.literals and change.key not in self._slots:
                # A frozen index that is written in the pipeline is changed only for this run.
                self._slots[change.key] = self._derive([], plan.literals[change.key].copy, None)  # type: ignore[union-attr]
        groups = in_groups(plan, self._typed, self._tables, ambiguous) if stacking else [[each] for each in self._typed]
        for group in groups:
            self._by_content |= {each.step.sources[name]: None for each in group for name in each.settled.by_content}
            if len(group) == 1:
                self._compile_alone(group[0], ambiguous=group[0].step in ambiguous)
            else:
                self._compile_group(group)
        outputs = [self._output(name) for name in plan.outputs.values()]
        for name in list(self._unread):
            self._derive([0], self._reader(name), None)
        needed, instructions = {*outputs, *range(self._first)}, []
        for act, step, used in reversed(self._emitted):
            instructions.append(Instruction(act, step, list(set(used) - needed)))
            needed.update(used)
        by_content = tuple(name for name in plan.inputs if name in self._by_content)
        return Program(instructions[::-1], self._template, fetcher(outputs), by_content, len(groups) < len(self._typed))

    def _ambiguous_steps(self) -> set[Step]:
        """Those that order strings which are strings only because their digits were written in quotes."""
        guessed: set[Key | None] = set()
        ambiguous: set[Step] = set()
        for step, settled, _ in self._typed:
            texts = [name for name, spec in settled.specs.items() if spec and spec.dtype == "string"]
            roots = [
                name for name in settled.by_content if cast(Spec, self._known[step.sources[name]]).dtype in (DIGITS, "")
            ]
            if texts and all(name in roots or step.sources[name] in guessed for name in texts):
                guessed.update(step.targets)
                ambiguous.update([step] if step.binding.inputs[0].declared.ordered else ())
        return ambiguous

    def _new_slot(self, constant: Any = None) -> int:
        self._template.append(constant)
        return self._first + len(self._template) - 1

    def _derive(self, sources: Sequence[int], function: Callable[..., Any], step: Step | None) -> int:
        """A slot for what a cheap function gives of other slots."""
        target, fetch = self._new_slot(), fetcher(sources)

        def act(values: list[Any], _: Account) -> bool:
            values[target] = function(*fetch(values))
            return True

        self._emitted.append((act, step, [*sources, target]))
        return target

    def _once(self, key: Hashable, make: Callable[[], int]) -> int:
        if key not in self._slots:
            self._slots[key] = make()
        return self._slots[key]

    def _reader(self, name: str) -> Read:
        self._unread.pop(name, None)
        plan, given = self._plan, spec_of(self._inputs[name])
        declared = plan.inputs[name]
        if declared and (plan.wanted[name].as_rows or given.with_shape((None,) * len(declared.shape)) != declared):
            return lambda inputs: _as_declared(plan, name, inputs[name])
        return itemgetter(name)

    def _slot(self, key: Key) -> int:
        """Of a value as it is."""
        if key in self._stacked and key not in self._slots:
            self._unstack(self._stacked[key])
        if key in self._plan.inputs:
            return self._once(key, lambda: self._derive([0], self._reader(str(key)), None))
        return self._once(key, lambda: self._new_slot(self._plan.literals[key]))

    def _operand(self, typed: TypedStep, bound: BoundInput) -> int:
        """Of a value as a step takes it. Only inputs and literals can be untyped, or have missing elements."""
        step, key = typed.step, typed.step.sources[bound.name]
        spec = cast(Spec, self._known[key])
        if spec.kind in ("map", "index") or not (key in self._plan.inputs or key in self._plan.literals):
            return self._slot(key)
        ready = partial(prepare, bound=bound, settled=typed.settled, operator=step.binding.operator)
        if key in self._plan.literals:
            return self._new_slot(ready(self._plan.literals[key]))
        how = (key, typed.settled.conversions.get(bound.name), bound.declared.takes_missing)
        if self._plan.inputs[str(key)]:
            return self._once(how, lambda: self._derive([self._slot(key)], ready, step))
        return self._once(how, lambda: self._load(str(key), ready, step, typed=how[1] is None))

    def _load(self, name: str, ready: Callable[[Any], Any], step: Step, *, typed: bool) -> int:
        target = self._new_slot()

        def act(values: list[Any], _: Account) -> bool:
            value = values[0][name]
            values[target] = value if typed and type(value) is np.ndarray else ready(value)
            return True

        self._emitted.append((act, step, [target]))
        return target

    def _output(self, name: str) -> int:
        if cast(Spec, self._known[name]).untyped:
            return self._derive([self._slot(name)], standalone, None)
        return self._slot(name)

    def _compile_alone(self, typed: TypedStep, *, ambiguous: bool) -> None:
        binding = typed.step.binding
        if binding.operator.repeats and binding.inputs[0].declared.stacks:
            names, spec = (
                tuple(typed.step.sources[bound.name] for bound in binding.inputs),
                typed.settled.specs[binding.inputs[0].name],
            )
            if self._stacked.get(names[0]) == names and spec and len(spec.shape) == 1 and spec.dtype != "string":
                self._compile_on_matrix(typed.step, self._slots["stacked", names])
                return
        self._compile_step(typed, ambiguous=ambiguous)

    def _compile_on_matrix(self, step: Step, source: int) -> None:
        """The step takes just the results of like steps, which so need never be taken apart."""
        function, target = partial(step.binding.operator.kernel, **step.args), self._new_slot()
        self._slots.update({name: target for name in step.targets if name})

        def act(values: list[Any], account: Account) -> bool:
            size = values[source].nbytes
            if account.worked + 2 * size > account.quiet and not account.admit(2 * size, size, size):
                return False
            values[target] = function(values[source])
            account.worked += 2 * size
            account.made += size
            return True

        self._emitted.append((act, step, [source, target]))

    def _compile_step(self, typed: TypedStep, *, ambiguous: bool) -> None:
        step, binding = typed.step, typed.step.binding
        slots = {bound.name: self._operand(typed, bound) for bound in binding.inputs if bound.name in step.sources}
        for name, lengths in typed.settled.split.items():
            rows = slots[name]
            counts = self._once(("lengths", rows), partial(self._derive, [rows], attrgetter("lengths"), step))
            slots[name] = self._once(("values", rows), partial(self._derive, [rows], attrgetter("values"), step))
            if slots.setdefault(lengths, counts) != counts:
                self._derive([slots[lengths], counts], partial(require_same_lengths, field=f"inputs.{name}"), step)
        targets = [self._new_slot() for _ in step.targets]
        self._slots.update({name: slot for name, slot in zip(step.targets, targets, strict=True) if name})
        self._call([typed], [slots[bound.name] for bound in binding.inputs], targets, ambiguous=ambiguous)

    def _call(
        self, group: Sequence[TypedStep], sources: list[int], targets: list[int], *, ambiguous: bool = False
    ) -> None:
        call = Call(group, sources, targets, self._limits, ambiguous=ambiguous)
        self._emitted.append((call.run, group[0].step, sources + targets))

    def _compile_group(self, group: Sequence[TypedStep]) -> None:
        first = group[0]
        sources = [self._stacked_operand(group, bound) for bound in first.step.binding.inputs]
        targets = [self._new_slot() for _ in first.step.targets]
        for names, slot in zip(zip(*(each.step.targets for each in group), strict=True), targets, strict=True):
            self._slots["stacked", names] = slot
            self._stacked |= dict.fromkeys(filter(None, names), names)
        self._call(group, sources, targets)

    def _stacked_operand(self, group: Sequence[TypedStep], bound: BoundInput) -> int:
        first, plan = group[0], self._plan
        keys = tuple(each.step.sources[bound.name] for each in group)
        if keys[0] in self._tables:
            return self._derive([self._slot(key) for key in keys], lambda *tables: Tables(tables), None)
        if keys[0] in plan.literals:
            return self._new_slot(stack([self._template[self._operand(each, bound) - self._first] for each in group]))
        if keys[0] in plan.inputs:
            how = (keys, first.settled.conversions.get(bound.name), bound.declared.takes_missing)
            return self._once(how, lambda: self._derive([0], self._stacked_reader(cast(Any, keys), first, bound), None))
        slots = partial(map, self._operand, group, itertools.repeat(bound))
        return self._once(("stacked", keys), lambda: self._derive(list(slots()), lambda *each: stack(each), None))

    def _stacked_reader(self, names: tuple[str, ...], typed: TypedStep, bound: BoundInput) -> Read:
        readers, declared = [self._reader(name) for name in names], self._plan.inputs[names[0]]
        operator, settled = typed.step.binding.operator, typed.settled
        dtype = declared.dtype if declared else settled.conversions.get(bound.name, "").replace(ANY_INTEGER, "int64")
        at_once = isinstance(self._inputs, Grid) and dtype and (not declared or declared.shape == (None,))

        def read(inputs: Any) -> Any:
            stacked = inputs.stacked(names, dtype, declared=bool(declared)) if at_once else None
            if stacked is None:
                return stack([prepare(each(inputs), bound, settled, operator) for each in readers])
            if not bound.declared.takes_missing:
                require_complete(stacked, bound.field, operator.name)
            return stacked

        return read

    def _unstack(self, names: tuple[str | None, ...]) -> None:
        source, slots = self._slots["stacked", names], [self._new_slot() for _ in names]
        self._slots.update({name: slot for name, slot in zip(names, slots, strict=True) if name})
        place = slice(slots[0], slots[-1] + 1)

        def act(values: list[Any], _: Account) -> bool:
            values[place] = values[source]
            return True

        self._emitted.append((act, None, [source, *slots]))
