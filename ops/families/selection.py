"""Pick rows, and find distinct values."""

from typing import Annotated

import numpy as np

from ops.declare.arguments import Choice
from ops.declare.operator import op
from ops.declare.parts import Example, Input, positions
from ops.errors import Invalid, show_shape
from ops.kernels.arrays import Array
from ops.kernels.segments import check_positions
from ops.tables.tables import Index, distinct_strings
from ops.values.columns import Lengths, Rows, gather_runs
from ops.values.dtypes import KEYS, NAME_OF
from ops.values.spec import Spec
from ops.values.strings import Strings, Tensor


def _gather_rule(data: Spec, indices: Spec, *, negative: str) -> Spec:
    if data.kind == "tensor":
        return Spec(data.dtype, (*indices.shape, *data.shape[1:]))
    if len(indices.shape) != 1:
        detail = f"To pick among rows, indices must be 1-D; got shape {show_shape(indices.shape)}."
        raise Invalid(detail, "inputs.indices", code="wrong_rank")
    return data.with_shape((*indices.shape, None, *data.shape[2:]))


def _require_positions(data: Tensor | Rows, indices: Array, negative: str) -> None:
    check_positions(indices, len(data), "inputs.indices", low=-len(data) if negative == "wrap" else 0)


def _items_picked(data: Rows, indices: Array, *, negative: str) -> int:
    _require_positions(data, indices, negative)
    return int(data.lengths.counts[indices].sum())


@op(
    outputs={"out": "The shape of indices, then that of a row of data. Rows give rows."},
    rule=_gather_rule,
    extent=_items_picked,
    independent_rows=True,
    examples=[
        Example("rows by number", {"data": [[1, 2], [3, 4]], "indices": [1, 1, 0]}, {"out": [[3, 4], [3, 4], [1, 2]]}),
        Example(
            "among rows",
            {"data": {"rows": [[1, 2], [3]]}, "indices": [1, 0]},
            {"out": {"lengths": [1, 2], "data": [3, 1, 2]}},
        ),
        Example("from the end", {"data": [10, 20], "indices": [-1]}, {"out": [20]}, args={"negative": "wrap"}),
        Example("a look-up's -1", {"data": [10, 20], "indices": [-1]}, fails="got -1"),
    ],
)
def gather(
    data: Annotated[
        Tensor | Rows,
        Input(
            "The rows to pick from, along the first axis.",
            kinds=("tensor", "rows"),
            min_rank=1,
            reads_part=True,
            whole=True,
        ),
    ],
    indices: Annotated[Array, positions("Row numbers, in any shape.")],
    *,
    negative: Annotated[str, Choice('With "wrap", -1 is the last row.', ("error", "wrap"))] = "error",
) -> Tensor | Rows:
    """Pick rows by number.

    A negative index is refused by default, so that a look-up's -1 never reads the last row.
    """
    _require_positions(data, indices, negative)
    if isinstance(data, Rows):
        counts, starts = data.lengths.counts[indices], data.lengths.offsets[:-1][indices]
        return Rows(Lengths(counts, "inputs.data"), gather_runs(data.values, starts, counts))
    return data.take(indices.ravel(), axis=0, mode="wrap").reshape((*indices.shape, *data.shape[1:]))


@op(
    outputs={"unique": "The distinct values, ascending.", "remapping": "int32: each value's position in unique."},
    rule=lambda data: (Spec(data.dtype, (None,)), Spec("int32", data.shape)),
    examples=[Example("with repeats", {"data": [9, 4, 9]}, {"unique": [4, 9], "remapping": [1, 0, 1]})],
)
def unique(
    data: Annotated[Tensor, Input("The values.", rank=1, needs_scratch=True, ordered=True)],
) -> tuple[Tensor, Array]:
    """Find the distinct values, and where each value is among them.

    All NaNs count as one value, which comes last. Strings sort by code point.
    """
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
