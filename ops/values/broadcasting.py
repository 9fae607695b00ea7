"""numpy's broadcasting rule, for shapes whose sizes may not be known yet."""

from itertools import zip_longest

from ops.errors import Invalid, show_shape
from ops.values.spec import Shape


def broadcast(first: Shape, second: Shape, field: str) -> Shape:
    if first == second or not second:
        return first
    extents = []
    for left, right in zip_longest(reversed(first), reversed(second), fillvalue=1):
        if left == 1 or (left is None and right != 1):
            extents.append(right)
        elif right in (1, None, left):
            extents.append(left)
        else:
            shapes = f"{show_shape(first)} and {show_shape(second)}"
            detail = f"To broadcast, sizes counted from the last axis must be equal or 1; got {shapes}."
            raise Invalid(detail, field, code="shape_mismatch")
    return tuple(reversed(extents))
