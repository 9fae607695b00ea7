"""Reduce a tensor along an axis, or rows within each row.

Floats are added in float64 and then rounded. Integers add up to int64, or uint64 if unsigned, and refuse to overflow.
"""

from collections.abc import Callable
from typing import Annotated, Any

import numpy as np

from ops.declare.arguments import Flag, IntegerOrNull
from ops.declare.operator import Operator, op
from ops.declare.parts import TENSOR_OR_ROWS, Example, Input, in_rows
from ops.errors import Invalid
from ops.kernels.arrays import Array
from ops.values.axes import axis_of, replaced
from ops.values.columns import Lengths, Rows
from ops.values.dtypes import BOOL, FLOATS, NAME_OF, NUMBERS
from ops.values.overflow import first_overflow
from ops.values.spec import Spec

# An axis, or the lengths that cut the first one. Either stays in the result.
Along = int | Lengths


def _fold(ufunc: np.ufunc, x: Array, along: Along) -> Array:
    """An empty row gives 0."""
    if isinstance(along, int):
        # `reduce` adds in another order, and a matrix must give what the same rows do.
        in_any_order = ufunc is not np.add or not x.size or x.dtype.kind != "f"
        return np.asarray(ufunc.reduce(x, along, keepdims=True) if in_any_order else ufunc.reduceat(x, [0], along))
    folded, filled = np.zeros((len(along), *x.shape[1:]), x.dtype), along.counts > 0
    if x.size:
        folded[filled] = ufunc.reduceat(x, along.offsets[:-1][filled])
    return folded


def _sum_dtype(dtype: str) -> str:
    return dtype if dtype in FLOATS else "uint64" if dtype.startswith("u") else "int64"


def _sum(x: Array, along: Along) -> Array:
    dtype = _sum_dtype(NAME_OF[x.dtype])
    if dtype in FLOATS:
        # With `dtype=`, numpy would add up a buffer at a time, in an order that depends on the batch.
        return _fold(np.add, x.astype(np.float64, copy=False), along).astype(dtype, copy=False)
    sums = _fold(np.add, x.astype(dtype, copy=False), along)
    if x.itemsize == 8 and first_overflow(sums, _fold(np.add, x.astype(np.float64), along)) is not None:
        raise Invalid(f"A sum does not fit {dtype}.", "inputs.x", code="out_of_range")
    return sums


def _mean_dtype(dtype: str) -> str:
    return dtype if dtype in FLOATS else "float64"


def _mean(x: Array, along: Along) -> Array:
    counts = x.shape[along] if isinstance(along, int) else along.counts.reshape(-1, *[1] * (x.ndim - 1))
    means: Array = _fold(np.add, x.astype(np.float64, copy=False), along) / counts
    return means.astype(_mean_dtype(NAME_OF[x.dtype]), copy=False)


def _extreme(ufunc: np.ufunc, pooled: str) -> Callable[[Array, Along], Array]:
    def find(x: Array, along: Along) -> Array:
        if isinstance(along, int) and not x.shape[along]:
            raise Invalid("There is no element to choose from.", "inputs.x", code="shape_mismatch")
        if isinstance(along, Lengths) and not along.counts.all():
            detail = f"Row {along.counts.argmin()} has no item to choose; {pooled} gives 0 for an empty row."
            raise Invalid(detail, "inputs.x", code="empty_row")
        return _fold(ufunc, x, along)

    return find


def _reduced(x: Spec, dtype: str, axis: int | None, keepdims: bool) -> Spec:
    if axis is None:
        return Spec(dtype, (1,) * len(x.shape) * keepdims)
    axis = axis_of(axis, x.written_shape)
    if x.kind == "rows" and not axis:
        raise Invalid("Rows differ in length, so they reduce along axis 1 or later.", "args.axis")
    return Spec(dtype, replaced(x.shape, axis, *[1] * keepdims), x.kind if axis > 1 else "tensor")


def _reduction(
    name: str, reduce: Callable[[Array, Along], Array], dtype_of: Callable[[str], str], doc: str, *answers: Any
) -> Operator:
    @op(
        name=name,
        doc=doc,
        outputs={"out": "The shape of x, without the axis."},
        rule=lambda x, *, axis, keepdims: _reduced(x, dtype_of(x.dtype), axis, keepdims),
        independent_rows=lambda x, *, axis, keepdims: axis is not None and axis % len(x.shape) > 0,
        examples=[
            Example("each row", {"x": [[1, 3], [5, 9]]}, {"out": answers[0]}, args={"axis": 1}),
            Example("ragged rows", {"x": in_rows([1, 3], [8])}, {"out": answers[1]}, args={"axis": 1}),
        ],
    )
    def apply(
        x: Annotated[Any, Input("Any shape.", NUMBERS + BOOL, kinds=TENSOR_OR_ROWS, needs_scratch=True)],
        *,
        axis: Annotated[int | None, IntegerOrNull("The axis to reduce; null for all of them.")] = None,
        keepdims: Annotated[bool, Flag("Whether the axis stays, with a size of 1.")] = False,
    ) -> Array | Rows:
        rank, items = len(x.shape), x.values if type(x) is Rows else x
        if axis is None:
            return reduce(items.ravel(), 0).reshape((1,) * rank * keepdims)
        axis %= rank
        if x is not items and axis == 1:
            return reduce(items, x.lengths)[:, None] if keepdims else reduce(items, x.lengths)
        axis -= x is not items
        result = reduce(items, axis) if keepdims else reduce(items, axis).squeeze(axis)
        return result if x is items else Rows(x.lengths, result)

    return apply


reduce_sum = _reduction("ReduceSum", _sum, _sum_dtype, "Add up along an axis.", [4, 14], [4, 8])
reduce_mean = _reduction(
    "ReduceMean",
    _mean,
    _mean_dtype,
    "Average along an axis.\n\nIntegers give float64. The mean of nothing is NaN, where LengthsMean gives 0.",
    [2, 7],
    [2, 8],
)
_EXTREME = "Take the {} along an axis.\n\nAny NaN makes the result NaN. An empty axis or row is refused."
reduce_min = _reduction("ReduceMin", _extreme(np.minimum, "LengthsMin"), str, _EXTREME.format("least"), [1, 5], [1, 8])
reduce_max = _reduction(
    "ReduceMax", _extreme(np.maximum, "LengthsMax"), str, _EXTREME.format("greatest"), [3, 9], [3, 8]
)
