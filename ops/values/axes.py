"""Axes as callers number them, where -1 is the last."""

from ops.errors import Invalid, show_shape
from ops.values.spec import Shape


def axis_of(axis: int, shape: Shape, field: str = "args.axis") -> int:
    if not -len(shape) <= axis < len(shape):
        detail = f"There is no axis {axis} in the shape {show_shape(shape)}."
        raise Invalid(detail, field, code="wrong_rank")
    return axis % len(shape)


def replaced(shape: Shape, axis: int, *sizes: int | None) -> Shape:
    """With these sizes, or none, in place of one axis."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])
