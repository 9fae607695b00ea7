"""A run's inputs: their names, the types that they are declared with, and what of them a compiled plan relies on."""

from collections.abc import Collection, Hashable
from typing import Any, cast

import numpy as np

from ops.errors import Invalid, member, quote, show_shape, unknown_name
from ops.kernels.arrays import Array
from ops.pipeline.plan import Plan
from ops.values.casting import convert
from ops.values.columns import Rows, masked, unmasked
from ops.values.dtypes import BOUNDS
from ops.values.operands import Table, Untyped, spec_of
from ops.values.spec import Shape, Spec, fits_shape

# Up to this many rows, like steps on many columns run as one. Beyond it, stacking them costs more than it saves.
MOST_STACKED_ROWS = 16384


def check_names(plan: Plan, given: Collection[str]) -> None:
    for name in given:
        if name not in plan.wanted:
            raise unknown_name("input", name, plan.wanted, member("inputs", name))
    for name in plan.inputs:
        if name not in given:
            raise Invalid(f"The pipeline needs the input {quote(name)}.", f"inputs.{name}", code="missing")


def conform(operand: Any, declared: Spec, field: str) -> Any:
    """Hold an input to its declared type, which untyped data takes, and so do integers that fit it."""
    if isinstance(operand, Rows):
        if len(declared.shape) > 1:
            _require_shape((len(operand),), declared.shape[:1], field)
        return Rows(operand.lengths, conform(operand.values, declared.with_shape((None, *declared.shape[2:])), field))
    if isinstance(operand, Untyped):
        operand = operand.declared_as(declared.dtype)
    found = spec_of(operand)
    if (
        found.dtype != declared.dtype
        and found.kind == declared.kind == "tensor"
        and {found.dtype, declared.dtype} <= BOUNDS.keys()
    ):
        values, valid = unmasked(operand)
        operand = masked(convert(cast(Array, values), declared.dtype, field), valid)
    elif _type_of(found) != _type_of(declared):
        detail = f"The input is declared as {_describe(declared)}; got {_describe(found)} (see Cast)."
        raise Invalid(detail, field, code="dtype_mismatch")
    if found.kind == "tensor" and len(found.shape) == 1 and declared.shape[1:] == (1,):
        # As in Keras, a plain column stands for a matrix of one column.
        return conform(operand.reshape(-1, 1), declared, field)
    _require_shape(found.shape, declared.shape, field)
    return operand


def _require_shape(shape: Shape, declared: Shape, field: str) -> None:
    if not fits_shape(shape, declared):
        detail = f"The input is declared with shape {show_shape(declared)}; got {show_shape(shape)}."
        raise Invalid(detail, field, code="shape_mismatch")


def _type_of(spec: Spec) -> Hashable:
    """A map of single values is one, whether or not it states so."""
    return spec.dtype, spec.kind, spec.value_dtype, spec.value_shape or ()


def _describe(spec: Spec) -> str:
    values = f" to {spec.value_dtype}" if spec.value_dtype else ""
    return f"{spec.kind} of {spec.dtype}{values}{show_shape(spec.value_shape) if spec.value_shape else ''}"


def size_class(rows: int) -> int:
    return 0 if rows == 1 else 1 if rows <= MOST_STACKED_ROWS else 2


def type_key(value: Any) -> Hashable:
    """Values with equal keys can go through one compiled plan, unless the content of untyped data matters to it."""
    if type(value) is np.ndarray:
        return value.dtype, value.ndim, size_class(len(value)) if value.ndim else 0
    if type(value) is Rows:
        return "rows", type_key(value.values)
    if isinstance(value, Table):
        spec = value.spec
        return spec.kind, spec.dtype, spec.value_dtype, spec.value_shape, value.frozen
    shape = value.shape
    return getattr(value, "dtype", ""), len(shape), size_class(shape[0]) if shape else 0


def content_of(operand: Any) -> str:
    return str((operand.values if type(operand) is Rows else operand).content)
