"""Runs a plan's steps on values. Every protocol ends up here."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ops.errors import Invalid, Refusal, TooLarge, quote, show_shape, unknown_name
from ops.pipeline.ordering import ranks_as_integers
from ops.pipeline.plan import Key, Plan, Step, infer, require_changeable
from ops.pipeline.plugins import held_to_rule
from ops.values.operands import BlobRef, Rows, Untyped, Value, spec_of, standalone
from ops.values.spec import ShapeLimits, Spec, fits_shape
from ops.values.strings import count_characters

# Past this many bytes, the remaining steps are sized up before any more of them runs.
_LOOK_AHEAD_BYTES = 8 << 20


class Meter:
    """A run's share of the machine. This one allows anything."""

    def check_work(self, size: int) -> None:
        """Announce the bytes that will have been read and written in all."""

    def reserve(self, size: int) -> None:
        """Announce bytes about to be allocated."""


UNMETERED = Meter()


def _check_input_names(plan: Plan, given: Mapping[str, object]) -> None:
    if given.keys() != plan.inputs.keys():
        for name in given:
            if name not in plan.inputs:
                raise unknown_name("input", name, plan.inputs, f"inputs.{name}")
        missing = next(name for name in plan.inputs if name not in given)
        raise Invalid(f"The pipeline needs the input {quote(missing)}.", f"inputs.{missing}", code="missing")


def conform(operand: Any, declared: Spec, field: str) -> Any:
    """Hold a pipeline's input to its declared type, which untyped data takes."""
    if isinstance(operand, Rows):
        inner = Spec(declared.dtype, (None, *declared.shape[2:]), declared.kind)
        if len(declared.shape) > 1:
            conform(operand.lengths, Spec("int32", declared.shape[:1]), field)
        return Rows(operand.lengths, conform(operand.values, inner, field))
    if isinstance(operand, Untyped):
        operand = operand.declared_as(declared.dtype)
    found = spec_of(operand)
    if found.with_shape(()) != declared.with_shape(()):
        detail = f"The input is declared as {_describe(declared)}; got {_describe(found)} (see Cast)."
        raise Invalid(detail, field, code="dtype_mismatch")
    if not fits_shape(found.shape, declared.shape):
        detail = f"The input is declared with shape {show_shape(declared.shape)}; got {show_shape(found.shape)}."
        raise Invalid(detail, field, code="shape_mismatch")
    return operand


def _describe(spec: Spec) -> str:
    return f"{spec.kind} of {spec.dtype}{f' to {spec.value_dtype}' if spec.value_dtype else ''}"


class Run:
    """One run of a plan. It can stop before a costly step, and go on from there in another thread."""

    def __init__(
        self,
        plan: Plan,
        inputs: Mapping[str, Any],
        args: Mapping[str, Any],
        limits: ShapeLimits,
        meter: Meter = UNMETERED,
        resolve: Callable[[BlobRef], Value] | None = None,
    ) -> None:
        """`args` are those of a plan of one call. `resolve` gives the value of each blob."""
        _check_input_names(plan, inputs)
        self._plan, self._args, self._limits, self._meter = plan, args, limits, meter
        self._done = self._made = self.worked = 0
        values: dict[Key, Any] = {**plan.constants, **inputs}  # type: ignore[dict-item]
        for change in plan.in_place:
            value = values[change.key]
            require_changeable(change, value)
            if change.always and not isinstance(value, BlobRef):
                values[change.key] = value.copy()
        if resolve:
            values |= {key: resolve(reference) for key, reference in plan.references(inputs).items()}
        for name, declared in plan.inputs.items():
            if declared:
                values[name] = conform(values[name], declared, f"inputs.{name}")
        self._values = values
        self._untyped = _untyped_text(plan, values) if plan.orders else ()

    def advance(self, allowance: float = math.inf) -> bool:
        """Run steps for as long as the bytes read and written stay within the allowance. True when all have run."""
        steps, values, untyped = self._plan.steps, self._values, self._untyped
        while self._done < len(steps):
            step, before = steps[self._done], self._made
            try:
                args = self._args if step.args is None else step.args
                if not self._run_step(step, args, allowance):
                    return False
                if untyped and step.binding.ordered and all(step.sources[n] in untyped for n in step.binding.ordered):
                    _require_one_order(step, values, args)
            except Refusal as refusal:
                raise step.locate(refusal) from None
            self._done += 1
            for key in step.last_uses:
                values.pop(key, None)
            if before <= _LOOK_AHEAD_BYTES < self._made:
                foreseen = self._made + infer(steps[self._done :], dict(values), limits=self._limits)
                if foreseen > self._limits.max_bytes:
                    raise _too_much(foreseen, self._limits)
        return True

    def outputs(self) -> dict[str, Value]:
        self.advance()
        values = self._values
        return {name: standalone(values[name], f"inputs.{name}") for name in self._plan.outputs if name in values}

    def _run_step(self, step: Step, args: Mapping[str, Any], allowance: float) -> bool:
        binding, values, limits, meter = step.binding, self._values, self._limits, self._meter
        operands = {name: values[key] for name, key in step.sources.items()}
        promised = binding.infer(binding.settle(operands), args)
        reads, scratch = binding.work(operands)
        if self.worked + reads > allowance:
            return False
        meter.check_work(self.worked + reads)
        parameters = binding.check_data(operands)
        size = unforeseen = 0
        extent = int(binding.operator.extent(*parameters, **args)) if binding.operator.extent else None
        for spec in promised:
            if spec is None:
                continue
            if None not in spec.shape:
                size += limits.check(spec, None)
            elif extent is not None:
                size += limits.check(spec.with_shape(tuple(extent if n is None else n for n in spec.shape)), None)
            else:
                # A result whose size only the kernel can tell is at most about that of the inputs.
                unforeseen = reads
        if self._made + size > limits.max_bytes:
            raise _too_much(self._made + size, limits)
        if self.worked + reads + size > allowance:
            return False
        meter.reserve(size + unforeseen + scratch)
        actual = 0
        results = binding.compute(parameters, args)
        if not binding.operator.built_in:
            results = held_to_rule(binding.operator, results, promised)
        for target, result in zip(step.targets, results, strict=True):
            if result is not None:
                actual += (
                    result.nbytes if type(result) is np.ndarray and not result.dtype.hasobject else _size_of(result)
                )
                if target:
                    values[target] = result
        self._made += max(size, actual)
        self.worked += reads + max(size, actual)
        if self._made > limits.max_bytes:
            raise _too_much(self._made, limits)
        if actual > size + unforeseen:
            meter.reserve(actual - size - unforeseen)
        return True


def _untyped_text(plan: Plan, values: Mapping[Key, Any]) -> set[Key]:
    """The values whose strings, if they have any, are strings only because they were written in quotes."""
    untyped: set[Key] = set()
    declared: set[Key] = set()
    for key, operand in values.items():
        value = operand.values if isinstance(operand, Rows) else operand
        if isinstance(value, Untyped):
            untyped.update([key] if value.content == "string" else ())
        elif value is not None and spec_of(value).dtype == "string":
            declared.add(key)
    for step in plan.steps if untyped else ():
        sources = step.sources.values()
        heirs = declared if not declared.isdisjoint(sources) else untyped if not untyped.isdisjoint(sources) else set()
        heirs.update(filter(None, step.targets))
    return untyped


def _require_one_order(step: Step, values: Mapping[Key, Any], args: Mapping[str, Any]) -> None:
    binding = step.binding
    operands = {name: values[key] for name, key in step.sources.items()}
    binding.settle(operands)
    texts = [operands[name] for name in binding.ordered]
    ranks = ranks_as_integers(texts) if texts[0].dtype.hasobject else None
    if ranks is None:
        return
    readings = (operands, operands | dict(zip(binding.ordered, ranks, strict=True)))
    pairs: Any = zip(*(binding.compute(binding.check_data(each), args) for each in readings), strict=True)
    if any(as_text.dtype == as_ids.dtype and not np.array_equal(as_text, as_ids) for as_text, as_ids in pairs):
        detail = "These digits are in one order as integers and in another as text; declare the dtype that you mean."
        raise Invalid(detail, f"inputs.{binding.ordered[0]}", code="ambiguous_dtype")


def _size_of(result: Any) -> int:
    """Of a table, or of strings."""
    return result.nbytes + count_characters(result) if type(result) is np.ndarray else int(result.content_bytes)


def _too_much(size: int, limits: ShapeLimits) -> TooLarge:
    return TooLarge(f"One request may make {limits.max_bytes} bytes of values (--max-value-bytes); got {size}.")
