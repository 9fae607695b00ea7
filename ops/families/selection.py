"""Pick rows, and find distinct values."""

from typing import Annotated

import numpy as np

from ops.declare.arguments import Choice
from ops.declare.operator import op
from ops.declare.parts import Example, Input
from ops.kernels.arrays import Array
from ops.kernels.segments import check_positions
from ops.tables.tables import Index
from ops.values.dtypes import IDS, KEYS, NAME_OF
from ops.values.spec import Spec


@op(
    outputs={"out": "The shape of indices, then that of a row of data."},
    rule=lambda data, indices, *, negative: Spec(data.dtype, (*indices.shape, *data.shape[1:])),
    examples=[
        Example("rows by number", {"data": [[1, 2], [3, 4]], "indices": [1, 1, 0]}, {"out": [[3, 4], [3, 4], [1, 2]]}),
        Example("from the end", {"data": [10, 20], "indices": [-1]}, {"out": [20]}, args={"negative": "wrap"}),
        Example("a look-up's -1", {"data": [10, 20], "indices": [-1]}, fails="got -1"),
    ],
)
def gather(
    data: Annotated[Array, Input("The rows to pick from, along the first axis.", min_rank=1, reads_part=True)],
    indices: Annotated[Array, Input("Row numbers, in any shape.", IDS)],
    *,
    negative: Annotated[str, Choice('With "wrap", -1 is the last row.', ("error", "wrap"))] = "error",
) -> Array:
    """Pick rows by number.

    A negative index is refused by default, so that a look-up's -1 never reads the last row.
    """
    check_positions(indices, len(data), "inputs.indices", low=-len(data) if negative == "wrap" else 0)
    return data.take(indices.ravel(), axis=0, mode="wrap").reshape((*indices.shape, *data.shape[1:]))


@op(
    outputs={"unique": "The distinct values, ascending.", "remapping": "int32: each value's position in unique."},
    rule=lambda data: (Spec(data.dtype, (None,)), Spec("int32", data.shape)),
    examples=[Example("with repeats", {"data": [9, 4, 9]}, {"unique": [4, 9], "remapping": [1, 0, 1]})],
)
def unique(
    data: Annotated[Array, Input("The values.", rank=1, needs_scratch=True, ordered=True)],
) -> tuple[Array, Array]:
    """Find the distinct values, and where each value is among them.

    All NaNs count as one value, which comes last. Strings sort by code point.
    """
    if NAME_OF[data.dtype] not in KEYS:
        distinct, remapping = np.unique(data, return_inverse=True)
        return distinct, remapping.astype(np.int32)
    # Sorting values and looking them up again is several times faster than sorting positions.
    if data.dtype.hasobject:
        distinct = np.array(sorted(set(data.tolist())), object)
    else:
        ordered = np.sort(data)
        starts_run = np.ones(len(data), bool)
        np.not_equal(ordered[1:], ordered[:-1], out=starts_run[1:])
        distinct = ordered.take(starts_run.nonzero()[0])
    return distinct, Index.of(distinct).find(data).astype(np.int32)
