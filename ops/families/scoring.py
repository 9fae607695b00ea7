"""Score candidates, and keep the best."""

from math import prod
from typing import Annotated, Any

import numpy as np

from ops.declare.arguments import Flag, Integer
from ops.declare.operator import op
from ops.declare.parts import TENSOR_OR_ROWS, Example, Input, in_rows
from ops.errors import Invalid, show_shape
from ops.kernels.arrays import INT32_MAX, Array
from ops.kernels.products import multiply_runs
from ops.kernels.ranking import best_positions
from ops.values.broadcasting import broadcast
from ops.values.casting import flip_sign
from ops.values.columns import Lengths, Rows
from ops.values.dtypes import FLOATS, NUMBERS
from ops.values.overflow import bounds_of, first_overflow
from ops.values.spec import Spec, common_extent


def _mat_mul_rule(x: Spec, y: Spec) -> Spec:
    inner = y.shape[-2:][0]
    common_extent(x.shape[-1], inner, "y must have a row for each element along the last axis of x", "inputs.y")
    columns = y.shape[-1:] if len(y.shape) > 1 else ()
    if x.kind == "tensor":
        return Spec(x.dtype, (*broadcast(x.shape[:-2], y.shape[:-2], "inputs.y"), *x.shape[-2:-1], *columns))
    if len(x.shape) != 3 or len(y.shape) > 3:
        shapes = f"{show_shape(x.written_shape)} and {show_shape(y.shape)}"
        raise Invalid(
            f"Rows must hold vectors, and y have at most 3 axes; got {shapes}.", "inputs.x", code="wrong_rank"
        )
    if len(y.shape) == 3 and y.shape[0] != 1:
        common_extent(x.shape[0], y.shape[0], "y must have one matrix, or one for each row of x", "inputs.y")
    return x.with_shape((*x.shape[:2], *columns))


def _multiplications(x: Spec, y: Spec) -> int:
    """Each takes about as long as reading a byte does."""
    return (_mat_mul_rule(x, y).size or 0) * (x.shape[-1] or 0)


def _product_scratch(x: Spec, y: Spec) -> int:
    """The wide sums, a few positions for each pair of matrices, and a wider y."""
    product = _mat_mul_rule(x, y)
    pairs = prod(size or 0 for size in product.shape[:-2]) if len(y.shape) > 2 and product.size else 0
    return (
        (8 if x.dtype in FLOATS else 32) * (product.size or 0)
        + 40 * pairs
        + 8 * (y.size or 0) * (y.dtype not in FLOATS[1:])
    )


def _multiplies_each_row(x: Spec, y: Spec) -> bool:
    rank = max(len(x.shape), len(y.shape))
    return all(each.shape[0] is not None or len(each.shape) == rank >= least for each, least in ((x, 2), (y, 3)))


def _product(x: Array, starts: Array, offsets: Array, y: Array, picks: Array) -> Array:
    def product(left: Array, right: Array, dtype: str) -> Array:
        return multiply_runs(left, starts, offsets, right, picks, dtype)

    if x.dtype.kind == "f":
        return product(x, y, "float64" if x.itemsize == 8 else "float32").astype(x.dtype, copy=False)
    wrapped, terms = product(x, y, "int64").astype(x.dtype, copy=False), x.shape[1]
    if terms * prod(max(map(abs, bounds_of(each))) for each in (x, y)) <= np.iinfo(x.dtype).max:
        return wrapped
    # The float64 sum of huge terms may be too rough to show an overflow.
    magnitudes = product(np.abs(x, dtype=np.float64), np.abs(y, dtype=np.float64), "float64")
    unsure = (terms + 2) * magnitudes.max(initial=0) >= 2.0 ** (51 + 8 * x.itemsize)
    if unsure or first_overflow(wrapped, product(x, y, "float64")) is not None:
        detail = f"A product does not fit {x.dtype}; Cast to a wider dtype first."
        raise Invalid(detail, "inputs.x", code="out_of_range")
    return wrapped


@op(
    outputs={"out": "The dtype of x. Rows give rows."},
    rule=_mat_mul_rule,
    rereads=_multiplications,
    scratch=_product_scratch,
    independent_rows=_multiplies_each_row,
    examples=[
        Example("two candidates and a user", {"x": [[1, 2], [3, 4]], "y": [10, 1]}, {"out": [12, 34]}),
        Example(
            "each user's own candidates",
            {"x": {"rows": [[[1, 2], [3, 4]], [[5, 6]]]}, "y": [[[10], [1]], [[0], [1]]]},
            {"out": {"lengths": [2, 1], "shape": [3, 1], "data": [12, 34, 6]}},
        ),
        Example("sizes that differ", {"x": [[1, 2]], "y": [1, 2, 3]}, fails="got 3, not 2"),
    ],
)
def mat_mul(
    x: Annotated[
        Any,
        Input(
            "[..., n, k], [k], or rows of vectors.",
            NUMBERS,
            kinds=TENSOR_OR_ROWS,
            min_rank=1,
            same="T",
            needs_scratch=True,
        ),
    ],
    y: Annotated[Array, Input("[..., k, m] or [k].", NUMBERS, min_rank=1, same="T")],
) -> Array | Rows:
    """Multiply matrices, as numpy's matmul does.

    Floats are added in order in float64 and then rounded, so a score does not depend on the batch or the processor.
    An integer result that does not fit is refused.
    """
    columns, inner = y.shape[-1:] if y.ndim > 1 else (), x.shape[-1]
    matrices = y.reshape(prod(y.shape[:-2]), inner, prod(columns))
    if type(x) is Rows:
        offsets, picks = x.lengths.offsets, np.arange(len(x)) * (len(matrices) > 1)
        return Rows(x.lengths, _product(x.values, offsets, offsets, matrices, picks).reshape(x.shape[1], *columns))
    left, height = x.reshape(prod(x.shape[:-1]), inner), prod(x.shape[-2:-1])
    if y.ndim < 3:
        whole = np.array([0, len(left)])
        return _product(left, whole, whole, matrices, whole[:1]).reshape((*x.shape[:-1], *columns))
    if not (x.size and y.size):
        return np.zeros((*np.broadcast_shapes(x.shape[:-2], y.shape[:-2]), *x.shape[-2:-1], *columns), x.dtype)
    firsts, picks = np.broadcast_arrays(*(np.arange(prod(each.shape[:-2])).reshape(each.shape[:-2]) for each in (x, y)))
    product = _product(left, firsts.ravel() * height, np.arange(picks.size + 1) * height, matrices, picks.flatten())
    return product.reshape((*picks.shape, *x.shape[-2:-1], *columns))


def _top_k_rule(x: Spec, *, k: int, largest: bool) -> tuple[Spec, Spec]:
    if x.kind == "rows" and len(x.shape) == 2:
        best = x.with_shape((x.shape[0], None))
    else:
        best = x.with_shape((*x.shape[:-1], x.shape[-1] and min(k, x.shape[-1])))
    return best, best.with_dtype("int64")


def _rankable(values: Array) -> Array:
    if values.itemsize > 2 and values.dtype.kind != "u":
        return values
    if values.dtype == np.uint64:
        return flip_sign(values)
    return values.astype(np.result_type(values, np.float32 if values.dtype.kind == "f" else np.int32), copy=False)


def _best_in_rows(x: Rows, k: int, largest: bool) -> tuple[Rows, Rows]:
    kept, offsets = Lengths(np.minimum(x.lengths.counts, min(k, INT32_MAX)), "inputs.x"), x.lengths.offsets
    positions = best_positions(_rankable(x.values), offsets, kept.offsets, k, largest)
    return Rows(kept, x.values.take(positions + offsets[:-1].repeat(kept.counts))), Rows(kept, positions)


def _best_along_last_axis(x: Array, k: int, largest: bool) -> tuple[Array, Array]:
    *batch, width = x.shape
    shape = (*batch, min(k, width))
    if 0 in shape:
        return np.empty(shape, x.dtype), np.empty(shape, np.int64)
    rows = np.arange(prod(batch) + 1)
    offsets, groups = rows * width, [(rows[:-1], width)]
    positions = best_positions(_rankable(x.ravel()), offsets, rows * shape[-1], k, largest, groups)
    return x.take(positions.reshape(-1, shape[-1]) + offsets[:-1, None]).reshape(shape), positions.reshape(shape)


@op(
    outputs={"values": "The dtype of x, best first.", "indices": "int64: where each is along the axis, or in its row."},
    rule=_top_k_rule,
    independent_rows=lambda x, **_: len(x.shape) > 1,
    examples=[
        Example("with a tie", {"x": [3, 9, 1, 9]}, {"values": [9, 9, 3], "indices": [1, 3, 0]}, args={"k": 3}),
        Example(
            "a short row",
            {"x": in_rows([1, 5, 3], [4])},
            {"values": in_rows([5, 3], [4]), "indices": in_rows([1, 2], [0])},
            args={"k": 2},
        ),
    ],
)
def top_k(
    x: Annotated[Any, Input("The scores.", NUMBERS, kinds=TENSOR_OR_ROWS, min_rank=1, needs_scratch=True)],
    *,
    k: Annotated[int, Integer("How many to keep.", low=0)],
    largest: Annotated[bool, Flag("Whether the largest are best, or the smallest.")] = True,
) -> tuple[Any, ...]:
    """Find the k best values along the last axis, or within each row.

    Of equal values, the earlier comes first. NaN comes last either way. A row with fewer than k gives what it has.
    """
    if type(x) is not Rows:
        return _best_along_last_axis(x, k, largest)
    if len(x.shape) == 2:
        return _best_in_rows(x, k, largest)
    return tuple(Rows(x.lengths, each) for each in _best_along_last_axis(x.values, k, largest))
