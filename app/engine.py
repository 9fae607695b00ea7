"""Runs a plan's steps on values. Every protocol ends up here."""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np

from app.plan import Key, Plan, Step, infer
from ops.errors import Invalid, Refusal, TooLarge, quote, show_shape, unknown_name
from ops.ordering import ranks_as_integers
from ops.strings import count_characters
from ops.values import Rows, ShapeLimits, Spec, Untyped, spec_of

# Past this many bytes, the remaining steps are sized up before any more of them runs.
_LOOK_AHEAD_BYTES = 8 << 20


class Meter(Protocol):
    """The request's share of the machine."""

    def work(self, size: int) -> None:
        """Announce bytes about to be read or written."""

    def reserve(self, size: int) -> None:
        """Announce bytes about to be allocated."""


def check_input_names(plan: Plan, given: Mapping[str, object]) -> None:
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
    if len(found.shape) != len(declared.shape) or any(
        wanted is not None and wanted != extent for wanted, extent in zip(declared.shape, found.shape, strict=True)
    ):
        detail = f"The input is declared with shape {show_shape(declared.shape)}; got {show_shape(found.shape)}."
        raise Invalid(detail, field, code="shape_mismatch")
    return operand


def _describe(spec: Spec) -> str:
    return f"{spec.kind} of {spec.dtype}{f' to {spec.value_dtype}' if spec.value_dtype else ''}"


def run(plan: Plan, values: dict[Key, Any], args: Mapping[str, Any], limits: ShapeLimits, meter: Meter) -> None:
    """Add each step's results to `values`, and drop what is no longer needed."""
    made = 0
    untyped = _untyped_text(plan, values) if plan.orders else ()
    for number, step in enumerate(plan.steps):
        before = made
        try:
            step_args = args if step.args is None else step.args
            made = _run_step(step, values, step_args, limits, meter, made)
            if untyped and step.binding.ordered and all(step.sources[name] in untyped for name in step.binding.ordered):
                _require_one_order(step, values, step_args)
        except Refusal as refusal:
            raise step.locate(refusal) from None
        for key in step.last_uses:
            values.pop(key, None)
        if before <= _LOOK_AHEAD_BYTES < made:
            foreseen = made + infer(plan.steps[number + 1 :], dict(values), limits=limits)
            if foreseen > limits.max_bytes:
                raise _too_much(foreseen, limits)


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


def _run_step(
    step: Step, values: dict[Key, Any], args: Mapping[str, Any], limits: ShapeLimits, meter: Meter, made: int
) -> int:
    binding = step.binding
    operands = {name: values[key] for name, key in step.sources.items()}
    promised = binding.infer(binding.settle(operands), args)
    reads, scratch = binding.work(operands)
    meter.work(reads)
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
    if made + size > limits.max_bytes:
        raise _too_much(made + size, limits)
    meter.work(size)
    meter.reserve(size + unforeseen + scratch)
    actual = 0
    for target, result in zip(step.targets, binding.compute(parameters, args), strict=True):
        if result is not None:
            actual += result.nbytes if type(result) is np.ndarray and not result.dtype.hasobject else _size_of(result)
            if target:
                values[target] = result
    if actual <= size:
        return made + size
    if made + actual > limits.max_bytes:
        raise _too_much(made + actual, limits)
    if actual > size + unforeseen:
        meter.work(actual - size)
        meter.reserve(actual - size - unforeseen)
    return made + actual


def _size_of(result: Any) -> int:
    """Of a table, or of strings."""
    return result.nbytes + count_characters(result) if type(result) is np.ndarray else int(result.content_bytes)


def _too_much(size: int, limits: ShapeLimits) -> TooLarge:
    return TooLarge(f"One request may make {limits.max_bytes} bytes of values (--max-value-bytes); got {size}.")
