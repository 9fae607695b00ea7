"""Set operations on id lists, row by row."""

from typing import Annotated, Any

import numpy as np

from ops.declare.arguments import Choice
from ops.declare.operator import op
from ops.declare.parts import Example, Input, lengths_of
from ops.errors import TooLarge
from ops.kernels.arrays import INT32_MAX, Array
from ops.kernels.jit import Ids, IdsOut, Longs, LongsOut, kernel
from ops.kernels.rowsets import is_in_row, keep_first_in_rows
from ops.kernels.rowsort import sort_unique_rows
from ops.kernels.segments import offsets_of
from ops.tables.tables import Index, distinct_strings
from ops.values.casting import flip_sign
from ops.values.columns import Lengths
from ops.values.dtypes import IDS
from ops.values.spec import Spec, common_extent
from ops.values.strings import Strings, Tensor, concatenate

_MERGED = (*IDS, "uint32", "uint64", "string")
_SAME_BATCH = "Every list must have the same number of rows"
_HISTORIES = {"values_0": {"rows": [[5, 1], [9]]}, "values_1": {"rows": [[5], [2]]}}


def _merge_rule(lengths: list[Spec], values: list[Spec], *, order: str) -> tuple[Spec, Spec]:
    batch = None
    for number, spec in enumerate(lengths):
        batch = common_extent(batch, spec.shape[0], _SAME_BATCH, f"inputs.lengths_{number}")
    return Spec("int32", (batch,)), Spec(values[0].dtype, (None,))


@op(
    outputs={"merged_lengths": "int32, one for each row.", "merged_values": "The rows' unions, end to end."},
    rule=_merge_rule,
    independent_rows=True,
    examples=[
        Example(
            "two lists",
            {"lengths_0": [2, 1], "values_0": [5, 1, 9], "lengths_1": [1, 1], "values_1": [5, 2]},
            {"merged_lengths": [2, 2], "merged_values": [1, 5, 2, 9]},
        ),
        Example("as rows, newest last", _HISTORIES, {"merged_values": [1, 5, 9, 2]}, args={"order": "last_seen"}),
        Example(
            "strings",
            {"values_0": {"rows": [["b", "a"]]}, "values_1": {"rows": [["a"]]}},
            {"merged_values": ["a", "b"]},
        ),
        Example("lengths that do not add up", {"lengths_0": [1], "values_0": [5, 1]}, fails="must add up to 2"),
    ],
)
def merge_id_lists(
    lengths: Annotated[list[Lengths], lengths_of("values")],
    values: Annotated[
        list[Any], Input("The ids of all rows, end to end.", _MERGED, rank=1, same="T", prefers_integers=True)
    ],
    *,
    order: Annotated[str, Choice("The order within a row.", ("ascending", "first_seen", "last_seen"))] = "ascending",
) -> tuple[Array, Tensor]:
    """Give each row's union over one or more id lists, without repeats.

    List 0 is read first. "first_seen" keeps each id where it first appears and "last_seen" where
    it last does, so that a merged history can be cut to its newest ids. Strings ascend by code point.
    """
    if isinstance(values[0], Strings):
        distinct, ranks = distinct_strings(concatenate(values))
        counts, merged = _merge(
            lengths, np.split(ranks, np.cumsum([len(each) for each in values[:-1]], dtype=int)), order
        )
        return counts, distinct[merged]
    if values[0].dtype.kind == "u":
        counts, merged = _merge(lengths, [flip_sign(each.astype(np.uint64, copy=False)) for each in values], order)
        return counts, flip_sign(merged).astype(values[0].dtype, copy=False)
    return _merge(lengths, values, order)


def _merge(lengths: list[Lengths], values: list[Array], order: str) -> tuple[Array, Array]:
    joined, offsets = _join_rows(lengths, values)
    if order == "ascending":
        return sort_unique_rows(joined, offsets)
    if order == "first_seen":
        return keep_first_in_rows(joined, offsets)
    merged_lengths, merged = keep_first_in_rows(joined[::-1].copy(), offsets[-1] - offsets[::-1])
    return merged_lengths[::-1].copy(), merged[::-1].copy()


def _join_rows(lengths: list[Lengths], values: list[Array]) -> tuple[Array, Array]:
    """Put row 0 of every list first, then row 1 of every list, and so on."""
    counts = np.array([each.counts for each in lengths], np.int64)
    offsets = offsets_of(np.add.reduce(counts))
    if offsets[-1] > INT32_MAX:
        raise TooLarge(f"The lists may hold {INT32_MAX} ids in all; got {offsets[-1]}.", "inputs")
    joined = np.empty(offsets[-1], values[0].dtype)
    cursors = offsets[:-1].copy()
    for list_counts, list_values in zip(counts, values, strict=True):
        _append_to_rows(joined, cursors, list_values, list_counts)
    return joined, offsets


@kernel
def _append_to_rows(joined: IdsOut, cursors: LongsOut, values: Ids, counts: Longs) -> None:
    start = np.uint64(0)
    for row in range(len(counts)):
        to, count = np.uint64(cursors[row]), np.uint64(counts[row])
        for i in range(count):
            joined[to + i] = values[start + i]
        cursors[row] += counts[row]
        start += count


def _is_in_rule(lengths: Spec, values: Spec, other_lengths: Spec, other_values: Spec) -> Spec:
    common_extent(lengths.shape[0], other_lengths.shape[0], _SAME_BATCH, "inputs.other_lengths")
    return Spec("bool", values.shape)


@op(
    outputs={"mask": "bool, one for each value."},
    rule=_is_in_rule,
    independent_rows=True,
    examples=[
        Example(
            "what each user has seen",
            {"lengths": [2, 1], "values": [5, 1, 9], "other_lengths": [2, 1], "other_values": [9, 5, 2]},
            {"mask": [True, False, False]},
        )
    ],
)
def lengths_is_in(
    lengths: Annotated[Lengths, lengths_of("values")],
    values: Annotated[Array, Input("The values to test.", rank=1, same="T", needs_scratch=True)],
    other_lengths: Annotated[Lengths, lengths_of("other_values")],
    other_values: Annotated[Array, Input("The values to look among.", rank=1, same="T", needs_scratch=True)],
) -> Array:
    """Test whether each value is in the same row of another list.

    Floats compare as in Equal: NaN is never found, and -0 equals 0.
    """
    codes, other_codes = _as_ids(values, other_values)
    mask = is_in_row(codes, lengths.offsets, other_codes, other_lengths.offsets)
    if values.dtype.kind == "f":
        mask &= values == values
    return mask


def _as_ids(values: Any, others: Any) -> tuple[Array, Array]:
    """Integers that are equal just where the values are."""
    if isinstance(values, Strings):
        vocabulary = Index("string")
        other_ids = vocabulary.extend(others)
        return vocabulary.find(values), other_ids
    if values.dtype.kind == "f":
        # Adding 0 turns -0 into 0.
        return np.add(values, 0, dtype=np.float64).view(np.int64), np.add(others, 0, dtype=np.float64).view(np.int64)
    width = np.int32 if np.can_cast(values.dtype, np.int32) else np.int64
    return values.astype(width, copy=False), others.astype(width, copy=False)
