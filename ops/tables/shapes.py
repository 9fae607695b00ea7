"""A map's `value_shape`, and the ways in which a batch may give each of its keys a value of that shape."""

from math import prod
from typing import Any

from ops.errors import Invalid, quote, show_shape
from ops.kernels.arrays import INT32_MAX
from ops.values.columns import Rows, as_rows
from ops.values.dtypes import IDS
from ops.values.operands import spec_of
from ops.values.scalars import read_integer
from ops.values.spec import LIST, Shape, Spec, common_extent
from ops.values.strings import Tensor

FORMS = "[] for scalars, [64] for vectors of 64, or [null] for lists"
AS_MANY = "There must be as many values as keys"
SCHEMA = {
    "type": ["array", "null"],
    "items": {"type": ["integer", "null"], "format": "int64", "minimum": 1},
    "maxItems": 1,
}


def read_value_shape(written: object, field: str | None) -> Shape | None:
    """None where it is not stated."""
    if written is None:
        return None
    if not isinstance(written, list | tuple) or len(written) > 1:
        got = f"{len(written)} sizes" if isinstance(written, list | tuple) else quote(written)
        raise Invalid(f"value_shape is {FORMS}; got {got}.", field)
    if not written or written[0] is None:
        return tuple(written)
    if not 0 < (size := read_integer(written[0], None, field)) <= INT32_MAX:
        raise Invalid(f"A vector's size runs from 1 to {INT32_MAX}; got {quote(size)}.", field)
    return (size,)


def require_stated(value_dtype: str, value_shape: Shape | None, field: str) -> None:
    if value_shape is None and value_dtype not in IDS:
        detail = f"The dtype must be int32 or int64, unless value_shape is stated: {FORMS}; got {value_dtype}."
        raise Invalid(detail, field, code="wrong_dtype")


def require_lists(map: Spec, field: str) -> None:
    if map.value_shape != LIST:
        got = "none" if map.value_shape is None else show_shape(map.value_shape)
        raise Invalid(f"Only a map with the value_shape [null] has lists; got {got}.", field, code="wrong_kind")


def check_values(key_count: int | None, values: Spec, value_shape: Shape | None, field: str) -> None:
    """A vector or a list is a row, or lies along a tensor's last axis. The shape of scalars is ignored."""
    shape = values.written_shape
    if not value_shape:
        if values.kind == "rows":
            raise Invalid("Each key has a single value, so values must not be rows.", field, code="wrong_kind")
        common_extent(key_count, values.size, AS_MANY, field)
    elif not (key_count == 0 and shape == (0,)):
        (width,), what = value_shape, "list" if value_shape == LIST else "vector"
        if not shape or (values.kind == "rows" and len(shape) > 2):
            detail = f"Each key needs a {what} of single elements; got the shape {show_shape(shape)}."
            raise Invalid(detail, field, code="wrong_rank")
        count = values.with_shape(shape[:-1]) if values.kind == "tensor" else Spec(values.dtype, shape[:1])
        common_extent(key_count, count.size, f"There must be as many {what}s as keys", field)
        common_extent(width, shape[-1], f"A vector of this map has {width} elements", field)


def one_for_each(key_count: int, values: Any, value_shape: Shape | None, field: str) -> Tensor | Rows:
    """The values along a first axis: rows for lists, and otherwise a tensor."""
    check_values(key_count, spec_of(values), value_shape, field)
    if value_shape == LIST:
        return values if type(values) is Rows else as_rows(values.reshape(key_count, key_count and values.shape[-1]))
    if type(values) is Rows:
        width, counts = prod(filter(None, value_shape or ())), values.lengths.counts
        if (odd := counts != width).any():
            detail = f"A vector of this map has {width} elements; got {counts[odd][0]} in row {odd.argmax()}."
            raise Invalid(detail, field, code="shape_mismatch")
        values = values.values
    shaped: Tensor = values.reshape(key_count, *(value_shape or ()))
    return shaped
