"""Put columns together. Along a later axis, a first axis of 1 repeats to fit: one user beside 200 candidates."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any

import numpy as np

from ops.declare.arguments import Integer
from ops.declare.operator import op
from ops.declare.parts import TENSOR_OR_ROWS, Example, Input, in_rows
from ops.errors import Invalid, show_shape
from ops.kernels.arrays import Array
from ops.kernels.moving import side_by_side
from ops.values.axes import axis_of, replaced
from ops.values.columns import Rows, as_rows, gather_runs, require_same_lengths
from ops.values.spec import Shape, Spec, common_extent
from ops.values.strings import Tensor, cells_of, concatenate, on_one_text, with_cells

_JOINED = Input("Of one dtype and rank.", kinds=TENSOR_OR_ROWS, same="T", needs_scratch=True)


def _common_shape(shapes: Sequence[Shape], free: int | None, *, repeats: bool) -> Shape:
    """The sizes must agree, except along the `free` axis. With `repeats`, a first size of 1 fits any."""
    common = shapes[0]
    for number, shape in enumerate(shapes):
        field = f"inputs.x_{number}"
        if len(shape) != len(common):
            detail = f"The inputs must have one rank; got the shapes {show_shape(shapes[0])} and {show_shape(shape)}."
            raise Invalid(detail, field, code="wrong_rank")
        sizes = list(common)
        for axis, size in enumerate(shape):
            if repeats and axis == 0 and 1 in (size, common[0]):
                sizes[0] = common[0] if size == 1 else size
            elif axis != free:
                sizes[axis] = common_extent(common[axis], size, f"The inputs must have one size on axis {axis}", field)
        common = tuple(sizes)
    return common


def _sum(sizes: Sequence[int | None]) -> int | None:
    return None if None in sizes else sum(filter(None, sizes))


def _item_count(x: Spec, rows: int | None) -> int | None:
    """Once it has this many rows."""
    count, items = x.shape[:2]
    if count is None or items is None or rows is None:
        return None
    return rows * items if x.kind == "tensor" or count == 1 else items


def _within_items(x: Sequence[Spec], axis: int) -> tuple[int | None, list[Spec]]:
    """The count of rows, and their items."""
    for number, each in enumerate(x):
        if (each.kind != "rows" and each.shape[1:2] != (None,)) or axis < 2:
            detail = "Along this axis, rows join only with rows of the same lengths, on a later axis than theirs."
            raise Invalid(detail, f"inputs.x_{number}", code="wrong_kind")
    return _common_shape([each.shape[:1] for each in x], None, repeats=False)[0], [each.items for each in x]


def _concat_rule(x: list[Spec], *, axis: int) -> Spec:
    axis = axis_of(axis, x[0].written_shape)
    if all(each.kind == "tensor" for each in x):
        shape = _common_shape([each.shape for each in x], axis, repeats=axis > 0)
        return Spec(x[0].dtype, replaced(shape, axis, _sum([each.shape[axis] for each in x])))
    if axis > 1:
        count, items = _within_items(x, axis)
        _common_shape([each.shape for each in items], axis - 1, repeats=False)
        return _concat_rule(items, axis=axis - 1).in_rows(count)
    shapes = [replaced(each.shape, 1, None) if len(each.shape) > 1 else each.shape for each in x]
    count, _, *item = _common_shape(shapes, axis, repeats=axis > 0)
    total = _sum([_item_count(each, count if axis else each.shape[0]) for each in x])
    return Spec(x[0].dtype, (total, *item)).in_rows(count if axis else _sum([each.shape[0] for each in x]))


def _to_one_batch(cells: list[Array]) -> list[Array]:
    counts = set(map(len, cells))
    if len(counts) == 1:
        return cells
    (count,) = counts - {1}
    return [each if len(each) == count else each.repeat(count, 0) for each in cells]


def _on_items(join: Any, x: Sequence[Any], axis: int) -> Rows:
    for number, each in enumerate(x):
        require_same_lengths(x[0].lengths, each.lengths, f"inputs.x_{number}")
    return Rows(x[0].lengths, join([each.values for each in x], axis - 1))


def _concat_tensors(x: Sequence[Tensor], axis: int) -> Tensor:
    x = on_one_text(x)
    cells = [cells_of(each) for each in x]
    return with_cells(x[0], np.concatenate(_to_one_batch(cells) if axis else cells, axis))


def _concat_rows(x: Sequence[Rows], axis: int) -> Rows:
    items, counts = concatenate([each.values for each in x]), [each.lengths.counts for each in x]
    if not axis:
        return Rows.checked(np.concatenate(counts), items, "inputs")
    firsts = np.cumsum([0, *(each.lengths.total for each in x[:-1])])
    starts = [each.lengths.offsets[:-1] + first for each, first in zip(x, firsts, strict=True)]
    runs, sizes = np.stack(_to_one_batch(starts), 1), np.stack(_to_one_batch(counts), 1)
    return Rows.checked(sizes.sum(1), gather_runs(items, runs.ravel(), sizes.ravel()), "inputs")


@op(
    outputs={"out": "The dtype of the inputs. Any rows among them give rows."},
    rule=_concat_rule,
    independent_rows=lambda x, *, axis: len(x) == 1 or axis % len(x[0].shape) > 0,
    examples=[
        Example("end to end", {"x_0": [1, 2], "x_1": [3]}, {"out": [1, 2, 3]}),
        Example(
            "one user beside two candidates",
            {"x_0": [[7, 8]], "x_1": [[1], [2]]},
            {"out": [[7, 8, 1], [7, 8, 2]]},
            args={"axis": 1},
        ),
        Example(
            "within each row",
            {"x_0": in_rows([1, 2], []), "x_1": in_rows([2], [3])},
            {"out": in_rows([1, 2, 2], [3])},
            args={"axis": 1},
        ),
        Example(
            "TorchRec's keyed jagged layout",
            {"x_0": in_rows([1, 2], []), "x_1": in_rows([2], [3])},
            {"out": in_rows([1, 2], [], [2], [3])},
        ),
    ],
)
def concat(
    x: Annotated[list[Any], _JOINED], *, axis: Annotated[int, Integer("The axis that grows.")] = 0
) -> Tensor | Rows:
    """Join inputs along an axis that they have.

    On rows, axis 1 appends within each row and keeps repeats. Axis 0 puts all the rows of x_0 first, which is the
    layout of TorchRec's KeyedJaggedTensor.
    """
    axis %= len(x[0].shape)
    if Rows not in map(type, x):
        return _concat_tensors(x, axis)
    return _on_items(_concat_tensors, x, axis) if axis > 1 else _concat_rows([as_rows(each) for each in x], axis)


def _stack_rule(x: list[Spec], *, axis: int) -> Spec:
    axis = axis_of(axis, (*x[0].written_shape, len(x)))
    if any(each.kind == "rows" for each in x):
        count, items = _within_items(x, axis)
        _common_shape([each.shape for each in items], None, repeats=False)
        return _stack_rule(items, axis=axis - 1).in_rows(count)
    shape = _common_shape([each.shape for each in x], None, repeats=axis > 0)
    return Spec(x[0].dtype, (*shape[:axis], len(x), *shape[axis:]))


def _stack_tensors(x: Sequence[Tensor], axis: int) -> Tensor:
    x = on_one_text(x)
    cells = [cells_of(each) for each in x]
    cells = _to_one_batch(cells) if axis else cells
    if axis < cells[0].ndim:
        return with_cells(x[0], np.stack(cells, axis))
    return with_cells(x[0], side_by_side([each.ravel() for each in cells]).reshape(*cells[0].shape, len(x)))


@op(
    outputs={"out": "The dtype of the inputs, with one more axis."},
    rule=_stack_rule,
    independent_rows=lambda x, *, axis: axis % (len(x[0].shape) + 1) > 0,
    examples=[
        Example("columns to a matrix", {"x_0": [1, 2], "x_1": [3, 4]}, {"out": [[1, 3], [2, 4]]}, args={"axis": 1}),
        Example(
            "one user beside two candidates", {"x_0": [7], "x_1": [3, 4]}, {"out": [[7, 3], [7, 4]]}, args={"axis": 1}
        ),
        Example("unequal lengths", {"x_0": [1, 2], "x_1": [3, 4, 5]}, fails="got 3, not 2"),
    ],
)
def stack(
    x: Annotated[list[Any], replace(_JOINED, stacks=True)],
    *,
    axis: Annotated[int, Integer("Where the new axis goes.")] = 0,
) -> Tensor | Rows:
    """Join inputs of one shape along a new axis.

    Rows of the same lengths stack their items, along axis 2 or later.
    """
    if isinstance(x, np.ndarray):
        return side_by_side(x) if axis % 2 else x
    axis %= len(x[0].shape) + 1
    return _on_items(_stack_tensors, x, axis) if type(x[0]) is Rows else _stack_tensors(x, axis)
