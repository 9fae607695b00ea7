"""Whether a plan can run on a table a batch at a time, and give each row what it would get alone."""

from collections.abc import Collection
from typing import cast

from ops.errors import Invalid
from ops.pipeline.inference import Known, TypedStep, infer_steps
from ops.pipeline.plan import Key, Plan, Step
from ops.values.spec import Spec


def dependent_steps(plan: Plan, roots: Known, columns: Collection[Key]) -> list[Step]:
    """`roots` has the Specs of the inputs and blobs, of which the `columns` have a row for each of the table's."""
    known = roots | {name: _in_any_batch(cast(Spec, roots[name])) for name in columns}
    varying: set[Key | None] = set(columns)
    dependent = []
    for typed in infer_steps(plan, known, plan.literals):
        if not varying.isdisjoint(typed.step.sources.values()):
            dependent += [] if _keeps_rows_apart(typed, known, varying) else [typed.step]
            varying.update(filter(None, typed.step.targets))
    return dependent


def require_independent_rows(plan: Plan, roots: Known, columns: Collection[Key]) -> None:
    for step in dependent_steps(plan, roots, columns):
        detail = "A row's result would depend on the other rows of its batch, so the step cannot run a batch at a time."
        raise step.locate(Invalid(detail, code="dependent_rows"))


def _in_any_batch(spec: Spec) -> Spec:
    free = 2 if spec.kind == "rows" else 1
    return spec.with_shape((None,) * free + spec.shape[free:])


def _keeps_rows_apart(typed: TypedStep, known: Known, varying: Collection[Key | None]) -> bool:
    step, settled, outputs = typed
    operator = step.binding.operator
    if any(spec and spec.shape[:1] != (None,) for spec in outputs):
        return False
    if operator.elementwise:
        # One of lower rank would have its rows broadcast along a later axis.
        ranks = {key: len(cast(Spec, known[key]).shape) for key in step.sources.values()}
        return all(rank == max(ranks.values()) for key, rank in ranks.items() if key in varying)
    if callable(operator.independent_rows):
        return operator.independent_rows(*step.binding.grouped(list(settled.specs.values())), **step.args)
    return operator.independent_rows
