"""Missing elements: `null` of any dtype. For these operators, NaN is missing too."""

from typing import Annotated

import numpy as np

from ops.declare.operator import op
from ops.declare.parts import Example, Input
from ops.kernels.arrays import Array
from ops.kernels.moving import select
from ops.values.broadcasting import broadcast
from ops.values.columns import Column, unmasked
from ops.values.spec import Spec
from ops.values.strings import Strings, Tensor, cells_of, on_one_text, with_cells

_GAPS = {"x": [1.5, None, "NaN"]}


def _present(x: Column) -> Array:
    values, valid = unmasked(x)
    if isinstance(values, Strings) or values.dtype.kind != "f":
        return np.ones(x.shape, bool) if valid is None else valid
    return np.asarray(values == values if valid is None else (values == values) & valid)


@op(
    outputs={"out": "The dtype of x, in the broadcast shape."},
    rule=lambda x, value: Spec(x.dtype, broadcast(x.shape, value.shape, "inputs.value")),
    elementwise=True,
    examples=[
        Example("null and NaN", _GAPS | {"value": 0}, {"out": [1.5, 0.0, 0.0]}),
        Example("strings", {"x": ["a", None], "value": "?"}, {"out": ["a", "?"]}),
    ],
)
def fill_missing(
    x: Annotated[Column, Input("Any shape.", same="T", takes_missing=True)],
    value: Annotated[Tensor, Input("What a missing element becomes.", same="T")],
) -> Tensor:
    """Replace each missing element."""
    values, value = on_one_text((unmasked(x)[0], value))
    return with_cells(values, select(_present(x), cells_of(values), cells_of(value)))


@op(
    outputs={"out": "bool, in the shape of x."},
    rule=lambda x: Spec("bool", x.shape),
    elementwise=True,
    examples=[Example("null and NaN", _GAPS, {"out": [False, True, True]})],
)
def is_missing(x: Annotated[Column, Input("Any shape.", takes_missing=True)]) -> Array:
    """Test whether each element is missing."""
    return np.asarray(~_present(x))
