"""Arithmetic, element by element, with numpy's answers. Inputs broadcast, and rows give rows.

The inputs of one operator have one dtype. An integer result that does not fit it is refused, and so is an integer
division by zero; floats give Infinity or NaN. Powers and logarithms are computed in float64 and then rounded.
"""

import operator
from collections.abc import Callable
from typing import Annotated, Any

import numpy as np

from ops.declare.arguments import Argument
from ops.declare.operator import Operator, op
from ops.declare.parts import Example, Input, in_rows, typed
from ops.errors import Invalid, quote
from ops.kernels.arrays import Array
from ops.values.broadcasting import broadcast
from ops.values.dtypes import BOUNDS, FLOATS, NAME_OF, NUMBERS
from ops.values.overflow import bounds_of, first_overflow
from ops.values.scalars import Scalar, read_integer, read_scalar
from ops.values.spec import Spec

Binary = Callable[[Array, Array], Array]
Unary = Callable[[Array], Array]
_PAIR = {"x": [7, -7], "y": 2}


def _require_fit(wrapped: Array, rough: Array, *operands: Array) -> Array:
    if (position := first_overflow(wrapped, rough)) is not None:
        values = " and ".join(quote(np.broadcast_to(each, wrapped.shape).flat[position]) for each in operands)
        place = next((f"{n}[{position}]" for n, x in zip("xy", operands, strict=False) if x.size == wrapped.size), "x")
        detail = f"The result for {values} does not fit {wrapped.dtype}; Cast to a wider dtype first."
        raise Invalid(detail, f"inputs.{place}", code="out_of_range")
    return wrapped


def _refuse_any(wrong: Array, y: Array, rule: str) -> None:
    if wrong.any():
        raise Invalid(f"{rule}; got {y.flat[wrong.argmax()]}.", f"inputs.y[{wrong.argmax()}]", code="out_of_range")


def _plain(ufunc: np.ufunc) -> Binary:
    return lambda x, y: ufunc(x, y, out=...)


def _checked(ufunc: np.ufunc, exact: Callable[[int, int], int]) -> Binary:
    """For an operation that is greatest and least where its inputs are."""

    def apply(x: Array, y: Array) -> Array:
        result: Array = ufunc(x, y, out=...)
        if x.dtype.kind == "f":
            return result
        (low, high), (least, most), (y_least, y_most) = BOUNDS[NAME_OF[x.dtype]], bounds_of(x), bounds_of(y)
        corners = exact(least, y_least), exact(least, y_most), exact(most, y_least), exact(most, y_most)
        fits = low <= min(corners) and max(corners) <= high
        return result if fits else _require_fit(result, ufunc(x, y, dtype=np.float64), x, y)

    return apply


def _require_divisors(y: Array) -> None:
    if y.dtype.kind != "f":
        _refuse_any(y == 0, y, "An integer cannot be divided by zero")


def _floor_divide(x: Array, y: Array) -> Array:
    _require_divisors(y)
    quotients: Array = np.floor_divide(x, y, out=...)
    may_overflow = x.dtype.kind == "i" and (y == -1).any()
    return _require_fit(quotients, np.divide(x, y, dtype=np.float64), x, y) if may_overflow else quotients


def _remainder(x: Array, y: Array) -> Array:
    _require_divisors(y)
    return np.asarray(np.remainder(x, y))


def _power(x: Array, y: Array) -> Array:
    # Unlike np.power, this takes no short cut for an exponent that a whole batch shares.
    rough: Array = np.float_power(x, y, out=...)
    if x.dtype.kind == "f":
        return rough.astype(x.dtype, copy=False)
    _refuse_any(y < 0, y, "An integer's exponent must not be negative")
    return _require_fit(np.asarray(np.power(x, y)), rough, x, y)


def _binary(name: str, function: Binary, doc: str, *examples: Example, dtypes: tuple[str, ...] = NUMBERS) -> Operator:
    left, right = (Input(f"The {side} side.", dtypes, same="T") for side in ("left", "right"))

    @op(
        name=name,
        doc=doc,
        outputs={"out": "The dtype of x, in the broadcast shape."},
        rule=lambda x, y: Spec(x.dtype, broadcast(x.shape, y.shape, "inputs.y")),
        examples=examples,
        elementwise=True,
    )
    def apply(x: Annotated[Array, left], y: Annotated[Array, right]) -> Array:
        return function(x, y)

    return apply


def _with_two(answer: list[float]) -> Example:
    return Example("with one number", _PAIR, {"out": answer})


add = _binary(
    "Add",
    _checked(np.add, operator.add),
    "Add y to x.",
    _with_two([9, -5]),
    Example("a value for each row", {"x": in_rows([1, 2], [3]), "y": [[10], [20]]}, {"out": in_rows([11, 12], [23])}),
    Example("overflow", {"x": typed("int8", [100]), "y": 28}, fails="100 and 28 does not fit int8"),
)
sub = _binary("Sub", _checked(np.subtract, operator.sub), "Subtract y from x.", _with_two([5, -9]))
mul = _binary("Mul", _checked(np.multiply, operator.mul), "Multiply x by y.", _with_two([14, -14]))
div = _binary(
    "Div",
    _plain(np.divide),
    "Divide floats. For integers, use FloorDiv or Cast.",
    _with_two([3.5, -3.5]),
    dtypes=FLOATS,
)
floor_div = _binary(
    "FloorDiv",
    _floor_divide,
    "Divide x by y, and round down.",
    _with_two([3, -4]),
    Example("by zero", {"x": [1], "y": 0}, fails="divided by zero"),
)
mod = _binary("Mod", _remainder, "Give the remainder of FloorDiv, which has the sign of y.", _with_two([1, 1]))
power = _binary("Pow", _power, "Raise x to the power y.", _with_two([49, 49]))
lesser = _binary("Min", _plain(np.minimum), "Take the lesser of x and y, or NaN if either is.", _with_two([2, -7]))
greater = _binary("Max", _plain(np.maximum), "Take the greater of x and y, or NaN if either is.", _with_two([7, 2]))


def _signed(ufunc: np.ufunc) -> Unary:
    def apply(x: Array) -> Array:
        result: Array = ufunc(x, out=...)
        if x.dtype.kind == "f" or bounds_of(x)[0] > BOUNDS[NAME_OF[x.dtype]][0]:
            return result
        return _require_fit(result, ufunc(x, dtype=np.float64), x)

    return apply


def _rounding(ufunc: np.ufunc) -> Unary:
    return lambda x: ufunc(x, out=...) if x.dtype.kind == "f" else x


def _in_float64(ufunc: np.ufunc) -> Unary:
    """numpy's float32 functions give other bits on other processors."""
    return lambda x: ufunc(x, out=np.empty(x.shape, x.dtype if x.dtype.kind == "f" else None), dtype=np.float64)


def _square_root(x: Array) -> Array:
    return np.asarray(np.sqrt(x, dtype=None if x.dtype.kind == "f" else np.float64))


def _sigmoid(x: Array) -> Array:
    divisors = np.negative(x, dtype=np.float64, out=...)
    np.exp(divisors, out=divisors)
    divisors += 1
    return np.asarray(np.reciprocal(divisors, out=divisors), x.dtype if x.dtype.kind == "f" else None)


def _unary(name: str, function: Unary, doc: str, x: list[Any], answer: list[Any], *, real: bool = False) -> Operator:
    @op(
        name=name,
        doc=doc,
        outputs={"out": f"The dtype and shape of x{', but float64 for integers' if real else ''}."},
        rule=lambda x: Spec("float64" if real and x.dtype not in FLOATS else x.dtype, x.shape),
        examples=[Example("a few numbers", {"x": x}, {"out": answer})],
        elementwise=True,
    )
    def apply(x: Annotated[Array, Input("Any shape.", NUMBERS)]) -> Array:
        return function(x)

    return apply


_HALVES = [-1.5, 0.5, 1.5]
neg = _unary("Neg", _signed(np.negative), "Change the sign.", [3, -4], [-3, 4])
absolute = _unary("Abs", _signed(np.absolute), "Drop the sign.", [3, -4], [3, 4])
log = _unary("Log", _in_float64(np.log), "Take the natural logarithm.", [1, 0, -1], [0, "-Infinity", "NaN"], real=True)
log1p = _unary(
    "Log1p", _in_float64(np.log1p), "Take the natural logarithm of 1 + x.", [0, 1e-20], [0, 1e-20], real=True
)
exp = _unary("Exp", _in_float64(np.exp), "Raise e to the power x.", [0, 1000], [1, "Infinity"], real=True)
sqrt = _unary("Sqrt", _square_root, "Take the square root.", [9, 0.25], [3, 0.5], real=True)
floor = _unary("Floor", _rounding(np.floor), "Round down.", _HALVES, [-2, 0, 1])
ceil = _unary("Ceil", _rounding(np.ceil), "Round up.", _HALVES, [-1, 1, 2])
rounded = _unary(
    "Round", _rounding(np.rint), "Round to a whole number. A half goes to the even one.", _HALVES, [-2, 0, 2]
)
sigmoid = _unary("Sigmoid", _sigmoid, "Compute 1 / (1 + exp(-x)).", [0, -1000, 1000], [0.5, 0, 1], real=True)


def _bound(written: Scalar | None, dtype: str, field: str) -> Any:
    if written is None:
        return None
    if dtype in FLOATS:
        return read_scalar(written, dtype, field)
    # A bound that no value of the dtype can pass is harmless.
    bound, (low, high) = read_integer(written, None, field), BOUNDS[dtype]
    return read_integer(max(bound, low) if field == "args.min" else min(bound, high), dtype, field)


def _clip_rule(x: Spec, *, min: Scalar | None, max: Scalar | None) -> Spec:
    low, high = _bound(min, x.dtype, "args.min"), _bound(max, x.dtype, "args.max")
    if low is not None and high is not None and low > high:
        raise Invalid(f"max must be at least min, {quote(min)}; got {quote(max)}.", "args.max")
    return x


@op(
    outputs={"out": "The dtype and shape of x."},
    rule=_clip_rule,
    elementwise=True,
    examples=[
        Example("from 0 to 10", {"x": [-3, 4, 50]}, {"out": [0, 4, 10]}, args={"min": 0, "max": 10}),
        Example("bounds the wrong way round", {"x": [1]}, args={"min": 2, "max": 1}, fails="at least min"),
    ],
)
def clip(
    x: Annotated[Array, Input("Any shape.", NUMBERS)],
    *,
    min: Annotated[Scalar | None, Argument("The least value, in the dtype of x.")] = None,
    max: Annotated[Scalar | None, Argument("The greatest value, in the dtype of x.")] = None,
) -> Array:
    """Keep values within bounds. NaN stays NaN."""
    dtype = NAME_OF[x.dtype]
    if min is not None:
        x = np.maximum(x, _bound(min, dtype, "args.min"), out=...)
    return x if max is None else np.minimum(x, _bound(max, dtype, "args.max"), out=...)
