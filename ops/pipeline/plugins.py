"""The kernels after a user's operator trust its results, so those are checked."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ops.declare.operator import Operator
from ops.values.foreign import adopt_array
from ops.values.operands import Table, spec_of
from ops.values.spec import Spec, fits_shape


def held_to_rule(operator: Operator, results: Sequence[Any], promised: Sequence[Spec | None]) -> tuple[Any, ...]:
    if len(results) != len(promised):
        raise TypeError(f"{operator.name} declares {len(promised)} outputs, and gave {len(results)}.")
    checked = []
    for name, result, spec in zip(operator.outputs, results, promised, strict=True):
        value = result if result is None or isinstance(result, Table) else adopt_array(np.asanyarray(result), name)
        found = None if value is None else spec_of(value)
        if not _fits(found, spec):
            raise TypeError(f"The rule of {operator.name} gives {spec} for {name}, and its function gave {found}.")
        checked.append(value)
    return tuple(checked)


def _fits(found: Spec | None, promised: Spec | None) -> bool:
    if found is None or promised is None:
        return found is promised
    return found.with_shape(promised.shape) == promised and fits_shape(found.shape, promised.shape)
