"""Wide pipelines repeat one step over dozens of columns. Such steps run as one, on the columns stacked."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from operator import itemgetter
from typing import Any, cast

import numpy as np

from ops.pipeline.inference import TypedStep
from ops.pipeline.inputs import MOST_STACKED_ROWS
from ops.pipeline.plan import Key, Plan, Step, key_of_arguments
from ops.values.columns import Column, Masked
from ops.values.spec import Spec, is_one_number
from ops.values.strings import cells_of, on_one_text, with_cells

_FEWEST = 3
# A stack is a copy that no limit counts, and any number of steps may take the same column.
_MOST = 128


class Unstackable(Exception):
    """Columns that looked alike when the plan was compiled differ in length or dtype, or are too long."""


def in_groups(
    plan: Plan, typed: Sequence[TypedStep], tables: Mapping[Key, Any], alone: Collection[Step]
) -> list[list[TypedStep]]:
    """The steps in an order that can run, with like ones together. `tables` has those from outside the plan."""
    changes = (key for each in typed for key in each.step.changed.values())
    if any(change.always for change in plan.in_place) or not all(
        key in tables and tables[key].frozen for key in changes
    ):
        # The order of the steps then matters beyond what their names say.
        return [[each] for each in typed]
    depths: dict[Key | None, int] = {}
    groups: dict[tuple[int, Hashable], list[TypedStep]] = {}
    for each in typed:
        depth = 1 + max((depths.get(key, 0) for key in each.step.sources.values()), default=0)
        depths |= dict.fromkeys(each.step.targets, depth)
        likeness = None if each.step in alone else _likeness(plan, each, tables)
        groups.setdefault((depth, likeness or each.step), []).append(each)
    if all(len(group) < _FEWEST for group in groups.values()):
        return [[each] for each in typed]
    by_depth = [groups[key] for key in sorted(groups, key=itemgetter(0))]
    ordered = [group[start : start + _MOST] for group in by_depth for start in range(0, len(group), _MOST)]
    return [part for group in ordered for part in ([group] if len(group) >= _FEWEST else ([each] for each in group))]


def _likeness(plan: Plan, typed: TypedStep, tables: Mapping[Key, Any]) -> Hashable:
    """Equal for steps that can run as one; None for a step that must run alone."""
    step, settled, _ = typed
    operator, arguments = step.binding.operator, key_of_arguments(step.args)
    if not (operator.elementwise and operator.built_in) or settled.lifted or arguments is None:
        return None
    parts: list[Hashable] = [operator, arguments]
    columns = 0
    for name, declared, _ in step.binding.inputs:
        key, spec = step.sources[name], cast(Spec, settled.specs[name])
        if spec.kind != "tensor":
            if not (declared.stacks and key in tables and is_one_number(spec.value_dtype, spec.value_shape)):
                return None
            parts.append(spec.with_shape(()))
        elif len(spec.shape) > 1 or None in spec.shape or (spec.size or 0) > MOST_STACKED_ROWS:
            return None
        else:
            columns += len(spec.shape)
            parts.append(
                (
                    spec,
                    settled.conversions.get(name),
                    key in plan.literals,
                    key in plan.inputs and plan.inputs[str(key)],
                )
            )
    return tuple(parts) if columns else None


def stack(columns: Sequence[Column]) -> Column:
    """One row for each column. A scalar makes a row of one."""
    if columns[0].size > MOST_STACKED_ROWS or len({(column.shape, column.dtype) for column in columns}) > 1:
        raise Unstackable
    valid = None
    if Masked in map(type, columns):
        complete = np.ones(columns[0].shape, bool)
        valid = np.array([column.valid if type(column) is Masked else complete for column in columns])
        valid = valid.reshape(len(columns), -1)
    tensors = on_one_text([column.values if isinstance(column, Masked) else column for column in columns])
    cells = np.array([cells_of(tensor) for tensor in tensors]).reshape(len(columns), columns[0].size)
    stacked = with_cells(tensors[0], cells)
    return stacked if valid is None else Masked(stacked, valid)
