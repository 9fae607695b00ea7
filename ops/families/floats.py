"""Floats as other frameworks treat them: TensorFlow's arithmetic, and scikit-learn's check of its input."""

from typing import Annotated

import numpy as np

from ops.declare.arguments import Flag
from ops.declare.operator import op
from ops.declare.parts import Example, Input, typed
from ops.errors import Invalid, quote, subscript
from ops.kernels.arrays import Array
from ops.values.broadcasting import broadcast
from ops.values.columns import Column, unmasked
from ops.values.dtypes import FLOATS, NUMBERS
from ops.values.spec import Spec

# Some float64 numbers below this round up to the smallest normal float32 in numpy, but not in TensorFlow.
_FLUSHED_BELOW = 2.0**-126 - 2.0**-151


def as_tensorflow_rounds(values: Array) -> Array:
    """To float32, with a zero of the same sign for what would be subnormal."""
    with np.errstate(over="ignore"):
        rounded = np.array(values, np.float32)
    if values.dtype in (np.float32, np.float64):
        np.multiply(rounded, 0, out=rounded, where=np.abs(values) < _FLUSHED_BELOW)
    return rounded


def _rescale_rule(x: Spec, scale: Spec, offset: Spec, *, invert: bool) -> Spec:
    return Spec("float32", broadcast(broadcast(x.shape, scale.shape, "inputs.scale"), offset.shape, "inputs.offset"))


@op(
    outputs={"out": "float32, in the broadcast shape."},
    rule=_rescale_rule,
    elementwise=True,
    examples=[
        Example("twice, and one more", {"x": [1, 2.5], "scale": 2, "offset": 1}, {"out": [3, 6]}),
        Example("and back", {"x": [3, 6], "scale": 2, "offset": 1}, {"out": [1, 2.5]}, args={"invert": True}),
        Example("a subnormal number", {"x": typed("float32", [1e-40]), "scale": 1e9, "offset": 0}, {"out": [0]}),
    ],
)
def rescale(
    x: Annotated[Array, Input("Any shape.", NUMBERS, needs_scratch=True)],
    scale: Annotated[Array, Input("What to multiply by.", NUMBERS)],
    offset: Annotated[Array, Input("What to add then.", NUMBERS)],
    *,
    invert: Annotated[bool, Flag("Whether to give (x - offset) / scale instead.")] = False,
) -> Array:
    """Compute x * scale + offset, as Keras's Rescaling and Normalization do on a CPU.

    Each input and each of the two results is rounded to float32, and subnormal numbers count as zero.
    """
    steps = ((np.subtract, offset), (np.divide, scale)) if invert else ((np.multiply, scale), (np.add, offset))
    x = as_tensorflow_rounds(x)
    for ufunc, operand in steps:
        x = as_tensorflow_rounds(ufunc(x, as_tensorflow_rounds(operand), dtype=np.float64, out=...))
    return x


@op(
    outputs={"out": "The dtype and shape of x."},
    rule=lambda x, *, allow_nan: Spec(x.dtype, x.shape),
    elementwise=True,
    examples=[
        Example("NaN may pass", {"x": [1.5, None]}, {"out": [1.5, "NaN"]}, args={"allow_nan": True}),
        Example("an infinity", {"x": [1.5, "Infinity"]}, fails="got Infinity"),
    ],
)
def require_finite(
    x: Annotated[Column, Input("Any shape. A missing element is NaN.", FLOATS, takes_missing=True)],
    *,
    allow_nan: Annotated[bool, Flag("Whether NaN passes.")] = False,
) -> Array:
    """Refuse infinities and NaN, as scikit-learn does."""
    values, valid = unmasked(x)
    floats = np.asarray(values) if valid is None else np.where(valid, np.asarray(values), np.nan)
    wrong = np.isinf(floats) if allow_nan else ~np.isfinite(floats)
    if wrong.any():
        position = int(wrong.argmax())
        detail = f"A finite number is needed; got {quote(floats.flat[position])}."
        raise Invalid(detail, f"inputs.x{subscript(position, x.shape)}", code="out_of_range")
    return floats
