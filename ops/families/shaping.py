"""Change a tensor's shape, or take a part of it."""

from math import prod
from typing import Annotated, Any

import numpy as np

from ops.declare.arguments import Integer, IntegerOrNull, Integers
from ops.declare.operator import op
from ops.declare.parts import TENSOR_OR_ROWS, Example, Input, in_rows
from ops.errors import Invalid, show_shape
from ops.kernels.arrays import INT32_MAX, Array
from ops.values.axes import axis_of, replaced
from ops.values.columns import Lengths, Rows, gather_runs, pick_rows
from ops.values.spec import Spec
from ops.values.strings import Tensor, cells_of, with_cells

_MATRIX = {"x": [[1, 2, 3], [4, 5, 6]]}


def _reshape_rule(x: Spec, *, shape: tuple[int, ...]) -> Spec:
    size, fixed = x.size, prod(extent for extent in shape if extent >= 0)
    if shape.count(-1) > 1 or (-1 in shape and not fixed):
        raise Invalid(f"A shape may have one -1, and then no 0; got {show_shape(shape)}.", "args.shape")
    if size is not None and (size % fixed if -1 in shape else size != fixed):
        detail = f"The {size} elements of {show_shape(x.shape)} do not fill the shape {show_shape(shape)}."
        raise Invalid(detail, "args.shape", code="shape_mismatch")
    return Spec(x.dtype, tuple(extent if extent >= 0 else size and size // fixed for extent in shape))


def _reshapes_each_row(x: Spec, *, shape: tuple[int, ...]) -> bool:
    row = x.items.size
    return shape[:1] == (-1,) and row is not None and row % prod(shape[1:]) == 0


@op(
    outputs={"out": "The elements of x, in the same order."},
    rule=_reshape_rule,
    independent_rows=_reshapes_each_row,
    examples=[
        Example("a column", {"x": [1, 2]}, {"out": [[1], [2]]}, args={"shape": [-1, 1]}),
        Example("too few elements", _MATRIX, args={"shape": [4, -1]}, fails="do not fill"),
    ],
)
def reshape(
    x: Annotated[Tensor, Input("Any shape.")],
    *,
    shape: Annotated[tuple[int, ...], Integers("The new sizes. One may be -1, for whatever is left.", low=-1)],
) -> Tensor:
    """Give the same elements another shape."""
    return x.reshape(shape)


def _transpose_rule(x: Spec, *, axes: tuple[int, ...]) -> Spec:
    order = [axis_of(axis, x.shape, "args.axes") for axis in axes] or list(range(len(x.shape)))[::-1]
    if sorted(order) != list(range(len(x.shape))):
        raise Invalid(f"axes must name each of the {len(x.shape)} axes once; got {show_shape(axes)}.", "args.axes")
    return Spec(x.dtype, tuple(x.shape[axis] for axis in order))


@op(
    outputs={"out": "The dtype of x."},
    rule=_transpose_rule,
    independent_rows=lambda x, *, axes: axes[0] % len(x.shape) == 0 if axes else len(x.shape) == 1,
    examples=[Example("a matrix", _MATRIX, {"out": [[1, 4], [2, 5], [3, 6]]})],
)
def transpose(
    x: Annotated[Tensor, Input("Any shape.")],
    *,
    axes: Annotated[tuple[int, ...], Integers("The axes of x, in their new order. None reverses them.")] = (),
) -> Tensor:
    """Put a tensor's axes in another order."""
    return with_cells(x, np.asarray(cells_of(x).transpose(axes or None), order="C"))


def _slice_rule(x: Spec, *, start: int | None, stop: int | None, step: int, axis: int) -> Spec:
    if not step:
        raise Invalid("The step must not be 0.", "args.step")
    axis = axis_of(axis, x.written_shape)
    size = x.written_shape[axis]
    shape = replaced(x.shape, axis, size and len(range(size)[start:stop:step]))
    return x.with_shape(replaced(shape, 1, None) if x.kind == "rows" and axis < 2 else shape)


def _slice_within(rows: Rows, start: int | None, stop: int | None, step: int) -> Rows:
    """As Python slices a list, for every row at once."""
    counts, low, step = rows.lengths.counts.astype(np.int64), -(step < 0), max(-INT32_MAX, min(step, INT32_MAX))

    def place(written: int | None, otherwise: Array) -> Array:
        if written is None:
            return otherwise
        return np.clip(counts + written if written < 0 else written, low, counts + low)

    first, last = np.full_like(counts, low), counts + low
    starts, stops = place(start, first if step > 0 else last), place(stop, last if step > 0 else first)
    kept = Lengths(np.maximum(-((starts - stops) // step), 0).astype(np.int32), "inputs.x")
    starts = starts + rows.lengths.offsets[:-1]
    if step == 1:
        return Rows(kept, gather_runs(rows.values, starts, kept.counts))
    picks = (starts - step * kept.offsets[:-1]).repeat(kept.counts) + step * np.arange(kept.total)
    return Rows(kept, rows.values.take(picks, 0))


def _slice_tensor(x: Tensor, axis: int, part: slice) -> Tensor:
    return with_cells(x, np.asarray(cells_of(x)[(*[slice(None)] * axis, part)], order="C"))


@op(
    name="Slice",
    outputs={"out": "The dtype and rank of x."},
    rule=_slice_rule,
    independent_rows=lambda x, *, axis, **_: axis % len(x.shape) > 0,
    examples=[
        Example("all but the first column", _MATRIX, {"out": [[2, 3], [5, 6]]}, args={"axis": 1, "start": 1}),
        Example(
            "the last two of each row",
            {"x": in_rows([1, 2, 3], [4])},
            {"out": in_rows([2, 3], [4])},
            args={"axis": 1, "start": -2},
        ),
        Example("backwards", {"x": [1, 2, 3]}, {"out": [3, 2, 1]}, args={"step": -1}),
    ],
)
def take_slice(
    x: Annotated[Any, Input("Any shape.", kinds=TENSOR_OR_ROWS, min_rank=1, needs_scratch=True)],
    *,
    start: Annotated[int | None, IntegerOrNull("The first position; a negative one counts from the end.")] = None,
    stop: Annotated[int | None, IntegerOrNull("The position to stop before.")] = None,
    step: Annotated[int, Integer("The distance between positions.")] = 1,
    axis: Annotated[int, Integer("The axis to cut. On rows, 1 cuts within each row.")] = 0,
) -> Tensor | Rows:
    """Take `start:stop:step` along one axis, as Python slices a list."""
    axis, part = axis % len(x.shape), slice(start, stop, step)
    if type(x) is not Rows:
        return _slice_tensor(x, axis, part)
    if axis == 0:
        return pick_rows(x, np.arange(len(x))[part])
    return (
        _slice_within(x, start, stop, step) if axis == 1 else Rows(x.lengths, _slice_tensor(x.values, axis - 1, part))
    )


@op(
    outputs={"out": "int64, one for each axis."},
    rule=lambda x: Spec("int64", (len(x.shape),)),
    examples=[Example("a matrix", _MATRIX, {"out": [2, 3]})],
)
def shape(x: Annotated[Tensor, Input("Any shape.", reads_part=True)]) -> Array:
    """Give a tensor's sizes. For the lengths of rows, use SplitRows."""
    return np.array(x.shape, np.int64)
