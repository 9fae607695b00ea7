"""A pipeline, or a part of one, on batches of a table's rows."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, TypeVar

import pyarrow as pa

from ops.errors import Invalid, Refusal, member, quote
from ops.pipeline.compiler import specs_of_roots
from ops.pipeline.independence import in_any_batch, require_independent_rows
from ops.pipeline.inference import Known, infer_steps
from ops.pipeline.inputs import check_names
from ops.pipeline.plan import Plan
from ops.pipeline.tally import Tally
from ops.values.arrow.frame import ArrowFrame
from ops.values.operands import Value
from opserve._recipe import SHAPES, Recipe
from opserve._running import read_blob, read_input, run_plan
from schemas.files.base import Batch

Result = TypeVar("Result")


class Work:
    """It pickles, and threads may share it. The inputs `beside` the table are the same for every batch."""

    def __init__(
        self, recipe: Recipe, outputs: dict[str, str], blobs: Mapping[str, Any], beside: Mapping[str, Any]
    ) -> None:
        self.recipe, self.outputs = recipe, outputs
        self.blobs = {name: read_blob(blob, name) for name, blob in blobs.items()}
        self.beside = beside

    def __getstate__(self) -> dict[str, Any]:
        return {name: each for name, each in vars(self).items() if name != "plan"}

    @cached_property
    def plan(self) -> Plan:
        return self.recipe.plan.pruned(self.outputs)

    @property
    def columns(self) -> list[str]:
        return [name for name in self.plan.inputs if name not in self.beside]

    def require_no_change(self, plan: Plan) -> None:
        for change in plan.in_place:
            if change.key not in plan.literals:
                name = plan.blobs[change.key].name if change.key in plan.blobs else str(change.key)
                given = (self.blobs if change.key in plan.blobs else self.beside).get(name)
                if change.always or not getattr(given, "frozen", False):
                    unless = "" if change.always else " Supply it as a frozen index."
                    detail = f"The step would change the blob {quote(name)}, which only a server may do.{unless}"
                    raise change.step.locate(Invalid(detail, code="changes_blob"))

    def check(self, no_rows: pa.Table, *, as_table: bool = False) -> Known:
        """Refuse what cannot run a batch at a time. Give each value's Spec, with None for the batch's size."""
        plan = self.plan
        plan.require_fitted()
        self.require_no_change(plan)
        for reference in plan.blobs.values():
            if reference.name not in self.blobs:
                detail = f"Supply the blob {quote(reference.name)}, in `blobs` or with --blob."
                raise Invalid(detail, reference.field, code="missing")
        beside = {name: read_input(each, plan, name) for name, each in self.beside.items()}
        inputs = _as_frame(no_rows).select(plan.wanted, beside, lambda size: None)
        check_names(plan, inputs)
        roots = specs_of_roots(plan, inputs, [self.blobs[reference.name] for reference in plan.blobs.values()])
        by_row = require_independent_rows(plan, roots, self.columns)
        for name, value in self.outputs.items() if as_table else ():
            if value not in by_row:
                raise not_a_column(name, "does not have a row for each row of the data")
        known = in_any_batch(roots, self.columns)
        infer_steps(plan, known, plan.literals)
        return known

    def run(self, table: pa.Table, tally: Tally | None = None) -> Mapping[str, Value]:
        return run_plan(self.plan, self.beside, _as_frame(table), self.blobs, lambda outputs: outputs, tally)

    def blaming(self, batch: Batch, use: Callable[[pa.Table], Result]) -> Result:
        """An error names the first row that `use` refuses, and the columns that the faulty value comes from."""
        try:
            return use(batch.table)
        except Refusal as refusal:
            row, cause = _first_refused(batch.table, use, refusal)
        if cause.value:
            columns = self.plan.inputs_behind(cause.value[0])
        else:
            columns = [name for name in self.columns if f"{cause.field}[".startswith(f"inputs.{name}[")]
        place = batch.where(row) if row is not None else f"{batch.where(0)} or later"
        named = f", column{'s' * (len(columns) > 1)} {', '.join(map(quote, columns))}" if columns else ""
        raise type(cause)(f"{place}{named}: {cause.detail}", code=cause.code)


def not_a_column(name: str, problem: str) -> Invalid:
    detail = f"The output {quote(name)} {problem}. Choose other outputs; MakeRows makes one of lengths and values."
    return Invalid(detail, member("outputs", name), code="not_a_table")


def _as_frame(table: pa.Table) -> ArrowFrame:
    """Arrow has made it, in this process."""
    return ArrowFrame(table.column_names, table.select, SHAPES, sound=True)


def _first_refused(table: pa.Table, use: Callable[[pa.Table], object], refusal: Refusal) -> tuple[int | None, Refusal]:
    """Rows are independent, so halving finds it whatever the step was. None if no one row is at fault."""

    def attempt(start: int, stop: int) -> Refusal | None:
        try:
            use(table.slice(start, stop - start))
        except Refusal as found:
            return found
        return None

    start, stop = 0, len(table)
    while stop - start > 1:
        middle = (start + stop) // 2
        start, stop = (start, middle) if attempt(start, middle) else (middle, stop)
    alone = attempt(start, stop)
    return (start, alone) if alone else (None, refusal)
