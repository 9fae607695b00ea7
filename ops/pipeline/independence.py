"""Whether a plan can run on a table a batch at a time, and give each row what it would get alone."""

from collections.abc import Collection, Mapping
from typing import cast

from ops.errors import Invalid, Refusal
from ops.pipeline.inference import Known, TypedStep, infer_steps
from ops.pipeline.plan import Key, Plan, Step
from ops.values.spec import Spec

# A size for the batch that no other axis is likely to have.
_SOME_ROWS = 1_000_003


def dependent_steps(plan: Plan, roots: Known, columns: Collection[Key]) -> list[Step]:
    """`roots` has the Specs of the inputs and blobs, of which the `columns` have a row for each of the table's."""
    known = in_any_batch(roots, columns)
    varying: set[Key | None] = set(columns)
    dependent = []
    for typed in infer_steps(plan, known, plan.literals):
        if not varying.isdisjoint(typed.step.sources.values()):
            # What one row adds to a table that the plan has made, the next would find there.
            remembers = not roots.keys() | plan.literals.keys() >= set(typed.step.changed.values())
            dependent += [typed.step] if remembers or not _keeps_rows_apart(typed, known, varying) else []
            varying.update(filter(None, typed.step.targets))
    return dependent


def require_independent_rows(plan: Plan, roots: Known, columns: Collection[Key]) -> set[Key]:
    """Give the values that have a row for each of the table's. The others are constants, or the items of lists."""
    for step in dependent_steps(plan, roots, columns):
        raise _dependent(step)
    known, varying = in_any_batch(roots, columns), {*columns, None}
    for name in columns:
        spec = cast(Spec, known[name])
        known[name] = spec.with_shape((_SOME_ROWS, *spec.shape[1:]))
    for typed in infer_steps(plan, known, plan.literals):
        if sources := {name for name, key in typed.step.sources.items() if key in varying}:
            varying.update(typed.step.targets)
            if _mixes_rows_and_items(typed, {name: cast(Spec, known[typed.step.sources[name]]) for name in sources}):
                raise _dependent(typed.step)
    return {key for key, spec in known.items() if key in varying and spec and spec.shape[:1] == (_SOME_ROWS,)}


def _dependent(step: Step) -> Refusal:
    detail = "A row's result would depend on the other rows of its batch, so the step cannot run a batch at a time."
    return step.locate(Invalid(detail, code="dependent_rows"))


def _mixes_rows_and_items(typed: TypedStep, specs: Mapping[str, Spec]) -> bool:
    """That would work only in a batch that happens to have as many of each."""
    binding = typed.step.binding
    cut = {name for cuts in binding.cuts.values() for name in cuts}
    flat = {name: spec.shape[0] == _SOME_ROWS for name, spec in specs.items() if spec.kind == "tensor"}
    levels = {is_by_row for name, is_by_row in flat.items() if name not in cut}
    return any(flat.get(name) for name in cut) or len(levels | {True} if typed.settled.lifted else levels) > 1


def in_any_batch(roots: Known, columns: Collection[Key]) -> Known:
    def freed(spec: Spec) -> Spec:
        free = 2 if spec.kind == "rows" else 1
        return spec.with_shape((None,) * free + spec.shape[free:])

    return roots | {name: freed(cast(Spec, roots[name])) for name in columns}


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
