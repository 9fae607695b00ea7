"""A user's operator works on plain numpy. The kernels after it trust its results, so those are checked."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from ops.declare.operator import Operator
from ops.values.columns import first_missing
from ops.values.foreign import PlainRows, adopt, release
from ops.values.operands import Table, spec_of
from ops.values.spec import Spec, fits_shape


def as_built_in(operator: Operator, args: Mapping[str, Any]) -> Callable[..., Any]:
    def run(*parameters: Any) -> Any:
        specs = ([spec_of(item) for item in each] if type(each) is list else spec_of(each) for each in parameters)
        inferred = operator.rule(*specs, **args)
        promised = (inferred,) if isinstance(inferred, Spec) else inferred
        given = ([_plain(item) for item in each] if type(each) is list else _plain(each) for each in parameters)
        results = operator.kernel(*given, **args)
        results = results if type(results) is tuple else (results,) if promised else ()
        if len(results) != len(promised):
            raise TypeError(f"{operator.name} declares {len(promised)} outputs, and gave {len(results)}.")
        checked = tuple(map(partial(_held_to_rule, operator), operator.outputs, results, promised))
        return checked[0] if len(checked) == 1 else checked

    return run


def _plain(value: Any) -> Any:
    """Read-only, since it may be a stored blob, or an input that has already been checked for a later step."""
    plain = release(value)
    if isinstance(plain, PlainRows):
        return PlainRows(_plain(plain.lengths), _plain(plain.values))
    if isinstance(plain, np.ndarray):
        plain = plain.view()
        plain.flags.writeable = False
    return plain


def _held_to_rule(operator: Operator, name: str, result: Any, promised: Spec | None) -> Any:
    if result is None and promised is None:
        return None
    value = adopt(result if isinstance(result, Table | PlainRows) else np.asanyarray(result), name)
    found = spec_of(value)
    if not (promised and found.with_shape(promised.shape) == promised and fits_shape(found.shape, promised.shape)):
        raise TypeError(f"The rule of {operator.name} gives {promised} for {name}, and its function gave {found}.")
    if first_missing(value) is not None:
        raise TypeError(f"{operator.name} gave a missing element in {name}.")
    return value
