"""A plan's types and shapes, worked out without running it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ops.declare.operator import Operator
from ops.errors import BLOB_HINT, Refusal
from ops.pipeline.binding import BoundInput, Settled
from ops.pipeline.plan import Key, Plan, Step
from ops.values.operands import Operand, require_complete, spec_of, typed_as
from ops.values.spec import Spec

Known = dict[Key, Spec | None]


class TypedStep(NamedTuple):
    step: Step
    settled: Settled
    outputs: tuple[Spec | None, ...]


def infer_steps(plan: Plan, known: Known, values: Mapping[Key, Operand], *, declared: bool = False) -> list[TypedStep]:
    """Add each step's results to `known`. Those of the `values` that a step takes are checked for it too.

    With `declared`, `known` holds what a pipeline declares, where a tensor's shape may stand for rows.
    """
    known |= {key: spec_of(value) for key, value in values.items()}
    typed = []
    for step in plan.steps:
        binding = step.binding
        given = {name: known.get(key) for name, key in step.sources.items()}
        for name in binding.need_rows if declared else ():
            given[name] = _as_rows(given[name], is_input=step.sources[name] in plan.inputs)
        # So may the other inputs that the same lengths would cut, such as weights.
        for lengths, cuts in binding.cuts.items() if declared else ():
            for name in () if lengths in given else cuts[1:]:
                given[name] = _as_rows(given[name], is_input=False)
        try:
            settled = binding.settle(given, step.args)
            for bound in binding.inputs:
                if step.sources.get(bound.name) in values and settled.specs[bound.name]:
                    prepare(values[step.sources[bound.name]], bound, settled, binding.operator)
            outputs = binding.infer(list(settled.specs.values()), step.args, lifted=settled.lifted)
        except Refusal as refusal:
            raise step.locate(_with_blob_hint(refusal, given)) from None
        known.update({name: spec for name, spec in zip(step.targets, outputs, strict=True) if name})
        typed.append(TypedStep(step, settled, outputs))
    return typed


def _with_blob_hint(refusal: Refusal, given: Mapping[str, Spec | None]) -> Refusal:
    """A lone string that an input does not take may have been meant as a blob's name."""
    if given.get((refusal.field or "").removeprefix("inputs.")) == Spec("string", (), untyped=True):
        refusal.detail += f" {BLOB_HINT}"
    return refusal


def infer_declared(plan: Plan, blobs: Mapping[Key, Spec | None]) -> Known:
    """All that can be known before a call, from the declared inputs and the given blobs."""
    known: Known = {**blobs, **plan.inputs}  # type: ignore[dict-item]
    infer_steps(plan, known, plan.literals, declared=True)
    return known | {name: known[value] for name, value in plan.outputs.items()}


def prepare(operand: Operand, bound: BoundInput, settled: Settled, operator: Operator) -> Any:
    """An input or literal as the step takes it."""
    if bound.name in settled.conversions:
        try:
            operand = typed_as(operand, settled.conversions[bound.name])
        except Refusal as refusal:
            # Untyped data knows where it was written.
            refusal.is_placed = True
            raise
    if not bound.declared.takes_missing:
        require_complete(operand, bound.field, operator.name)
    return operand


def _as_rows(spec: Spec | None, *, is_input: bool) -> Spec | None:
    """Rows are declared with their dtype, and the shape [rows, null, ...]."""
    if spec is None or spec.kind != "tensor" or (len(spec.shape) < 2 and not is_input):
        return spec
    return spec.with_shape((None, *spec.shape[2:])).in_rows(spec.shape[0] if len(spec.shape) > 1 else None)
