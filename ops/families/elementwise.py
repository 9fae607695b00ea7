"""Comparisons, logic and conversion, element by element. Inputs broadcast by numpy's rule.

Rows give rows of the same lengths. Beside rows, a tensor of shape [rows, 1] has one value for each row.
"""

from typing import Annotated, Any

import numpy as np

from ops.declare.arguments import Choice, DTypeName
from ops.declare.operator import Operator, op
from ops.declare.parts import Example, Input, typed
from ops.kernels.arrays import Array
from ops.kernels.moving import select
from ops.kernels.text_order import compare_pairs
from ops.tables.tables import distinct_strings
from ops.values.broadcasting import broadcast
from ops.values.casting import convert
from ops.values.dtypes import ALL, BOOL
from ops.values.operands import Value, spec_of
from ops.values.spec import Spec
from ops.values.spelling import parse, spell
from ops.values.strings import Strings, Tensor, cells_of, concatenate, on_one_text, with_cells


def _predicate_rule(x: Spec, y: Spec) -> Spec:
    return Spec("bool", broadcast(x.shape, y.shape, "inputs.y"))


def _compare_strings(ufunc: np.ufunc, x: Strings, y: Strings) -> Array:
    if x.shape == y.shape or 1 in (x.size, y.size):
        signs = compare_pairs(x.text, x.spans.ravel(), y.text, y.spans.ravel())
        return np.asarray(ufunc(signs, 0)).reshape(np.broadcast_shapes(x.shape, y.shape))
    # Each string meets many others, so ranking them once is cheaper.
    _, ranks = distinct_strings(concatenate((x.ravel(), y.ravel())))
    return np.asarray(ufunc(ranks[: x.size].reshape(x.shape), ranks[x.size :].reshape(y.shape)))


def _predicate(name: str, ufunc: np.ufunc, dtypes: tuple[str, ...], doc: str, *examples: Example) -> Operator:
    ordered = ufunc in (np.less, np.less_equal, np.greater, np.greater_equal)
    left, right = (Input(f"The {side} side.", dtypes, same="T", ordered=ordered) for side in ("left", "right"))

    @op(
        name=name,
        doc=doc,
        outputs={"out": "bool, in the broadcast shape."},
        rule=_predicate_rule,
        examples=examples,
        elementwise=True,
    )
    def apply(x: Annotated[Any, left], y: Annotated[Any, right]) -> Array:
        return _compare_strings(ufunc, x, y) if isinstance(x, Strings) else np.asarray(ufunc(x, y))

    return apply


def _comparison(name: str, ufunc: np.ufunc, relation: str, answer: list[bool], *more: Example) -> Operator:
    doc = (
        f"Test whether x {relation} y.\n\n"
        f"With NaN the answer is {'true' if ufunc is np.not_equal else 'false'}. "
        "-0 equals 0, false is below true, and strings compare by code point."
    )
    first = Example("against one number", {"x": [1, 2, 3], "y": 2}, {"out": answer})
    return _predicate(name, ufunc, ALL, doc, first, *more)


def _connective(name: str, ufunc: np.ufunc, condition: str, answer: list[bool]) -> Operator:
    inputs = {"x": [True, True, False, False], "y": [True, False, True, False]}
    return _predicate(name, ufunc, BOOL, f"Test whether {condition}.", Example("truth table", inputs, {"out": answer}))


equal = _comparison(
    "Equal",
    np.equal,
    "equals",
    [False, True, False],
    Example("strings", {"x": ["a", "b"], "y": "b"}, {"out": [False, True]}),
    Example("rows", {"x": {"rows": [[1, 2], [2]]}, "y": 2}, {"out": {"lengths": [2, 1], "data": [False, True, True]}}),
    Example("mixed dtypes", {"x": typed("int32", [1]), "y": typed("int64", [1])}, fails="Cast"),
)
not_equal = _comparison("NotEqual", np.not_equal, "differs from", [True, False, True])
less = _comparison(
    "Less",
    np.less,
    "is below",
    [True, False, False],
    Example("a column against a row", {"x": [[1], [4]], "y": [2, 5]}, {"out": [[True, True], [False, True]]}),
    Example("digits, which may be ids or text", {"x": ["9", "10"], "y": "10"}, fails="declare the dtype"),
    Example("shapes that cannot broadcast", {"x": [1, 2], "y": [1, 2, 3]}, fails="got [2] and [3]"),
)
less_equal = _comparison("LessEqual", np.less_equal, "is at most", [True, True, False])
greater = _comparison("Greater", np.greater, "is above", [False, False, True])
greater_equal = _comparison("GreaterEqual", np.greater_equal, "is at least", [False, True, True])
both = _connective("And", np.logical_and, "x and y are both true", [True, False, False, False])
either = _connective("Or", np.logical_or, "x or y is true", [True, True, True, False])
exactly_one = _connective("Xor", np.logical_xor, "exactly one of x and y is true", [False, True, True, False])


@op(
    name="Not",
    outputs={"out": "bool, in the shape of x."},
    rule=lambda x: x,
    elementwise=True,
    examples=[Example("flip a mask", {"x": [True, False]}, {"out": [False, True]})],
)
def negate(x: Annotated[Array, Input("The mask to flip.", BOOL)]) -> Array:
    """Turn true into false, and false into true."""
    return np.asarray(~x)


def _where_rule(condition: Spec, x: Spec, y: Spec) -> Spec:
    return Spec(x.dtype, broadcast(broadcast(condition.shape, x.shape, "inputs.x"), y.shape, "inputs.y"))


@op(
    outputs={"out": "The dtype of x, in the broadcast shape."},
    rule=_where_rule,
    elementwise=True,
    examples=[Example("fall back to 0", {"condition": [True, False], "x": [7, 8], "y": 0}, {"out": [7, 0]})],
)
def where(
    condition: Annotated[Array, Input("Which side to take.", BOOL)],
    x: Annotated[Tensor, Input("Taken where the condition is true.", same="T")],
    y: Annotated[Tensor, Input("Taken elsewhere.", same="T")],
) -> Tensor:
    """Choose between x and y, element by element."""
    x, y = on_one_text((x, y))
    return with_cells(x, select(condition, cells_of(x), cells_of(y)))


@op(
    outputs={"out": "bool, shape [1]."},
    rule=lambda x: Spec("bool", (1,)),
    examples=[
        Example("no elements", {"x": []}, {"out": [True]}),
        Example("a scalar has one element", {"x": 0}, {"out": [False]}),
    ],
)
def is_empty(
    x: Annotated[Value, Input("Any value.", kinds=("tensor", "map", "index", "rows"), reads_part=True)],
) -> Array:
    """Test whether a tensor or rows have no elements, or a map or index no keys."""
    return np.array([spec_of(x).size == 0])


@op(
    outputs={"out": "The dtype `to`, in the shape of x."},
    rule=lambda x, *, to, overflow: Spec(to, x.shape),
    elementwise=True,
    examples=[
        Example("drop fractions", {"x": [1.9, -1.9]}, {"out": [1, -1]}, args={"to": "int32"}),
        Example("wrap on request", {"x": [300]}, {"out": [44]}, args={"to": "uint8", "overflow": "wrap"}),
        Example("to strings", {"x": [7, -1]}, {"out": ["7", "-1"]}, args={"to": "string"}),
        Example("from strings", {"x": ["2.5", "1e3"]}, {"out": [2.5, 1000]}, args={"to": "float32"}),
        Example("out of range", {"x": [300]}, args={"to": "uint8"}, fails="uint8 cannot hold 300"),
    ],
)
def cast(
    x: Annotated[Tensor, Input("The values to convert.", prefers_integers=True)],
    *,
    to: Annotated[str, DTypeName("The dtype to convert to.", ALL)],
    overflow: Annotated[str, Choice("What to do with an integer that does not fit.", ("error", "wrap"))] = "error",
) -> Tensor:
    """Convert to another dtype.

    Floats lose their fraction on the way to integers, conversion to a float rounds to the nearest,
    and bool means "not zero". A value outside the target's range is refused; only integers can wrap.
    A string must spell a value of the target's kind, with no spaces. A float is read as float64 and
    then rounded, and is written with the fewest digits that read back as it.
    """
    if isinstance(x, Strings):
        return x if to == "string" else parse(x, to, "inputs.x")
    return spell(x) if to == "string" else convert(x, to, "inputs.x", wrap=overflow == "wrap")
