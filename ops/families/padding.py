"""Between ragged lists and the padded batches that models take."""

from math import prod
from typing import Annotated, Any

import numpy as np

from ops.declare.arguments import Argument, Choice, Flag, Integer
from ops.declare.operator import op
from ops.declare.parts import Example, Input, Output, lengths_of
from ops.errors import Invalid
from ops.kernels.arrays import INT32_MAX, Array
from ops.kernels.jit import Longs, kernel
from ops.kernels.moving import BitRowsOut, Bits
from ops.kernels.segments import offsets_of
from ops.values.columns import Lengths, gather_runs
from ops.values.dtypes import FLOATS, NAME_OF
from ops.values.scalars import Scalar, read_scalar
from ops.values.spec import Spec, common_extent
from ops.values.strings import Strings, Tensor, cells_of, on_one_text, with_cells


def _padding(dtype: str, pad_minf: bool, pad_value: Scalar | None) -> Scalar:
    if pad_value is None:
        return "" if dtype == "string" else -np.inf if pad_minf and dtype in FLOATS else 0
    if pad_minf:
        raise Invalid("Give pad_value or pad_minf, not both.", "args.pad_value")
    return read_scalar(pad_value, dtype, "args.pad_value")


def _pack_rule(lengths: Spec, data: Spec, *, max_length: int, **args: Any) -> tuple[Spec, Spec | None]:
    _padding(data.dtype, args["pad_minf"], args["pad_value"])
    batch = (lengths.shape[0], max_length if max_length >= 0 else None)
    return Spec(data.dtype, (*batch, *data.shape[1:])), Spec("bool", batch) if args["return_presence_mask"] else None


def _width(lengths: Lengths, data: Tensor, *, max_length: int, **_: Any) -> int:
    return max_length if max_length >= 0 else int(lengths.counts.max(initial=0))


@op(
    outputs={
        "packed": "The dtype of data, shape [rows, width, ...].",
        "presence_mask": Output("bool [rows, width], true at real items.", only_if="return_presence_mask"),
    },
    rule=_pack_rule,
    extent=_width,
    independent_rows=lambda lengths, data, *, max_length, **_: max_length >= 0,
    examples=[
        Example(
            "with a mask",
            {"lengths": [2, 1], "data": [1, 2, 3]},
            {"packed": [[1, 2], [3, 0]], "presence_mask": [[True, True], [True, False]]},
            args={"return_presence_mask": True},
        ),
        Example(
            "padded on the left",
            {"data": {"rows": [[1, 2, 3], [4]]}},
            {"packed": [[1, 2], [-1, 4]]},
            args={"max_length": 2, "pad_value": -1, "pad_side": "left"},
        ),
    ],
)
def pack_segments(
    lengths: Annotated[Lengths, lengths_of("data")],
    data: Annotated[Tensor, Input("The items of all rows, along the first axis.", min_rank=1)],
    *,
    max_length: Annotated[int, Integer("The width; -1 for that of the longest row.", low=-1)] = -1,
    pad_minf: Annotated[bool, Flag("Whether to pad floats with -Infinity.")] = False,
    return_presence_mask: Annotated[bool, Flag("Whether to make presence_mask.")] = False,
    pad_value: Annotated[Scalar | None, Argument('What to pad with, in place of 0 or "".')] = None,
    pad_side: Annotated[str, Choice("Where the padding goes.", ("right", "left"))] = "right",
) -> tuple[Tensor, Array | None]:
    """Pad the rows of a list to one width.

    A row longer than max_length loses its tail, whichever side is padded. To keep its newest
    items, use LengthsTruncate first.
    """
    rows, width = len(lengths), _width(lengths, data, max_length=max_length)
    shape, item_size, left = (rows, width, *data.shape[1:]), prod(data.shape[1:]), pad_side == "left"
    filler: Any = _padding(NAME_OF[data.dtype], pad_minf, pad_value)
    if isinstance(data, Strings) and filler:
        data, padding = on_one_text((data, Strings.of([filler])))
    else:
        # The empty string's span is 0 in any text.
        padding = np.array([0 if filler == "" else filler], cells_of(data).dtype)
    packed = with_cells(data, _packed(cells_of(data), cells_of(padding), lengths.offsets, item_size, shape, left))
    if not return_presence_mask:
        return packed, None
    kept = offsets_of(np.minimum(lengths.counts, min(width, INT32_MAX)))
    return packed, _packed(np.ones(kept[-1], bool), np.zeros(1, bool), kept, 1, shape[:2], left)


def _packed(data: Array, padding: Array, offsets: Array, item_size: int, shape: tuple[int, ...], left: bool) -> Array:
    packed, bits = np.empty(shape, data.dtype), f"u{data.itemsize}"
    if packed.size:
        _pad_rows(
            packed.reshape(shape[0], -1).view(bits),
            data.ravel().view(bits),
            padding.view(bits),
            offsets,
            item_size,
            left,
        )
    return packed


@kernel
def _pad_rows(packed: BitRowsOut, data: Bits, padding: Bits, offsets: Longs, item_size: int, left: bool) -> None:
    width, filler = packed.shape[1], padding[0]
    for row in range(len(packed)):
        count = min((offsets[row + 1] - offsets[row]) * item_size, width)
        gap = width - count if left else 0
        start = offsets[row] * item_size - gap
        # Every row takes as many steps, so no branch hangs on its length.
        for column in range(width):
            is_item = np.uint64(column - gap) < np.uint64(count)
            packed[row, column] = data[np.uint64(start + column)] if is_item else filler


def _unpack_rule(lengths: Spec, packed: Spec) -> Spec:
    common_extent(packed.shape[0], lengths.shape[0], "There must be a length for each row of packed", "inputs.lengths")
    return Spec(packed.dtype, (None, *packed.shape[2:]))


@op(
    outputs={"data": "The real items of all rows, end to end."},
    rule=_unpack_rule,
    independent_rows=True,
    examples=[
        Example("drop the padding", {"lengths": [2, 1], "packed": [[1, 2], [3, 0]]}, {"data": [1, 2, 3]}),
        Example("a row too long", {"lengths": [3], "packed": [[1, 2]]}, fails="at most 2"),
    ],
)
def unpack_segments(
    lengths: Annotated[Lengths, lengths_of(doc="How many real items each row of packed starts with.")],
    packed: Annotated[Tensor, Input("Shape [rows, width, ...], padded on the right.", min_rank=2)],
) -> Tensor:
    """Turn a padded batch back into a list."""
    rows, width, *item_shape = packed.shape
    if rows and lengths.counts.max() > width:
        row = int(lengths.counts.argmax())
        detail = f"A length must be at most {width}, the width of packed; got {lengths.counts[row]}."
        raise Invalid(detail, f"inputs.lengths[{row}]", code="out_of_range")
    return gather_runs(packed.reshape(rows * width, *item_shape), np.arange(rows) * width, lengths.counts)
