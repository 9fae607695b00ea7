"""One vector for each row of a list. An empty row gives 0.

Integer sums are int64 and refuse to overflow, and integer means are float64. Sums and means of
float16 are float32. A stored embedding table is read in place.
"""

from dataclasses import replace
from typing import Annotated

import numpy as np

from ops.declare.operator import op
from ops.declare.parts import Example, Input, lengths_of, positions, typed
from ops.errors import Invalid
from ops.kernels.arrays import Array
from ops.kernels.reduction import reduce_rows
from ops.values.casting import convert, flip_sign
from ops.values.columns import Lengths
from ops.values.dtypes import BOOL, FLOATS, NAME_OF, NUMBERS
from ops.values.spec import Spec, common_extent

_POOLED = NUMBERS + BOOL
_OUT = {"out": "Shape [rows, ...]."}
_LIST = {"data": [1, 3, 8], "lengths": [2, 0, 1]}
_BAGS = {"data": typed("float32", [[1, 2], [3, 4], [5, 6]]), "indices": [0, 2, 1], "lengths": [2, 1]}

_ITEMS = Input("The items of all rows, along the first axis.", _POOLED, min_rank=1)

Items = Annotated[Array, _ITEMS]
ItemLengths = Annotated[Lengths, lengths_of("data")]
Embeddings = Annotated[
    Array, Input("The embedding table, best as a stored blob.", _POOLED, min_rank=1, reads_part=True)
]
Indices = Annotated[Array, positions("The table rows that each list row names.", rank=1, picks="data")]
BagLengths = Annotated[Lengths, lengths_of("indices")]
Weights = Annotated[Array, Input("One for each index.", NUMBERS, rank=1)]
WeightedLengths = Annotated[Lengths, lengths_of("indices", "weights")]


def _sum_dtype(dtype: str, weights: str = "int64") -> str:
    if dtype in FLOATS:
        return "float64" if dtype == "float64" else "float32"
    return "float64" if weights in FLOATS else "int64"


def _mean_dtype(dtype: str) -> str:
    return _sum_dtype(dtype, "float64")


def _pooled(dtype: str, data: Spec, lengths: Spec) -> Spec:
    return Spec(dtype, (lengths.shape[0], *data.shape[1:]))


def _is_constant(table: Spec, *_: Spec) -> bool:
    return table.shape[0] is not None


def _integer_sum(data: Array, indices: Array | None, weights: Array | None, offsets: Array) -> tuple[Array, Array]:
    """The sums modulo 2^64, and the multiple of 2^64 that each has lost."""
    wrapped = reduce_rows(data, indices, weights, offsets, "int64")
    if data.itemsize < 8 and weights is None:
        return wrapped, np.zeros(())
    if weights is not None and indices is not None:
        _check_products(data, indices, weights, offsets)
    rough = reduce_rows(data, indices, weights, offsets, "float64")
    return wrapped, np.round((rough - wrapped) / 2.0**64)


def _check_products(data: Array, indices: Array, weights: Array, offsets: Array) -> None:
    """Refuse terms so large that the rounding of their float64 sum could hide an overflow."""

    def largest(integers: Array) -> int:
        return max(int(integers.max(initial=0)), -int(integers.min(initial=0)))

    error_per_unit = largest(weights) * (largest(np.diff(offsets)) + 2) ** 2 / 2**53
    if error_per_unit >= 0.5 and error_per_unit * largest(data[np.unique(indices)]) >= 2**62:
        raise Invalid("A weight times a table entry does not fit int64.", "inputs.weights", code="out_of_range")


def _sum(data: Array, indices: Array | None, lengths: Lengths, weights: Array | None = None) -> Array:
    dtype = _sum_dtype(NAME_OF[data.dtype], "int64" if weights is None else NAME_OF[weights.dtype])
    if dtype != "int64":
        return reduce_rows(data, indices, weights, lengths.offsets, dtype)
    sums, lost = _integer_sum(data, indices, weights, lengths.offsets)
    if lost.any():
        raise Invalid(f"The sum of row {lost.nonzero()[0][0]} does not fit int64.", "inputs.data", code="out_of_range")
    return sums


def _mean(data: Array, indices: Array | None, lengths: Lengths) -> Array:
    counts = np.maximum(lengths.counts, 1).reshape(-1, *[1] * (data.ndim - 1))
    if data.dtype.kind != "f":
        wrapped, lost = _integer_sum(data, indices, None, lengths.offsets)
        return np.asarray((wrapped + lost * 2.0**64) / counts)
    sums = _sum(data, indices, lengths)
    # Caffe2 multiplies by the reciprocal, which can differ from a division in the last bit.
    sums *= 1 / counts.astype(sums.dtype)
    return sums


@op(
    outputs=_OUT,
    rule=lambda data, lengths: _pooled(_sum_dtype(data.dtype), data, lengths),
    independent_rows=True,
    examples=[
        Example("with an empty row", _LIST, {"out": [4, 0, 8]}),
        Example("overflow", {"data": [2**62, 2**62], "lengths": [2]}, fails="does not fit int64"),
    ],
)
def lengths_sum(data: Items, lengths: ItemLengths) -> Array:
    """Add up the items of each row."""
    return _sum(data, None, lengths)


@op(
    outputs=_OUT,
    rule=lambda data, lengths: _pooled(_mean_dtype(data.dtype), data, lengths),
    independent_rows=True,
    examples=[Example("with an empty row", _LIST, {"out": [2.0, 0.0, 8.0]})],
)
def lengths_mean(data: Items, lengths: ItemLengths) -> Array:
    """Average the items of each row."""
    return _mean(data, None, lengths)


@op(
    outputs={"out": "The dtype of data, shape [rows, ...]."},
    rule=lambda data, lengths: _pooled(data.dtype, data, lengths),
    independent_rows=True,
    examples=[Example("with an empty row", _LIST, {"out": [3, 0, 8]})],
)
def lengths_max(data: Annotated[Array, replace(_ITEMS, needs_scratch=True)], lengths: ItemLengths) -> Array:
    """Take the greatest item of each row. Any NaN makes the result NaN."""
    return _maxima(data, lengths)


def _maxima(data: Array, lengths: Lengths) -> Array:
    if data.dtype == np.uint64:
        maxima = flip_sign(reduce_rows(flip_sign(data), None, None, lengths.offsets, "int64", maximum=True))
        maxima[lengths.counts == 0] = 0
        return maxima
    maxima = reduce_rows(data, None, None, lengths.offsets, _sum_dtype(NAME_OF[data.dtype]), maximum=True)
    return maxima.astype(data.dtype, copy=False)


@op(
    outputs={"out": "The dtype of data, shape [rows, ...]."},
    rule=lambda data, lengths: _pooled(data.dtype, data, lengths),
    independent_rows=True,
    examples=[Example("with an empty row", _LIST, {"out": [1, 0, 8]})],
)
def lengths_min(data: Annotated[Array, replace(_ITEMS, needs_scratch=True)], lengths: ItemLengths) -> Array:
    """Take the least item of each row. Any NaN makes the result NaN."""
    reverse = np.negative if data.dtype.kind == "f" else np.invert
    minima: Array = reverse(_maxima(reverse(data), lengths))
    minima[lengths.counts == 0] = 0
    return minima


@op(
    outputs=_OUT,
    rule=lambda data, indices, lengths: _pooled(_sum_dtype(data.dtype), data, lengths),
    independent_rows=_is_constant,
    examples=[
        Example("two bags", _BAGS, {"out": [[6.0, 8.0], [3.0, 4.0]]}),
        Example("an unknown id", {**_BAGS, "indices": [0, -1, 1]}, fails="got -1"),
    ],
)
def sparse_lengths_sum(data: Embeddings, indices: Indices, lengths: BagLengths) -> Array:
    """Add up the table rows that each list row names."""
    return _sum(data, indices, lengths)


@op(
    outputs=_OUT,
    rule=lambda data, indices, lengths: _pooled(_mean_dtype(data.dtype), data, lengths),
    independent_rows=_is_constant,
    examples=[Example("two bags", _BAGS, {"out": [[3.0, 4.0], [3.0, 4.0]]})],
)
def sparse_lengths_mean(data: Embeddings, indices: Indices, lengths: BagLengths) -> Array:
    """Average the table rows that each list row names."""
    return _mean(data, indices, lengths)


def _weighted_rule(data: Spec, weights: Spec, indices: Spec, lengths: Spec) -> Spec:
    common_extent(indices.shape[0], weights.shape[0], "There must be one weight for each index", "inputs.weights")
    return _pooled(_sum_dtype(data.dtype, weights.dtype), data, lengths)


@op(
    outputs=_OUT,
    rule=_weighted_rule,
    independent_rows=_is_constant,
    examples=[Example("two bags", {**_BAGS, "weights": [1, 0.5, 2]}, {"out": [[3.5, 5.0], [6.0, 8.0]]})],
)
def sparse_lengths_weighted_sum(
    data: Embeddings, weights: Weights, indices: Indices, lengths: WeightedLengths
) -> Array:
    """Add up the table rows that each list row names, each scaled by its weight.

    Weights are rounded to the dtype of the sum. An integer table with float weights gives float64.
    """
    return _sum(data, indices, lengths, _rounded_for(data, weights))


def _rounded_for(data: Array, weights: Array) -> Array:
    if weights.dtype == np.float64 and _sum_dtype(NAME_OF[data.dtype]) == "float32":
        return convert(weights, "float32", "inputs.weights")
    return weights


def _weighted_mean(data: Array, weights: Array, indices: Array | None, lengths: Lengths) -> Array:
    weights, dtype = _rounded_for(data, weights), _mean_dtype(NAME_OF[data.dtype])
    sums = reduce_rows(data, indices, weights, lengths.offsets, dtype)
    totals = reduce_rows(weights, None, None, lengths.offsets, dtype).reshape(-1, *[1] * (data.ndim - 1))
    return np.divide(sums, totals, out=np.zeros_like(sums), where=totals != 0)


def _weighted_mean_rule(data: Spec, weights: Spec, lengths: Spec) -> Spec:
    common_extent(data.shape[0], weights.shape[0], "There must be one weight for each item", "inputs.weights")
    return _pooled(_mean_dtype(data.dtype), data, lengths)


@op(
    outputs=_OUT,
    rule=_weighted_mean_rule,
    independent_rows=True,
    examples=[Example("with an empty row", {**_LIST, "weights": [3, 1, 5]}, {"out": [1.5, 0.0, 8.0]})],
)
def lengths_weighted_mean(
    data: Items,
    weights: Annotated[Array, Input("One for each item.", NUMBERS, rank=1)],
    lengths: Annotated[Lengths, lengths_of("data", "weights")],
) -> Array:
    """Add up each row's items times their weights, and divide by the weights' sum. If that is 0, so is the result."""
    return _weighted_mean(data, weights, None, lengths)


@op(
    outputs=_OUT,
    rule=lambda data, *others: _weighted_rule(data, *others).with_dtype(_mean_dtype(data.dtype)),
    independent_rows=_is_constant,
    examples=[Example("two bags", {**_BAGS, "weights": [3, 1, 2]}, {"out": [[2.0, 3.0], [3.0, 4.0]]})],
)
def sparse_lengths_weighted_mean(
    data: Embeddings, weights: Weights, indices: Indices, lengths: WeightedLengths
) -> Array:
    """Take the weighted mean of the table rows that each list row names. Weights that add up to 0 give 0."""
    return _weighted_mean(data, weights, indices, lengths)
