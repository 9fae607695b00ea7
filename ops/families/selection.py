"""Pick rows and elements, and find distinct values."""

from typing import Annotated, Any, cast

import numpy as np

from ops.declare.arguments import Choice, Flag, Integer
from ops.declare.operator import op
from ops.declare.parts import TENSOR_OR_ROWS, Example, Input, Output, in_rows, positions
from ops.errors import Invalid, show_shape
from ops.kernels.arrays import Array
from ops.kernels.segments import check_positions
from ops.tables.tables import Index, distinct_strings
from ops.values.axes import axis_of, replaced
from ops.values.broadcasting import broadcast
from ops.values.columns import Rows, as_rows, pick_rows
from ops.values.dtypes import KEYS, NAME_OF
from ops.values.spec import Spec, common_extent
from ops.values.strings import Strings, Tensor, cells_of, with_cells

Negative = Annotated[str, Choice('With "wrap", -1 is the last.', ("error", "wrap"))]


def _gather_rule(data: Spec, indices: Spec, *, negative: str) -> Spec:
    if data.kind == "tensor":
        return Spec(data.dtype, (*indices.shape, *data.shape[1:]), indices.kind)
    if len(indices.shape) != 1:
        detail = f"To pick among rows, indices must be 1-D; got shape {show_shape(indices.written_shape)}."
        raise Invalid(detail, "inputs.indices", code="wrong_rank")
    return data.with_shape((*indices.shape, None, *data.shape[2:]))


def _require_positions(count: int, indices: Array, negative: str) -> None:
    check_positions(indices, count, "inputs.indices", low=-count if negative == "wrap" else 0)


def _items_picked(data: Rows, indices: Array, *, negative: str) -> int:
    _require_positions(len(data), indices, negative)
    return int(data.lengths.counts[indices].sum())


@op(
    outputs={"out": "The shape of indices, then that of a row of data. Rows give rows."},
    rule=_gather_rule,
    extent=_items_picked,
    independent_rows=lambda data, indices, *, negative: data.shape[0] is not None,
    examples=[
        Example("rows by number", {"data": [[1, 2], [3, 4]], "indices": [1, 1, 0]}, {"out": [[3, 4], [3, 4], [1, 2]]}),
        Example(
            "among rows",
            {"data": {"rows": [[1, 2], [3]]}, "indices": [1, 0]},
            {"out": {"lengths": [1, 2], "data": [3, 1, 2]}},
        ),
        Example("for each row", {"data": [10, 20], "indices": in_rows([1, 0], [1])}, {"out": in_rows([20, 10], [20])}),
        Example("from the end", {"data": [10, 20], "indices": [-1]}, {"out": [20]}, args={"negative": "wrap"}),
        Example("a look-up's -1", {"data": [10, 20], "indices": [-1]}, fails="got -1"),
    ],
)
def gather(
    data: Annotated[
        Tensor | Rows,
        Input(
            "The rows to pick from, along the first axis.",
            kinds=TENSOR_OR_ROWS,
            min_rank=1,
            reads_part=True,
        ),
    ],
    indices: Annotated[Array | Rows, positions("Row numbers, in any shape.", kinds=TENSOR_OR_ROWS)],
    *,
    negative: Negative = "error",
) -> Tensor | Rows:
    """Pick rows by number.

    A negative index is refused by default, so that a look-up's -1 never reads the last row.
    """
    numbers = indices.values if isinstance(indices, Rows) else indices
    _require_positions(len(data), numbers, negative)
    if isinstance(data, Rows):
        return pick_rows(data, numbers)
    picked = data.take(numbers.ravel(), axis=0, mode="wrap").reshape((*numbers.shape, *data.shape[1:]))
    return Rows(indices.lengths, picked) if isinstance(indices, Rows) else picked


def _gather_elements_rule(data: Spec, indices: Spec, *, axis: int, negative: str) -> Spec:
    axis, ragged = axis_of(axis, data.written_shape), "rows" in (data.kind, indices.kind)
    if len(indices.shape) != len(data.shape) or (ragged and (len(data.shape), axis) != (2, 1)):
        rule = (
            "Rows of single elements are picked from along axis 1" if ragged else "indices must have the rank of data"
        )
        detail = f"{rule}; got the shapes {show_shape(data.written_shape)} and {show_shape(indices.written_shape)}."
        raise Invalid(detail, "inputs.indices", code="wrong_rank")
    if indices.kind == "rows" and data.shape[0] != 1:
        common_extent(data.shape[0], indices.shape[0], "indices must have a row for each of data", "inputs.indices")
    return Spec(data.dtype, broadcast(indices.shape, replaced(data.shape, axis, 1), "inputs.indices"), indices.kind)


def _pick_within_rows(data: Rows, indices: Rows, negative: str) -> Tensor:
    """`data` may have one row for all."""
    counts, numbers = indices.lengths.counts, indices.values
    starts, lengths = (
        np.broadcast_to(each, counts.shape).repeat(counts) for each in (data.lengths.offsets[:-1], data.lengths.counts)
    )
    places = np.where(numbers < 0, numbers + lengths, numbers) if negative == "wrap" else numbers
    outside = (places < 0) | (places >= lengths)
    if outside.any():
        at = int(outside.argmax())
        detail = f"The row has {lengths[at]} items to pick from; got {numbers[at]}."
        raise Invalid(detail, f"inputs.indices[{at}]", code="out_of_range")
    return cast(Tensor, data.values.take(starts + places, 0))


@op(
    outputs={"out": "The dtype of data, in the shape of indices."},
    rule=_gather_elements_rule,
    independent_rows=lambda data, indices, *, axis, negative: axis % len(data.shape) > 0,
    examples=[
        Example("the ids behind a TopK", {"data": [[7, 8, 9], [4, 5, 6]], "indices": [[2], [0]]}, {"out": [[9], [4]]}),
        Example(
            "within rows",
            {"data": in_rows([7, 8, 9], [4]), "indices": in_rows([2, 0], [0])},
            {"out": in_rows([9, 7], [4])},
        ),
        Example("past a row's end", {"data": in_rows([7, 8], [4]), "indices": [[1], [1]]}, fails="has 1 items"),
    ],
)
def gather_elements(
    data: Annotated[Any, Input("The elements to pick from.", kinds=TENSOR_OR_ROWS, min_rank=1)],
    indices: Annotated[Any, positions("Positions along the axis.", kinds=TENSOR_OR_ROWS, needs_scratch=True)],
    *,
    axis: Annotated[int, Integer("The axis to pick along.")] = -1,
    negative: Negative = "error",
) -> Tensor | Rows:
    """Pick elements along an axis, or within each row, as numpy's take_along_axis does. The other axes broadcast."""
    if type(indices) is Rows:
        return Rows(indices.lengths, _pick_within_rows(as_rows(data), indices, negative))
    if type(data) is Rows:
        indices = indices.repeat(len(data), 0) if len(indices) == 1 else indices
        return _pick_within_rows(data, as_rows(indices), negative).reshape(indices.shape)
    _require_positions(data.shape[axis], indices, negative)
    return with_cells(data, np.asarray(np.take_along_axis(cells_of(data), indices, axis), order="C"))


def _unique_rule(data: Spec, *, return_counts: bool) -> tuple[Spec, Spec, Spec | None]:
    return Spec(data.dtype, (None,)), Spec("int32", data.shape), Spec("int64", (None,)) if return_counts else None


@op(
    outputs={
        "unique": "The distinct values, ascending.",
        "remapping": "int32: each value's position in unique.",
        "counts": Output("int64: how often each distinct value comes.", only_if="return_counts"),
    },
    rule=_unique_rule,
    examples=[
        Example("with repeats", {"data": [9, 4, 9]}, {"unique": [4, 9], "remapping": [1, 0, 1]}),
        Example("with counts", {"data": [9, 4, 9]}, {"counts": [1, 2]}, args={"return_counts": True}),
    ],
)
def unique(
    data: Annotated[Tensor, Input("The values.", rank=1, needs_scratch=True, ordered=True)],
    *,
    return_counts: Annotated[bool, Flag("Whether to make counts.")] = False,
) -> tuple[Tensor, Array, Array | None]:
    """Find the distinct values, and where each value is among them.

    All NaNs count as one value, which comes last. Strings sort by code point.
    """
    distinct, remapping = _distinct(data)
    return distinct, remapping, np.bincount(remapping) if return_counts else None


def _distinct(data: Tensor) -> tuple[Tensor, Array]:
    if isinstance(data, Strings):
        return distinct_strings(data)
    if NAME_OF[data.dtype] not in KEYS:
        distinct, remapping = np.unique(data, return_inverse=True)
        return distinct, remapping.astype(np.int32)
    # Sorting values and looking them up again is several times faster than sorting positions.
    ordered = np.sort(data)
    starts_run = np.ones(len(data), bool)
    np.not_equal(ordered[1:], ordered[:-1], out=starts_run[1:])
    distinct = ordered.take(starts_run.nonzero()[0])
    return distinct, Index.of(distinct).find(data).astype(np.int32)
