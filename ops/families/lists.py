"""Ragged lists, held as `lengths` and the items of all rows end to end: describe, cut and filter them."""

from typing import Annotated, Any

import numpy as np

from ops.declare.arguments import Choice, Integer
from ops.declare.operator import op
from ops.declare.parts import TENSOR_OR_ROWS, Example, Input, Output, in_rows, lengths_of, positions
from ops.errors import Invalid, show_shape
from ops.kernels.arrays import INT32_MAX, Array
from ops.kernels.jit import Bytes, Ids, IdsOut, IntsOut, Longs, kernel
from ops.values.axes import replaced
from ops.values.columns import Lengths, Rows, gather_runs, require_same_lengths
from ops.values.dtypes import BOOL
from ops.values.spec import Spec, common_extent
from ops.values.strings import Tensor

Counts = Annotated[Lengths, lengths_of(doc="How many items each row has.")]
Items = Annotated[Tensor, Input("The items of all rows, along the first axis.", min_rank=1)]


def _fewer_rows(data: Spec) -> Spec:
    return Spec(data.dtype, (None, *data.shape[1:]))


@op(
    outputs={"lengths": "int32, one for each row.", "values": "The rows, end to end."},
    rule=lambda rows: (Spec("int32", rows.shape[:1]), Spec(rows.dtype, rows.shape[1:])),
    independent_rows=True,
    examples=[
        Example("three rows", {"rows": {"rows": [[5, 1], [], [9]]}}, {"lengths": [2, 0, 1], "values": [5, 1, 9]})
    ],
)
def split_rows(rows: Annotated[Rows, Input("Ragged rows.", kinds=("rows",), reads_part=True)]) -> tuple[Any, Any]:
    """Turn rows into lengths and values, for the later steps of a pipeline."""
    return rows.lengths.counts, rows.values


@op(
    outputs={"rows": Output("The same items, as one value.", "rows")},
    rule=lambda lengths, values: values.in_rows(lengths.shape[0]),
    independent_rows=True,
    examples=[
        Example(
            "three rows",
            {"lengths": [2, 0, 1], "values": [5, 1, 9]},
            {"rows": {"lengths": [2, 0, 1], "data": [5, 1, 9]}},
        )
    ],
)
def make_rows(lengths: Annotated[Lengths, lengths_of("values")], values: Items) -> Rows:
    """Turn lengths and values into rows, which a blob or a reply can hold as one value."""
    return (
        Rows(lengths, values) if lengths.dtype == np.int32 else Rows.checked(lengths.counts, values, "inputs.lengths")
    )


@op(
    outputs={"ranges": "int32 [rows, 2]: each row's start and length."},
    rule=lambda lengths: Spec("int32", (*lengths.shape, 2)),
    examples=[Example("three rows", {"lengths": [2, 0, 3]}, {"ranges": [[0, 2], [2, 0], [2, 3]]})],
)
def lengths_to_ranges(lengths: Counts) -> Array:
    """Give each row's start and length."""
    starts = lengths.offsets[:-1]
    if len(starts) and starts[-1] > INT32_MAX:
        raise Invalid(f"A row must start within int32; got {starts[-1]}.", "inputs.lengths", code="out_of_range")
    ranges = np.empty((len(lengths), 2), np.int32)
    ranges[:, 0], ranges[:, 1] = starts, lengths.counts
    return ranges


@op(
    outputs={"segment_ids": "int32, one for each item."},
    rule=lambda lengths: Spec("int32", (None,)),
    extent=lambda lengths: lengths.total,
    examples=[Example("three rows", {"lengths": [2, 0, 1]}, {"segment_ids": [0, 0, 2]})],
)
def lengths_to_segment_ids(lengths: Counts) -> Array:
    """Give the row number of each item."""
    segment_ids = np.empty(lengths.total, np.int32)
    _number_items(lengths.counts, segment_ids)
    return segment_ids


@kernel
def _number_items(lengths: Ids, segment_ids: IntsOut) -> None:
    start = np.uint64(0)
    for row in range(len(lengths)):
        for i in range(np.uint64(lengths[row])):
            segment_ids[start + i] = row
        start += np.uint64(lengths[row])


def _segment_ids_rule(segment_ids: Spec) -> Spec:
    shape = segment_ids.shape
    if len(shape) != 1 and not (len(shape) == 2 and {1, None} & set(shape)):
        raise Invalid(
            f"segment_ids must be a vector; got shape {list(shape)}.", "inputs.segment_ids", code="wrong_rank"
        )
    return Spec("int32", (None,))


def _segment_count(segment_ids: Array) -> int:
    ids = segment_ids.ravel()
    position = _first_decrease(ids)
    if position >= 0:
        detail = f"Segment ids must not be negative or decrease; got {ids[position]}."
        raise Invalid(detail, f"inputs.segment_ids[{position}]")
    return int(ids[-1]) + 1 if len(ids) else 0


@op(
    outputs={"lengths": "int32, one for each id from 0 to the last."},
    rule=_segment_ids_rule,
    extent=_segment_count,
    examples=[
        Example("with a gap", {"segment_ids": [0, 0, 2]}, {"lengths": [2, 0, 1]}),
        Example("out of order", {"segment_ids": [1, 0]}, fails="decrease"),
    ],
)
def segment_ids_to_lengths(
    segment_ids: Annotated[Array, positions("A vector of row numbers that never decrease.")],
) -> Array:
    """Count the items of each row, from the items' row numbers."""
    lengths = np.zeros(_segment_count(segment_ids), np.int32)
    _count_items(segment_ids.ravel(), lengths)
    return lengths


@kernel
def _first_decrease(ids: Ids) -> int:
    previous = 0
    for i in range(len(ids)):
        if ids[i] < previous:
            return i
        previous = ids[i]
    return -1


@kernel
def _count_items(ids: Ids, lengths: IntsOut) -> None:
    for i in range(len(ids)):
        lengths[np.uint64(ids[i])] += 1


@op(
    outputs={"out": "The chosen rows' items, end to end."},
    rule=lambda items, lengths, indices: _fewer_rows(items),
    extent=lambda items, lengths, indices: lengths.counts[indices].sum(),
    examples=[
        Example("last row, then first", {"items": [1, 2, 3], "lengths": [2, 1], "indices": [1, 0]}, {"out": [3, 1, 2]})
    ],
)
def lengths_gather(
    items: Annotated[Tensor, Input("The items of all rows, along the first axis.", min_rank=1, reads_part=True)],
    lengths: Annotated[Lengths, lengths_of("items")],
    indices: Annotated[Array, positions("The rows to take; they may repeat.", rank=1, picks="lengths")],
) -> Tensor:
    """Join chosen rows of a list."""
    return gather_runs(items, lengths.offsets[indices], lengths.counts[indices])


@op(
    outputs={"truncated_lengths": "int32, one for each row.", "truncated_data": "The items that are kept."},
    rule=lambda lengths, data, *, max_length, keep: (Spec("int32", lengths.shape), _fewer_rows(data)),
    independent_rows=True,
    examples=[
        Example(
            "the newest two",
            {"lengths": [3, 1], "data": [1, 2, 3, 4]},
            {"truncated_lengths": [2, 1], "truncated_data": [2, 3, 4]},
            args={"max_length": 2, "keep": "last"},
        )
    ],
)
def lengths_truncate(
    lengths: Annotated[Lengths, lengths_of("data")],
    data: Items,
    *,
    max_length: Annotated[int, Integer("How many items a row may keep.", low=0)],
    keep: Annotated[str, Choice("Which end of a longer row to keep.", ("first", "last"))] = "first",
) -> tuple[Array, Tensor]:
    """Cut every row to a greatest length."""
    offsets = lengths.offsets
    kept = np.minimum(lengths.counts, min(max_length, INT32_MAX), dtype=np.int64)
    return kept.astype(np.int32), gather_runs(data, offsets[:-1] if keep == "first" else offsets[1:] - kept, kept)


def _boolean_mask_rule(data: Spec, mask: Spec) -> Spec:
    # A pipeline declares rows as a tensor of shape [rows, null].
    may_be_rows = data.written_shape[1:2] == mask.written_shape[1:] == (None,)
    if len(mask.shape) != 1 and not may_be_rows:
        detail = f"mask must be 1-D, or rows like data; got shape {show_shape(mask.written_shape)}."
        raise Invalid(detail, "inputs.mask", code="wrong_rank")
    if data.kind == "rows" or may_be_rows:
        common_extent(data.shape[1], mask.shape[-1], "The mask must have one element for each item", "inputs.mask")
        return data.with_shape(replaced(data.shape, 1, None))
    common_extent(data.shape[0], mask.shape[0], "The mask must have one element for each row of data", "inputs.mask")
    return _fewer_rows(data)


@op(
    outputs={"masked_data": "The items that are kept. Rows give as many rows."},
    rule=_boolean_mask_rule,
    independent_rows=True,
    examples=[
        Example("drop unknown ids", {"data": [4, -1, 6], "mask": [True, False, True]}, {"masked_data": [4, 6]}),
        Example(
            "within rows",
            {"data": in_rows([4, -1], [-1]), "mask": in_rows([True, False], [False])},
            {"masked_data": in_rows([4], [])},
        ),
    ],
)
def boolean_mask(
    data: Annotated[Any, Input("Items along the first axis, or rows of them.", kinds=TENSOR_OR_ROWS, min_rank=1)],
    mask: Annotated[Any, Input("True for each item to keep.", BOOL, kinds=TENSOR_OR_ROWS, needs_scratch=True)],
) -> Tensor | Rows:
    """Keep the items where a mask is true."""
    if type(mask) is Rows:
        require_same_lengths(data.lengths, mask.lengths, "inputs.mask")
        mask = mask.values
    # Unlike data[mask], this takes no branch per item, so a random mask costs no more.
    kept: Tensor = (data.values if type(data) is Rows else data).take(mask.nonzero()[0], axis=0, mode="clip")
    return Rows(Lengths(_true_in_rows(data.lengths, mask), "inputs.data"), kept) if type(data) is Rows else kept


@op(
    outputs={"masked_lengths": "The shape of lengths: int32 if they are, else int64."},
    rule=lambda lengths, mask: lengths,
    independent_rows=True,
    examples=[Example("two rows", {"lengths": [2, 1], "mask": [True, False, True]}, {"masked_lengths": [1, 1]})],
)
def boolean_mask_lengths(
    lengths: Annotated[Lengths, lengths_of("mask")],
    mask: Annotated[Array, Input("True for each item to keep.", BOOL, rank=1)],
) -> Array:
    """Count the true values in each row: the lengths that go with BooleanMask."""
    return _true_in_rows(lengths, mask)


def _true_in_rows(lengths: Lengths, mask: Array) -> Array:
    counts = np.empty_like(lengths.counts)
    _count_true(mask.view(np.uint8), lengths.offsets, counts)
    return counts


@kernel
def _count_true(mask: Bytes, offsets: Longs, counts: IdsOut) -> None:
    for row in range(len(counts)):
        count = 0
        for i in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
            count += mask[i]
        counts[row] = count
