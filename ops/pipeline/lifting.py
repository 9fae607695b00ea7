"""An elementwise operator on rows: it runs on their items, and its results are cut the same way.

Rows broadcast as a tensor of shape [rows, null, ...] would, where only a size of 1 can meet the null.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from ops.errors import Invalid, show_shape
from ops.kernels.text import LONGEST_STRING
from ops.values.columns import Lengths, Rows, cut_like, masked, require_same_lengths, unmasked
from ops.values.operands import Table
from ops.values.spec import Spec, common_extent
from ops.values.strings import Strings, Tensor, cells_of


def as_items(specs: Sequence[Spec], fields: Sequence[str]) -> tuple[list[Spec], int | None]:
    """The Specs that the operator's own rule is given, and the count of rows."""
    rows = next(spec for spec in specs if spec.kind == "rows")
    count, total = rows.shape[:2]
    items = []
    for spec, field in zip(specs, fields, strict=True):
        shape = _aligned(spec.shape, len(rows.shape))
        if spec.kind == "rows" and len(spec.shape) == len(rows.shape):
            count = common_extent(count, spec.shape[0], "Rows that meet must be as many", field)
            common_extent(total, spec.shape[1], "Rows that meet must have as many items", field)
            items.append(spec.items)
        elif spec.kind in ("map", "index") or not spec.shape:
            items.append(spec)
        elif spec.kind == "tensor" and len(shape) == len(rows.shape) and shape[1] in (1, None):
            if shape[0] != 1:
                count = common_extent(count, shape[0], "There must be one value, or one for each row", field)
            items.append(spec.with_shape((1 if shape[0] == 1 else total, *shape[2:])))
        else:
            got = show_shape(spec.written_shape)
            detail = f"Beside rows, give one value, or one for each row in the shape [rows, 1]; got {got}."
            raise Invalid(detail, field, code="shape_mismatch")
    return items, count


def lifted_spec(result: Spec, count: int | None) -> Spec:
    """Where the operator gives a row for each item, those of one row's items are joined."""
    return result.with_shape((count, *result.shape[1:])) if result.kind == "rows" else result.in_rows(count)


def _aligned(shape: tuple[Any, ...], rank: int) -> tuple[Any, ...]:
    return (1,) * (rank - len(shape)) + shape


def _per_row(operands: Sequence[Any]) -> Iterator[tuple[Tensor, Lengths]]:
    """The tensors that are repeated for each item of a row. The operands' shapes must have been checked."""
    rows = next(operand for operand in operands if type(operand) is Rows)
    for operand in operands:
        if not isinstance(operand, Rows | Table) and _aligned(operand.shape, len(rows.shape))[0] > 1:
            yield unmasked(operand)[0], rows.lengths


def repeated_bytes(operands: Sequence[Any]) -> int:
    """What repeating allocates: the copies, and a row number for each item."""
    return sum(lengths.total * (8 + cells_of(each).nbytes // len(each)) for each, lengths in _per_row(operands))


def repeated_text(operands: Sequence[Any]) -> int:
    """The bytes of the strings that are repeated. They are not copied, but may be read each time."""
    total = 0.0
    for each, lengths in _per_row(operands):
        if isinstance(each, Strings):
            total += ((each.spans & LONGEST_STRING).reshape(len(each), -1).sum(1, float) * lengths.counts).sum()
    return int(total)


def items_of(operands: Sequence[Any], fields: Sequence[str]) -> tuple[Lengths, Iterator[Any]]:
    """The lengths of the rows, and the operands as the operator's own function is given them."""
    rows = next(operand for operand in operands if type(operand) is Rows)
    return rows.lengths, map(partial(_items, rows), operands, fields)


def lift(function: Callable[..., Any], fields: Sequence[str]) -> Callable[..., Any]:
    def on_rows(*operands: Any) -> Any:
        lengths, items = items_of(operands, fields)
        results = function(*items)
        if type(results) is tuple:
            return tuple(result if result is None else cut_like(lengths, result) for result in results)
        return cut_like(lengths, results)

    return on_rows


def _items(rows: Rows, operand: Any, field: str) -> Any:
    if type(operand) is Rows:
        require_same_lengths(rows.lengths, operand.lengths, field)
        return operand.values
    if isinstance(operand, Table) or not operand.shape:
        return operand
    count, _, *item = _aligned(operand.shape, len(rows.shape))
    each = operand.reshape(count, *item)
    if count == 1:
        return each
    picks = np.repeat(np.arange(count), rows.lengths.counts)
    values, valid = unmasked(each)
    return masked(values.take(picks, 0), None if valid is None else valid.take(picks, 0))
