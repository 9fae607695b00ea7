"""Turn ids into columns: one-hot, multi-hot and counts."""

from math import prod
from typing import Annotated, Any

import numpy as np

from ops.declare.arguments import Choice, DTypeName, Flag, Integer
from ops.declare.operator import op
from ops.declare.parts import TENSOR_OR_ROWS, Example, Input, Output, in_rows, positions
from ops.errors import Invalid, show_shape
from ops.kernels.arrays import INT32_MAX, Array
from ops.kernels.intrinsics import choose
from ops.kernels.jit import Longs, LongsOut, kernel
from ops.kernels.rowsort import sort_unique_rows
from ops.kernels.segments import check_positions
from ops.values.casting import convert
from ops.values.columns import Lengths, Rows, require_same_lengths
from ops.values.dtypes import FLOATS, IDS, NUMBERS
from ops.values.spec import Spec, common_extent

_EXACT_IN_FLOAT32 = 2**24
_BAGS = {"ids": {"rows": [[2, 0, 2], []]}}

Size = Annotated[int, Integer("How many columns there are.", low=1, high=INT32_MAX)]
Skip = Annotated[int, Integer("How many ids, from 0, have no column: 1 leaves out padding.", low=0, high=INT32_MAX)]
OutOfRange = Annotated[str, Choice("For an id that is negative or past the last column.", ("error", "ignore"))]
DType = Annotated[str, DTypeName("The dtype of the result, which sums are taken in.", ("float32", "float64", *IDS))]
Counts = Annotated[bool, Flag("Whether to count each id, or sum its weights, in place of giving 1.")]
Weights = Annotated[Any, Input("What each id adds, in the form of ids.", NUMBERS, kinds=TENSOR_OR_ROWS, optional=True)]


@op(
    outputs={"out": "In the shape of ids, with a last axis of `size`."},
    rule=lambda ids, *, size, dtype, **_: Spec(dtype, (*ids.shape, size)),
    elementwise=True,
    examples=[
        Example("three columns", {"ids": [2, 0]}, {"out": [[0, 0, 1], [1, 0, 0]]}, args={"size": 3}),
        Example("0 has no column", {"ids": [2, 0]}, {"out": [[0, 1], [0, 0]]}, args={"size": 2, "skip": 1}),
        Example("past the last column", {"ids": [3]}, args={"size": 3}, fails="from 0 to 2"),
    ],
)
def one_hot(
    ids: Annotated[Array, positions("Any shape.", needs_scratch=True)],
    *,
    size: Size,
    skip: Skip = 0,
    out_of_range: OutOfRange = "error",
    dtype: DType = "float32",
) -> Array:
    """Give each id a row of zeros, with 1 in column id - skip."""
    places, _ = _places(ids.ravel(), np.arange(0, ids.size * size, size), size, skip, out_of_range)
    return _totals(places, None, ids.size * size, dtype, counts=False).reshape(*ids.shape, size)


def _places(ids: Array, row_starts: Array, size: int, skip: int, out_of_range: str) -> tuple[Array, Array | slice]:
    """The flat place of each id that has a column, and which ids those are."""
    if out_of_range == "error":
        check_positions(ids, skip + size, "inputs.ids")
    kept = (ids >= skip) & (ids < skip + size) if skip or out_of_range == "ignore" else slice(None)
    row_starts += ids
    row_starts -= skip
    return row_starts[kept], kept


def _totals(places: Array, weights: Array | None, size: int, dtype: str, *, counts: bool) -> Array:
    if counts and weights is None and len(places) > _EXACT_IN_FLOAT32:
        return np.bincount(places, minlength=size).astype(dtype)
    totals = np.zeros(size, dtype)
    if counts:
        with np.errstate(over="ignore", invalid="ignore"):
            np.add.at(totals, places, totals.dtype.type(1) if weights is None else weights)
    else:
        totals[places] = 1
    return totals


def _check_weights(ids: Spec, weights: Spec | None, counts: bool, dtype: str) -> None:
    if weights is None:
        return
    if not counts:
        raise Invalid("Weights are summed, so counts must be true.", "args.counts")
    if dtype not in FLOATS:
        raise Invalid(f"Weights are summed as float32 or float64; got {dtype}.", "args.dtype", code="wrong_dtype")
    if (weights.kind, len(weights.shape)) != (ids.kind, len(ids.shape)):
        wanted, got = show_shape(ids.written_shape), show_shape(weights.written_shape)
        raise Invalid(
            f"weights must have the shape of ids, {wanted}; got {got}.", "inputs.weights", code="shape_mismatch"
        )
    for ids_extent, extent in zip(ids.shape, weights.shape, strict=True):
        common_extent(ids_extent, extent, "There must be one weight for each id", "inputs.weights")


def _as_bags(ids: Any, weights: Any, dtype: str) -> tuple[Lengths, Array, Array | None]:
    """The lengths of the lists, their ids end to end, and the weights of those."""
    if isinstance(ids, Rows):
        if weights is not None:
            require_same_lengths(ids.lengths, weights.lengths, "inputs.weights")
        lengths, ids, weights = ids.lengths, ids.values, None if weights is None else weights.values
    else:
        lengths = Lengths(np.full(prod(ids.shape[:-1]), ids.shape[-1]), "inputs.ids")
    return lengths, ids.ravel(), None if weights is None else convert(weights, dtype, "inputs.weights").ravel()


def _multi_hot_rule(ids: Spec, weights: Spec | None = None, *, size: int, counts: bool, dtype: str, **_: Any) -> Spec:
    if ids.kind == "rows" and len(ids.shape) > 2:
        detail = f"Rows must hold single ids; got shape {show_shape(ids.written_shape)}."
        raise Invalid(detail, "inputs.ids", code="wrong_rank")
    _check_weights(ids, weights, counts, dtype)
    return Spec(dtype, (*ids.shape[:-1], size))


@op(
    outputs={"out": "In the shape of ids, with `size` in place of the last axis, or of each row's length."},
    rule=_multi_hot_rule,
    independent_rows=lambda ids, weights=None, **_: len(ids.shape) > 1,
    examples=[
        Example("two rows", _BAGS, {"out": [[1, 0, 1], [0, 0, 0]]}, args={"size": 3}),
        Example("counts", _BAGS, {"out": [[1, 0, 2], [0, 0, 0]]}, args={"size": 3, "counts": True}),
        Example(
            "weights",
            {"ids": [[2, 0, 2]], "weights": [[0.5, 3, 1]]},
            {"out": [[3, 0, 1.5]]},
            args={"size": 3, "counts": True},
        ),
    ],
)
def multi_hot(
    ids: Annotated[
        Any, positions("Rows, or lists along the last axis.", kinds=TENSOR_OR_ROWS, min_rank=1, needs_scratch=True)
    ],
    weights: Weights = None,
    *,
    size: Size,
    counts: Counts = False,
    skip: Skip = 0,
    out_of_range: OutOfRange = "error",
    dtype: DType = "float32",
) -> Array:
    """Give each list of ids a row of zeros, with 1 or a count in column id - skip for each of its ids.

    As in Keras, a 1-D input is one list; for a batch of single ids, use OneHot. Weights are summed in order.
    """
    lengths, flat, addends = _as_bags(ids, weights, dtype)
    total = len(lengths) * size
    places, kept = _places(flat, np.arange(0, total, size).repeat(lengths.counts), size, skip, out_of_range)
    totals = _totals(places, None if addends is None else addends[kept], total, dtype, counts=counts)
    return totals.reshape(*ids.shape[:-1], size)


def _sparse_rule(ids: Spec, weights: Spec | None = None, *, counts: bool, dtype: str) -> tuple[Spec, Spec]:
    _check_weights(ids, weights, counts, dtype)
    return Spec("int64", (ids.shape[0], None), "rows"), Spec(dtype, (ids.shape[0], None), "rows")


@op(
    outputs={
        "indices": Output("int64: each row's distinct ids, ascending.", "rows"),
        "values": Output("For each of those, 1, its count, or the sum of its weights.", "rows"),
    },
    rule=_sparse_rule,
    independent_rows=True,
    examples=[
        Example(
            "counts", _BAGS, {"indices": in_rows([0, 2], []), "values": in_rows([1, 2], [])}, args={"counts": True}
        ),
        Example(
            "signs that cancel",
            {"ids": [[900000, 7, 900000]], "weights": [[1, -1, -1]]},
            {"indices": in_rows([7, 900000]), "values": in_rows([-1, 0])},
            args={"counts": True},
        ),
    ],
)
def sparse_multi_hot(
    ids: Annotated[Any, positions("Rows, or a matrix.", kinds=TENSOR_OR_ROWS, rank=2, needs_scratch=True)],
    weights: Weights = None,
    *,
    counts: Counts = False,
    dtype: DType = "float32",
) -> tuple[Rows, Rows]:
    """Give only the columns of MultiHot that each row has, as in a CSR matrix or Spark's sparse vectors.

    There is no limit on the ids, so it suits a million hashed columns. A sum of 0 stays.
    """
    lengths, flat, addends = _as_bags(ids, weights, dtype)
    distinct_counts, distinct = sort_unique_rows(flat.astype(np.int64), lengths.offsets)
    kept = Lengths(distinct_counts, "inputs.ids")
    if not counts:
        return Rows(kept, distinct), Rows(kept, np.ones(len(distinct), dtype))
    places = flat.astype(np.int64)
    _find_in_rows(places, lengths.offsets, distinct, kept.offsets)
    return Rows(kept, distinct), Rows(kept, _totals(places, addends, len(distinct), dtype, counts=True))


@kernel
def _find_in_rows(ids: LongsOut, offsets: Longs, distinct: Longs, distinct_offsets: Longs) -> None:
    """Replace each id by its position in `distinct`, whose rows are sorted."""
    for row in range(len(offsets) - 1):
        for i in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
            at, span = distinct_offsets[row], distinct_offsets[row + 1] - distinct_offsets[row]
            while span > 1:
                half = span >> 1
                at += choose(distinct[np.uint64(at + half)] <= ids[i], half, 0)
                span -= half
            ids[i] = at
